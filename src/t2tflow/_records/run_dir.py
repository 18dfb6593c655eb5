"""An output directory: its layout and its records."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import JsonValue, computed_field

from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.resolved import ResolvedConfig, resolve_config
from t2tflow._config.statistics import Scores
from t2tflow._records import lease, lock
from t2tflow._records.checkpoints import CHECKPOINT_FILE, CheckpointFiles, list_checkpoints
from t2tflow._records.exports import remove_if_unfinished
from t2tflow._records.record import Record
from t2tflow._storage import Location, parallel_map, relative_name
from t2tflow._storage.digests import FileFingerprints, file_digest
from t2tflow._storage.files import move_file, write_atomically
from t2tflow._storage.removal import remove_files
from t2tflow.errors import InputError
from t2tflow.results import RunResult

# A run cannot begin in a directory where a file of the user's has one of these names.
T2T_FILES = ("checkpoint", "graph.pbtxt", "hparams.json", "flags.txt", "flags_t2t.txt")
REPORT = "report.html"
LEADERBOARD = "leaderboard.csv"
PREDICTIONS = "answers.csv"
_TIMESTAMPED = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.json")
# Bytes near the start of a report or leaderboard which show that t2tflow wrote it.
_SIGNATURES = {REPORT: b'name="generator" content="t2tflow"', LEADERBOARD: b"rank,trial,status,"}


class RunRecord(Record):
    """A record of which an output directory has at most one."""


class Settings(RunRecord):
    """The settings that the checkpoints were trained with. Every later stage starts from them."""

    file_name = "settings.json"
    format_version: int = 3
    recipe: Recipe
    description: Description
    described_as: str
    """A digest of everything that `description` depends on."""
    dataset: str
    """The id of the dataset that the run trains on."""
    train_digest: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def config(self) -> ResolvedConfig:
        """Every setting with its source. It is written to the file with the rest."""
        return resolve_config(self.recipe, self.description.hparams)


class OwnCheckpoints(RunRecord):
    """The steps of the checkpoints that t2tflow wrote and may prune."""

    file_name = "checkpoints.json"
    steps: list[int] = []


class TrainDone(RunRecord):
    """Marks training as complete."""

    file_name = "train.json"
    format_version: int = 2
    target: int
    """The `train_steps` that was requested."""
    step: int
    stopped_early: bool = False
    plateaued: bool = False
    """Whether training stopped early because validation had stopped improving."""
    steps_per_second: float | None
    files: FileFingerprints
    """The stamps of the final checkpoint's files."""


class EvaluateDone(RunRecord):
    """Marks an evaluation as complete. It is reused while its fingerprint stays the same."""

    file_name = "evaluate.json"
    format_version: int = 3
    fingerprint: str
    scores: Scores


class ExportDone(RunRecord):
    """Marks an export as complete. It is reused while its fingerprint and files stay the same."""

    file_name = "export.json"
    fingerprint: str
    version: int
    files: FileFingerprints


class Status(RunRecord):
    """The result of the latest invocation, which may still be running."""

    file_name = "status.json"
    format_version: int = 3
    result: RunResult


class MembershipRecord(RunRecord):
    """Lists the pods that belong to a job.

    A pod that was given up on may still be running, and must not write.
    """

    file_name = "roster.json"
    tickets: dict[str, str] = {}
    """Maps each replica to the fencing token that its pod got when it was last submitted."""
    deadline: float | None = None
    """The Unix time at which the run exceeds its timeout."""
    waiting: str | None = None
    """A phrase that says what the job is waiting for, which `t2tflow status` shows."""


class Lineage(Record):
    """The record of one invocation, with all that is needed to say where its model came from."""

    file_name = "history/*.json"
    format_version: int = 3
    flow: str
    started: datetime
    seconds: float
    parameters: dict[str, JsonValue]
    recipe: Recipe
    hparams: dict[str, JsonValue]
    data: dict[str, JsonValue]
    usr_dir_digest: str
    versions: dict[str, str]
    result: RunResult


R = TypeVar("R", bound=RunRecord)


def timestamp(moment: datetime) -> str:
    """Format a UTC time for use in a file name, so that names sort chronologically."""
    return moment.strftime("%Y%m%dT%H%M%S.%fZ")


def timestamped_records(folder: Location) -> list[Location]:
    """Return the records in `folder` that are named by `timestamp`, oldest first."""
    files = folder.glob("*.json")
    return sorted((file for file in files if _TIMESTAMPED.fullmatch(file.name)), key=str)


