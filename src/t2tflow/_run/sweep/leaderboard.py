"""Keeps a sweep's result up to date: each trial's entry, and how it compares with the best."""

from collections.abc import Collection, Container, Sequence
from dataclasses import KW_ONLY, dataclass, field

from t2tflow._records.groups import TRIALS, Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._run.sweep.analysis import Analysis
from t2tflow.results import RunResult, StageResult, SweepResult, TrialResult


@dataclass
class Leaderboard:
    """Writes the ranked trials of the sweep in `directory` into its `result`."""

    result: SweepResult
    directory: RunDir
    train_steps: int
    _: KW_ONLY
    metric: str
    scored_units: int
    """About how many tokens or labels each score is computed on."""
    drawn: Collection[str]
    """The names of the settings that are drawn from numeric ranges."""
    _invocation_results: dict[str, RunResult] = field(default_factory=dict)
    """Maps the name of each trial that has run in this invocation to its combined result."""

    def add_run(self, trial_name: str, result: RunResult) -> RunResult:
        """Return a trial's latest result, combined with its others in this invocation."""
        total = _combine_results(self._invocation_results.get(trial_name), result)
        self._invocation_results[trial_name] = total
        return total

    def update(self, ranking: Sequence[Trial], running: Container[str]) -> None:
        """Put the trials into the result, best first, and name the winner of a finished sweep."""
        result = self.result
        result.trials = [
            self._entry(trial, self._status(trial, running, is_best=trial is ranking[0]))
            for trial in ranking
        ]
        self._compare_with_best(ranking)
        if result.status == "succeeded":
            result.best = result.trials[0]
            result.promoted = result.best.promoted

    def _compare_with_best(self, ranking: Sequence[Trial]) -> None:
        """Add each trial's gap to the best one, the noise, and the settings' effects."""
        scored = [trial for trial in ranking if trial.scores and not trial.error]
        if not scored:
            return
        best, *others = scored
        analysis = Analysis(scored, self.metric, self.scored_units)
        entries = {entry.name: entry for entry in self.result.trials}
        for trial in others:
            entries[trial.name].behind_best = analysis.gap(trial, best)
            entries[trial.name].tied_with_best = analysis.is_tied(trial, best)
        # The noise is reported where it has decided a tie, and the best trial may have gone on.
        compared_steps = {trial.scored_step for trial in others} & best.scores.keys()
        self.result.noise = analysis.noise(max(compared_steps, default=best.scored_step))
        self.result.effects = analysis.effects(self.drawn)

    def _entry(self, trial: Trial, status: str) -> TrialResult:
        """Return the trial's entry in the result. If it did not run, its stages count as reused."""
        values = dict(trial.result or {})
        if trial.name not in self._invocation_results and not trial.error:
            reused = {name: StageResult(status="reused") for name in values.get("stages", ())}
            values |= {"stages": reused, "replicas": [], "promoted": None, "gate": None}
        values |= trial.model_dump(include={"name", "hparams_set", "hparams", "error"})
        values |= {
            "status": status,
            "params": trial.params or None,
            "scores": trial.scores or None,
            "score": trial.scores.get(trial.scored_step),
            "output_dir": str(self.directory.path / TRIALS / trial.name),
        }
        return TrialResult.model_validate(values)

    def _status(self, trial: Trial, running: Container[str], *, is_best: bool) -> str:
        """Return the status that the sweep's result shows for `trial`."""
        if trial.name in running:
            return "running"
        if trial.error is not None:
            return "failed"
        has_ended = self.result.status == "succeeded"
        if self.train_steps in trial.scores or (has_ended and is_best):
            return "succeeded"
        return "stopped_early" if trial.stopped or (has_ended and trial.result) else "waiting"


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
