"""The state of a sweep during one invocation, and the report that is written from it."""

import threading
from collections.abc import Sequence

from pydantic import JsonValue

from t2tflow._config.metrics import describe_coverage, metric_name
from t2tflow._records.groups import TRIALS, SweepState, SweepStatus, Trial
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunDir
from t2tflow._records.run_files import move_sweep_aside
from t2tflow._reports.repeat import Reproduction, format_reproduction_command, group_settings
from t2tflow._reports.tracking.following import ensure_sweep_tracking_keys
from t2tflow._run.groups import training_settings
from t2tflow._run.planning.groups import pin_parent
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import (
    SettingValues,
    diff_settings,
    fixed_sweep_settings,
    settings_mismatch_error,
)
from t2tflow._run.sweep import halving
from t2tflow._storage import parse_location
from t2tflow._storage.digests import code_digest
from t2tflow._storage.files import write_atomically
from t2tflow.errors import RunFailedError, T2TFlowError, _ContactLostError, _full_message
from t2tflow.params import SweepParams
from t2tflow.results import RunResult, StageResult, SweepResult, TrialResult


class Sweep:
    """A sweep's trials and result, which the threads that run the trials share.

    Creating one resumes from the state that is stored in `directory`, and raises InputError if
    trials there were trained with other settings. `shared` is the run that generated the dataset.
    """

    def __init__(
        self, params: SweepParams, directory: RunDir, shared: OpenRun, trials: Sequence[Trial]
    ) -> None:
        self.params = params
        self.directory = directory
        self.shared = shared
        self.train_steps = shared.recipe.train_steps
        self.reporter = shared.reporter
        self._lock = threading.RLock()
        self._running: set[str] = set()
        self._invocation_results: dict[str, RunResult] = {}
        """Maps the name of each trial that has run in this invocation to its combined result."""
        self.result = SweepResult(
            status="running",
            output_dir=str(directory.path),
            rank_by=metric_name(params.rank_by),
            warnings=shared.result.warnings,
        )
        self.base_params = pin_parent(params, shared.recipe)
        """The parameters that each trial's are derived from."""

        settings = training_settings(shared) | {"rank_by": params.rank_by}
        if params.init_from:
            settings["init_from"] = str(parse_location(params.init_from))
        self._state = self._load_or_create_state(settings)
        self.trials = [self._register_trial(trial) for trial in trials]
        if params.mlflow:
            ensure_sweep_tracking_keys(directory)
        if params.retry_failed or all(trial.error for trial in self.trials):
            for trial in self.trials:
                trial.error = None

        record = group_settings(params, shared.recipe)
        directory.write(record)
        self.command = format_reproduction_command(
            Reproduction("sweep", record.parameters), directory
        )
        """The command line that repeats this sweep."""

    def trial_directory(self, trial: Trial) -> RunDir:
        """Return the output directory of `trial`."""
        return RunDir(self.directory.path / TRIALS / trial.name)

    def _load_or_create_state(self, settings: dict[str, JsonValue]) -> SweepState:
        """Return the stored state if the sweep resumes, and otherwise a new state for `settings`.

        With `--restart` a stored sweep is moved aside. Otherwise this raises InputError if one of
        its trials has trained with other settings.
        """
        stored = self.directory.read(SweepState)
        code = code_digest(self.shared.recipe.usr_dir)
        if stored and self.params.restart:
            destination = move_sweep_aside(self.directory)
            self.reporter.log(f"Moved the previous sweep to {destination}.")
        elif stored and any(map(self._has_trained, stored.trials.values())):
            self._require_same_settings(
                fixed_sweep_settings(stored.terms), fixed_sweep_settings(settings)
            )
            if stored.code != code:
                self.warn("The code in --t2t-usr-dir has changed. The stored scores are kept.")
            return stored.model_copy(update={"code": code})
        elif stored and stored.terms == settings:
            return SweepState(terms=settings, code=code, trials=stored.trials)
        return SweepState(terms=settings, code=code, trials={})

    def warn(self, text: str) -> None:
        """Show a warning to the user, and add it to the sweep's result."""
        self.result.warnings.append(text)
        self.reporter.log(text, warning=True)

    def _register_trial(self, trial: Trial) -> Trial:
        """Add `trial` to the state and return it, or return the stored trial that it resumes.

        This raises InputError if a trial of that name has trained with other hparams.
        """
        stored = self._state.trials.setdefault(trial.name, trial)
        if stored is not trial and self._has_trained(stored):
            self._require_same_settings(stored.resolved, trial.resolved, f"{trial.name}: hparam ")
        elif stored.resolved != trial.resolved:
            stored = self._state.trials[trial.name] = trial
        if self.params.no_halving:
            stored.goal = self.train_steps
            stored.stopped = False
        return stored

    def _require_same_settings(
        self, stored: SettingValues, current: SettingValues, prefix: str = ""
    ) -> None:
        """Raise an InputError that lists the differences, each after `prefix`, if there are any."""
        if differences := diff_settings(stored, current, prefix):
            raise settings_mismatch_error(self.directory.path, differences, "sweep")

    def next_round(self) -> list[Trial]:
        """Apply successive halving, save the state, and return the trials to train next."""
        active = [trial for trial in self.trials if not trial.stopped]
        rungs = halving.rung_steps(len(self.trials), self.train_steps)
        to_train = halving.next_round(self.trials, rungs, self.params.rank_by)
        for trial in active:
            if trial.stopped:
                self.reporter.log(f"{trial.name}: stopped early, in the worse half")
        self.save()
        return to_train

    def mark_running(self, trial: Trial) -> None:
        """Show `trial` as running in the sweep's status."""
        with self._lock:
            self._running.add(trial.name)
            self.save()

    def record_result(self, trial: Trial, result: RunResult) -> None:
        """Store the result of a trial's latest run, combined with its others in this invocation."""
        with self._lock:
            self._running.discard(trial.name)
            earlier = self._invocation_results.get(trial.name)
            trial.result = self._invocation_results[trial.name] = _combine_results(earlier, result)
            self.save()

    def record_score(self, trial: Trial, result: RunResult) -> None:
        """Store the trial's score at its goal. If `result` lacks the metric, the trial fails."""
        metric = metric_name(self.params.rank_by)
        if metric not in result.metrics:
            available = ", ".join(result.metrics)
            error = RunFailedError(f"It has no finite {metric}. It has {available}.")
            error.result = result
            self.record_failure(trial, error)
            return

        with self._lock:
            trial.scores[trial.goal] = result.metrics[metric]
            self.record_result(trial, result)

        # This is empty unless the metric was computed on only a part of the evaluation data.
        coverage = describe_coverage(result.partial, metric)
        warning = f"{trial.name} is ranked by its {metric} {coverage}."
        if coverage and warning not in self.result.warnings:
            self.warn(warning)
        score = f"{metric} {result.metrics[metric]:.4g} {coverage}".strip()
        self.reporter.log(f"{trial.name}: {score} at step {result.global_step}")

    def record_failure(self, trial: Trial, error: T2TFlowError) -> None:
        """Mark `trial` as failed with `error`. The other trials continue."""
        result = error.result if isinstance(error.result, RunResult) else None
        with self._lock:
            trial.error = _full_message(error)
            self.record_result(trial, result or RunResult(status="failed", error=trial.error))
        self.reporter.log(f"{trial.name}: failed. {error.cause}", warning=True)

    def winner(self) -> Trial:
        """Return the best trial, or raise RunFailedError if every trial has failed."""
        best = halving.rank_trials(self.trials, self.params.rank_by)[0]
        if best.error:
            raise RunFailedError(f"Every trial failed. {best.name}: {best.error}")
        return best

    def _has_trained(self, trial: Trial) -> bool:
        """Return True if `trial` has a score or a trained checkpoint."""
        return bool(trial.scores) or self.trial_directory(trial).has_trained()

    def save(self) -> None:
        """Update the ranking in the result, and write the sweep's state and status."""
        with self._lock:
            ranking = halving.rank_trials(self.trials, self.params.rank_by)
            if self.result.status in ("running", "succeeded"):
                self.result.trials = [self._trial_result(trial) for trial in ranking]
            if self.result.status == "succeeded":
                self.result.best = self.result.trials[0]
                self.result.promoted = self.result.best.promoted
            self.directory.write(self._state)
            self.directory.write(SweepStatus(result=self.result))

    def _trial_result(self, trial: Trial) -> TrialResult:
        """Return the trial's entry in the result. If it did not run, its stages count as reused."""
        values = dict(trial.result or {})
        if trial.name not in self._invocation_results and not trial.error:
            reused = {name: StageResult(status="reused") for name in values.get("stages", ())}
            values |= {"stages": reused, "replicas": [], "promoted": None, "gate": None}
        values |= trial.model_dump(include={"name", "hparams_set", "hparams", "error"})
        values |= {
            "status": self._trial_status(trial),
            "score": trial.scores[max(trial.scores)] if trial.scores else None,
            "output_dir": str(self.trial_directory(trial).path),
        }
        return TrialResult.model_validate(values)

    def _trial_status(self, trial: Trial) -> str:
        """Return the status that the sweep's result shows for `trial`."""
        if trial.name in self._running:
            return "running"
        if trial.error is not None:
            return "failed"
        if trial.stopped:
            return "stopped_early"
        return "succeeded" if self.train_steps in trial.scores else "waiting"


