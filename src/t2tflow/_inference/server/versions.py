"""Follows a directory of versions: the highest one that loads and is not rejected is served."""

import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from t2tflow._diagnostics.explanations import summarize
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Model
from t2tflow._inference.server.metrics import Metrics
from t2tflow._records.exports import ASSETS
from t2tflow._records.resolver import exports_in, resolve_model, why_rejected
from t2tflow._records.run_dir import RunDir
from t2tflow._records.verdicts import verdicts_of
from t2tflow._storage import BucketPath, Location, files_under
from t2tflow._storage.digests import size_and_change, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError, T2TFlowError

# Each look at a bucket is a dozen billed requests.
DISK_SECONDS, BUCKET_SECONDS = 0.5, 10.0
# A version may have failed for want of memory or disk, and not for its files.
_RETRY_SECONDS = 60.0


class Say(Protocol):
    def __call__(self, text: str, *, warning: bool = False) -> None: ...


class Served(NamedTuple):
    model: Model
    export: Location
    state: str
    """A digest of its files' sizes and times."""

    @property
    def version(self) -> str:
        return str(int(self.export.name)) if self.export.name.isdecimal() else "1"


class _Failure(NamedTuple):
    state: str
    error: InputError
    time: float

    def stands(self, state: str) -> bool:
        return state == self.state and time.monotonic() < self.time + _RETRY_SECONDS


class Versions:
    """`current` is replaced whole, so a request under way ends on the model that it began on."""

    def __init__(self, place: Location, options: LoadOptions, metrics: Metrics, say: Say) -> None:
        self._place, self._options, self._metrics, self._say = place, options, metrics, say
        self._failures: dict[Location, _Failure] = {}
        self._trouble = ""
        self.current = self._best(None)
        """None while the model has been rejected, and no other loads."""
        if self.current is None:
            resolve_model(place)
            raise next(iter(self._failures.values())).error
        self._announce(self.current)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(BUCKET_SECONDS if self._looks_at_a_bucket() else DISK_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        best, trouble = self.current, ""
        try:
            best = self._best(self.current)
        except Exception as error:
            trouble = error.cause if isinstance(error, T2TFlowError) else summarize(error)
        if trouble and trouble != self._trouble:
            self._say(f"The served version stays as it is. {trouble}", warning=True)
        self._trouble = trouble
        if best is not self.current:
            self.current = best
            self._announce(best)

    def _looks_at_a_bucket(self) -> bool:
        """Return True if the models lie in a bucket, or their gate's decisions do."""
        places = [self._place]
        with suppress(T2TFlowError, OSError):
            if self.current and isinstance(self._place, Path):
                verdicts = verdicts_of(RunDir(self.current.export.parent.parent)).by_model
                places += (verdict.serving_dir for verdict in verdicts.values())
        return any(isinstance(place, BucketPath) for place in places)

    def _candidates(self) -> Iterator[Location]:
        """Yield what may be served, best first. An export that is named exactly always may."""
        if (self._place / ASSETS).exists():
            yield self._place
        else:
            yield from (export for export in exports_in(self._place) if not why_rejected(export))

    def _best(self, current: Served | None) -> Served | None:
        for export in self._candidates():
            state = _state_of(export)
            is_current = current is not None and current.export == export
            if current and is_current and current.state == state:
                return current
            if not (export in self._failures and self._failures[export].stands(state)):
                try:
                    return Served(self._load(export), export, state)
                except InputError as error:
                    self._pass_over(export, state, error)
            if is_current:
                # What is in memory is sound, whatever has become of its files.
                return current
        if current and (current.export == self._place or not why_rejected(current.export)):
            return current
        return None

    def _load(self, export: Location) -> Model:
        with ExitStack() as stack:
            copy = None
            if isinstance(export, BucketPath):
                # Other processes use the cache, so it could not be freed of a replaced version.
                copy_tree(export, copy := stack.enter_context(scratch_directory()))
            model = load_model(export, self._options, copy)
            weakref.finalize(model, stack.pop_all().close)
        try:
            # TensorFlow optimizes a graph on its first run, which no request should wait for.
            model.answer([] if model.codec.interface.takes == "image" else ["1"])
        except Exception as error:
            raise InputError(
                f"{export} does not answer. {summarize(error)}", "Export anew."
            ) from error
        self._failures.pop(export, None)
        return model

    def _pass_over(self, export: Location, state: str, error: InputError) -> None:
        earlier = self._failures.get(export)
        self._failures[export] = _Failure(state, error, time.monotonic())
        if earlier is None or earlier.error.cause != error.cause:
            self._metrics.passed_over.inc()
            self._say(f"{export} is passed over. {error.cause}", warning=True)

    def _announce(self, served: Served | None) -> None:
        if served is None:
            self._say("The model has been rejected, and there is no other to serve.", warning=True)
            return
        self._metrics.version.set(int(served.version))
        self._say(
            f"Loaded version {served.version}, on {served.model.engine.name}: {served.export}"
        )


def _state_of(export: Location) -> str:
    try:
        return value_digest([(file, size_and_change(file)) for file in files_under(export)])
    except FileNotFoundError:
        return "changing"
