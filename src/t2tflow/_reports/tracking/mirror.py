"""One sync round with MLflow: the tracked runs in a directory, and then the serving directory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from t2tflow._records.groups import TRIALS, RetrainingHistory, current_result
from t2tflow._records.run_dir import RunDir
from t2tflow._records.serving_dir import ServingDir
from t2tflow._records.sharing import MlflowRunLink
from t2tflow._reports.tracking.following import experiment_name
from t2tflow._reports.tracking.registry import sync_registered_model
from t2tflow._reports.tracking.runs import TAG_PREFIX, MlflowServer, TrackedRun
from t2tflow._reports.tracking.sender import LogLine, RequestStarted
from t2tflow._storage import parse_location
from t2tflow.results import RunResult, SweepResult


class Mirror:
    """Copies a directory's runs and a serving directory's models to MLflow, round by round."""

    def __init__(
        self,
        uri: str,
        directory: str,
        serving_dir: str,
        share_examples: bool,
        notify: Callable[[RequestStarted | LogLine], None],
    ) -> None:
        self._server = MlflowServer(uri, notify)
        self._share_examples = share_examples
        self._directory = RunDir(parse_location(directory)) if directory else None
        self._serving = ServingDir(parse_location(serving_dir)) if serving_dir else None
        self._runs: dict[str, TrackedRun] = {}
        self._experiment_ids: dict[str, str] = {}
        self._registered_versions: list[int] = []
        self._announced: set[str] = set()
        self._failures: list[Exception] = []

    def sync(self) -> None:
        """Send whatever the server lacks.

        A failure does not stop the round. The first one is raised at the end, and the cached state
        of the server is dropped.
        """
        self._failures = []
        # Versions are listed first, so that each one's run is on the server when it is registered.
        versions = self._serving.versions() if self._serving else []
        if directory := self._directory:
            retraining = directory.read(RetrainingHistory)
            # The latest first, in case the round runs out of time.
            members = retraining.members if retraining else []
            for age, member in enumerate(reversed(members)):
                tags = {f"{TAG_PREFIX}series": str(directory.path)}
                with self._collect_failure():
                    name = f"{directory.path.name}/{member.name}"
                    self._sync_run(
                        RunDir(directory.path / member.name), name, tags, announce=age == 0
                    )
            with self._collect_failure():
                self._sync_run(directory, directory.path.name, {}, announce=True)
        if self._serving and versions != self._registered_versions:
            with self._collect_failure():
                sync_registered_model(self._server, self._serving, versions, experiment_name())
                self._registered_versions = versions
        if self._failures:
            self._runs.clear()
            self._experiment_ids.clear()
            raise self._failures[0]

    @contextmanager
    def _collect_failure(self) -> Iterator[None]:
        """Record an exception from the block, so that one failed run does not block others."""
        try:
            yield
        except Exception as error:
            self._failures.append(error)

    def _sync_run(
        self, directory: RunDir, name: str, tags: dict[str, str], *, announce: bool
    ) -> None:
        """Sync a tracked run, or a sweep and its trials. With `announce`, log its URL once."""
        tracked = directory.read(MlflowRunLink)
        if not tracked or not (result := current_result(directory)):
            return

        run = self._get_tracked_run(tracked, tracked.experiment, name)
        if announce and run.id not in self._announced:
            self._announced.add(run.id)
            self._server.log(f"MLflow has this run at {run.address}")

        trials = result.trials if isinstance(result, SweepResult) else []
        for trial in trials:
            trial_tags = {"mlflow.parentRunId": run.id, f"{TAG_PREFIX}trial_status": trial.status}
            with self._collect_failure():
                self._sync_trial(RunDir(directory.path / TRIALS / trial.name), tracked, trial_tags)

        run.update(directory, result, tags)

    def _sync_trial(self, directory: RunDir, parent: MlflowRunLink, tags: dict[str, str]) -> None:
        """Sync a tracked trial to the experiment of its sweep."""
        tracked = directory.read(MlflowRunLink)
        result: RunResult | None = directory.current_status() if tracked else None
        if tracked and result:
            run = self._get_tracked_run(tracked, parent.experiment, directory.path.name)
            run.update(directory, result, tags)

    def _get_tracked_run(self, tracked: MlflowRunLink, experiment: str, name: str) -> TrackedRun:
        """Return the cached MLflow run for a tracking record, finding or creating it if needed."""
        if experiment not in self._experiment_ids:
            self._experiment_ids[experiment] = self._server.get_or_create_experiment(experiment)

        cache_key = tracked.model_dump_json()
        if cache_key not in self._runs:
            self._runs[cache_key] = TrackedRun(
                self._server,
                tracked,
                self._experiment_ids[experiment],
                name,
                share_examples=self._share_examples,
            )
        return self._runs[cache_key]
