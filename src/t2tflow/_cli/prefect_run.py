"""`prefect run FLOW --param NAME=VALUE`: `t2tflow`'s flow commands, in Prefect's words."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from t2tflow._cli import main
from t2tflow._cli.base_parser import Parser
from t2tflow._cli.flow_commands import run_flow
from t2tflow._config.params.base import kinds_of
from t2tflow._config.params.settings_files import merge_values
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._run.planning.groups import MODELS
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, SweepParams


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = Parser(
        prog="prefect run",
        description="Run a t2tflow flow here. It needs no server.",
        epilog="The parameters are the options of `t2tflow run --help-all`, with underscores.",
        allow_abbrev=False,
    )
    parser.add_argument("flow", help=f"One of {', '.join(MODELS)}.")
    parser.add_argument("--param", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--params", default="{}", metavar="JSON", help="Several, as an object.")
    parser.add_argument("--config", action="append", metavar="FILE", help="A file of settings.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument("--dry-run", action="store_true", help="Print what would be started.")
    given = parser.parse_args(words)
    if given.flow not in MODELS:
        raise unknown_name("flow", given.flow, MODELS, f"There are {', '.join(MODELS)}.")
    pairs = [*(f"config={file}" for file in given.config or ()), *given.param]
    values = _object(given.params)
    for name, value in _converted(pairs, MODELS[given.flow]).items():
        values[name] = merge_values(MODELS[given.flow], name, values.get(name), value)
    for name in sorted(values.keys() - MODELS[given.flow].model_fields.keys()):
        raise unknown_name("parameter", name, MODELS[given.flow].model_fields)
    switches = {"json": given.json, "dry_run": given.dry_run}
    return argparse.Namespace(command=_run, verb=given.flow, **switches, **values)


def _object(text: str) -> dict[str, object]:
    with suppress(ValueError):
        if isinstance(values := json.loads(text), dict):
            return values
    raise InputError("--params is not a JSON object.", """Write it as '{"train_steps": 100}'.""")


def _converted(pairs: list[str], model: type[Params]) -> dict[str, object]:
    """Values stay text, which the model converts, unless they are JSON that text cannot be."""
    values: dict[str, object] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--param {pair} has no value.", "Write --param NAME=VALUE.")
        name, value = name.replace("-", "_"), text
        field = model.model_fields.get(name)
        repeats = bool(field and kinds_of(field) & {list, dict})
        if text == "null" or text.startswith(('"', "[", "{") if repeats else '"'):
            with suppress(ValueError):
                value = json.loads(text)
        earlier = values.get(name)
        if repeats and isinstance(value, str):
            values[name] = [*(earlier if isinstance(earlier, list) else ()), value]
        else:
            values[name] = merge_values(model, name, earlier, value)
    return values


def _run(arguments: argparse.Namespace) -> int:
    try:
        return run_flow(arguments)
    except InputError as error:
        error.cause, error.remedy = map(_as_parameters, (error.cause, error.remedy))
        raise


def _as_parameters(text: str) -> str:
    def spelt(option: re.Match[str]) -> str:
        name = option[1].replace("-", "_")
        return name if name in SweepParams.model_fields | RetrainParams.model_fields else option[0]

    return re.sub(r"(?<![\w-])--([a-z0-9-]+)", spelt, text)


if __name__ == "__main__":
    sys.exit(main(parse))
