"""What an output directory has to show, whether it holds a run, a sweep or a series of them."""

from contextlib import suppress

from t2tflow._records.run_dir import RunDir, Status
from t2tflow._records.series import Series
from t2tflow._records.sweep import TRIALS, SweepStatus
from t2tflow.errors import T2TFlowError
from t2tflow.results import RunResult, SweepResult, TrialResult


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
