"""Asks the runtime one thing, outside any run."""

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


def ask_once(request: Request, timeout: float) -> JsonValue:
    """Run the runtime to its end. Its log is kept only if it fails."""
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
            raise RunFailedError(f"No answer came in {timeout} s.", _keep(log)) from None
        finally:
            process.kill()
        outcomes = (e for e in EventFile(events).read_new() if isinstance(e, Done | Failure))
        outcome = next(outcomes, Failure(cause=f"It ended with status {process.child.returncode}."))
        if isinstance(outcome, Done):
            return outcome.result
        if outcome.bad_input:
            raise InputError(outcome.cause, outcome.remedy)
        raise RunFailedError(outcome.cause, f"{outcome.remedy}\n{_keep(log)}".strip())


def _keep(log: IO[bytes]) -> str:
    log.seek(0)
    with tempfile.NamedTemporaryFile(prefix="t2tflow-", suffix=".log", delete=False) as kept:
        shutil.copyfileobj(log, kept)
    return f"The log is {kept.name}"
