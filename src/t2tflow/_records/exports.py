"""The records inside an export, and functions that find, verify and publish exports.

An export holds a `Manifest`, which says how to encode inputs and decode outputs, a `Conversion`,
which describes its CTranslate2 model, and `Checksums`, which reveal a damaged or partial copy.

TF Serving loads the highest-numbered version without looking inside, so an export must not get its
number before it is complete. On disk, one rename publishes it. A bucket has no rename, so the
export is first completed elsewhere in the bucket, and then copied within it, which is quick.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, JsonValue

from t2tflow._config.outputs import Output, PairSide, Similarity
from t2tflow._config.text import UNLIMITED_LENGTH, Normalization
from t2tflow._records import migrations
from t2tflow._records.record import Record
from t2tflow._storage import Location, files_under, relative_name
from t2tflow._storage.digests import file_digest
from t2tflow._storage.files import move_into_place
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import InputError, T2TFlowError

# TF Serving leaves this directory of a SavedModel alone.
ASSETS = "assets.extra"
MANIFEST = f"{ASSETS}/t2tflow.json"
SCORING_GRAPH = f"{ASSETS}/scoring.meta"
CTRANSLATE2 = f"{ASSETS}/ctranslate2"
# The one T2T model that can be converted for CTranslate2.
CONVERTIBLE_MODEL = "transformer"
# For a problem with an encoder of its own: the problem's package, and the files that it reads.
PROBLEM_CODE = f"{ASSETS}/code"
PROBLEM_DATA = f"{ASSETS}/data"
# The files of an export that has no checksums to list them, whether t2tflow or plain T2T wrote it.
_STANDARD_EXPORT_FILE = re.compile(
    r"saved_model\.pb(txt)?|variables/variables\.(index|data-\d{5}-of-\d{5})"
    r"|assets\.extra/(t2tflow\.json|vocab\.(inputs|targets))"
)


def _validate_file_name(name: str) -> str:
    """Return `name`, or raise ValueError if it is a path that could lead out of the export."""
    if "/" in name or name == "..":
        raise ValueError("it leads out of the export")
    return name


# An export may come from anyone, so the files that it names must lie inside it.
_FileName = Annotated[str, AfterValidator(_validate_file_name)]


class EncoderSpec(BaseModel):
    """How to rebuild the encoder that converts one feature to token ids and back."""

    kind: Literal[
        "subwords", "tokens", "bytes", "numbers", "labels", "image", "pretrained", "problem"
    ]
    """`problem` stands for a custom encoder, which the problem's own code has to rebuild."""
    file: _FileName | None = None
    reserved_ids: int = 2
    replace_oov: str | None = None
    reverse: bool = False
    labels: list[str] = []


class Filler(BaseModel):
    """A feature that the model's parser requires. Unless it is given, it is filled with zeros."""

    dtype: Literal["int64", "float32", "string"]
    count: int


class InputFeature(BaseModel):
    """A feature that a caller may give beside the input, such as one that selects an encoder."""

    dtype: Literal["int64", "float32", "string"]
    count: int | None
    """The number of its values, or None if it takes any number."""


class OpenEnd(BaseModel):
    """How to encode a prompt of unsegmented text, so that the model continues its last word."""

    after: str
    """A regular expression for the last character of such a prompt."""
    token: int
    """The id of the end-of-word token, which is left off such a prompt."""


class Retrieval(BaseModel):
    """How a model that was trained on queries and documents is used for search."""

    prompts: dict[PairSide, str] = {}
    """The text that goes before each query, and before each document."""
    similarity: Similarity = "cosine"


class Interface(BaseModel):
    """What an exported model takes as input, and what it returns."""

    takes: Literal["text", "prompt", "image"]
    feature: str
    """The `tf.Example` feature that holds the input."""
    fillers: dict[str, Filler]
    features: dict[str, InputFeature] = {}
    spelling: Normalization = "given"
    """The normalization that the training text had, and that inputs need."""
    picture_side: int | None = None
    """The side in pixels, if images were scaled to a square."""
    gives_labels: bool = False
    gives_label_sets: bool = False
    """Whether a model that gives labels decides on each by itself, and so gives any number."""
    gives_vectors: bool = False
    """Whether the output is real numbers, such as an embedding or a regression's one value."""
    retrieval: Retrieval | None = None
    stops_at_eos: bool
    max_input_size: int
    batch_size: int
    returns_beams: bool
    open_end: OpenEnd | None = None

    @property
    def gives(self) -> Output:
        """The kind of the model's predictions."""
        if self.gives_vectors:
            return "vector"
        if self.gives_label_sets:
            return "labels"
        return "label" if self.gives_labels else "text"

    @property
    def is_scorable(self) -> bool:
        """Whether there are references to score it on. A user's own vectors have none."""
        return not self.gives_vectors or self.retrieval is not None

    @property
    def text_features(self) -> set[str]:
        """The features whose encoders a prediction needs."""
        given = set() if self.takes == "image" else {self.feature}
        return given if self.gives_vectors else given | {"targets"}

    @property
    def reads_whole_text(self) -> bool:
        """Whether this is a classifier that truncates no text, as the default one is."""
        return self.gives_labels and self.max_input_size > UNLIMITED_LENGTH


