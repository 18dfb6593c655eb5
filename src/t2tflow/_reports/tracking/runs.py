"""Brings one MLflow run up to date with its directory.

MLflow's client, with the look-ups that runs and models share.
"""

import json
import math
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from t2tflow._records.run_dir import RunDir
from t2tflow._records.sharing import Tracked, shareable_file, shareable_result
from t2tflow._reports.tracking.entries import LINEAGE, Entry, entry_of, stamp_of
from t2tflow._reports.tracking.sender import Asking, Line
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError
from t2tflow.results import RunResult, SweepResult

PREFIX = "t2tflow."
KEY = f"{PREFIX}key"


def tag_is(name: str, digest: str) -> str:
    """A filter. A record can be edited, so its text is not trusted to be a digest."""
    if not digest.isalnum():
        raise InputError(f"{digest!r} is no key of t2tflow's.", "Remove the record that holds it.")
    return f"tags.`{name}` = '{digest}'"


def is_taken(error: MlflowException) -> bool:
    return bool(error.error_code == "RESOURCE_ALREADY_EXISTS")


class Server:
    def __init__(self, uri: str, tell: Callable[[Asking | Line], None]) -> None:
        self.uri, self._tell, self._client = uri, tell, MlflowClient(uri)

    def ask(self, upload_bytes: int = 0) -> Any:
        """The client, for one call. The flow ends this process if that takes too long."""
        self._tell(Asking(upload_bytes))
        return self._client

    def say(self, text: str) -> None:
        self._tell(Line(text))

    def experiment(self, name: str) -> str:
        """Its id. It is made if need be."""
        if not (found := self.ask().get_experiment_by_name(name)):
            try:
                return str(self.ask().create_experiment(name))
            except MlflowException as error:
                if not is_taken(error):
                    raise
            found = self.ask().get_experiment_by_name(name)
        if found.lifecycle_stage != "active":
            raise InputError(
                f"The experiment {name} has been deleted.",
                "Restore it with `mlflow experiments restore`.",
            )
        return str(found.experiment_id)

    def runs_with(self, key: str, experiment: str) -> list[Run]:
        """One at most, unless a request was carried out late. The one in use comes first."""
        found = self.ask().search_runs([experiment], tag_is(KEY, key))
        return sorted(found, key=lambda run: (not run.data.params, run.info.run_id))


_STATUS = {"running": "RUNNING", "succeeded": "FINISHED", "failed": "FAILED", "cancelled": "KILLED"}
# Set last, once the server has all of a run that has ended.
_COMPLETE = f"{PREFIX}complete"
# MLflow lets no parameter change, so a tag holds the later value.
_CHANGED = f"{PREFIX}now."


