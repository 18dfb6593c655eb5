"""TF Serving's directory of numbered versions, and the decisions that led to them."""

import functools
import itertools
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from t2tflow._records import lock
from t2tflow._records.exports import (
    MANIFEST,
    Conversion,
    find_damage,
    is_unfinished,
    publish_version,
    remove_if_unfinished,
)
from t2tflow._records.record import Record
from t2tflow._records.run_dir import RunDir, Settings, timestamp, timestamped_records
from t2tflow._records.text_profile import TEXT_PROFILE
from t2tflow._storage import Location, parallel_map, parse_location
from t2tflow._storage.digests import file_digest, value_digest
from t2tflow._storage.files import copy_tree, write_atomically
from t2tflow._storage.removal import remove_files, remove_scratch, removing_scratch_afterwards
from t2tflow.errors import InputError
from t2tflow.results import GateResult

_LOCK_TIMEOUT_SECONDS = 600
Rejection = Literal["refused", "rolled_back"]


class Decision(Record):
    """The record of one promotion, refusal or rollback."""

    file_name = "decisions/*.json"
    format_version: int = 2
    made: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Literal["promoted", "refused", "rolled_back"]
    model: str
    """The `model_id` of the model that was judged, or that a rollback restored."""
    source: str
    """The path of the model's export."""
    served_model: str | None
    """The `model_id` of the model that was being served before the decision."""
    gate: GateResult
    terms: str = ""
    """A digest of the evaluation data and the gate's options."""
    restores: int | None = None
    """For a rollback, the version that it restores."""


@functools.lru_cache(10_000)
def _read_decision(file: Location) -> Decision | None:
    """Read a decision, with a cache: it never changes, and a server reads all twice a second."""
    return Decision.read(file)


def _numbered_entries(directory: Location) -> dict[int, Location]:
    """Map the number of each file or directory in `directory` that is named by one to its path."""
    entries = directory.glob("[0-9]*")
    return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}


def model_id(export: Location) -> str:
    """Return a digest of an export's weights and settings, which is the same for all its copies.

    Raises:
        InputError: If t2tflow did not write the export.
    """
    files = [export / "variables/variables.index", export / MANIFEST]
    if (export / TEXT_PROFILE).is_file():
        files.append(export / TEXT_PROFILE)
    # Another engine gives slightly different predictions, which the gate has to score.
    conversion = Conversion.read(export / Conversion.file_name)
    engine = []
    if conversion and not conversion.obstacle:
        engine.append(f"ctranslate2 {conversion.quantization}")
    try:
        return value_digest([*map(file_digest, files), *engine])[:16]
    except FileNotFoundError:
        raise InputError(
            f"{export} is not an export of t2tflow's, so it cannot be compared with one.",
            "Export its checkpoint with `t2tflow export`, or choose another serving directory.",
        ) from None


