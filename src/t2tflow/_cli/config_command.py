"""`config`: the file of settings that repeats a run, or the schema of such files."""

import argparse
import json
import sys
from collections.abc import Mapping

from t2tflow._cli.base_parser import AddCommand
from t2tflow._cli.printing import print_line
from t2tflow._config.params.settings_files import schema_text
from t2tflow._config.recipe import Source
from t2tflow._records.run_dir import RunDir
from t2tflow._reports.repeat import Repeat, Values, repeat_of
from t2tflow._run.planning.groups import MODELS
from t2tflow._storage import locate
from t2tflow.params import Params, SweepParams


def add_config_command(add: AddCommand) -> None:
    parser = add("config", "Print the file of settings that repeats a run.", config)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "output_dir", nargs="?", metavar="RUN", help="The directory of a run, a sweep or a series."
    )
    which.add_argument("--schema", action="store_true", help="Print the files' JSON Schema.")


def config(arguments: argparse.Namespace) -> int:
    if arguments.schema:
        print(schema_text(SweepParams), end="")
        return 0
    repeat = repeat_of(RunDir(locate(arguments.output_dir)))
    print(as_yaml(repeat), end="")
    for note in repeat.notes:
        print_line(note, warning=True)
    return 0


def as_yaml(repeat: Repeat) -> str:
    order = list(MODELS.get(repeat.verb, Params).model_fields)
    text = f"# To repeat it: t2tflow {repeat.verb} --config THIS_FILE --output-dir NEW_DIR\n"
    config = repeat.config
    text += _lines(repeat.values, order, config.sources if config else {})
    for values, reason in (
        (repeat.later_files, "These came after training. Given at once, they change its examples."),
        (repeat.gate, "With these, a repeat that passes the gate is served."),
    ):
        if values:
            lines = _lines(values, order, {}).splitlines()
            text += f"\n# {reason}\n" + "".join(f"# {line}\n" for line in lines)
    if config and (hparams := config.changed_hparams("automatic", "parent")):
        text += (
            "\n# These hparams differ from the set's too, and a repeat gets them the same way.\n"
        )
        for name, value in hparams.items():
            text += f"# {name}: {json.dumps(value)} ({config.sources[f'hparams.{name}']})\n"
    return text


def _lines(values: Values, order: list[str], sources: Mapping[str, Source]) -> str:
    """Return `values` as YAML, with a comment on each value that the user did not give."""
    import yaml

    is_utf_8 = sys.stdout.encoding.lower() == "utf-8"
    text = ""
    # What a later release has stored comes last, and is named when the file is used.
    for name in dict.fromkeys((*order, *values)):
        if name in values:
            entry = yaml.safe_dump({name: values[name]}, allow_unicode=is_utf_8, width=sys.maxsize)
            source = sources.get(name, "user")
            text += entry if source == "user" else f"{entry.rstrip()}  # {source}\n"
    return text
