"""Sends a directory's news to MLflow while a flow works in it, and once more at the end.

Gives a directory the key by which its MLflow run is found.

MLflow's part in a rollback, which stands whether or not the server hears of it.
"""

import contextvars
import os
import shlex
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Protocol

from t2tflow._records.groups import TRIALS
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import ServingDir
from t2tflow._records.sharing import Registered, Tracked
from t2tflow._reports.tracking.sender import NoAnswerError, Sender
from t2tflow._storage import locate
from t2tflow.errors import T2TFlowError, _ContactLostError
from t2tflow.params import Params

# The curve is saved as often as the first.
_ROUND_PAUSE, _LONGEST_PAUSE, _SHORT_PAUSE = 10.0, 60.0, 0.5


class Say(Protocol):
    def __call__(self, text: str, *, warning: bool = False) -> None: ...


@contextmanager
def following(
    params: Params,
    directory: RunDir,
    say: Say,
    warnings: list[str],
    is_ready: Callable[[], object] = lambda: True,
) -> Iterator[None]:
    """The directory's lock must be held. A gap that is left at the end is added to `warnings`.

    Nothing is sent until `is_ready`, as the directory may hold a run that is to be moved aside.
    """
    if not params.mlflow:
        yield
        return
    serving = locate(params.serving_dir) if params.serving_dir else None
    sender = Sender(
        params.mlflow, directory.path, serving, say, share_examples=params.share_examples
    )
    rounds = _Rounds(params.mlflow, sender, say, is_ready)
    try:
        yield
    except _ContactLostError:
        # The records are out of reach, or another run's by now.
        rounds.abandon()
        raise
    finally:
        if failure := rounds.finish():
            warnings.append(
                f"MLflow at {params.mlflow} lacks part of this run. {failure} "
                "The same command, without --restart, sends the rest."
            )
            say(warnings[-1], warning=True)


class _Rounds:
    def __init__(self, uri: str, sender: Sender, say: Say, is_ready: Callable[[], object]) -> None:
        self._uri, self._sender, self._say, self._is_ready = uri, sender, say, is_ready
        self._ending, self._is_abandoned = threading.Event(), False
        self._failure: str | None = None
        # Prefect's context takes the lines to the flow's log.
        context = contextvars.copy_context()
        self._thread = threading.Thread(target=context.run, args=(self._run,), daemon=True)
        self._thread.start()

    def abandon(self) -> None:
        self._is_abandoned = True
        self._ending.set()
        self._sender.close()

    def finish(self) -> str | None:
        self._ending.set()
        try:
            # Each of its rounds has a deadline.
            self._thread.join()
            return None if self._is_abandoned else self._failure
        finally:
            self.abandon()

    def _run(self) -> None:
        try:
            self._while_it_runs()
            # A second try outlasts a hiccup.
            for pause in (0, _SHORT_PAUSE):
                time.sleep(pause)
                if self._is_abandoned or self._send():
                    break
        except NoAnswerError as error:
            self._failure = str(error)
        finally:
            self._sender.close()

    def _while_it_runs(self) -> None:
        pause = _SHORT_PAUSE
        while not self._ending.wait(pause):
            if not self._is_ready():
                continue
            had_failed = self._failure is not None
            try:
                self._send()
            except NoAnswerError as error:
                if self._ending.is_set():
                    # The run has waited for this server once.
                    raise
                self._failure = str(error)
            if self._failure and not had_failed and not self._ending.is_set():
                text = f"MLflow at {self._uri} is falling behind, and the run goes on."
                self._say(f"{text} {self._failure}", warning=True)
            elif had_failed and not self._failure:
                self._say("MLflow has caught up.")
            pause = min(2 * pause, _LONGEST_PAUSE) if had_failed and self._failure else _ROUND_PAUSE

    def _send(self) -> bool:
        self._failure = self._sender.send()
        return self._failure is None


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "t2tflow"


def mark(directory: RunDir) -> None:
    """The lock must be held. A directory that has moved keeps its key, and a copy gets its own."""
    known, here = directory.read(Tracked), str(directory.path)
    if known and known.directory == here:
        return
    if known:
        # First, since the old path may be another way to this very file.
        directory.write(known.model_copy(update={"directory": here}))
        if not _is_still_there(known):
            return
    key, now = uuid.uuid4().hex, datetime.now(UTC)
    directory.write(Tracked(key=key, experiment=experiment_name(), began=now, directory=here))


def _is_still_there(known: Tracked) -> bool:
    with suppress(T2TFlowError, OSError):
        return RunDir(locate(known.directory)).read(Tracked) == known
    return False


def mark_sweep(directory: RunDir) -> None:
    """With the trials that it has, which may not run again."""
    mark(directory)
    for trial in map(RunDir, directory.path.glob(f"{TRIALS}/*")):
        if trial.read(Settings):
            mark(trial)


def move_alias(uri: str, serving: ServingDir, say: Say) -> None:
    with closing(Sender(uri, None, serving.path, say)) as sender:
        try:
            failure = sender.send()
        except NoAnswerError as error:
            failure = str(error)
    if failure:
        text = f"MLflow at {uri} may still name another model as served. {failure}"
        say(f"{text} {_remedy(serving, shlex.quote(uri))}", warning=True)


def warn_of_alias(serving: ServingDir, say: Say) -> None:
    if known := Registered.read(serving.own_file(Registered.file_name)):
        text = f"In MLflow, the alias of {known.name} has not followed."
        say(f"{text} {_remedy(serving, 'URI')}", warning=True)


def _remedy(serving: ServingDir, uri: str) -> str:
    return f"`t2tflow rollback {shlex.quote(str(serving.path))} --list --mlflow {uri}` moves it."