def _combine_results(earlier: RunResult | None, latest: RunResult) -> RunResult:
    """Return a copy of `latest` with the times, steps, restarts and warnings of `earlier` added."""
    total = latest.model_copy(deep=True)
    if earlier is None:
        return total

    for name, earlier_stage in earlier.stages.items():
        stage = total.stages.setdefault(name, StageResult(status=earlier_stage.status))
        stage.seconds = round(stage.seconds + earlier_stage.seconds, 2)
        if stage.status == "reused":
            stage.status = earlier_stage.status

    replicas = {(replica.role, replica.index): replica for replica in total.replicas}
    for earlier_replica in earlier.replicas:
        if replica := replicas.get((earlier_replica.role, earlier_replica.index)):
            replica.steps += earlier_replica.steps
            replica.restarts += earlier_replica.restarts
        else:
            total.replicas.append(earlier_replica)

    total.warnings = list(dict.fromkeys(earlier.warnings + total.warnings))
    return total


def write_sweep_report(sweep: Sweep) -> None:
    """Save the sweep, and write its HTML report and leaderboard. A failure is only a warning."""
    from t2tflow._reports.sweep_page import leaderboard_csv, render_sweep_page

    sweep.save()
    result = sweep.result
    trials = {trial.name: trial for trial in sweep.trials}
    report_path = sweep.directory.page_path(REPORT)
    leaderboard_path = sweep.directory.page_path(LEADERBOARD)
    try:
        write_atomically(leaderboard_path, leaderboard_csv(result, trials))
        page = render_sweep_page(sweep.directory, result, trials, sweep.command, report_path)
        write_atomically(report_path, page)
    except _ContactLostError:
        raise
    except Exception as error:
        sweep.warn(f"The report was not written: {error!r}")
    else:
        result.report = str(report_path)
        result.leaderboard = str(leaderboard_path)
    sweep.save()