@dataclass(frozen=True)
class RunDir:
    """The output directory of a run, a sweep or a retraining history."""

    path: Location

    @property
    def records(self) -> Location:
        """The subdirectory that holds t2tflow's records."""
        return self.path / "t2tflow"

    @property
    def logs(self) -> Location:
        return self.path / "logs"

    @property
    def exports(self) -> Location:
        return self.path / "export"

    @property
    def parent(self) -> Location:
        """The `ParentDir` with the run's copy of the model that it started from."""
        return self.records / "parent"

    @property
    def staging(self) -> Location:
        """Scratch space for unfinished output, which exists only while the run is open.

        It is on the same file system as the run, so that a rename publishes what is finished.
        """
        return self.records / "tmp"

    @property
    def version_being_published(self) -> Location:
        """A file that holds an export's version number while the export is being published."""
        return self.staging / "export" / "version"

    def remove_unfinished_export(self) -> None:
        """Remove the export that a crashed invocation left partly published, if there is one."""
        if self.version_being_published.is_file():
            remove_if_unfinished(self.exports / str(int(self.version_being_published.read_text())))

    @property
    def cancel_request(self) -> Location:
        """The file whose existence asks the run to stop."""
        return self.records / "cancel"

    @property
    def job_lease(self) -> Location:
        """The lease that a Kubernetes job holds, since the job may outlive the flow."""
        return self.records / "job.lock"

    def read(self, kind: type[R]) -> R | None:
        """Return the directory's record of this kind, or None if it has none."""
        return kind.read(self.records / kind.file_name)

    def write(self, record: RunRecord) -> None:
        """Store a record, replacing any earlier one of its kind."""
        record.write(self.records / record.file_name)

    def remove_record(self, kind: type[RunRecord]) -> None:
        """Delete the directory's record of this kind, if it has one."""
        (self.records / kind.file_name).unlink(missing_ok=True)

    def add_lineage(self, lineage: Lineage) -> None:
        """Add an invocation's record to the run's history."""
        lineage.write(self.records / "history" / f"{timestamp(lineage.started)}.json")

    def history(self) -> list[Lineage]:
        """Return the records of the run's invocations, oldest first."""
        return list(filter(None, parallel_map(Lineage.read, self.history_files())))

    def history_files(self) -> list[Location]:
        """Return the paths of the run's `Lineage` records, oldest first."""
        return timestamped_records(self.records / "history")

    def latest_checkpoint(self) -> CheckpointFiles | None:
        """Return the complete checkpoint with the highest step, or None if there is none."""
        return max(list_checkpoints(self.path), default=None)

    def averages(self) -> list[CheckpointFiles]:
        """Return the averages of checkpoints, each of which lies in a folder named by a digest."""
        folders = self.path.glob("averaged/" + "[0-9a-f]" * 12)
        return [average for folder in folders for average in list_checkpoints(folder)]

    def has_trained(self) -> bool:
        """Return True if the run has a checkpoint past step 0."""
        latest = self.latest_checkpoint()
        return latest is not None and latest.step > 0

    def training_ended(self, train_steps: int | None) -> TrainDone | None:
        """Return the `TrainDone` record if training has finished for `train_steps`, or None."""
        done = self.read(TrainDone)
        return done if done and done.target == train_steps else None

    def has_live_flow(self) -> bool:
        """Return True if a running flow holds the directory's lock."""
        return self.records.is_dir() and lock.is_held(self.records / "run.lock")

    def is_in_use(self) -> bool:
        """Return True if a flow or a Kubernetes job is running in this directory."""
        if self.has_live_flow():
            return True
        job = lease.read(self.job_lease)
        return job is not None and job.is_live

    @contextmanager
    def locked(self) -> Iterator[threading.Event]:
        """Hold the directory's lock, and yield an event that is set if the lock is lost.

        Any earlier request to cancel is cleared. Raise InputError if another run holds the lock.
        """
        with ExitStack() as stack:
            try:
                # The short wait outlasts a `status` that is just probing the lock.
                lost = stack.enter_context(lock.hold(self.records / "run.lock", wait=1.0))
            except lock.LockHeldError as holder:
                raise InputError(
                    f"Another run ({holder}) is writing to {self.path}.",
                    "Wait for it to end, stop it, or choose another --output-dir.",
                ) from None
            self.cancel_request.unlink(missing_ok=True)
            yield lost

    def has_running_job(self, token: str) -> bool:
        """Return True if the job with this lease `token` is still running. The lock must be held.

        Raise InputError if any other job is running. A job whose lease has expired loses the lease
        and its membership record, which ends the job if it ever resumes.
        """
        for job in lease.poll(self.job_lease):
            if job is None:
                break
            if job.is_live and job.holder.token == token:
                return True
            if job.is_live:
                raise InputError(
                    f"A job that an earlier run started ({job.holder.who}) is writing to "
                    f"{self.path}.",
                    "Repeat that run's command, with the same version of t2tflow, to attach to it. "
                    "Or wait for it, or stop it with `t2tflow cancel`.",
                )
            if lease.replace(self.job_lease, job, None):
                self.remove_record(MembershipRecord)
        return False

    def current_status(self) -> RunResult | None:
        """Return the stored result, changed to "failed" if the run that wrote it has died."""
        status = self.read(Status)
        if status is None:
            return None
        if status.result.status != "running" or self.is_in_use():
            return status.result
        # Read again: the run may have ended properly since the first read.
        result = (self.read(Status) or status).result
        if result.status == "running":
            result._mark_ended("failed", "The run was killed. The same command continues it.")
        return result

    def find_conflicting_file(self) -> Location | None:
        """Return a file of the user's with a name that T2T would write to, or None."""
        names = {entry.name for entry in self.path.glob("*")}
        taken = min(names.intersection(T2T_FILES), default=None)
        if not taken or self.has_begun_training() or (self.records / Settings.file_name).is_file():
            return None
        return self.path / taken

    def has_begun_training(self) -> bool:
        """Return True if the directory has any checkpoint file, or the flags that T2T writes."""
        names = (file.name for file in self.path.glob("model.ckpt-*"))
        return any(map(CHECKPOINT_FILE.fullmatch, names)) or (self.path / "flags_t2t.txt").exists()

    def set_aside(self, entries: list[Location]) -> Location:
        """Move `entries` into a new directory under `previous`, and return that directory."""
        aside = self.path / "previous" / timestamp(datetime.now(UTC))
        aside.mkdir(parents=True)
        for entry in entries:
            move_file(entry, aside / str(relative_name(entry, self.path)))
        # An emptied folder would be mistaken for an export or a trial.
        remove_files(self.path, {entry.parent for entry in entries})
        return aside

    def pages(self) -> list[Location]:
        """Return the report, leaderboard and table of predictions that t2tflow wrote here."""
        names = [name for name in _SIGNATURES if self._is_generated_page(name)]
        if self._has_unedited_predictions():
            names.append(PREDICTIONS)
        return [self.path / name for name in names]

    def _is_generated_page(self, name: str) -> bool:
        """Return True if the report or leaderboard `name` exists, and t2tflow wrote it."""
        file = self.path / name
        is_regular_file = file.is_file() and not file.is_symlink()
        return is_regular_file and _SIGNATURES[name] in file.read_bytes()[:500]

    def _has_unedited_predictions(self) -> bool:
        """Return True if the predictions table in the output directory equals the stored copy.

        Users add notes to such a table, after which t2tflow must not replace or delete it.
        """
        files = (self.path / PREDICTIONS, self.records / PREDICTIONS)
        are_regular_files = all(file.is_file() and not file.is_symlink() for file in files)
        return are_regular_files and len(set(map(file_digest, files))) == 1

    def store_predictions(self, staged: Location) -> None:
        """Replace the predictions table with `staged`, or remove it if there is no such file.

        A table that the user has written or edited is left alone.
        """
        files = [self.records / PREDICTIONS]
        if self._has_unedited_predictions() or not self._has_entry(PREDICTIONS):
            files.append(self.path / PREDICTIONS)
        if not staged.is_file():
            remove_files(self.path, files)
            return
        for file in files:
            write_atomically(file, staged.read_bytes().decode())

    def _has_entry(self, name: str) -> bool:
        """Return True if the directory has an entry `name`, even if it is a broken link."""
        return (self.path / name).exists() or (self.path / name).is_symlink()

    def predictions_file(self) -> Location | None:
        """Return the predictions table of the stored evaluation, or None if there is none."""
        file = (self.path if self._has_unedited_predictions() else self.records) / PREDICTIONS
        return file if file.is_file() else None

    def page_path(self, name: str) -> Location:
        """Return the path for the report or leaderboard `name`.

        It is in the output directory, or among the records if a file of the user's has that name.
        """
        is_taken = self._has_entry(name) and not self._is_generated_page(name)
        return (self.records if is_taken else self.path) / name
