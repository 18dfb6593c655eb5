"""The record inside an export: all that is needed to turn text into its inputs, and back."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, JsonValue

from t2tflow._records.record import Record
from t2tflow._spec.normalization import Normalization
from t2tflow._storage import Location
from t2tflow.errors import InputError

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
