"""A directory that holds one run or sweep for each state of the data and settings.

A sweep's records.

What a sweep or a series was last asked for. Each of its runs has only a part of that.

What an output directory has to show, whether it holds a run, a sweep or a series of them.
"""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, JsonValue

from t2tflow._records.run_dir import RunDir, RunRecord, Status
from t2tflow.errors import T2TFlowError
from t2tflow.results import RunResult, SweepResult, TrialResult


class Member(BaseModel):
    name: str
    """Of its directory."""
    fingerprint: str


class Series(RunRecord):
    file_name = "series.json"
    flow: Literal["retrain", "sweep"]
    members: list[Member] = []
    """The one that was used last comes last."""
    serving_dirs: list[str] = []

    def latest_with(self, fingerprint: str) -> Member | None:
        return next((m for m in reversed(self.members) if m.fingerprint == fingerprint), None)

    def take(self, fingerprint: str, *, anew: bool) -> tuple[Member, bool]:
        """The member for `fingerprint`, and whether it was there already."""
        if not anew and (known := self.latest_with(fingerprint)):
            self.members.remove(known)
            self.members.append(known)
            return known, True
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        twins = sum(member.name.startswith(name) for member in self.members)
        name += f"-{twins}" if twins else ""
        self.members.append(Member(name=name, fingerprint=fingerprint))
        return self.members[-1], False


class LastTurn(RunRecord):
    """When `t2tflow schedule` began its last run that succeeded, or was first started."""

    file_name = "schedule.json"
    began: datetime


TRIALS = "trials"


class Trial(BaseModel):
    name: str
    """Of its directory under `trials`."""
    hparams_set: str
    hparams: str = ""
    """What the grid or the range changes."""
    resolved: dict[str, JsonValue] = {}
    """All its hparams."""
    goal: int = 0
    """The step that it may train up to."""
    scores: dict[int, float] = {}
    """By goal."""
    stopped: bool = False
    error: str | None = None
    result: RunResult | None = None


class SweepState(RunRecord):
    file_name = "sweep.json"
    format_version: int = 2
    terms: dict[str, JsonValue]
    """What all trials share. Scores on other terms cannot be compared with theirs."""
    code: str = ""
    trials: dict[str, Trial] = {}


class SweepStatus(RunRecord):
    file_name = "sweep-status.json"
    format_version: int = 2
    result: SweepResult


class GroupSettings(RunRecord):
    file_name = "group-settings.json"
    parameters: dict[str, JsonValue]


def members_of(directory: RunDir) -> list[RunDir]:
    """The latest first. Any other directory is its own only member."""
    series = directory.read(Series)
    names = [member.name for member in reversed(series.members)] if series else []
    return [RunDir(directory.path / name) for name in names] or [directory]


def latest_of(directory: RunDir) -> RunDir:
    """A series has a status of its own only if its last turn has not got as far as a run."""
    return directory if directory.read(Status) else members_of(directory)[0]


def outcome_of(directory: RunDir) -> RunResult | SweepResult | None:
    status = directory.read(SweepStatus)
    if status is None or directory.read(Status):
        return directory.current_status()
    if status.result.status == "running" and not directory.is_in_use():
        status = directory.read(SweepStatus) or status
        if status.result.status == "running":
            status.result._close("failed", "The sweep was killed. The same command continues it.")
    for trial in status.result.trials:
        if trial.status == "running":
            _bring_up_to_date(trial, RunDir(directory.path / TRIALS / trial.name))
    return status.result


def _bring_up_to_date(trial: TrialResult, directory: RunDir) -> None:
    if now := directory.current_status():
        trial.global_step, trial.replicas = now.global_step, now.replicas


def note_refusal(directory: RunDir, error: T2TFlowError) -> None:
    """A turn of a series that was refused before its flow began has to show in `status` too."""
    if error.result is None:
        with suppress(T2TFlowError, OSError), directory.locked():
            directory.write(Status(result=RunResult(status="failed", error=str(error))))
