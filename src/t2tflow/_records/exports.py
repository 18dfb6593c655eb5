"""The record inside an export: all that is needed to turn text into its inputs, and back.

The record of an export's CTranslate2 model, or of why it has none.

The digests of an export's files, by which a damaged or half-copied one is known.

Puts an export under its number. TF Serving loads the highest one without looking inside.

On a disk, one rename does it. A bucket has none, so the export is first complete elsewhere in it,
and gets its number by copies within the bucket, which are quick.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, JsonValue

from t2tflow._config.text import Normalization
from t2tflow._records import migrations
from t2tflow._records.record import Record
from t2tflow._storage import Location, files_under, name_under
from t2tflow._storage.digests import file_digest
from t2tflow._storage.files import publish
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import InputError, T2TFlowError

# TF Serving leaves this directory of a SavedModel alone.
ASSETS = "assets.extra"
MANIFEST = f"{ASSETS}/t2tflow.json"
SCORING_GRAPH = f"{ASSETS}/scoring.meta"
# For an encoder of the problem's own: its package, and the files that it reads.
PROBLEM_CODE, PROBLEM_DATA = f"{ASSETS}/code", f"{ASSETS}/data"


def _check_is_a_name(name: str) -> str:
    if "/" in name or name == "..":
        raise ValueError("it leads out of the export")
    return name


# An export may come from anyone, so the files that it names must lie inside it.
_FileName = Annotated[str, AfterValidator(_check_is_a_name)]


class EncoderSpec(BaseModel):
    kind: Literal[
        "subwords", "tokens", "bytes", "numbers", "labels", "image", "pretrained", "problem"
    ]
    """`problem` is an encoder of the problem's own, which its code has to rebuild."""
    file: _FileName | None = None
    reserved_ids: int = 2
    replace_oov: str | None = None
    reverse: bool = False
    labels: list[str] = []


class Filler(BaseModel):
    """A feature that the model's parser demands and that plays no part in the answer."""

    dtype: Literal["int64", "float32", "string"]
    count: int


class OpenEnd(BaseModel):
    """In text without spaces a prompt ends within a word, which the model is to go on with."""

    after: str
    """A pattern for the last character of such a prompt."""
    token: int
    """The one that closes a word, and is left off it."""


class Interface(BaseModel):
    takes: Literal["text", "prompt", "image"]
    feature: str
    """The `tf.Example` feature that holds the input."""
    fillers: dict[str, Filler]
    spelling: Normalization = "given"
    picture_side: int | None = None
    """Set if pictures were scaled to a square."""
    gives_labels: bool = False
    stops_at_eos: bool
    max_input_size: int
    batch_size: int
    returns_beams: bool
    open_end: OpenEnd | None = None


class Manifest(Record):
    file_name = MANIFEST
    format_version: int = 2
    problem: str
    model: str
    hparams_set: str
    hparams: dict[str, JsonValue]
    decode_hparams: dict[str, JsonValue]
    global_step: int
    ancestor_steps: int = 0
    """Those that its weights had been trained for before the run's step 0."""
    interface: Interface | None
    """None where a line of text cannot stand for the model's input or its answer."""
    encoders: dict[str, EncoderSpec]
    usr_dir: _FileName | None = None
    """The Python package inside the export that loading it imports, if there is one."""


def numbered_versions(path: Location) -> list[Location]:
    """Those in a directory of exports or an output directory, complete or not. Highest first."""
    entries = (entry for parent in (path, path / "export") for entry in parent.glob("[0-9]*"))
    numbered = [entry for entry in entries if entry.name.isdecimal()]
    return sorted(numbered, key=lambda entry: int(entry.name), reverse=True)


def find_export(path: Location) -> tuple[Location, Manifest]:
    """The export at `path`, or the newest one in a directory of exports or an output directory."""
    complete = (entry for entry in numbered_versions(path) if (entry / MANIFEST).is_file())
    directory = next(complete, path)
    if manifest := Manifest.read(directory / MANIFEST):
        return directory, manifest
    if any(path.glob("saved_model.pb*")):
        raise InputError(
            f"{path} is an export without a vocabulary, as plain T2T writes them.",
            "Export its checkpoint again with `t2tflow export`.",
        )
    raise InputError(
        f"There is no export in {path}.", "Give the export_dir that `t2tflow run` printed."
    )


CTRANSLATE2 = f"{ASSETS}/ctranslate2"


class QuantizationCost(BaseModel):
    """The model's score on evaluation examples, before and after."""

    metric: Literal["bleu", "neg_log_perplexity"]
    examples: int
    before: float
    after: float


class Conversion(Record):
    """Exports from before there was a converter have none."""

    file_name = f"{ASSETS}/ctranslate2.json"
    obstacle: str | None = None
    """Why there is no such model, as a clause."""
    quantization: Literal["int8"] | None = None
    cost: QuantizationCost | None = None


# What an export without a list of its files consists of, whether t2tflow or plain T2T wrote it.
_USUAL_FILE = re.compile(
    r"saved_model\.pb(txt)?|variables/variables\.(index|data-\d{5}-of-\d{5})"
    r"|assets\.extra/(t2tflow\.json|vocab\.(inputs|targets))"
)


class Checksums(Record):
    file_name = f"{ASSETS}/checksums.json"
    sha256: dict[str, str]


def write_checksums(export: Path) -> None:
    names = {str(name_under(file, export)) for file in files_under(export)} - {Checksums.file_name}
    digests = {name: file_digest(export / name) for name in sorted(names)}
    Checksums(sha256=digests).write(export / Checksums.file_name)


def files_of_export(export: Location) -> list[Location]:
    """Return the files that were written as part of an export, and none that were added since."""
    names = {str(name_under(file, export)) for file in files_under(export)}
    if Checksums.file_name in names:
        with suppress(InputError):
            checksums = Checksums.read(export / Checksums.file_name)
            listed = {Checksums.file_name, *(checksums.sha256 if checksums else ())}
            return [export / name for name in sorted(names & listed)]
    has_model = not names.isdisjoint(("saved_model.pb", "saved_model.pbtxt"))
    return [export / name for name in sorted(names) if has_model and _USUAL_FILE.fullmatch(name)]


def find_damage(export: Location, copy: Location | None = None) -> str | None:
    """Return a sentence about the first file that is not as it was written, or None.

    With `copy`, it is the files of that copy of the export that are checked.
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
            return f"{name} is cut short or altered."
    return None


def publish_version(staged: Location, target: Location) -> None:
    try:
        publish(staged, target)
    except BaseException:
        # If the bucket is out of reach, the next run does this.
        with suppress(T2TFlowError, OSError):
            remove_if_unfinished(target)
        raise


def is_unfinished(version: Location) -> bool:
    """The manifest is the last file to arrive."""
    return not isinstance(version, Path) and not (version / MANIFEST).is_file() and version.exists()


def remove_if_unfinished(version: Location) -> None:
    """Only for a number that t2tflow itself has taken, and that nobody is writing to."""
    if is_unfinished(version):
        remove_scratch(version)