@dataclass(frozen=True)
class ServingDir:
    """A directory of numbered model versions, of which TF Serving serves the highest."""

    path: Location

    @property
    def _records(self) -> Location:
        """The subdirectory that holds t2tflow's records."""
        return self.path / "t2tflow"

    def record_path(self, name: str) -> Location:
        """Return the path of the file `name` among t2tflow's records in this directory."""
        return self._records / name

    def export(self, version: int) -> Location:
        """Return the directory of a version. Raise KeyError if there is no such version."""
        return self._version_dirs()[version]

    def _version_dirs(self) -> dict[int, Location]:
        """Map each version number to its directory, whether or not that holds a model."""
        return _numbered_entries(self.path)

    def versions(self) -> list[int]:
        """Return the numbers of the versions that hold a SavedModel, in ascending order."""
        numbered = self._version_dirs().items()
        return sorted(number for number, entry in numbered if any(entry.glob("saved_model.pb*")))

    def served(self) -> tuple[int, str] | None:
        """Return the served version, which is the highest, and its `model_id`, or None."""
        versions = self.versions()
        return (versions[-1], model_id(self.export(versions[-1]))) if versions else None

    def attempts(self) -> list[tuple[Decision, bool]]:
        """Return all stored decisions, oldest first, each with whether it was carried out.

        A promotion or a rollback was not carried out if its version could not be copied here.
        """
        files = timestamped_records(self._records / "decisions")
        failed = {number for number in self._copy_markers() if not self._is_copied(number)}
        decisions = filter(None, parallel_map(_read_decision, files))
        return [(decision, decision.gate.version not in failed) for decision in decisions]

    def decisions(self) -> list[Decision]:
        """Return the decisions that were carried out, oldest first."""
        return [decision for decision, is_done in self.attempts() if is_done]

    def _copy_markers(self) -> dict[int, Location]:
        """Map each version whose copying began, and is not known to have ended, to its marker."""
        return _numbered_entries(self._records / "copying")

    def _is_copied(self, version: int) -> bool:
        """Return True if a version has its manifest, which is the last file to arrive."""
        return (self.path / str(version) / MANIFEST).is_file()

    def _last_reserved_version(self) -> int:
        """Return the highest version number that t2tflow has taken, or 0."""
        decided = (decision.gate.version or 0 for decision, _ in self.attempts())
        return max([0, *decided, *self._copy_markers()])

    def rejected(self) -> dict[str, Rejection]:
        """Return the models that were refused or rolled back, and have not been served since."""
        models: dict[str, Rejection] = {}
        for decision in self.decisions():
            if decision.kind == "refused":
                models.setdefault(decision.model, "refused")
                continue
            models.pop(decision.model, None)
            if decision.kind == "rolled_back" and decision.served_model:
                models[decision.served_model] = "rolled_back"
        return models

    def rolled_back_versions(self) -> set[int]:
        """Return the versions whose model was rolled back, and has not been served since."""
        models = {model for model, why in self.rejected().items() if why == "rolled_back"}
        return {d.gate.version for d in self.decisions() if d.gate.version and d.model in models}

    def find_judged_export(self, decision: Decision) -> Location | None:
        """Return the current path of the export that `decision` is about, or None if it is gone.

        The path may differ from the stored one: `--restart` moves an export, and pruning removes
        it.
        """
        source = parse_location(decision.source)
        moved_aside = source.parent.parent.glob(f"previous/*/export/{source.name}")
        for candidate in itertools.chain([source], moved_aside, map(self.export, self.versions())):
            with suppress(InputError, OSError):
                if model_id(candidate) == decision.model:
                    return candidate
        return None

    def locked(self) -> AbstractContextManager[object]:
        """Return a context manager that waits for this directory's lock, and holds it."""
        return lock.wait_for_lock(self._records / "serving.lock", _LOCK_TIMEOUT_SECONDS)

    def record(self, decision: Decision) -> None:
        """Store a decision, under its timestamp."""
        decision.write(self._records / "decisions" / f"{timestamp(decision.made)}.json")

    def add_version(self, export: Location, decision: Decision) -> None:
        """Copy `export` here as the next version, and store `decision` with that version's number.

        The lock must be held. The decision is written first, so that no version lacks one. A marker
        is written before it, and stays if the copy fails: a full disk could not record a failure.
        """
        version = max([self._last_reserved_version(), *self._version_dirs()]) + 1
        decision.gate.version = version
        write_atomically(self._records / "copying" / str(version), "")
        self.record(decision)
        with removing_scratch_afterwards(staging := self._records / "staging"):
            remove_scratch(staging)
            copy_tree(export, staging)
            publish_version(staging, self.path / str(version))
        markers = self._copy_markers()
        remove_files(self.path, [markers[number] for number in filter(self._is_copied, markers)])

    def remove_unfinished(self) -> None:
        """Remove the newest version from a bucket if a crash left it partly copied."""
        if isinstance(self.path, Path):
            return
        last = self._last_reserved_version()
        if last and is_unfinished(version := self.path / str(last)):
            # A process that is still copying the version holds the lock.
            with self.locked():
                remove_if_unfinished(version)

    def roll_back(self, to: int | None = None) -> Decision:
        """Serve the model of version `to`, or else the previous model, and return the decision.

        TF Serving serves the highest number, so the earlier model is copied to a new version. Raise
        InputError if there is no such model, or if it is damaged or already served.
        """
        self.remove_unfinished()
        if not self.versions():
            raise InputError(f"{self.path} holds no version.", "Give a run's --serving-dir.")
        run = RunDir(self.path.parent)
        if self.path == run.exports and run.read(Settings):
            raise InputError(
                f"{self.path} holds a run's exports, of which the run reports the newest.",
                "Serve an earlier one by its own path, or give the run a --serving-dir.",
            )

        with self.locked():
            versions = self.versions()
            to = self._previous_version(versions) if to is None else to
            if to not in versions:
                listed = ", ".join(map(str, versions))
                raise InputError(f"{self.path} has no version {to}.", f"It has {listed}.")
            model = model_id(self.export(to))
            served = model_id(self.export(versions[-1]))
            if model == served:
                raise InputError(f"Version {to} is the model being served.", "Give another --to.")
            # TF Serving would load it without verifying the checksums.
            if damage := find_damage(self.export(to)):
                raise InputError(f"Version {to} is damaged. {damage}", "Give another --to.")

            decision = Decision(
                kind="rolled_back",
                model=model,
                source=str(self.export(to)),
                served_model=served,
                restores=to,
                gate=GateResult(reason=f"It is version {to} again, in place of {versions[-1]}."),
            )
            self.add_version(self.export(to), decision)
        return decision

    def _previous_version(self, versions: list[int]) -> int:
        """Return the latest version before the served model that was not rolled back.

        Raises:
            InputError: If there is no such version.
        """
        restored = {d.gate.version: d.restores for d in self.decisions() if d.restores is not None}
        origin = versions[-1]
        while origin in restored:
            origin = restored[origin]
        if earlier := {v for v in versions if v < origin} - self.rolled_back_versions():
            return max(earlier)
        raise InputError(
            f"{self.path} has no model from before this one that has not been rolled back.",
            f"--to names any of its versions: {', '.join(map(str, versions))}.",
        )
