"""The `t2tflow` command. Prefect is imported only by the commands that run a flow.

Chooses the parser. The commands that use a model start without loading those that train one.
"""

import argparse
import atexit
import importlib.util
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from t2tflow._cli import model_parser
from t2tflow._cli.printing import print_failure, silence
from t2tflow._diagnostics.explanations import explain_os_error
from t2tflow.errors import RunCancelledError, T2TFlowError


def parse(words: Sequence[str]) -> argparse.Namespace:
    uses_model = bool(words) and words[0] in model_parser.VERBS
    # The small distribution has no flows.
    if uses_model or importlib.util.find_spec("t2tflow.flows") is None:
        return model_parser.parse(words)
    from t2tflow._cli import parser

    return parser.parse(words)


def main(parse: Callable[[Sequence[str]], argparse.Namespace] = parse) -> int:
    outcome: list[int] = []
    # Registered first, so it runs last.
    atexit.register(_leave, outcome)
    outcome.append(carry_out(parse, sys.argv[1:]))
    return outcome[0]


def _leave(outcome: list[int]) -> None:
    """Skip the interpreter's teardown, which is slow and is not safe for an engine's threads."""
    if outcome:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(outcome[0])


def carry_out(parse: Callable[[Sequence[str]], argparse.Namespace], words: Sequence[str]) -> int:
    # A shell starts its background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A sample answer must not fail a finished run in a locale that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    # These stand only if the words cannot be parsed.
    arguments = argparse.Namespace(json="--json" in words, json_lines=True)
    error: T2TFlowError
    try:
        arguments = parse(words)
        status: int = arguments.command(arguments)
        sys.stdout.flush()
    except T2TFlowError as raised:
        error = raised
    except KeyboardInterrupt:
        error = RunCancelledError("Stopped.")
    except BrokenPipeError:
        # The reader, `head` perhaps, has had enough. Python would complain again at exit.
        silence(sys.stdout)
        return 0
    except OSError as raised:
        error = explain_os_error(raised)
    else:
        return status
    given = vars(arguments)
    print_failure(error, as_json=given.get("json", False), one_line="json_lines" in given)
    return error.exit_status
