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
from t2tflow._storage import Location, in_parallel, locate
from t2tflow._storage.digests import file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import InputError
from t2tflow.results import GateResult

_LOCK_SECONDS = 600
Rejection = Literal["refused", "rolled_back"]


class Decision(Record):
    file_name = "decisions/*.json"
    format_version: int = 2
    made: datetime = Field(default_factory=lambda: datetime.now(UTC))
    kind: Literal["promoted", "refused", "rolled_back"]
    model: str
    """The one that was judged, or brought back."""
    source: str
    """Its export."""
    served_model: str | None
    """The one that was being served until then."""
    gate: GateResult
    terms: str = ""
    """A digest of the evaluation data and the gate's options."""
    restores: int | None = None


@functools.lru_cache(10_000)
def _read_decision(file: Location) -> Decision | None:
    """A decision never changes, and a server asks for all of them twice a second."""
    return Decision.read(file)


def model_of(export: Location) -> str:
    """Names a model's weights and settings, wherever it is copied."""
    parts = (export / "variables/variables.index", export / MANIFEST)
    # Another engine gives slightly other answers, which the gate has to score.
    conversion = Conversion.read(export / Conversion.file_name)
    engine = (
        [f"ctranslate2 {conversion.quantization}"] if conversion and not conversion.obstacle else []
    )
    try:
        return value_digest([*map(file_digest, parts), *engine])[:16]
    except FileNotFoundError:
        raise InputError(
            f"{export} is not an export of t2tflow's, so it cannot be compared with one.",
            "Export its checkpoint with `t2tflow export`, or choose another serving directory.",
        ) from None


@dataclass(frozen=True)
class ServingDir:
    path: Location

    @property
    def _records(self) -> Location:
        return self.path / "t2tflow"

    def own_file(self, name: str) -> Location:
        return self._records / name

    def export(self, version: int) -> Location:
        return self._numbered()[version]

    def _numbered(self) -> dict[int, Location]:
        entries = self.path.glob("[0-9]*")
        return {int(entry.name): entry for entry in entries if entry.name.isdecimal()}

    def versions(self) -> list[int]:
        numbered = self._numbered().items()
        return sorted(number for number, entry in numbered if any(entry.glob("saved_model.pb*")))

    def served(self) -> tuple[int, str] | None:
        """The highest version, which TF Serving serves, and its model."""
        versions = self.versions()
        return (versions[-1], model_of(self.export(versions[-1]))) if versions else None

    def decisions(self) -> list[Decision]:
        """Oldest first."""
        files = timestamped_records(self._records / "decisions")
        return list(filter(None, in_parallel(_read_decision, files)))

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

    def export_now(self, decision: Decision) -> Location | None:
        """Where the judged export is today: `--restart` moves it, and pruning removes it."""
        source = locate(decision.source)
        aside = source.parent.parent.glob(f"previous/*/export/{source.name}")
        for place in itertools.chain([source], aside, map(self.export, self.versions())):
            with suppress(InputError, OSError):
                if model_of(place) == decision.model:
                    return place
        return None

    def locked(self) -> AbstractContextManager[object]:
        return lock.await_turn(self._records / "serving.lock", _LOCK_SECONDS)

    def record(self, decision: Decision) -> None:
        decision.write(self._records / "decisions" / f"{timestamp(decision.made)}.json")

    def add_version(self, export: Location, decision: Decision) -> None:
        """The lock must be held. The decision comes first, so that no version lacks one."""
        promised = (earlier.gate.version or 0 for earlier in self.decisions())
        decision.gate.version = max([0, *self._numbered(), *promised]) + 1
        self.record(decision)
        staging = self._records / "staging"
        remove_scratch(staging)
        copy_tree(export, staging)
        publish_version(staging, self.path / str(decision.gate.version))

    def remove_unfinished(self) -> None:
        """What a crash has left under the last number that a decision took."""
        if isinstance(self.path, Path):
            return
        last = max((decision.gate.version or 0 for decision in self.decisions()), default=0)
        if last and is_unfinished(version := self.path / str(last)):
            # Whoever is still copying holds the lock.
            with self.locked():
                remove_if_unfinished(version)

    def roll_back(self, to: int | None = None) -> Decision:
        """TF Serving serves the highest number, so the earlier model becomes a new version."""
        self.remove_unfinished()
        if not self.versions():
            raise InputError(f"{self.path} holds no version.", "Give a run's --serving-dir.")
        if self.path == (run := RunDir(self.path.parent)).exports and run.read(Settings):
            raise InputError(
                f"{self.path} holds a run's exports, of which the run reports the newest.",
                "Serve an earlier one by its own path, or give the run a --serving-dir.",
            )
        with self.locked():
            versions = self.versions()
            to = self._previous(versions) if to is None else to
            if to not in versions:
                listed = ", ".join(map(str, versions))
                raise InputError(f"{self.path} has no version {to}.", f"It has {listed}.")
            model, served = model_of(self.export(to)), model_of(self.export(versions[-1]))
            if model == served:
                raise InputError(f"Version {to} is the model being served.", "Give another --to.")
            # TF Serving would load it without a look at the digests.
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

    def _previous(self, versions: list[int]) -> int:
        """Return the last version from before the served model that was not rolled back."""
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
