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
from t2tflow._storage import Location, in_parallel, name_under
from t2tflow._storage.digests import Stamps, file_digest
from t2tflow._storage.files import move, write_atomically
from t2tflow._storage.removal import remove
from t2tflow.errors import InputError
from t2tflow.results import RunResult

# A run cannot begin in a directory where a file of the user's has one of these names.
T2T_FILES = ("checkpoint", "graph.pbtxt", "hparams.json", "flags.txt", "flags_t2t.txt")
REPORT, LEADERBOARD, ANSWERS = "report.html", "leaderboard.csv", "answers.csv"
_TIMESTAMPED = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.json")
_SIGNATURES = {REPORT: b'name="generator" content="t2tflow"', LEADERBOARD: b"rank,trial,status,"}


class RunRecord(Record):
    """An output directory has at most one of each kind."""


class Settings(RunRecord):
    """What the checkpoints were trained with. Every later stage starts from it."""

    file_name = "settings.json"
    format_version: int = 3
    recipe: Recipe
    description: Description
    described_as: str
    """A digest of all that the description depends on."""
    dataset: str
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
    file_name = "train.json"
    target: int
    """The `train_steps` that was asked for."""
    step: int
    stopped_early: bool = False
    steps_per_second: float | None
    files: Stamps


class EvaluateDone(RunRecord):
    file_name = "evaluate.json"
    format_version: int = 3
    fingerprint: str
    scores: Scores


class ExportDone(RunRecord):
    file_name = "export.json"
    fingerprint: str
    version: int
    files: Stamps


class Status(RunRecord):
    file_name = "status.json"
    format_version: int = 2
    result: RunResult


class Roster(RunRecord):
    """Which pods are a job's. One that was given up on may still run, and must not write."""

    file_name = "roster.json"
    tickets: dict[str, str] = {}
    """For each replica, what its pod was given when it was last submitted."""
    deadline: float | None = None
    waiting: str | None = None


class Lineage(Record):
    """One invocation: all that is needed to say where its model came from."""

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
    return moment.strftime("%Y%m%dT%H%M%S.%fZ")


def timestamped_records(folder: Location) -> list[Location]:
    """Return the records in `folder` that are named by `timestamp`, oldest first."""
    files = folder.glob("*.json")
    return sorted((file for file in files if _TIMESTAMPED.fullmatch(file.name)), key=str)


