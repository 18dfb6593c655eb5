"""The parser for `predict` and `serve`, the only commands of the serving-only distribution."""

import argparse
from collections.abc import Sequence

from t2tflow._cli.base_parser import AddCommand, new_parser, normalize_arguments
from t2tflow._cli.file_options import add_table_options
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._inference.server.settings import (
    DEFAULT_INPUT_TOKENS,
    DEFAULT_SPLIT_TEXT_TOKENS,
    DEFAULT_WHOLE_TEXT_TOKENS,
    POD_OPTIONS,
    TOKEN_VARIABLE,
    ServerSettings,
)
from t2tflow.errors import InputError

MODEL_COMMANDS = ("predict", "serve")
MODEL_HELP = "An export, or a directory whose newest export is used."
_ROLE_OPTIONS = ("--job-name", "--task-index", "--worker-hosts", "--ps-hosts", "--allow-open-ports")


def _predict_command(arguments: argparse.Namespace) -> int:
    """Import and run the `predict` command, which other commands need not load."""
    from t2tflow._cli.predict_command import predict

    return predict(arguments)


def _serve_command(arguments: argparse.Namespace) -> int:
    """Import and run the `serve` command, which other commands need not load."""
    from t2tflow._cli.serve_command import serve

    return serve(arguments)


def add_model_commands(add: AddCommand) -> None:
    """Add the `predict` and `serve` commands with their options."""
    predict = add(
        "predict",
        "Predict for each line of standard input, or each row of a table.",
        _predict_command,
    )
    _add_model_options(predict)
    option = predict.add_argument
    option("--input", metavar="FILE", help="Read lines or a table from FILE, not standard input.")
    option("--output", metavar="FILE", help="Write to FILE, in the format of its extension.")
    option(
        "--n-best", type=int, metavar="N", help="Give the N best predictions, separated by tabs."
    )
    option(
        "--probability", action="store_true", help="Add a tab and its probability to each label."
    )
    option("--json", action="store_true", help="Print JSON Lines, with the candidates' scores.")
    option(
        "--side",
        choices=("query", "document"),
        default="query",
        help="What an embedding model takes the texts for. The default is query.",
    )
    tables = predict.add_argument_group("tables", "By default, these are detected from the file.")
    add_table_options(tables)
    tables.add_argument(
        "--answer-column", metavar="NAME", help="The column for predictions. The default is answer."
    )
    predict.set_defaults(json_lines=True)

    serve = add("serve", "Serve a model over HTTP.", _serve_command, "%(prog)s MODEL [options]")
    _add_model_options(serve)
    for name, value_type, text in (
        ("name", str, "The model's name in the URLs."),
        (
            "host",
            str,
            f"The address to listen on. Any but loopback needs a token in {TOKEN_VARIABLE}.",
        ),
        ("port", int, "0 picks a free port."),
        ("max_request_bytes", int, "A larger request gets 413."),
        ("max_queue", int, "While this many inputs are queued, a request gets 429."),
        (
            "max_input_tokens",
            int,
            f"A longer input gets 400. The default is {DEFAULT_INPUT_TOKENS}, "
            f"{DEFAULT_SPLIT_TEXT_TOKENS} for a translator, or "
            f"{DEFAULT_WHOLE_TEXT_TOKENS} for the default classifier.",
        ),
        ("timeout", float, "Seconds for a request to arrive, and again for its response."),
    ):
        default = getattr(ServerSettings, name)
        serve.add_argument(
            f"--{name.replace('_', '-')}",
            type=value_type,
            default=default,
            metavar=name.upper() if value_type is str else "N",
            help=text if default is None else f"{text} The default is %(default)s.",
        )

    serve.add_argument(
        "--allow-unauthenticated", action="store_true", help="Accept requests without a token."
    )
    cluster = serve.add_argument_group("Kubernetes")
    cluster.add_argument(
        "--dry-run", action="store_true", help="Only print a Deployment and a Service."
    )
    cluster.add_argument(
        "--replicas", type=int, metavar="N", help="The number of pods. The default is 2."
    )
    for name, text in POD_OPTIONS.items():
        cluster.add_argument(
            f"--{name.replace('_', '-')}",
            action="append" if name in ("volume", "env", "env_secret") else "store",
            metavar=name.split("_")[-1].upper(),
            help=text,
        )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the MODEL argument, and the options of the inference engine and of translators."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_engine_options(parser)
    add_feature_option(parser)
    option = parser.add_argument_group("translators").add_argument
    option(
        "--glossary",
        metavar="FILE",
        help="Two columns, or TBX: a term, and the translation that it must get.",
    )
    option(
        "--raw",
        action="store_true",
        help="Give the model each input as it is: no splitting, protected spans or case handling.",
    )


def add_feature_option(parser: argparse.ArgumentParser) -> None:
    """Add `--feature`, which gives each input a value for an extra feature."""
    parser.add_argument(
        "--feature",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="A value for an extra input feature of your own problem. It may be repeated.",
    )


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that control how a model is loaded and decoded."""
    option = parser.add_argument
    option(
        "--engine",
        choices=("auto", "ctranslate2", "tensorflow"),
        default="auto",
        help="auto uses CTranslate2 if the export has it.",
    )
    option("--beam-size", type=int, metavar="N", help="Overrides the export's. 1 is greedy.")
    add_loading_options(parser)


def add_loading_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that apply to loading a model of any kind."""
    option = parser.add_argument
    option(
        "--threads", type=int, metavar="N", help="CPU threads. The default is one for each core."
    )
    option("--trust-code", action="store_true", help="Run any code that the export contains.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse the command line of `predict` or `serve`, or raise `InputError` with a remedy."""
    parser, add, commands = new_parser("Predicts with a model that t2tflow has exported.")
    add_model_commands(add)
    if argv and not argv[0].startswith("-") and argv[0] not in commands:
        raise InputError(
            f"This small install has the commands {' and '.join(MODEL_COMMANDS)}, "
            f"and no {argv[0]!r}.",
            "`serve` is the HTTP server. Training needs the full one: `make install`.",
        )

    normalized_argv = list(normalize_arguments(argv or ["--help"], ()))
    if normalized_argv[0] == "serve" and any(
        argument.startswith(_ROLE_OPTIONS) for argument in normalized_argv
    ):
        raise InputError(
            "`t2tflow serve` serves a model over HTTP, and has no role in a cluster.",
            "The TensorFlow server for training is `t2tflow server`.",
        )

    arguments, unknown = parser.parse_known_args(normalized_argv)
    if not unknown:
        return arguments

    command = commands[arguments.verb]
    option = unknown[0].partition("=")[0]
    see_help = f"See `{command.prog} --help`."
    if not option.startswith("-"):
        raise InputError(f"{unknown[0]!r} belongs to no option.", see_help)

    raise unknown_name_error("option", option, command._option_string_actions, see_help)
