"""What the gate keeps of each promoted model, to compare its successors with it.

That is the examples that the model was promoted on, and hashes of those that it was trained on.
Both give the user's data away, so they lie in the data directory. The serving directory, which may
be handed to anyone, says only where they are.
"""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import Field

from t2tflow._records import migrations
from t2tflow._records.data_dir import DataDir
from t2tflow._records.record import Record
from t2tflow._records.serving_dir import ServingDir
from t2tflow._storage import Location
from t2tflow._storage.location import moved_along
from t2tflow._storage.removal import remove
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import T2TFlowError

# The hashes in seen.v1.npy do not find a copy that differs in case or punctuation.
FileName = Literal["test.json", "seen.v2.npy", "seen.v1.npy"]


class EvidencePlace(Record):
    file_name = "evidence/*.json"

    data_dir: Location
    serving_dir: Location
    """Where this record was written, which shows how the project has been moved since."""
    folder: str = Field(default_factory=lambda: uuid.uuid4().hex, pattern="^[0-9a-f]{32}$")
    files: list[FileName]

    def file(self, data_dir: Location, name: FileName) -> Location:
        return data_dir / "t2tflow" / "gate" / self.folder / name


@dataclass(frozen=True)
class Evidence:
    """The files that were found of one model."""

    files: Mapping[FileName, Location]
    lost_from: Location | None = None
    """The data directory that should hold the model's test, if that cannot be found."""

    @property
    def test(self) -> Location | None:
        return self.files.get("test.json")

    @property
    def seen(self) -> Location | None:
        return self.files.get("seen.v2.npy") or self.files.get("seen.v1.npy")


def _record_path(serving: ServingDir, model: str) -> Location:
    return serving.own_file(f"evidence/{model}.json")


def _in_serving_dir(serving: ServingDir, model: str) -> dict[FileName, Location]:
    found = migrations.evidence_in_serving_dir(serving.path, model)
    return {name: found[name] for name in get_args(FileName) if name in found}


def find_evidence(serving: ServingDir, model: str, data: DataDir | None = None) -> Evidence:
    """Look for a model's files in `data`, and in the data directory that it was promoted from."""
    place = EvidencePlace.read(_record_path(serving, model))
    if place is None:
        return Evidence(_in_serving_dir(serving, model))
    moved = moved_along(place.data_dir, place.serving_dir, serving.path)
    for data_dir in dict.fromkeys((data.path if data else moved, moved, place.data_dir)):
        files = {name: place.file(data_dir, name) for name in place.files}
        with suppress(OSError, T2TFlowError):
            if all(file.is_file() for file in files.values()):
                return Evidence(files)
    return Evidence({}, lost_from=place.data_dir if "test.json" in place.files else None)


def fetch_evidence(serving: ServingDir, model: str, data: DataDir) -> Evidence:
    """Find a model's files, and copy any from another data directory to where a job reaches."""
    found = find_evidence(serving, model, data)
    if not (place := EvidencePlace.read(_record_path(serving, model))):
        return found
    here = {name: place.file(data.path, name) for name in found.files}
    for name, file in found.files.items():
        if file != here[name]:
            copy_file(file, here[name])
    return Evidence(here, found.lost_from)


def keep_evidence(
    serving: ServingDir, model: str, data: DataDir, files: Mapping[FileName, Location]
) -> None:
    """Copy a model's `files` into the data directory, and tell the serving directory where."""
    place = EvidencePlace(data_dir=data.path, serving_dir=serving.path, files=list(files))
    if earlier := EvidencePlace.read(_record_path(serving, model)):
        place.folder = earlier.folder
    for name, file in files.items():
        copy_file(file, place.file(data.path, name))
    place.write(_record_path(serving, model))


def move_evidence_out(serving: ServingDir, data: DataDir) -> None:
    """Move any examples and hashes that lie in the serving directory to the data directory."""
    models = migrations.models_with_evidence(serving.path)
    for model in models.intersection(decision.model for decision in serving.decisions()):
        with serving.locked():
            if files := _in_serving_dir(serving, model):
                keep_evidence(serving, model, data, files)
                remove(serving.path, files.values())


def remove_evidence(serving: ServingDir, data: DataDir, keep_versions: int) -> None:
    """Remove from `data` the files of every model but those of the last `keep_versions` versions.

    The serving directory's records stay, so the gate can tell a lost test from one that never was.
    """
    by_version = {d.gate.version: d.model for d in serving.decisions() if d.gate.version}
    versions = serving.versions()
    old, recent = versions[:-keep_versions], versions[-keep_versions:]
    for model in set(map(by_version.get, old)) - set(map(by_version.get, recent)):
        if place := model and EvidencePlace.read(_record_path(serving, model)):
            remove(data.path, [place.file(data.path, name) for name in place.files])
