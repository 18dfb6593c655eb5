"""The records of the models that a run starts from.

A `ParentDir` holds what a run needs of its parent, so that the original may be deleted. This module
also reads the settings that `t2t-trainer` leaves in an output directory, and defines the vocabulary
file of a pretrained encoder.
"""

import json
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, JsonValue

from t2tflow._config.pretrained import Architecture, EmbeddingSettings
from t2tflow._config.recipe import Parent
from t2tflow._config.text import Normalization
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import EncoderSpec
from t2tflow._records.record import Record
from t2tflow._records.run_dir import RunRecord
from t2tflow._records.text_profile import TextProfile
from t2tflow._storage import Location, files_under
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError
from t2tflow.results import ParentComparison

# The folder with the files that the parent's own problem read, under their original names.
ORIGINALS = "originals"
# These flags are also read from hparams.json, as models are often shared without the flag files.
_FLAGS_IN_HPARAMS = ("data_dir", "train_steps")


class Encoders(Record):
    """How a parent encodes text as ids. In a dataset, the file's bytes are part of the digest."""

    file_name = "t2tflow_encoders.json"
    features: dict[str, EncoderSpec]
    spelling: Normalization = "given"
    """The normalization that the parent's text had."""
    spaces: dict[str, int] = {}
    """T2T's `input_space_id` and `target_space_id`, where they are not 0."""

    @property
    def labels(self) -> list[str]:
        """The parent's class labels, or an empty list if it is not a classifier."""
        return self.features["targets"].labels if "targets" in self.features else []


class ParentRecord(Record):
    """The result of reading a parent. It is written last, so it marks a `ParentDir` complete."""

    file_name = "found.json"
    format_version: int = 2
    parent: Parent
    notes: list[str] = []
    warnings: list[str] = []


class ReplayedExample(BaseModel, frozen=True):
    """One of a parent's training examples, with the fields that a reader gives an example."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    inputs: str
    targets: str
    image: bytes = b""
    digest: str = ""


class ReplayedExamples(Record):
    """The stored sample of a parent's training examples."""

    file_name = "replay.json"
    examples: list[ReplayedExample]


class LoadedWeights(RunRecord):
    """Which of the weights at step 0 were loaded from the parent, and which are new."""

    file_name = "parent-weights.json"
    loaded: int = 0
    """The number of weights that were loaded, out of `total`."""
    total: int = 0
    new: list[str] = []
    """The variables that were not loaded. Like `unused` and `frozen`, it lists their names."""
    unused: list[str] = []
    frozen: list[str] = []
    kept_labels: list[str] = []
    new_labels: list[str] = []
    dropped_labels: list[str] = []
    learning_rate: float | None = None
    """The peak learning rate, if the run uses the fine-tuning schedule."""


class Comparisons(BaseModel):
    """The scores of a run and its parent, on the run's data and on the parent's."""

    new_data: ParentComparison | None = None
    parent_data: ParentComparison | None = None


class ComparisonDone(RunRecord):
    """The stored comparison with the parent. It is reused while its fingerprint stays the same."""

    file_name = "parent-scores.json"
    format_version: int = 2
    fingerprint: str
    scores: Comparisons


@dataclass(frozen=True)
class ParentDir:
    """A directory with a parent's vocabulary, training hashes and evaluation examples.

    The one in a data directory is shared by all runs of that parent. The copy in a run also has the
    weights.
    """

    METADATA_GLOBS: ClassVar = ("vocabulary", "*.json")
    """Patterns for the directory's small entries, which exclude the weights and the hashes."""

    path: Location

    @property
    def vocabulary(self) -> Location:
        """The folder with the parent's vocabulary files and their `Encoders` record."""
        return self.path / "vocabulary"

    @property
    def seen(self) -> Location:
        """The file of hashes of the known training examples of the parent and its ancestors."""
        return self.path / "seen.v2.npy"

    @property
    def test(self) -> Location:
        """The file with some of the parent's evaluation examples, if they were available."""
        return self.path / "test.json"

    @property
    def replay(self) -> Location:
        """The file with a sample of the parent's training examples, if a child replays them."""
        return self.path / ReplayedExamples.file_name

    @property
    def weights(self) -> CheckpointFiles:
        """The copy of the parent's weights, stored as a checkpoint of step 0."""
        return CheckpointFiles(0, self.path / "weights")

    @property
    def profile_file(self) -> Location:
        """The file with the profile of the parent's data, if its task was `translate`."""
        return self.path / TextProfile.file_name

    def profile(self) -> TextProfile | None:
        """Return the profile of the parent's data, or None if there is none."""
        return TextProfile.read(self.profile_file)

    def read_record(self) -> ParentRecord | None:
        """Return the result of reading the parent, or None if the directory is incomplete."""
        return ParentRecord.read(self.path / ParentRecord.file_name)

    def files(self) -> list[Location]:
        """Return the files that t2tflow wrote here."""
        files = [self.path / ParentRecord.file_name, self.seen, self.test, self.profile_file]
        files += [self.replay, *self.weights.files()]
        if encoders := Encoders.read(record := self.vocabulary / Encoders.file_name):
            stored = {self.vocabulary / s.file for s in encoders.features.values() if s.file}
            # The originals keep the names that the parent's own problem gave them, so they are
            # recognized as copies of the stored vocabularies.
            digests = {file_digest(file) for file in stored if file.is_file()}
            originals = files_under(self.vocabulary / ORIGINALS)
            files += [record, *stored, *(f for f in originals if file_digest(f) in digests)]
        return [file for file in files if file.is_file()]

    def encoders(self) -> Encoders:
        """Return the parent's encoders. The directory must be complete."""
        encoders = Encoders.read(self.vocabulary / Encoders.file_name)
        assert encoders, "it is written before the record that says that the parent was found"
        return encoders


@dataclass(frozen=True)
class PlainRun:
    """The flags and hparams of an output directory that plain T2T wrote."""

    flags: dict[str, str]
    hparams: dict[str, JsonValue]


def read_plain_run(directory: Location) -> PlainRun:
    """Read the flags and hparams that `t2t-trainer` left in `directory`, as far as they exist."""
    flags = {}
    for path in (directory / "flags.txt", directory / "flags_t2t.txt"):
        lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
        for line in lines:
            name, _, value = line.removeprefix("--").partition("=")
            if value not in ("", "None"):
                flags[name] = value
    hparams = _read_hparams(directory / "hparams.json")
    copied = {name: str(hparams[name]) for name in _FLAGS_IN_HPARAMS if hparams.get(name)}
    return PlainRun(copied | flags, hparams)


def _read_hparams(path: Location) -> dict[str, JsonValue]:
    """Return the contents of an hparams.json, or an empty dict if the file does not exist.

    Raises:
        InputError: If the file is not a JSON object.
    """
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
    """A pretrained encoder's tokenizer and architecture: everything but its weights.

    Do not change its fields. The file's bytes are part of the digest of a trained run's data.
    """

    file_name = "vocab.t2tflow_classify_pretrained.json"
    origin: str | None
    """NAME@COMMIT on the hub, or None for a folder, since that may move."""
    weights_sha256: str
    architecture: Architecture
    first_token: int
    """The id of the token that begins a text, such as [CLS]."""
    last_token: int
    """The id of the token that ends a text, such as [SEP]."""
    tokenizer: str
    """The content of the publisher's tokenizer.json."""


class EmbedderVocabulary(PretrainedVocabulary):
    """The vocabulary of a pretrained encoder that embeds, with its publisher's settings for that.

    Do not change its fields either.
    """

    file_name = "vocab.t2tflow_embed_pretrained.json"
    embedding: EmbeddingSettings
