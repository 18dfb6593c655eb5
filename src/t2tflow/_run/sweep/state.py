"""One invocation of a sweep: its trials' state, which threads share, and its result.

Writes a sweep's report and leaderboard. One that fails is a warning, and fails nothing.
"""

import threading
from collections.abc import Sequence

from pydantic import JsonValue

from t2tflow._config.metrics import metric_name, part_in_words
from t2tflow._records.groups import TRIALS, SweepState, SweepStatus, Trial
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunDir
from t2tflow._records.run_files import move_sweep_aside
from t2tflow._reports.repeat import Repeat, command_of, group_settings
from t2tflow._reports.tracking.following import mark_sweep
from t2tflow._run import settings as differences
from t2tflow._run.groups import terms_of
from t2tflow._run.planning.groups import with_one_parent
from t2tflow._run.run import OpenRun
from t2tflow._run.sweep import halving
from t2tflow._storage import locate
from t2tflow._storage.digests import code_digest
from t2tflow._storage.files import write_atomically
from t2tflow.errors import RunFailedError, T2TFlowError, _ContactLostError, _message
from t2tflow.params import SweepParams
from t2tflow.results import RunResult, StageResult, SweepResult, TrialResult


class Sweep:
    def __init__(
        self, params: SweepParams, directory: RunDir, shared: OpenRun, trials: Sequence[Trial]
    ) -> None:
        self.params, self.directory, self.shared = params, directory, shared
        self.train_steps = shared.recipe.train_steps
        self.reporter, self._lock = shared.reporter, threading.RLock()
        self._running: set[str] = set()
        self._this_time: dict[str, RunResult] = {}
        self.result = SweepResult(
            status="running",
            output_dir=str(directory.path),
            rank_by=metric_name(params.rank_by),
            warnings=shared.result.warnings,
        )
        self.trial_base = with_one_parent(params, shared.recipe)
        terms = terms_of(shared) | {"rank_by": params.rank_by}
        terms |= {"init_from": str(locate(params.init_from))} if params.init_from else {}
        self._state = self._open(terms)
        self.trials = [self._take_up(trial) for trial in trials]
        if params.mlflow:
            mark_sweep(directory)
        if params.retry_failed or all(trial.error for trial in self.trials):
            for trial in self.trials:
                trial.error = None
        directory.write(settings := group_settings(params, shared.recipe))
        self.command = command_of(Repeat("sweep", settings.parameters), directory)

    def directory_of(self, trial: Trial) -> RunDir:
        return RunDir(self.directory.path / TRIALS / trial.name)

    def _open(self, terms: dict[str, JsonValue]) -> SweepState:
        state, code = self.directory.read(SweepState), code_digest(self.shared.recipe.usr_dir)
        if state and self.params.restart:
            aside = move_sweep_aside(self.directory)
            self.reporter.line(f"Moved the previous sweep to {aside}.")
        elif state and any(map(self._has_trained, state.trials.values())):
            before, now = map(differences.binding_terms, (state.terms, terms))
            self._require_same(before, now)
            if state.code != code:
                self.warn("The code in --t2t-usr-dir has changed. Scores on record are kept.")
            return state.model_copy(update={"code": code})
        is_same = state and state.terms == terms and not self.params.restart
        return SweepState(terms=terms, code=code, trials=state.trials if state and is_same else {})

    def warn(self, text: str) -> None:
        self.result.warnings.append(text)
        self.reporter.line(text, warning=True)

    def _take_up(self, trial: Trial) -> Trial:
        known = self._state.trials.setdefault(trial.name, trial)
        if known is not trial and self._has_trained(known):
            self._require_same(known.resolved, trial.resolved, f"{trial.name}: hparam ")
        elif known.resolved != trial.resolved:
            known = self._state.trials[trial.name] = trial
        if self.params.no_halving:
            known.goal, known.stopped = self.train_steps, False
        return known

    def _require_same(
        self, before: differences.Values, now: differences.Values, prefix: str = ""
    ) -> None:
        if changes := differences.between(before, now, prefix):
            raise differences.refusal(self.directory.path, changes, "sweep")

    def next_round(self) -> list[Trial]:
        going = [trial for trial in self.trials if not trial.stopped]
        rungs = halving.rungs_for(len(self.trials), self.train_steps)
        due = halving.next_round(self.trials, rungs, self.params.rank_by)
        for trial in going:
            if trial.stopped:
                self.reporter.line(f"{trial.name}: stopped early, in the worse half")
        self.save()
        return due

    def begin(self, trial: Trial) -> None:
        with self._lock:
            self._running.add(trial.name)
            self.save()

    def note(self, trial: Trial, result: RunResult) -> None:
        """Count a trial's latest run in, with what it has done earlier in this invocation."""
        with self._lock:
            self._running.discard(trial.name)
            earlier = self._this_time.get(trial.name)
            trial.result = self._this_time[trial.name] = _added_up(earlier, result)
            self.save()

    def note_score(self, trial: Trial, result: RunResult) -> None:
        metric = metric_name(self.params.rank_by)
        if metric not in result.metrics:
            lack = RunFailedError(f"It has no finite {metric}. It has {', '.join(result.metrics)}.")
            lack.result = result
            self.note_failure(trial, lack)
            return
        with self._lock:
            trial.scores[trial.goal] = result.metrics[metric]
            self.note(trial, result)
        part = part_in_words(result.partial, metric)
        score = f"{metric} {result.metrics[metric]:.4g} {part}".strip()
        if (
            part
            and (text := f"{trial.name} is ranked by its {metric} {part}.")
            not in self.result.warnings
        ):
            self.warn(text)
        self.reporter.line(f"{trial.name}: {score} at step {result.global_step}")

    def note_failure(self, trial: Trial, error: T2TFlowError) -> None:
        result = error.result if isinstance(error.result, RunResult) else None
        with self._lock:
            trial.error = _message(error)
            self.note(trial, result or RunResult(status="failed", error=trial.error))
        self.reporter.line(f"{trial.name}: failed. {error.cause}", warning=True)

    def winner(self) -> Trial:
        best = halving.ranked(self.trials, self.params.rank_by)[0]
        if best.error:
            raise RunFailedError(f"Every trial failed. {best.name}: {best.error}")
        return best

    def _has_trained(self, trial: Trial) -> bool:
        return bool(trial.scores) or self.directory_of(trial).has_trained()

    def save(self) -> None:
        with self._lock:
            order = halving.ranked(self.trials, self.params.rank_by)
            if self.result.status in ("running", "succeeded"):
                self.result.trials = [self._result_of(trial) for trial in order]
            if self.result.status == "succeeded":
                self.result.best = self.result.trials[0]
                self.result.promoted = self.result.best.promoted
            self.directory.write(self._state)
            self.directory.write(SweepStatus(result=self.result))

    def _result_of(self, trial: Trial) -> TrialResult:
        values = dict(trial.result or {})
        if trial.name not in self._this_time and not trial.error:
            reused = {name: StageResult(status="reused") for name in values.get("stages", ())}
            values |= {"stages": reused, "replicas": [], "promoted": None, "gate": None}
        states = {
            "running": trial.name in self._running,
            "failed": trial.error is not None,
            "stopped_early": trial.stopped,
            "succeeded": self.train_steps in trial.scores,
            "waiting": True,
        }
        return TrialResult.model_validate(
            values
            | trial.model_dump(include={"name", "hparams_set", "hparams", "error"})
            | {
                "status": next(status for status, holds in states.items() if holds),
                "score": trial.scores[max(trial.scores)] if trial.scores else None,
                "output_dir": str(self.directory_of(trial).path),
            }
        )


