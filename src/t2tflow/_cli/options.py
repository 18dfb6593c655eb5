"""Command-line options and help text, generated from the pydantic models of parameters.

For a command with many options, `--help` shows the main ones, `--help TOPIC` shows those of one
topic, and `--help-all` shows all of them.
"""

import argparse
import re
import shutil
import textwrap
from collections.abc import Container, Sequence
from typing import Any

from pydantic.fields import FieldInfo

from t2tflow._config.params.base import field_types, option_for
from t2tflow._config.params.settings_files import merge_values
from t2tflow._config.params.topics import main_parameters, topic_by_parameter
from t2tflow._config.recipe import DATA_FILE_PARAMETERS
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow.params import Params, _AllParams

_HELP_OPTIONS = ("-h", "--help")

# The options of each section of the help, by the section's title.
Sections = dict[str, list[argparse.Action]]


def add_tiered_help(
    parser: argparse.ArgumentParser, main_names: Sequence[str], all_names: set[str]
) -> None:
    """Replace `--help` with a short form that takes a topic, and add `--help-all`.

    The short form lists the parameters in `main_names` and the command's own options. It leaves out
    the other parameters in `all_names`.
    """
    parser.conflict_handler = "resolve"
    group = parser.add_argument_group("help", conflict_handler="resolve")
    group.add_argument(
        *_HELP_OPTIONS,
        action=_HelpAction,
        nargs="?",
        metavar="TOPIC",
        default=argparse.SUPPRESS,
        const=(main_names, all_names),
        help="The main options, or those of a topic or with a word in their name.",
    )
    group.add_argument("--help-all", action="help", help="Every option.")


class _HelpAction(argparse.Action):
    """The `--help [TOPIC]` option, which prints the short help or a topic's help and exits."""

    def __call__(self, parser: Any, _namespace: Any, topic: Any, _option: Any = None) -> None:
        # Without a topic, argparse passes the action's `const`.
        text = (
            _format_topic_help(parser, topic)
            if isinstance(topic, str)
            else _format_short_help(parser, *topic)
        )
        print(text, end="")
        parser.exit()


def _help_sections(parser: argparse.ArgumentParser) -> Sections:
    """Return the parser's visible options by section title, without the help options."""
    sections = {
        str(group.title): [a for a in group._group_actions if a.help != argparse.SUPPRESS]
        for group in parser._action_groups
    }
    return {title: actions for title, actions in sections.items() if actions and title != "help"}


def _format_short_help(
    parser: argparse.ArgumentParser, main_names: Sequence[str], all_names: set[str]
) -> str:
    """Return help for the main parameters and the command's own options, and list the topics."""
    sections = _help_sections(parser)
    actions = [action for section in sections.values() for action in section]
    own = [action for action in actions if action.dest not in all_names]
    main = [action for name in main_names for action in actions if action.dest == name]
    topics = [
        title for title, section in sections.items() if any(a.dest in all_names for a in section)
    ]
    footer = (
        f"There are {len(actions) - len(own) - len(main)} more options. `--help-all` lists them, "
        f"`--help gpu` finds them by a word, and `--help TOPIC` lists those of a topic: "
        f"{', '.join(topics)}."
    )
    width = shutil.get_terminal_size().columns - 2
    text = _format_help(parser, {"main options": main, "for this command": own})
    return f"{text}\n{textwrap.fill(footer, width, break_on_hyphens=False)}\n"


def _format_topic_help(parser: argparse.ArgumentParser, topic: str) -> str:
    """Return help for the section named `topic`, or else for the options that mention the word.

    Raises `InputError` if nothing matches.
    """
    sections = _help_sections(parser)
    word = topic.lower().replace("-", " ").replace("_", " ")
    matches = {title: actions for title, actions in sections.items() if word == title.lower()}
    if not matches:
        matches = {
            title: [a for a in actions if word in title.lower() or word in a.dest.replace("_", " ")]
            for title, actions in sections.items()
        }
    if not any(matches.values()):
        raise unknown_name_error("topic", topic, sections, f"See `{parser.prog} --help-all`.")
    return _format_help(parser, matches)


def _format_help(parser: argparse.ArgumentParser, sections: Sections) -> str:
    """Return the parser's usage and description, followed by the given sections."""
    formatter = argparse.HelpFormatter(parser.prog, max_help_position=28)
    formatter.add_usage(parser.usage, [], [])
    formatter.add_text(parser.description)
    for title, actions in sections.items():
        formatter.start_section(title)
        formatter.add_arguments(actions)
        formatter.end_section()
    return formatter.format_help()


class _MergeAction(argparse.Action):
    """An action that merges a repeated option with its earlier value, as settings files do."""

    def __call__(self, _parser: Any, namespace: Any, value: Any, _option: Any = None) -> None:
        before = vars(namespace).get(self.dest)
        setattr(namespace, self.dest, merge_values(Params, self.dest, before, value))


def replace_names_with_options(text: str) -> str:
    """Return `text` with parameter names such as `train_steps` written as `--train-steps`."""
    names = "|".join(name for name in _AllParams.model_fields if "_" in name)
    return re.sub(rf"\b({names})\b", lambda match: option_for(match[0]), text)


def add_params(
    parser: argparse.ArgumentParser,
    model: type[Params] = Params,
    only: Container[str] | None = None,
    shown: Container[str] | None = None,
) -> None:
    """Add an option to `parser` for each field of `model`.

    `only` limits which options are added, and `shown` limits which appear in the help. With
    neither, the help is grouped by topic, and `--help` shows only the main options.
    """
    groups_by_topic = only is None and shown is None
    topics = topic_by_parameter(model)
    groups = {
        topic: parser.add_argument_group(topic)
        for topic in dict.fromkeys(topics.values())
        if groups_by_topic
    }
    for name, field in model.model_fields.items():
        if only is not None and name not in only:
            continue
        group = groups.get(topics[name], parser)
        keywords = _argparse_keywords(name, field)
        text = format_field_help(field) if shown is None or name in shown else argparse.SUPPRESS
        group.add_argument(option_for(name), default=argparse.SUPPRESS, help=text, **keywords)

    if groups_by_topic:
        add_tiered_help(parser, main_parameters(model), set(model.model_fields))


def _argparse_keywords(name: str, field: FieldInfo) -> dict[str, Any]:
    """Return the `action`, `nargs` and `metavar` with which argparse reads a parameter."""
    kinds = field_types(field)
    metavar = "N" if kinds & {int, float} else name.split("_")[-1].upper()
    if bool in kinds:
        return {"action": "store_true"}
    if name == "train_weights":
        return {"action": "extend", "nargs": "+", "metavar": "W"}
    if name in (*DATA_FILE_PARAMETERS, "monolingual", "collection"):
        return {"action": "extend", "nargs": "+", "metavar": "PATH"}
    if name == "search":
        return {"action": "append", "metavar": "NAME=LOW:HIGH"}
    if kinds & {list, dict}:
        return {"action": "append", "metavar": "FILE" if name == "config" else metavar}
    if name == "teacher":
        return {"metavar": "MODEL"}
    if name == "mlflow":
        return {"metavar": "URI"}
    if name.endswith("hparams"):
        return {"action": _MergeAction, "metavar": "NAME=VALUE,…"}
    return {"metavar": metavar}


def format_field_help(field: FieldInfo) -> str:
    """Return a parameter's help text: its description, followed by its default if it has one."""
    text = replace_names_with_options(field.description or "")
    if field.default is not None and field.default is not False:
        text += f" The default is {field.default}."
    return text
