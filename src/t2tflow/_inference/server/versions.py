"""Watches a directory of model versions, and serves the highest that loads and is not rejected."""

import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Model
from t2tflow._inference.search import StoredIndex
from t2tflow._inference.server.metrics import Metrics
from t2tflow._records.exports import ASSETS, Manifest, find_export
from t2tflow._records.index_dir import has_index
from t2tflow._records.model_scores import ModelScore, find_scores
from t2tflow._records.resolver import iter_exports, rejection_reason, resolve_model
from t2tflow._records.run_dir import RunDir
from t2tflow._records.verdicts import read_verdicts
from t2tflow._storage import BucketPath, Location, files_under
from t2tflow._storage.digests import size_and_change_token, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError, T2TFlowError

DISK_POLL_SECONDS = 0.5
# Each poll of a bucket is a dozen billed requests.
BUCKET_POLL_SECONDS = 10.0
# An unchanged version is retried, since it may have failed for lack of memory or disk space.
_RETRY_SECONDS = 60.0
# A run records its scores after its export appears, and again when it is evaluated anew.
_POLLS_BETWEEN_SCORES = 20


class LogFunction(Protocol):
    """A function that writes one line to the server's log."""

    def __call__(self, text: str, *, warning: bool = False) -> None: ...


class ServedModel(NamedTuple):
    """A loaded model, and the export that it came from."""

    model: Model
    export: Location
    state: str
    """A digest of the sizes and change times of the export's files when it was loaded."""
    manifest: Manifest
    scores: list[ModelScore]
    search_index: StoredIndex | None = None
    """The search index that the export holds, if any."""

    @property
    def version(self) -> str:
        """The name of the export's directory if that is a number, or else "1"."""
        return str(int(self.export.name)) if self.export.name.isdecimal() else "1"


class _LoadFailure(NamedTuple):
    """A failed attempt to load an export, with the state of its files and the monotonic time."""

    state: str
    error: InputError
    time: float

    def still_applies(self, state: str) -> bool:
        """Return True if the export's files are unchanged, and it is too early to try again."""
        return state == self.state and time.monotonic() < self.time + _RETRY_SECONDS


class VersionWatcher:
    """Holds the model to serve, and replaces it when a better version appears.

    `current` is replaced as a whole, so a request in progress finishes on the model that it began
    on.
    """

    def __init__(
        self, location: Location, options: LoadOptions, metrics: Metrics, log: LogFunction
    ) -> None:
        """Load the best version at `location`, or raise `InputError` if none can be served."""
        self._location = location
        self._options = options
        self._metrics = metrics
        self._log = log
        self._failures: dict[Location, _LoadFailure] = {}
        self._last_error = ""
        self.current = self._select_model(None)
        """The model to serve, or None while it is rejected and no other version loads."""
        if self.current is None:
            resolve_model(location)
            raise next(iter(self._failures.values())).error
        self._report_current(self.current)

    def watch(self, stop: threading.Event) -> None:
        """Keep the version and its scores up to date until `stop` is set."""
        polls = itertools.count(1)
        while not stop.wait(BUCKET_POLL_SECONDS if self._polls_bucket() else DISK_POLL_SECONDS):
            self.refresh()
            if next(polls) % _POLLS_BETWEEN_SCORES == 0:
                self.refresh_scores()

    def refresh_scores(self) -> None:
        """Read the served model's scores again. An index keeps those that it was built with."""
        served = self.current
        if served and not served.search_index and (scores := find_scores(served.export)):
            self.current = served._replace(scores=scores)

    def refresh(self) -> None:
        """Switch to the best version. On an error, log it once and keep the current one."""
        best = self.current
        problem = ""
        try:
            best = self._select_model(self.current)
        except Exception as error:
            problem = error.cause if isinstance(error, T2TFlowError) else summarize_error(error)
        if problem and problem != self._last_error:
            self._log(f"The served version stays as it is. {problem}", warning=True)
        self._last_error = problem
        if best is not self.current:
            self.current = best
            self._report_current(best)

    def _polls_bucket(self) -> bool:
        """Return True if the models are in a bucket, or the decisions of their gate are."""
        locations = [self._location]
        with suppress(T2TFlowError, OSError):
            if self.current and isinstance(self._location, Path):
                verdicts = read_verdicts(RunDir(self.current.export.parent.parent)).by_model
                locations += (verdict.serving_dir for verdict in verdicts.values())
        return any(isinstance(location, BucketPath) for location in locations)

    def _eligible_exports(self) -> Iterator[Location]:
        """Yield the exports that may be served, best first.

        An export that the user named directly is always eligible, even if it was rejected.
        """
        if (self._location / ASSETS).exists():
            yield self._location
        else:
            yield from (
                export for export in iter_exports(self._location) if not rejection_reason(export)
            )

    def _select_model(self, current: ServedModel | None) -> ServedModel | None:
        """Return the model to serve, loading a better version than `current` if there is one.

        Versions that fail to load are skipped. The result is None if nothing may be served.
        """
        for export in self._eligible_exports():
            state = _export_state(export)
            is_current = current is not None and current.export == export
            if current and is_current and current.state == state:
                return current
            if not (export in self._failures and self._failures[export].still_applies(state)):
                try:
                    return self._load(export, state)
                except InputError as error:
                    self._record_failure(export, state, error)
            if is_current:
                # The model in memory still works, whatever has happened to its files.
                return current
        if current and (current.export == self._location or not rejection_reason(current.export)):
            return current
        return None

    def _load(self, export: Location, state: str) -> ServedModel:
        """Load an export and warm it up with a prediction. Raise `InputError` if either fails."""
        with ExitStack() as stack:
            copy = None
            if isinstance(export, BucketPath):
                # Other processes share the cache, so a replaced version could not be deleted there.
                copy = stack.enter_context(scratch_directory())
                copy_tree(export, copy)
            index = StoredIndex(export, copy) if has_index(export) else None
            model = load_model(export, self._options, copy)
            _, manifest = find_export(copy or export)
            weakref.finalize(model, stack.pop_all().close)
        try:
            # TensorFlow optimizes a graph on its first run, which no request should wait for.
            model.predict([] if model.codec.interface.takes == "image" else ["1"])
        except Exception as error:
            raise InputError(
                f"{export} fails to predict. {summarize_error(error)}", "Export it again."
            ) from error
        self._failures.pop(export, None)
        scores = index.record.scores if index else find_scores(export)
        return ServedModel(model, export, state, manifest, scores, index)

    def _record_failure(self, export: Location, state: str, error: InputError) -> None:
        """Remember that an export failed to load, and log and count it unless it is a repeat."""
        earlier = self._failures.get(export)
        self._failures[export] = _LoadFailure(state, error, time.monotonic())
        if earlier is None or earlier.error.cause != error.cause:
            self._metrics.skipped_versions.inc()
            self._log(f"{export} is skipped. {error.cause}", warning=True)

    def _report_current(self, served: ServedModel | None) -> None:
        """Log which model is being served, if any, and update the version metric."""
        if served is None:
            self._log("The model has been rejected, and there is no other to serve.", warning=True)
            return
        self._metrics.version.set(int(served.version))
        self._log(
            f"Loaded version {served.version}, on {served.model.engine.name}: {served.export}"
        )


def _export_state(export: Location) -> str:
    """Return a digest that changes whenever any file of the export does."""
    try:
        return value_digest([(file, size_and_change_token(file)) for file in files_under(export)])
    except FileNotFoundError:
        return "changing"