@dataclass(frozen=True)
class RunDir:
    path: Location

    @property
    def records(self) -> Location:
        return self.path / "t2tflow"

    @property
    def logs(self) -> Location:
        return self.path / "logs"

    @property
    def exports(self) -> Location:
        return self.path / "export"

    @property
    def parent(self) -> Location:
        """What the run keeps of the model that it started from."""
        return self.records / "parent"

    @property
    def staging(self) -> Location:
        """Scratch space for unfinished output, which exists only while the run is open.

        It is on the same file system as the run, so that a rename publishes what is finished.
        """
        return self.records / "tmp"

    @property
    def version_being_published(self) -> Location:
        """Holds a number while an export is being moved to it."""
        return self.staging / "export" / "version"

    def remove_unfinished_export(self) -> None:
        if self.version_being_published.is_file():
            remove_if_unfinished(self.exports / str(int(self.version_being_published.read_text())))

    @property
    def cancel_request(self) -> Location:
        return self.records / "cancel"

    @property
    def job_lease(self) -> Location:
        """Held by a job on Kubernetes, which may outlive the flow that started it."""
        return self.records / "job.lock"

    def read(self, kind: type[R]) -> R | None:
        return kind.read(self.records / kind.file_name)

    def write(self, record: RunRecord) -> None:
        record.write(self.records / record.file_name)

    def forget(self, kind: type[RunRecord]) -> None:
        (self.records / kind.file_name).unlink(missing_ok=True)

    def add_lineage(self, lineage: Lineage) -> None:
        lineage.write(self.records / "history" / f"{timestamp(lineage.started)}.json")

    def history(self) -> list[Lineage]:
        """Oldest first."""
        return list(filter(None, in_parallel(Lineage.read, self.history_files())))

    def history_files(self) -> list[Location]:
        return timestamped_records(self.records / "history")

    def latest_checkpoint(self) -> CheckpointFiles | None:
        return max(list_checkpoints(self.path), default=None)

    def averages(self) -> list[CheckpointFiles]:
        """Return the averages of checkpoints, each of which lies in a folder named by a digest."""
        folders = self.path.glob("averaged/" + "[0-9a-f]" * 12)
        return [average for folder in folders for average in list_checkpoints(folder)]

    def has_trained(self) -> bool:
        latest = self.latest_checkpoint()
        return latest is not None and latest.step > 0

    def training_ended(self, train_steps: int | None) -> TrainDone | None:
        done = self.read(TrainDone)
        return done if done and done.target == train_steps else None

    def has_live_flow(self) -> bool:
        return self.records.is_dir() and lock.is_held(self.records / "run.lock")

    def is_in_use(self) -> bool:
        return self.has_live_flow() or bool((job := lease.read(self.job_lease)) and job.is_live)

    @contextmanager
    def locked(self) -> Iterator[threading.Event]:
        """The event is set if the lock is lost."""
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

    def has_job_of(self, token: str) -> bool:
        """Whether a job of the same invocation still runs. The lock must be held.

        Any other job that runs is a refusal. One that has gone quiet loses its lease and its
        roster, which ends it if it ever wakes.
        """
        for job in lease.polls(self.job_lease):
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
                self.forget(Roster)
        return False

    def current_status(self) -> RunResult | None:
        """The last status, corrected if the run that wrote it has died."""
        status = self.read(Status)
        if status is None:
            return None
        if status.result.status != "running" or self.is_in_use():
            return status.result
        # Read again: the run may have ended properly since the first look.
        result = (self.read(Status) or status).result
        if result.status == "running":
            result._close("failed", "The run was killed. The same command continues it.")
        return result

    def foreign_entry(self) -> Location | None:
        """Something of the user's, under a name that a run would take for its own."""
        names = {entry.name for entry in self.path.glob("*")}
        taken = min(names.intersection(T2T_FILES), default=None)
        if not taken or self.has_begun_training() or (self.records / Settings.file_name).is_file():
            return None
        return self.path / taken

    def has_begun_training(self) -> bool:
        names = (file.name for file in self.path.glob("model.ckpt-*"))
        return any(map(CHECKPOINT_FILE.fullmatch, names)) or (self.path / "flags_t2t.txt").exists()

    def set_aside(self, entries: list[Location]) -> Location:
        """Move `entries` into a new directory under `previous`, and return that directory."""
        aside = self.path / "previous" / timestamp(datetime.now(UTC))
        aside.mkdir(parents=True)
        for entry in entries:
            move(entry, aside / str(name_under(entry, self.path)))
        # An emptied folder would pass for an export or a trial.
        remove(self.path, {entry.parent for entry in entries})
        return aside

    def pages(self) -> list[Location]:
        """Return the report, leaderboard and table of predictions that t2tflow wrote here."""
        names = [name for name in _SIGNATURES if self._has_our(name)]
        if self._has_our_answers():
            names.append(ANSWERS)
        return [self.path / name for name in names]

    def _has_our(self, name: str) -> bool:
        file = self.path / name
        is_plain = file.is_file() and not file.is_symlink()
        return is_plain and _SIGNATURES[name] in file.read_bytes()[:500]

    def _has_our_answers(self) -> bool:
        """People take notes in a table, so it is ours only while it equals the one on record."""
        files = (self.path / ANSWERS, self.records / ANSWERS)
        are_plain = all(file.is_file() and not file.is_symlink() for file in files)
        return are_plain and len(set(map(file_digest, files))) == 1

    def take_answers(self, staged: Location) -> None:
        """Those of a new evaluation, which may have none."""
        beside, recorded = self.path / ANSWERS, self.records / ANSWERS
        is_free = self._has_our_answers() or not self._is_taken(ANSWERS)
        files = [recorded, beside] if is_free else [recorded]
        if not staged.is_file():
            remove(self.path, files)
            return
        for file in files:
            write_atomically(file, staged.read_bytes().decode())

    def _is_taken(self, name: str) -> bool:
        return (self.path / name).exists() or (self.path / name).is_symlink()

    def answers(self) -> Location | None:
        """The table of the evaluation on record."""
        file = (self.path if self._has_our_answers() else self.records) / ANSWERS
        return file if file.is_file() else None

    def place_for(self, name: str) -> Location:
        """For the report or the leaderboard. It gives way to a file of the user's."""
        is_taken = self._is_taken(name) and not self._has_our(name)
        return (self.records if is_taken else self.path) / name