class Manifest(Record):
    """The main record of an export, with all that is needed to encode inputs and decode outputs."""

    file_name = MANIFEST
    format_version: int = 3
    problem: str
    model: str
    hparams_set: str
    hparams: dict[str, JsonValue]
    decode_hparams: dict[str, JsonValue]
    global_step: int
    ancestor_steps: int = 0
    """The steps that the weights had been trained for before the run's step 0."""
    interface: Interface | None
    """None if the model's input or output cannot be represented as a line of text."""
    why_no_interface: str | None = None
    """The reason for that, as a clause. Without one, a new export may get an interface."""
    encoders: dict[str, EncoderSpec]
    usr_dir: _FileName | None = None
    """The Python package inside the export that loading it imports, if there is one."""


def numbered_versions(path: Location) -> list[Location]:
    """Return the numbered exports in `path` and `path/export`, complete or not, highest first."""
    entries = (entry for parent in (path, path / "export") for entry in parent.glob("[0-9]*"))
    numbered = [entry for entry in entries if entry.name.isdecimal()]
    return sorted(numbered, key=lambda entry: int(entry.name), reverse=True)


def complete_versions(path: Location) -> Iterator[Location]:
    """Return the numbered versions that have their manifest, newest first."""
    return (entry for entry in numbered_versions(path) if (entry / MANIFEST).is_file())


def find_export(path: Location) -> tuple[Location, Manifest]:
    """Return the directory and manifest of the export at `path`, or of the newest one in it.

    `path` may be an export, a directory of exports or an output directory. Raise InputError if it
    holds no export that t2tflow wrote.
    """
    directory = next(complete_versions(path), path)
    if manifest := Manifest.read(directory / MANIFEST):
        return directory, manifest
    if any(path.glob("saved_model.pb*")):
        raise InputError(
            f"{path} is an export without a vocabulary, as plain T2T writes them.",
            "Export its checkpoint again with `t2tflow export`.",
        )
    raise InputError(
        f"There is no export in {path}.",
        "Give the export_dir that `t2tflow run` printed. A serving directory has none until the "
        "gate promotes a model, and an index's has none until `t2tflow index` succeeds.",
    )


class QuantizationCost(BaseModel):
    """The model's score on evaluation examples, before and after quantization."""

    metric: Literal["bleu", "neg_log_perplexity"]
    examples: int
    before: float
    after: float


class Conversion(Record):
    """The outcome of converting an export to CTranslate2. Early exports lack this record."""

    file_name = f"{ASSETS}/ctranslate2.json"
    obstacle: str | None = None
    """Why the model could not be converted, as a clause, or None if it was."""
    quantization: Literal["int8"] | None = None
    cost: QuantizationCost | None = None


class CodeFlags(Record):
    """The run's --t2t-flag values for the user's code. An export without code or flags has none."""

    file_name = f"{ASSETS}/flags.json"
    flags: dict[str, str]


class Checksums(Record):
    """The SHA-256 digest of each file of an export, by its relative path."""

    file_name = f"{ASSETS}/checksums.json"
    sha256: dict[str, str]


def write_checksums(export: Path) -> None:
    """Record the digests of all files in `export`."""
    names = {str(relative_name(file, export)) for file in files_under(export)} - {
        Checksums.file_name
    }
    digests = {name: file_digest(export / name) for name in sorted(names)}
    Checksums(sha256=digests).write(export / Checksums.file_name)


def list_export_files(export: Location) -> list[Location]:
    """Return the files that were written as part of an export, and none that were added since."""
    names = {str(relative_name(file, export)) for file in files_under(export)}
    if Checksums.file_name in names:
        with suppress(InputError):
            checksums = Checksums.read(export / Checksums.file_name)
            listed = {Checksums.file_name, *(checksums.sha256 if checksums else ())}
            return [export / name for name in sorted(names & listed)]
    if names.isdisjoint(("saved_model.pb", "saved_model.pbtxt")):
        return []
    return [export / name for name in sorted(names) if _STANDARD_EXPORT_FILE.fullmatch(name)]


def find_damage(export: Location, copy: Location | None = None) -> str | None:
    """Return a sentence about the first missing or altered file of an export, or None.

    If `copy` is given, the files of that copy of the export are checked instead.
    """
    directory = copy or export
    if checksums := Checksums.read(directory / Checksums.file_name):
        digests = checksums.sha256
    elif (recovered := migrations.export_digests(export)) is not None:
        digests = recovered
    else:
        return f"{Checksums.file_name} is missing."
    for name, digest in digests.items():
        if not (directory / name).is_file():
            return f"{name} is missing."
        if file_digest(directory / name) != digest:
            return f"{name} is truncated or altered."
    return None


def publish_version(staged: Location, target: Location) -> None:
    """Move the export `staged` to its numbered directory, and clean up if that fails."""
    try:
        move_into_place(staged, target)
    except BaseException:
        # If the bucket is out of reach, the next run cleans up.
        with suppress(T2TFlowError, OSError):
            remove_if_unfinished(target)
        raise


def is_unfinished(version: Location) -> bool:
    """Return True if `version` is in a bucket and lacks its manifest, which is copied last."""
    return not isinstance(version, Path) and not (version / MANIFEST).is_file() and version.exists()


def remove_if_unfinished(version: Location) -> None:
    """Remove a partly copied export from a bucket.

    Call this only for a version number that t2tflow itself has taken, and that no process is
    writing to.
    """
    if is_unfinished(version):
        remove_scratch(version)
