"""The `prefect run FLOW --param NAME=VALUE` command, which runs a flow with Prefect's syntax."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from t2tflow._cli import main
from t2tflow._cli.base_parser import Parser
from t2tflow._cli.flow_commands import run_flow
from t2tflow._config.params.base import field_types
from t2tflow._config.params.settings_files import merge_values
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow.errors import InputError
from t2tflow.params import Params, _AllParams


def build_parser() -> Parser:
    """Return the parser of `prefect run`."""
    parser = Parser(
        prog="prefect run",
        description="Run a t2tflow flow here. It needs no server.",
        epilog="The parameters are the options of `t2tflow run --help-all`, with underscores.",
        allow_abbrev=False,
    )
    parser.add_argument("flow", help=f"One of {', '.join(PARAMS_CLASS_BY_FLOW)}.")
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="A parameter. Repeat it for more.",
    )
    parser.add_argument("--params", default="{}", metavar="JSON", help="Several, as an object.")
    parser.add_argument("--config", action="append", metavar="FILE", help="A file of settings.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument("--dry-run", action="store_true", help="Print what would be started.")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a `prefect run` command line into the arguments that `run_flow` takes."""
    arguments = build_parser().parse_args(argv)
    arguments.flow = arguments.flow.replace("-", "_")
    if arguments.flow not in PARAMS_CLASS_BY_FLOW:
        raise unknown_name_error(
            "flow",
            arguments.flow,
            PARAMS_CLASS_BY_FLOW,
            f"There are {', '.join(PARAMS_CLASS_BY_FLOW)}.",
        )

    model = PARAMS_CLASS_BY_FLOW[arguments.flow]
    pairs = [*(f"config={file}" for file in arguments.config or ()), *arguments.param]
    values = _parse_json_object(arguments.params)
    for name, value in _parse_param_pairs(pairs, model).items():
        values[name] = merge_values(model, name, values.get(name), value)

    if unknown := values.keys() - model.model_fields.keys():
        raise unknown_name_error("parameter", min(unknown), model.model_fields)

    switches = {"json": arguments.json, "dry_run": arguments.dry_run}
    return argparse.Namespace(command=_run_flow_command, verb=arguments.flow, **switches, **values)


def _parse_json_object(text: str) -> dict[str, object]:
    """Parse the value of `--params`, or raise `InputError` if it is not a JSON object."""
    with suppress(ValueError):
        if isinstance(values := json.loads(text), dict):
            return values
    raise InputError("--params is not a JSON object.", """Write it as '{"train_steps": 100}'.""")


def _parse_param_pairs(pairs: list[str], model: type[Params]) -> dict[str, object]:
    """Return the parameters in a list of NAME=VALUE pairs, merging repeated names.

    Values stay strings, which the model converts. Only `null`, a quoted string, and a list or an
    object for a parameter that takes one are parsed as JSON.
    """
    values: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--param {pair} has no value.", "Write --param NAME=VALUE.")
        name, value = name.replace("-", "_"), text
        field = model.model_fields.get(name)
        is_collection = bool(field and field_types(field) & {list, dict})
        if text == "null" or text.startswith(('"', "[", "{") if is_collection else '"'):
            with suppress(ValueError):
                value = json.loads(text)
        earlier = values.get(name)
        if is_collection and isinstance(value, str):
            values[name] = [*(earlier if isinstance(earlier, list) else ()), value]
        else:
            values[name] = merge_values(model, name, earlier, value)

    return values


def _run_flow_command(arguments: argparse.Namespace) -> int:
    """Run the flow, and reword any `InputError` to name parameters in place of options."""
    try:
        return run_flow(arguments)
    except InputError as error:
        error.cause, error.remedy = map(_replace_options_with_names, (error.cause, error.remedy))
        raise


def _replace_options_with_names(text: str) -> str:
    """Return `text` with options such as `--train-steps` written as `train_steps`."""

    def replace_option(option: re.Match[str]) -> str:
        name = option[1].replace("-", "_")
        return name if name in _AllParams.model_fields else option[0]

    return re.sub(r"(?<![\w-])--([a-z0-9-]+)", replace_option, text)


if __name__ == "__main__":
    sys.exit(main(parse))
