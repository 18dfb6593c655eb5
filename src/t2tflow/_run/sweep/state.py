"""The state of a sweep during one invocation, and the report that is written from it."""

import math
import threading
import time
from dataclasses import replace

from pydantic import JsonValue

from t2tflow._config.durations import format_duration, parse_duration
from t2tflow._config.metrics import describe_coverage, metric_name
from t2tflow._config.no_code_tasks.base import WARMUP_STEPS, round_up_to_100
from t2tflow._config.search_space import Sample
from t2tflow._records.groups import TRIALS, SweepState, SweepStatus, Trial
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunDir
from t2tflow._records.run_files import move_sweep_aside
from t2tflow._reports.repeat import Reproduction, format_reproduction_command, group_settings
from t2tflow._reports.tracking.following import ensure_sweep_tracking_keys
from t2tflow._run.groups import training_settings
from t2tflow._run.planning import defaults
from t2tflow._run.planning.groups import pin_parent
from t2tflow._run.planning.search_space import SearchSpace
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import (
    SettingValues,
    diff_settings,
    fixed_sweep_settings,
    settings_mismatch_error,
)
from t2tflow._run.sweep.checks import describe_trial
from t2tflow._run.sweep.clock import SweepClock, has_comparison
from t2tflow._run.sweep.halving import Halving, rank_trials, rung_steps
from t2tflow._run.sweep.leaderboard import Leaderboard
from t2tflow._run.sweep.sampling import RANDOM_SAMPLES, draw_sample
from t2tflow._storage import parse_location
from t2tflow._storage.digests import code_digest
from t2tflow._storage.files import write_atomically
from t2tflow.errors import (
    InputError,
    RunFailedError,
    T2TFlowError,
    _ContactLostError,
    _full_message,
)
from t2tflow.params import SweepParams
from t2tflow.results import RunResult, SweepResult

# With a time budget, a trial's automatic length is what fits in this share of it, at most.
_MAX_TRIAL_BUDGET_SHARE = 0.75
_CLOCK_SAVE_INTERVAL_SECONDS = 10.0
# If this many trials have all failed, other values are unlikely to help.
_MAX_FAILURES_WITHOUT_A_SCORE = 8


