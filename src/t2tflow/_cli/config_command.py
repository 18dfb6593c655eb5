"""The `config` command, which prints a settings file that reproduces a run, or the file schema."""

import argparse
import json
import sys
from collections.abc import Mapping

from t2tflow._cli.base_parser import AddCommand
from t2tflow._cli.printing import print_line
from t2tflow._config.params.settings_files import settings_json_schema
from t2tflow._config.recipe import Source
from t2tflow._records.run_dir import RunDir
from t2tflow._reports.repeat import ParameterValues, Reproduction, load_reproduction
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow._storage import parse_location
from t2tflow.params import Params, _AllParams


def add_config_command(add: AddCommand) -> None:
    parser = add("config", "Print the file of settings that repeats a run.", config)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "output_dir",
        nargs="?",
        metavar="RUN",
        help="The directory of a run, a sweep or a retraining history.",
    )
    which.add_argument("--schema", action="store_true", help="Print the files' JSON Schema.")


def config(arguments: argparse.Namespace) -> int:
    """Print the settings of a run as YAML, or with `--schema` the JSON Schema of settings files."""
    if arguments.schema:
        print(settings_json_schema(_AllParams), end="")
        return 0
    reproduction = load_reproduction(RunDir(parse_location(arguments.output_dir)))
    print(format_settings_file(reproduction), end="")
    for note in reproduction.notes:
        print_line(note, warning=True)
    return 0


def format_settings_file(reproduction: Reproduction) -> str:
    """Return a YAML settings file that reproduces a run.

    Settings that should not be applied automatically, such as the gate's, are commented out.
    """
    order = list(PARAMS_CLASS_BY_FLOW.get(reproduction.verb, Params).model_fields)
    text = f"# To repeat it: t2tflow {reproduction.verb} --config THIS_FILE --output-dir NEW_DIR\n"
    text += _format_yaml_values(reproduction.values, order, reproduction.sources)
    for values, reason in (
        (
            reproduction.later_files,
            "These came after training. Given at once, they change its examples.",
        ),
        (reproduction.gate, "With these, a repeat that passes the gate is served."),
    ):
        if values:
            lines = _format_yaml_values(values, order, {}).splitlines()
            text += f"\n# {reason}\n" + "".join(f"# {line}\n" for line in lines)

    if reproduction.derived_hparams:
        text += "\n# A repeat gets these changes to the hparams set without being told.\n"
        for name, (value, source) in reproduction.derived_hparams.items():
            text += f"# {name}: {json.dumps(value)} ({source})\n"
    return text


def _format_yaml_values(
    values: ParameterValues, order: list[str], sources: Mapping[str, Source]
) -> str:
    """Return `values` as YAML, with a comment on each value that the user did not give."""
    import yaml

    is_utf_8 = sys.stdout.encoding.lower() == "utf-8"
    text = ""
    # Parameters that only a newer release knows come last. Using the file reports them by name.
    for name in dict.fromkeys((*order, *values)):
        if name in values:
            entry = yaml.safe_dump({name: values[name]}, allow_unicode=is_utf_8, width=sys.maxsize)
            source = sources.get(name, "user")
            text += entry if source == "user" else f"{entry.rstrip()}  # {source}\n"

    return text
