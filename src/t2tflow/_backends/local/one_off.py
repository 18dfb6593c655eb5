"""Runs a single request in a runtime process, outside any run and without a supervisor."""

import shutil
import tempfile
from subprocess import TimeoutExpired
from typing import IO

from pydantic import JsonValue

from t2tflow._backends.local.process import EventFile, GuardedProcess
from t2tflow._config.job import Done, Failure, runtime_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import Request, runtime_command
from t2tflow.errors import InputError, RunFailedError


def run_request(request: Request, timeout: float) -> JsonValue:
    """Run `request` in a new runtime process, and return its result.

    Raises InputError for bad input. Any other failure, or passing `timeout` seconds, raises
    RunFailedError, and only then is the process's log kept.
    """
    with tempfile.TemporaryFile() as events, tempfile.TemporaryFile() as log:
        process = GuardedProcess(
            runtime_command(request),
            runtime_environment(Speed()),
            stdout=events,
            stderr=log,
        )
        try:
            process.child.wait(timeout)
        except TimeoutExpired:
            raise RunFailedError(
                f"The runtime did not finish in {timeout} s.", _save_log(log)
            ) from None
        finally:
            process.kill()

        outcomes = (
            event for event in EventFile(events).read_new() if isinstance(event, Done | Failure)
        )
        crash = Failure(cause=f"The runtime exited with status {process.child.returncode}.")
        outcome = next(outcomes, crash)
        if isinstance(outcome, Done):
            return outcome.result
        if outcome.bad_input:
            raise InputError(outcome.cause, outcome.remedy)
        raise RunFailedError(outcome.cause, f"{outcome.remedy}\n{_save_log(log)}".strip())


def _save_log(log: IO[bytes]) -> str:
    """Copy the log to a temporary file that is kept, and return a sentence that names the file."""
    log.seek(0)
    with tempfile.NamedTemporaryFile(prefix="t2tflow-", suffix=".log", delete=False) as saved:
        shutil.copyfileobj(log, saved)
    return f"The log is {saved.name}"