class Sweep:
    """A sweep's trials and result, which the threads that run the trials share.

    Creating one resumes from the state that is stored in `directory`, and raises InputError if
    trials there were trained with other settings. `shared` is the run that generated the dataset,
    and `started` the Unix time from which a time budget counts.
    """

    def __init__(
        self,
        params: SweepParams,
        directory: RunDir,
        shared: OpenRun,
        space: SearchSpace,
        started: float,
    ) -> None:
        self.params = params
        self.directory = directory
        self.shared = shared
        self.space = space
        self.metric = str(params.rank_by)
        self.reporter = shared.reporter
        self._lock = threading.RLock()
        self._running: dict[str, float] = {}
        """Maps the name of each running trial to when it was started, by `time.monotonic`."""
        self.result = SweepResult(
            status="running",
            output_dir=str(directory.path),
            rank_by=metric_name(self.metric),
            warnings=shared.result.warnings,
        )
        self.base_params = pin_parent(params, shared.recipe)
        """The parameters that each trial's are derived from."""

        self.train_steps = self._choose_train_steps()
        self._leaderboard = Leaderboard(
            self.result,
            directory,
            self.train_steps,
            metric=self.metric,
            scored_units=_scored_units(shared),
            drawn=space.ranges.intervals.keys(),
        )
        settings = training_settings(shared)
        settings |= {"train_steps": self.train_steps, "rank_by": self.metric}
        if params.init_from:
            settings["init_from"] = str(parse_location(params.init_from))
        self._state = self._load_or_create_state(settings)
        if previous := directory.read(SweepStatus):
            # An earlier invocation's winner stays in use until this one has exported its own.
            self.result.best = previous.result.best
        rungs = rung_steps(1 if params.no_halving else space.max_trials, self.train_steps)
        self._halving = Halving(rungs, self.metric, promotes_first=bool(params.time_budget))

        self._clock: SweepClock | None = None
        self._clock_saved_at = 0.0
        self._is_out_of_time = False
        if params.time_budget:
            budget = parse_duration(params.time_budget)
            self._clock = SweepClock(
                directory, budget, started, rungs, has_gate=bool(params.serving_dir)
            )
            self._is_out_of_time = budget <= self._state.searched_for

        self._samples = space.samples_of(self._state.trials.values())[: space.max_samples]
        self._can_draw = bool(space.ranges.names)
        self.trials = [self._register_trial(trial) for trial in space.listed_trials()]
        for sample in self._samples:
            self._add_trials_for(sample)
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

    def _choose_train_steps(self) -> int:
        """Return the length of a trial. A new sweep fits an automatic one to its time budget."""
        params, shared = self.params, self.shared
        stored = None if params.restart or params.train_steps else self.directory.read(SweepState)
        if stored and any(map(self._has_trained, stored.trials.values())):
            return int(str(stored.terms["train_steps"]))
        if params.train_steps or not params.time_budget:
            return shared.recipe.train_steps

        hardware = defaults.training_hardware(params, None)
        if params.backend == "local":
            hardware = replace(hardware, cores=max(1, hardware.cores // params.max_parallel))
        seconds = round(_MAX_TRIAL_BUDGET_SHARE * parse_duration(params.time_budget))
        affordable = defaults.affordable_steps(
            shared.recipe, shared.description, shared.statistics, hardware, seconds
        )
        usual = shared.recipe.train_steps
        return round_up_to_100(affordable) if affordable < usual else usual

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
        """Show a warning to the user, and add it to the sweep's result, unless it is there."""
        if text not in self.result.warnings:
            self.result.warnings.append(text)
            self.reporter.log(text, warning=True)

    def _register_trial(self, trial: Trial) -> Trial:
        """Add `trial` to the state and return it, or return the stored trial that it resumes.

        This raises InputError if a trial of that name has trained with other hparams.
        """
        self._resolve_hparams(trial)
        stored = self._state.trials.setdefault(trial.name, trial)
        stored.warmup_steps = trial.warmup_steps
        if stored is not trial and self._has_trained(stored):
            self._require_same_settings(stored.resolved, trial.resolved, f"{trial.name}: hparam ")
        elif stored.resolved != trial.resolved:
            stored = self._state.trials[trial.name] = trial
        if self.params.no_halving:
            stored.goal = self.train_steps
            stored.stopped = False
        return stored

    def _resolve_hparams(self, trial: Trial) -> None:
        """Set the trial's hparams and its warm-up, which the task may have fitted to its length."""
        recipe, description = describe_trial(self.params, self.shared, trial)
        length = {"train_steps": self.train_steps, "fits_steps_to_data": False}
        hardware = defaults.training_hardware(self.params, None)
        recipe = defaults.fit_to_data(
            recipe.model_copy(update=length), description, self.shared.statistics, None, hardware
        )
        trial.resolved = description.hparams
        trial.warmup_steps = defaults.warmup_steps(recipe, trial.resolved | recipe.fitted_hparams)
        if trial.warmup_steps > self.train_steps:
            self.warn(
                f"With {trial.hparams_set}, a trial ends at step {self.train_steps:,}, inside its "
                f"warm-up of {trial.warmup_steps:,}. Its score says little about a longer run, and "
                f"it is not stopped early. Give more --train-steps, or a lower {WARMUP_STEPS}."
            )

    def _require_same_settings(
        self, stored: SettingValues, current: SettingValues, prefix: str = ""
    ) -> None:
        """Raise an InputError that lists the differences, each after `prefix`, if there are any."""
        if differences := diff_settings(stored, current, prefix):
            raise settings_mismatch_error(self.directory.path, differences, "sweep")

    def start_trials(self, count: int) -> list[Trial]:
        """Return up to `count` trials to train to their goals now, and show them as running."""
        started: list[Trial] = []
        with self._lock:
            while len(started) < count and (trial := self._next_trial()):
                self._running[trial.name] = time.monotonic()
                started.append(trial)
            if started:
                self.save()
        return started

    def _next_trial(self) -> Trial | None:
        """Return the trial that halving chooses, drawing new ones if none is ready."""
        while True:
            expects_more = self._may_draw()
            trial = self._halving.next_trial(
                self.trials, self._running, expects_more=expects_more, has_time=self._has_time_for
            )
            if trial or not expects_more:
                return trial
            self._draw_trials()

    def _may_draw(self) -> bool:
        """Return True if the sweep has room and time for another sample, and a use for one."""
        is_hopeless = len(self.trials) >= _MAX_FAILURES_WITHOUT_A_SCORE and all(
            trial.error for trial in self.trials
        )
        has_room = self._can_draw and len(self._samples) < self.space.max_samples
        return has_room and not is_hopeless and self._has_time_for(None)

    def _draw_trials(self) -> None:
        """Draw a sample in the light of the results so far, and add its trials."""
        judged = [trial for trial in self.trials if trial.scores or trial.error]
        ranked = self.space.samples_of(rank_trials(judged, self.metric))
        unscored = [sample for sample in self._samples if sample not in ranked]
        sample = draw_sample(self.space.ranges, ranked, unscored, self.params.seed or 0)
        if sample is None:
            self._can_draw = False
            return
        self._samples.append(sample)
        self._add_trials_for(sample)

    def _add_trials_for(self, sample: Sample) -> None:
        """Add the trials of a sample. One that T2T refuses has failed, and the sweep goes on."""
        for trial in self.space.trials_for(sample):
            try:
                describe_trial(self.params, self.shared, trial)
            except InputError as error:
                # Only the ends of the ranges have been checked, and not each value between them.
                trial.error = _full_message(error)
                self._state.trials[trial.name] = trial
                self.trials.append(trial)
            else:
                self.trials.append(self._register_trial(trial))

    def _has_time_for(self, trial: Trial | None) -> bool:
        return not self._clock or self._clock.has_time_for(trial, self.trials)

    def is_out_of_time(self) -> bool:
        """Return True once the rest of the time budget is needed to finish the winner."""
        with self._lock:
            if self._clock and not self._is_out_of_time:
                leader = next((trial for trial in self._ranking() if not trial.error), None)
                now = time.monotonic()
                running_for = now - self._running.get(leader.name, now) if leader else 0
                self._is_out_of_time = self._clock.must_stop(leader, self.trials, running_for)
                if now - self._clock_saved_at > _CLOCK_SAVE_INTERVAL_SECONDS:
                    self._clock_saved_at = now
                    self._clock.save()
            return self._is_out_of_time

    def end_search(self) -> None:
        """Stop the trials that have lost, or note that the time budget has ended the search."""
        if self._clock is None:
            for trial in self._halving.stop_the_rest(self.trials):
                self.reporter.log(f"{trial.name}: stopped early, in the worse half")
            self.save()
            return

        # No trial is stopped for good, since a larger budget may give it its turn.
        self._state.searched_for = max(self._state.searched_for, self._clock.budget)
        if shortfall := self._describe_shortfall():
            self.warn(f"{shortfall} Give a larger --time-budget, or fewer --train-steps.")
        self.save()

    def _describe_shortfall(self) -> str | None:
        """Return what the search has lacked the time for, or None if it had enough."""
        if not has_comparison(self.trials):
            return "There was no time to compare two trials, so the winner is not chosen by score."
        if unscored := sum(not (trial.scores or trial.error) for trial in self.trials):
            return f"There was no time to score {unscored:,} of {len(self.trials):,} trials."
        if self._can_draw and len(self._samples) < min(RANDOM_SAMPLES + 1, self.space.max_samples):
            return f"There was time for only {len(self.trials):,} trials, too few for TPE to learn."
        return None

    def _ranking(self) -> list[Trial]:
        """Return the trials in the order in which they would win if the search ended now."""
        if self._clock:
            return self._halving.rank_unfinished(self.trials)
        return rank_trials(self.trials, self.metric)

    def budget_for_unfinished(self, winner: Trial) -> str | None:
        """Return the time budget in which the winner has to finish, or None if it has finished."""
        if not self._clock or self.train_steps in winner.scores:
            return None
        winner.goal = self.train_steps
        # A run keeps its own account, so one that has been given a budget keeps that one.
        stored = self.trial_directory(winner).read(TimeBudget)
        seconds = stored.seconds if stored else math.floor(self._clock.seconds_left)
        return format_duration(max(seconds, 1))

    def record_winner(self, winner: Trial, result: RunResult) -> None:
        """Store the result of the winner's last run, with its export."""
        self._record_result(winner, result)
        if not self._clock or not any(stage.status == "ran" for stage in result.stages.values()):
            return
        self._clock.save()
        if text := self._clock.describe_overrun():
            self.warn(text)

    def _record_result(self, trial: Trial, result: RunResult) -> None:
        """Store the result of a trial's latest run, combined with its others in this invocation."""
        with self._lock:
            self._running.pop(trial.name, None)
            trial.result = self._leaderboard.add_run(trial.name, result)
            self.save()

    def record_score(self, trial: Trial, result: RunResult, seconds: float) -> None:
        """Store the score that took the trial `seconds`. Without the metric, the trial fails."""
        metric = metric_name(self.metric)
        if metric not in result.metrics:
            available = ", ".join(result.metrics)
            error = RunFailedError(f"It has no finite {metric}. It has {available}.")
            error.result = result
            self.record_failure(trial, error)
            return

        with self._lock:
            if rate := result.steps_per_second:
                steps = trial.goal - trial.scored_step
                trial.overhead_seconds = round(max(0, seconds - steps / rate), 1)
            trial.scores[trial.goal] = result.metrics[metric]
            self._record_result(trial, result)

        # This is empty unless the metric was computed on only a part of the evaluation data.
        if coverage := describe_coverage(result.partial, metric):
            self.warn(f"{trial.name} is ranked by its {metric} {coverage}.")
        score = f"{metric} {result.metrics[metric]:.4g} {coverage}".strip()
        self.reporter.log(f"{trial.name}: {score} at step {result.global_step}")

    def record_interruption(self, trial: Trial, error: T2TFlowError) -> None:
        """Note that the time budget has stopped `trial` on the way to its goal."""
        with self._lock:
            self._running.pop(trial.name)
            if not trial.scores and isinstance(error.result, RunResult):
                self._record_result(trial, error.result)

    def record_failure(self, trial: Trial, error: T2TFlowError) -> None:
        """Mark `trial` as failed with `error`. The other trials continue."""
        result = error.result if isinstance(error.result, RunResult) else None
        with self._lock:
            trial.error = _full_message(error)
            self._record_result(trial, result or RunResult(status="failed", error=trial.error))
        self.reporter.log(f"{trial.name}: failed. {error.cause}", warning=True)

    def winner(self) -> Trial:
        """Return the best trial, or raise RunFailedError if every trial has failed."""
        if not self.trials:
            raise RunFailedError("The time budget had no room for a trial.", "Give a larger one.")
        best = self._ranking()[0]
        if best.error:
            raise RunFailedError(f"Every trial failed. {best.name}: {best.error}")
        return best

    def _has_trained(self, trial: Trial) -> bool:
        """Return True if `trial` has a score or a trained checkpoint."""
        return bool(trial.scores) or self.trial_directory(trial).has_trained()

    def save(self) -> None:
        """Update the ranking in the result, and write the sweep's state and status."""
        with self._lock:
            if self.result.status in ("running", "succeeded"):
                self._leaderboard.update(self._ranking(), self._running)
            self.directory.write(self._state)
            self.directory.write(SweepStatus(result=self.result))


def _scored_units(shared: OpenRun) -> int:
    """Return about how many tokens or labels the evaluation data of a sweep has."""
    data = shared.result.data
    assert data
    tokens_per_example = 1 if data.classes else data.median_tokens.get("targets", 1)
    return max(1, data.examples[shared.recipe.held_out_split] * tokens_per_example)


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
