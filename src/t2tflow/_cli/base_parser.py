"""The argument parser and the option handling that all commands share."""

import argparse
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from t2tflow.errors import InputError

_DISTRIBUTIONS = ("t2tflow", "t2tflow-serving")
Command = Callable[[argparse.Namespace], int]
AddCommand = Callable[..., argparse.ArgumentParser]


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `InputError` for a usage error, and does not exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}.", f"See `{self.prog} --help`.")


def new_parser(
    description: str,
) -> tuple[Parser, AddCommand, Mapping[str, argparse.ArgumentParser]]:
    """Return a root parser, a function that adds a command, and a live view of the commands."""
    parser = Parser(prog="t2tflow", description=description, allow_abbrev=False)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="Print the version.")
    commands = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)

    def add(
        name: str, help_text: str, command: Command, usage: str | None = None
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name, help=help_text, description=help_text, allow_abbrev=False, usage=usage
        )
        subparser.set_defaults(command=command)
        return subparser

    return parser, add, commands.choices


def normalize_arguments(argv: Sequence[str], switches: Container[str]) -> Iterator[str]:
    """Yield the arguments with T2T-style flags rewritten for argparse.

    `--hparams_set=X` becomes `--hparams-set=X`. For a boolean option in `switches`, `--sync=true`
    becomes `--sync`, and `--sync=false` is dropped.
    """
    for argument in argv:
        name, equals, value = argument.partition("=")
        name = name.replace("_", "-") if argument.startswith("--") else name
        if name not in switches or value.lower() not in ("true", "false"):
            yield name + equals + value
        elif value.lower() == "true":
            yield name


def find_disabled_switches(argv: Sequence[str], switches: Container[str]) -> list[str]:
    """Return the boolean parameters that were last given as false, as in `--sync=false`.

    Such a value overrides a settings file, so it differs from leaving the option out.
    """
    parts = (argument.partition("=") for argument in argv)
    last_values = {name.replace("_", "-"): value.lower() for name, _, value in parts}
    disabled = (
        name for name, value in last_values.items() if name in switches and value == "false"
    )
    return [name.removeprefix("--").replace("-", "_") for name in disabled]


class _VersionAction(argparse.Action):
    """The `--version` option, which prints the installed version and exits."""

    def __call__(self, parser: argparse.ArgumentParser, *_arguments: Any) -> NoReturn:
        # Imported here, since every other command would wait for it.
        from importlib import metadata

        print(next(d.version for name in _DISTRIBUTIONS for d in metadata.distributions(name=name)))
        parser.exit()
