"""`predict` and `serve` with their options: all the commands of the small distribution."""

import argparse
from collections.abc import Sequence

from t2tflow._cli.base_parser import AddCommand, new_parser, normalized
from t2tflow._cli.file_options import add_table_options
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._inference.server.settings import POD_OPTIONS, TOKEN, Settings
from t2tflow.errors import InputError

VERBS = ("predict", "serve")
MODEL_HELP = "An export, or a directory whose newest one to use."
_ROLE_OPTIONS = ("--job-name", "--task-index", "--worker-hosts", "--ps-hosts", "--allow-open-ports")


def _predict(arguments: argparse.Namespace) -> int:
    from t2tflow._cli.predict_command import predict

    return predict(arguments)


def _serve(arguments: argparse.Namespace) -> int:
    from t2tflow._cli.serve_command import serve

    return serve(arguments)


def add_model_commands(add: AddCommand) -> None:
    predict = add(
        "predict", "Answer each line of standard input, or each row of a table.", _predict
    )
    _add_model_options(predict)
    option = predict.add_argument
    option("--input", metavar="FILE", help="Read this, and not standard input: lines, or a table.")
    option("--output", metavar="FILE", help="Write this, in the format that its name ends in.")
    option("--n-best", type=int, metavar="N", help="Give so many answers, with tabs between.")
    option(
        "--probability", action="store_true", help="Add a tab and its probability to each label."
    )
    option("--json", action="store_true", help="Print JSON Lines, with the candidates' scores.")
    tables = predict.add_argument_group("tables", "By default, all this is found out.")
    add_table_options(tables)
    tables.add_argument("--answer-column", metavar="NAME", help="The default is answer.")
    predict.set_defaults(json_lines=True)

    serve = add("serve", "Serve a model over HTTP.", _serve, "%(prog)s MODEL [options]")
    _add_model_options(serve)
    for name, kind, text in (
        ("name", str, "The model's name in the URLs."),
        ("host", str, f"The address to listen on. Any but loopback needs a token in {TOKEN}."),
        ("port", int, "0 takes a free one."),
        ("max_request_bytes", int, "A larger request gets 413."),
        ("max_queue", int, "While so many inputs wait, a request gets 429."),
        ("max_input_tokens", int, "A longer input gets 400."),
        ("timeout", float, "Seconds for a request to arrive, and again for its answer."),
    ):
        serve.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=getattr(Settings, name),
            metavar=name.upper() if kind is str else "N",
            help=f"{text} The default is %(default)s.",
        )
    serve.add_argument(
        "--allow-unauthenticated", action="store_true", help="Answer anyone, without a token."
    )
    cluster = serve.add_argument_group("Kubernetes")
    cluster.add_argument(
        "--dry-run", action="store_true", help="Only print a Deployment and a Service."
    )
    cluster.add_argument("--replicas", type=int, metavar="N", help="The default is 2.")
    for name, text in POD_OPTIONS.items():
        cluster.add_argument(
            f"--{name.replace('_', '-')}",
            action="append" if name in ("volume", "env", "env_secret") else "store",
            metavar=name.split("_")[-1].upper(),
            help=text,
        )


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_engine_options(parser)


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option(
        "--engine",
        choices=("auto", "ctranslate2", "tensorflow"),
        default="auto",
        help="auto takes CTranslate2 if the export has it.",
    )
    option("--beam-size", type=int, metavar="N", help="In place of the export's. 1 is greedy.")
    option("--threads", type=int, metavar="N", help="The default is one for each core.")
    option("--trust-code", action="store_true", help="Run any code that the export carries.")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser, add, commands = new_parser("Answers with a model that t2tflow has exported.")
    add_model_commands(add)
    if words and not words[0].startswith("-") and words[0] not in commands:
        raise InputError(
            f"This small install has the commands {' and '.join(VERBS)}, and no {words[0]!r}.",
            "`serve` is the HTTP server. Training needs the full one: `make install`.",
        )
    spelt = list(normalized(words or ["--help"], ()))
    if spelt[0] == "serve" and any(word.startswith(_ROLE_OPTIONS) for word in spelt):
        raise InputError(
            "`t2tflow serve` serves a model over HTTP, and has no role in a cluster.",
            "The TensorFlow server for training is `t2tflow server`.",
        )
    arguments, unknown = parser.parse_known_args(spelt)
    if not unknown:
        return arguments
    command, option = commands[arguments.verb], unknown[0].partition("=")[0]
    see_help = f"See `{command.prog} --help`."
    if not option.startswith("-"):
        raise InputError(f"{unknown[0]!r} belongs to no option.", see_help)
    raise unknown_name("option", option, command._option_string_actions, see_help)
