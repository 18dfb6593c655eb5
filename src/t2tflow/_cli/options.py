"""Command-line options, made from a model of parameters.

A command with many options leads with a few, and keeps the rest a step away.
"""

import argparse
import re
import shutil
import textwrap
from collections.abc import Container, Sequence
from typing import Any

from pydantic.fields import FieldInfo

from t2tflow._config.params.base import kinds_of, option_for
from t2tflow._config.params.settings_files import merge_values
from t2tflow._config.params.topics import leading, topics_of
from t2tflow._config.recipe import FILES
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow.params import Params, SweepParams

_HELP = ("-h", "--help")


def lead_with(parser: argparse.ArgumentParser, first: Sequence[str], rest: set[str]) -> None:
    """`--help` lists the parameters `first` and the command's own options, and not the `rest`."""
    parser.conflict_handler = "resolve"
    group = parser.add_argument_group("help", conflict_handler="resolve")
    group.add_argument(
        *_HELP,
        action=_Help,
        nargs="?",
        metavar="TOPIC",
        default=argparse.SUPPRESS,
        const=(first, rest),
        help="The main options, or those of a topic or with a word in their name.",
    )
    group.add_argument("--help-all", action="help", help="Every option.")


class _Help(argparse.Action):
    def __call__(self, parser: Any, _namespace: Any, topic: Any, _option: Any = None) -> None:
        print(_about(parser, topic) if isinstance(topic, str) else _short(parser, *topic), end="")
        parser.exit()


Sections = dict[str, list[argparse.Action]]


def _sections(parser: argparse.ArgumentParser) -> Sections:
    found = {
        str(group.title): [a for a in group._group_actions if a.help != argparse.SUPPRESS]
        for group in parser._action_groups
    }
    return {title: actions for title, actions in found.items() if actions and title != "help"}


def _short(parser: argparse.ArgumentParser, first: Sequence[str], rest: set[str]) -> str:
    sections = _sections(parser)
    actions = [action for listed in sections.values() for action in listed]
    own = [action for action in actions if action.dest not in rest]
    main = [action for name in first for action in actions if action.dest == name]
    topics = [title for title, listed in sections.items() if any(a.dest in rest for a in listed)]
    more = (
        f"There are {len(actions) - len(own) - len(main)} more options. `--help-all` lists them, "
        f"`--help gpu` finds them by a word, and `--help TOPIC` lists those of a topic: "
        f"{', '.join(topics)}."
    )
    width = shutil.get_terminal_size().columns - 2
    text = _formatted(parser, {"main options": main, "for this command": own})
    return f"{text}\n{textwrap.fill(more, width, break_on_hyphens=False)}\n"


def _about(parser: argparse.ArgumentParser, topic: str) -> str:
    sections, word = _sections(parser), topic.lower().replace("-", " ").replace("_", " ")
    found = {title: listed for title, listed in sections.items() if word == title.lower()} or {
        title: [a for a in listed if word in title.lower() or word in a.dest.replace("_", " ")]
        for title, listed in sections.items()
    }
    if not any(found.values()):
        raise unknown_name("topic", topic, sections, f"See `{parser.prog} --help-all`.")
    return _formatted(parser, found)


def _formatted(parser: argparse.ArgumentParser, sections: Sections) -> str:
    formatter = argparse.HelpFormatter(parser.prog, max_help_position=28)
    formatter.add_usage(parser.usage, [], [])
    formatter.add_text(parser.description)
    for title, actions in sections.items():
        formatter.start_section(title)
        formatter.add_arguments(actions)
        formatter.end_section()
    return formatter.format_help()


class _Merge(argparse.Action):
    """Merges an option that is given again with its earlier value, as files of settings are."""

    def __call__(self, _parser: Any, namespace: Any, value: Any, _option: Any = None) -> None:
        before = vars(namespace).get(self.dest)
        setattr(namespace, self.dest, merge_values(Params, self.dest, before, value))


def as_options(text: str) -> str:
    """`text` with the names of parameters spelt as options."""
    names = "|".join(name for name in SweepParams.model_fields if "_" in name)
    return re.sub(rf"\b({names})\b", lambda match: option_for(match[0]), text)


def add_params(
    parser: argparse.ArgumentParser,
    model: type[Params] = Params,
    only: Container[str] | None = None,
    shown: Container[str] | None = None,
) -> None:
    """With neither `only` nor `shown`, the help is by topic, and leads with the main options."""
    is_whole, topics = only is None and shown is None, topics_of(model)
    groups = {t: parser.add_argument_group(t) for t in dict.fromkeys(topics.values()) if is_whole}
    for name, field in model.model_fields.items():
        if only is not None and name not in only:
            continue
        group = groups.get(topics[name], parser)
        kinds = kinds_of(field)
        how: dict[str, Any] = {
            "metavar": "N" if kinds & {int, float} else name.split("_")[-1].upper()
        }
        if bool in kinds:
            how = {"action": "store_true"}
        elif name == "train_weights":
            how = {"action": "extend", "nargs": "+", "metavar": "W"}
        elif name in FILES:
            how |= {"action": "extend", "nargs": "+", "metavar": "PATH"}
        elif kinds & {list, dict}:
            how |= {"action": "append"} | ({"metavar": "FILE"} if name == "config" else {})
        elif name == "mlflow":
            how["metavar"] = "URI"
        elif name.endswith("hparams"):
            how = {"action": _Merge, "metavar": "NAME=VALUE,…"}
        text = meaning(field) if shown is None or name in shown else argparse.SUPPRESS
        group.add_argument(option_for(name), default=argparse.SUPPRESS, help=text, **how)
    if is_whole:
        lead_with(parser, leading(model), set(model.model_fields))


def meaning(field: FieldInfo) -> str:
    has_default = field.default is not None and field.default is not False
    return as_options(field.description or "") + f" The default is {field.default}." * has_default
