"""The records of groups of runs: sweeps and retraining histories.

A sweep has one run for each trial. A retraining history has one run or sweep for each state of the
data and settings. The functions here report the status of an output directory of any kind.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from t2tflow._config.hparams import parse_hparams
from t2tflow._records.run_dir import RunDir, RunRecord, Settings, Status
from t2tflow.errors import T2TFlowError
from t2tflow.results import RunResult, SweepResult, TrialResult

# The subdirectory of a sweep that holds its trials.
TRIALS = "trials"


class Member(BaseModel):
    """One run or sweep in a retraining history."""

    name: str
    """The name of the member's directory."""
    fingerprint: str
    """A digest of the data and settings that the member was made for."""


class RetrainingHistory(RunRecord):
    """The list of the runs or sweeps in a retraining history."""

    file_name = "series.json"
    flow: Literal["retrain", "sweep"]
    members: list[Member] = []
    """The members in order of use, with the most recent last."""
    serving_dirs: list[str] = []

    def find_member(self, fingerprint: str) -> Member | None:
        """Return the most recently used member with this fingerprint, or None."""
        return next((m for m in reversed(self.members) if m.fingerprint == fingerprint), None)

    def get_or_add_member(self, fingerprint: str, *, force_new: bool) -> tuple[Member, bool]:
        """Return the member for `fingerprint`, and whether it already existed.

        The member becomes the most recently used one. With `force_new`, a new one is always added.
        """
        if not force_new and (existing := self.find_member(fingerprint)):
            self.members.remove(existing)
            self.members.append(existing)
            return existing, True

        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        same_second = sum(member.name.startswith(name) for member in self.members)
        if same_second:
            name += f"-{same_second}"
        self.members.append(Member(name=name, fingerprint=fingerprint))
        return self.members[-1], False


class LastScheduledRun(RunRecord):
    """When `t2tflow schedule` began its last successful run, or was first started."""

    file_name = "schedule.json"
    began: datetime


class Trial(BaseModel):
    """The settings and progress of one trial of a sweep."""

    name: str
    """The name of the trial's directory under `trials`."""
    hparams_set: str
    hparams: str = ""
    """The hparams that the grid or the ranges set for this trial."""
    params: dict[str, str] = {}
    """The parameters of the run, such as `seed`, that they set."""
    is_default: bool = False
    """Whether the trial has the task's default settings, which the others have to beat."""
    resolved: dict[str, JsonValue] = {}
    """The values of all the trial's hparams."""
    warmup_steps: int = 0
    goal: int = 0
    """The step that the trial may train up to."""
    scores: dict[int, float] = {}
    """The trial's score at each goal that it has reached."""
    stopped: bool = False
    error: str | None = None
    result: RunResult | None = None
    overhead_seconds: float = 0
    """The time of the trial's latest rung that went to starting and scoring, and not to steps."""

    @property
    def settings(self) -> dict[str, str]:
        """The hparams and the parameters that the grid or the ranges set, by name."""
        return parse_hparams(self.hparams) | self.params

    @property
    def scored_step(self) -> int:
        """The highest step at which the trial has a score, or 0."""
        return max(self.scores, default=0)


class SweepState(RunRecord):
    """The state that a sweep resumes from."""

    file_name = "sweep.json"
    format_version: int = 3
    terms: dict[str, JsonValue]
    """The settings that all trials share. Scores under other settings are not comparable."""
    code: str = ""
    """A digest of the user's code, to notice that it has changed since the trials were run."""
    trials: dict[str, Trial] = {}
    searched_for: int = 0
    """The time budget, in seconds, under which the search has ended. A larger one resumes it."""


class SweepStatus(RunRecord):
    """The latest result of a sweep, which may still be running."""

    file_name = "sweep-status.json"
    format_version: int = 3
    result: SweepResult


class GroupSettings(RunRecord):
    """The latest parameters of a sweep or retraining history. Each run stores only some of them."""

    file_name = "group-settings.json"
    parameters: dict[str, JsonValue]


def member_dirs(directory: RunDir) -> list[RunDir]:
    """Return the members of a retraining history, latest first, or else `directory` itself."""
    history = directory.read(RetrainingHistory)
    names = [member.name for member in reversed(history.members)] if history else []
    return [RunDir(directory.path / name) for name in names] or [directory]


def latest_status_dir(directory: RunDir) -> RunDir:
    """Return the directory with the latest status: `directory` itself, or its latest member.

    A retraining history has a status of its own only if its last invocation ended before it reached
    a run.
    """
    return directory if directory.read(Status) else member_dirs(directory)[0]


def current_result(directory: RunDir) -> RunResult | SweepResult | None:
    """Return the current result of the run or sweep in `directory`, or None if it has none.

    A run or sweep whose process has died is reported as failed.
    """
    status = directory.read(SweepStatus)
    if status is None or directory.read(Status):
        return directory.current_status()
    if status.result.status == "running" and not directory.is_in_use():
        status = directory.read(SweepStatus) or status
        if status.result.status == "running":
            status.result._mark_ended(
                "failed", "The sweep was killed. The same command continues it."
            )
    for trial in status.result.trials:
        if trial.status == "running":
            _refresh_trial(trial, RunDir(directory.path / TRIALS / trial.name))
    return status.result


def _refresh_trial(trial: TrialResult, directory: RunDir) -> None:
    """Update a running trial's step and replicas from the status in its `directory`."""
    if status := directory.current_status():
        trial.global_step, trial.replicas = status.global_step, status.replicas


def record_early_failure(directory: RunDir, error: T2TFlowError) -> None:
    """Store a failed status for a retraining that was rejected before its flow began.

    Otherwise `t2tflow status` would not show the failure.
    """
    if error.result is None:
        with suppress(T2TFlowError, OSError), directory.locked():
            directory.write(Status(result=RunResult(status="failed", error=str(error))))


def latest_group_settings(group: RunDir) -> Settings | None:
    """Return the settings of the newest run in a sweep or a retraining history that has any."""
    return next(iter_group_settings(group), None)


def iter_group_settings(group: RunDir) -> Iterator[Settings]:
    """Yield the stored settings of the runs in a sweep or a retraining history, newest first."""
    return filter(None, (run.read(Settings) for run in _iter_group_runs(group)))


def _iter_group_runs(group: RunDir) -> Iterator[RunDir]:
    """Yield a history's members, newest first and each with its trials, or a sweep's trials."""
    history, sweep = group.read(RetrainingHistory), group.read(SweepState)
    if history:
        for member in reversed(history.members):
            member_dir = RunDir(group.path / member.name)
            yield member_dir
            yield from _iter_group_runs(member_dir)
    if sweep:
        for trial in sweep.trials:
            yield RunDir(group.path / TRIALS / trial)