def _milliseconds(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


class TrackedRun:
    """It remembers what the server holds, so it is to be dropped after a failure."""

    def __init__(
        self, server: Server, mark: Tracked, experiment: str, name: str, *, share_examples: bool
    ) -> None:
        self._server, self._mark, self._share_examples = server, mark, share_examples
        self._run = run = self._find_or_make(experiment, name)
        self.id: str = run.info.run_id
        self.address = f"{server.uri}/#/experiments/{experiment}/runs/{self.id}"
        self._status: str = run.info.status
        self._params: dict[str, str] = dict(run.data.params)
        self._tags: dict[str, str] = dict(run.data.tags)
        self._datasets = {given.dataset.digest for given in run.inputs.dataset_inputs}
        self._points: dict[str, dict[int, Metric]] = {}

    def _find_or_make(self, experiment: str, name: str) -> Run:
        server, key = self._server, self._mark.key
        if not (found := server.runs_with(key, experiment)):
            tags = {KEY: key, "mlflow.source.name": "t2tflow", "mlflow.source.type": "LOCAL"}
            began = _milliseconds(self._mark.began)
            made: Run = server.ask().create_run(experiment, began, tags, name)
            return made
        for twin in found[1:]:
            if not twin.data.params and not twin.data.metrics:
                server.ask().delete_run(twin.info.run_id)
        return found[0]

    def update(
        self, directory: RunDir, result: RunResult | SweepResult, tags: dict[str, str]
    ) -> None:
        """`tags` give its place in a group."""
        if not self._share_examples:
            result = shareable_result(result)
        stamp = stamp_of(directory, result, tags) + ("+examples" if self._share_examples else "")
        if self._tags.get(_COMPLETE) == stamp:
            return
        entry = entry_of(directory, result)
        if directory.read(Tracked) != self._mark:
            # It was moved aside meanwhile, and the entry may be of its successor.
            return
        self._send_values(entry, tags)
        self._send_dataset(entry)
        if result.status == "running":
            if self._status != "RUNNING":
                self._server.ask().update_run(self.id, status="RUNNING")
                self._status = "RUNNING"
            return
        # Before the files, which may go to a store that this machine cannot write to.
        self._status, ended = _STATUS[result.status], entry.ended and _milliseconds(entry.ended)
        self._server.ask().set_terminated(self.id, self._status, ended)
        self._send_files(entry)
        self._server.ask().set_tag(self.id, _COMPLETE, stamp, synchronous=True)
        self._tags[_COMPLETE] = stamp

    def _send_values(self, entry: Entry, more_tags: dict[str, str]) -> None:
        params = {name: value for name, value in entry.params.items() if name not in self._params}
        wanted = {PREFIX + name: value for name, value in entry.tags.items()} | more_tags
        wanted[KEY] = self._mark.key
        for name, first in self._params.items():
            # Others may log parameters to the run too, so one that the entry lacks is left alone.
            if entry.params.get(name, first) != first:
                wanted[_CHANGED + name] = entry.params[name]
        for name in [name for name in self._tags if name.startswith(PREFIX) and name not in wanted]:
            self._server.ask().delete_tag(self.id, name)
            del self._tags[name]
        tags = {name: value for name, value in wanted.items() if self._tags.get(name) != value}
        points = list(self._new_points(entry))
        if params or tags or points:
            self._server.ask().log_batch(
                self.id,
                points,
                [Param(*pair) for pair in params.items()],
                [RunTag(*pair) for pair in tags.items()],
                synchronous=True,
            )
        self._params |= params
        self._tags |= tags
        for point in points:
            self._points[point.key][point.step] = point

    def _new_points(self, entry: Entry) -> Iterator[Metric]:
        """Their times are no clock's: the server drops a point that it has, if its time agrees."""
        began = _milliseconds(self._mark.began)
        for name, values in (entry.curves | entry.scores).items():
            held = self._held(name)
            for step, value in values.items():
                if step not in held:
                    yield Metric(name, value, began, step)
                elif name in entry.scores and not math.isclose(value, held[step].value):
                    yield Metric(name, value, held[step].timestamp + 1, step)

    def _held(self, name: str) -> dict[int, Metric]:
        """The latest point at each step."""
        if name not in self._points:
            is_known = name in self._run.data.metrics
            history = self._server.ask().get_metric_history(self.id, name) if is_known else []
            self._points[name] = {p.step: p for p in sorted(history, key=lambda p: p.timestamp)}
        return self._points[name]

    def _send_dataset(self, entry: Entry) -> None:
        if entry.dataset and entry.dataset[1] not in self._datasets:
            name, digest, place = entry.dataset
            kind = place.partition("://")[0] if "://" in place else "local"
            dataset = Dataset(name, digest, kind, json.dumps({"uri": place}))
            given = DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])
            self._server.ask().log_inputs(self.id, [given])
            self._datasets.add(digest)

    def _send_files(self, entry: Entry) -> None:
        listed = self._server.ask().list_artifacts(self.id, LINEAGE)
        sizes = {file.path: file.file_size for file in listed}
        with scratch_directory() as scratch:
            for file, folder in entry.files:
                content: str | None = file.read_bytes().decode()
                if content and not self._share_examples:
                    content = shareable_file(file.name, content)
                size = (scratch / file.name).write_bytes((content or "").encode())
                # A lineage never changes.
                if size and sizes.get(f"{folder}/{file.name}") != size:
                    self._server.ask(size).log_artifact(self.id, str(scratch / file.name), folder)
