"""One round: each tracked run in a directory, and then the serving directory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from t2tflow._records.groups import TRIALS, Series, outcome_of
from t2tflow._records.run_dir import RunDir
from t2tflow._records.serving_dir import ServingDir
from t2tflow._records.sharing import Tracked
from t2tflow._reports.tracking.following import experiment_name
from t2tflow._reports.tracking.registry import register
from t2tflow._reports.tracking.runs import PREFIX, Server, TrackedRun
from t2tflow._reports.tracking.sender import Asking, Line
from t2tflow._storage import locate
from t2tflow.results import RunResult, SweepResult


class Mirror:
    def __init__(
        self,
        uri: str,
        directory: str,
        serving_dir: str,
        share_examples: bool,
        tell: Callable[[Asking | Line], None],
    ) -> None:
        self._server, self._share_examples = Server(uri, tell), share_examples
        self._directory = RunDir(locate(directory)) if directory else None
        self._serving = ServingDir(locate(serving_dir)) if serving_dir else None
        self._runs: dict[str, TrackedRun] = {}
        self._experiments: dict[str, str] = {}
        self._registered: list[int] = []
        self._announced: set[str] = set()
        self._failures: list[Exception] = []

    def make_round(self) -> None:
        self._failures = []
        # Listed first, so that the run of each is on the server by the time it is registered.
        versions = self._serving.versions() if self._serving else []
        if directory := self._directory:
            series = directory.read(Series)
            # The latest first, in case the round runs out of time.
            for age, member in enumerate(reversed(series.members) if series else ()):
                tags = {f"{PREFIX}series": str(directory.path)}
                with self._apart():
                    name = f"{directory.path.name}/{member.name}"
                    self._send(RunDir(directory.path / member.name), name, tags, announces=not age)
            with self._apart():
                self._send(directory, directory.path.name, {}, announces=True)
        if self._serving and versions != self._registered:
            with self._apart():
                register(self._server, self._serving, versions, experiment_name())
                self._registered = versions
        if self._failures:
            self._runs.clear()
            self._experiments.clear()
            raise self._failures[0]

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """A run that cannot be sent holds up no other."""
        try:
            yield
        except Exception as error:
            self._failures.append(error)

    def _send(self, directory: RunDir, name: str, tags: dict[str, str], *, announces: bool) -> None:
        mark = directory.read(Tracked)
        if not mark or not (result := outcome_of(directory)):
            return
        run = self._run_of(mark, mark.experiment, name)
        if announces and run.id not in self._announced:
            self._announced.add(run.id)
            self._server.say(f"MLflow has this run at {run.address}")
        for trial in result.trials if isinstance(result, SweepResult) else ():
            place = {"mlflow.parentRunId": run.id, f"{PREFIX}trial_status": trial.status}
            with self._apart():
                self._send_trial(RunDir(directory.path / TRIALS / trial.name), mark, place)
        run.update(directory, result, tags)

    def _send_trial(self, directory: RunDir, parent: Tracked, tags: dict[str, str]) -> None:
        mark = directory.read(Tracked)
        result: RunResult | None = directory.current_status() if mark else None
        if mark and result:
            run = self._run_of(mark, parent.experiment, directory.path.name)
            run.update(directory, result, tags)

    def _run_of(self, mark: Tracked, experiment: str, name: str) -> TrackedRun:
        if experiment not in self._experiments:
            self._experiments[experiment] = self._server.experiment(experiment)
        known = mark.model_dump_json()
        if known not in self._runs:
            self._runs[known] = TrackedRun(
                self._server,
                mark,
                self._experiments[experiment],
                name,
                share_examples=self._share_examples,
            )
        return self._runs[known]
