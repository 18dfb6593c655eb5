"""What a run keeps of its parent, so that it can do without it.

Reads the settings that `t2t-trainer` leaves in an output directory.

All that it takes to feed a pretrained encoder and to build its graph, but for the weights.
"""

import json
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, JsonValue

from t2tflow._config.pretrained import Architecture
from t2tflow._config.recipe import Parent
from t2tflow._config.text import Normalization
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import EncoderSpec
from t2tflow._records.record import Record
from t2tflow._records.run_dir import RunRecord
from t2tflow._storage import Location, files_under
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError
from t2tflow.results import ParentComparison

# The files that the parent's own problem read, under the names that it knows them by.
ORIGINALS = "originals"


class Encoders(Record):
    """How a parent's text became ids. In a data set, its bytes are part of the fingerprint."""

    file_name = "t2tflow_encoders.json"
    features: dict[str, EncoderSpec]
    spelling: Normalization = "given"
    spaces: dict[str, int] = {}
    """T2T's `input_space_id` and `target_space_id`, where they are not 0."""

    @property
    def labels(self) -> list[str]:
        return self.features["targets"].labels if "targets" in self.features else []


class ParentFound(Record):
    """What T2T made of a parent. It is written last."""

    file_name = "found.json"
    parent: Parent
    notes: list[str] = []
    warnings: list[str] = []


class LoadedWeights(RunRecord):
    """How the weights of step 0 came about."""

    file_name = "parent-weights.json"
    loaded: int = 0
    """Counts weights. The lists name variables."""
    total: int = 0
    new: list[str] = []
    unused: list[str] = []
    frozen: list[str] = []
    kept_labels: list[str] = []
    new_labels: list[str] = []
    dropped_labels: list[str] = []
    learning_rate: float | None = None
    """At its highest, if the schedule is that of fine-tuning."""


class Comparisons(BaseModel):
    new_data: ParentComparison | None = None
    parent_data: ParentComparison | None = None


class ComparisonDone(RunRecord):
    file_name = "parent-scores.json"
    fingerprint: str
    scores: Comparisons


@dataclass(frozen=True)
class ParentDir:
    """In a data directory, for all runs of that parent. In a run, with the weights too."""

    BUT_FOR_BULK: ClassVar = ("vocabulary", "*.json")
    """Patterns for its entries without the weights and the hashes."""

    path: Location

    @property
    def vocabulary(self) -> Location:
        return self.path / "vocabulary"

    @property
    def seen(self) -> Location:
        """The hashes of what the parent and its ancestors were trained on, as far as known."""
        return self.path / "seen.v2.npy"

    @property
    def test(self) -> Location:
        """Some of the parent's own evaluation examples, if they were at hand."""
        return self.path / "test.json"

    @property
    def weights(self) -> CheckpointFiles:
        return CheckpointFiles(0, self.path / "weights")

    def found(self) -> ParentFound | None:
        return ParentFound.read(self.path / ParentFound.file_name)

    def files(self) -> list[Location]:
        """Return the files that t2tflow wrote here."""
        files = [self.path / ParentFound.file_name, self.seen, self.test, *self.weights.files()]
        if encoders := Encoders.read(record := self.vocabulary / Encoders.file_name):
            stored = {self.vocabulary / s.file for s in encoders.features.values() if s.file}
            # The originals keep the names that the parent's own problem gave them, so they are
            # recognized as copies of the stored vocabularies.
            digests = {file_digest(file) for file in stored if file.is_file()}
            originals = files_under(self.vocabulary / ORIGINALS)
            files += [record, *stored, *(f for f in originals if file_digest(f) in digests)]
        return [file for file in files if file.is_file()]

    def encoders(self) -> Encoders:
        encoders = Encoders.read(self.vocabulary / Encoders.file_name)
        assert encoders, "it is written before the record that says that the parent was found"
        return encoders


# Models are often passed on without the flag files.
_ALSO_IN_HPARAMS = ("data_dir", "train_steps")


@dataclass(frozen=True)
class PlainRun:
    flags: dict[str, str]
    hparams: dict[str, JsonValue]


def read_plain_run(directory: Location) -> PlainRun:
    flags = {}
    for path in (directory / "flags.txt", directory / "flags_t2t.txt"):
        lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
        for line in lines:
            name, _, value = line.removeprefix("--").partition("=")
            if value not in ("", "None"):
                flags[name] = value
    hparams = _read_hparams(directory / "hparams.json")
    copied = {name: str(hparams[name]) for name in _ALSO_IN_HPARAMS if hparams.get(name)}
    return PlainRun(copied | flags, hparams)


def _read_hparams(path: Location) -> dict[str, JsonValue]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(
            f"{path} is not a JSON object.",
            "Restore it, or move it away and give the run's --hparams.",
        ) from None


class PretrainedVocabulary(Record):
    """Keep its shape: the file's bytes are part of a trained run's fingerprint of its data."""

    file_name = "vocab.t2tflow_classify_pretrained.json"
    origin: str | None
    """NAME@COMMIT on the hub. None for a folder, which may move."""
    weights_sha256: str
    architecture: Architecture
    first_token: int
    last_token: int
    """The tokenizer's ids of the two that enclose a text, such as [CLS] and [SEP]."""
    tokenizer: str
    """The publisher's tokenizer.json."""