def _added_up(earlier: RunResult | None, latest: RunResult) -> RunResult:
    total = latest.model_copy(deep=True)
    if earlier is None:
        return total
    for name, stage in earlier.stages.items():
        now = total.stages.setdefault(name, StageResult(status=stage.status))
        now.seconds = round(now.seconds + stage.seconds, 2)
        now.status = stage.status if now.status == "reused" else now.status
    replicas = {(replica.role, replica.index): replica for replica in total.replicas}
    for replica in earlier.replicas:
        if same := replicas.get((replica.role, replica.index)):
            same.steps, same.restarts = same.steps + replica.steps, same.restarts + replica.restarts
        else:
            total.replicas.append(replica)
    total.warnings = list(dict.fromkeys(earlier.warnings + total.warnings))
    return total


def report_sweep(sweep: Sweep) -> None:
    from t2tflow._reports.sweep_page import leaderboard_csv, sweep_page

    sweep.save()
    result, trials = sweep.result, {trial.name: trial for trial in sweep.trials}
    page, table = map(sweep.directory.place_for, (REPORT, LEADERBOARD))
    try:
        write_atomically(table, leaderboard_csv(result, trials))
        write_atomically(page, sweep_page(sweep.directory, result, trials, sweep.command, page))
    except _ContactLostError:
        raise
    except Exception as error:
        sweep.warn(f"The report was not written: {error!r}")
    else:
        result.report, result.leaderboard = str(page), str(table)
    sweep.save()
