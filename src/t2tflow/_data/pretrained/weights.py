"""An encoder's weights, from a publisher's names and layout to those of our variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

# It teaches NumPy the type bfloat16.
import ml_dtypes  # noqa: F401
import numpy as np
from safetensors import SafetensorError, safe_open

from t2tflow._config.pretrained import CONFIG, WEIGHTS, Architecture
from t2tflow.errors import InputError

# Ours, BERT's and DistilBERT's.
_OF_A_LAYER = (
    ("query", "attention.self.query", "attention.q_lin"),
    ("key", "attention.self.key", "attention.k_lin"),
    ("value", "attention.self.value", "attention.v_lin"),
    ("attention_output", "attention.output.dense", "attention.out_lin"),
    ("attention_norm", "attention.output.LayerNorm", "sa_layer_norm"),
    ("inner", "intermediate.dense", "ffn.lin1"),
    ("output", "output.dense", "ffn.lin2"),
    ("output_norm", "output.LayerNorm", "output_layer_norm"),
)
_WORDS, _POSITIONS, _SEGMENTS = "embeddings/words", "embeddings/positions", "embeddings/segments"
_FLOATS = ("F64", "F32", "F16", "BF16")
_COPY_AGAIN = "Copy all of its files from their publisher again."


class _Tensor(NamedTuple):
    ours: str
    theirs: str
    shape: tuple[int, ...]
    """As it is stored, or the end of that."""


def _norm(ours: str, theirs: str, width: int) -> Iterator[_Tensor]:
    yield _Tensor(f"{ours}/scale", f"{theirs}.weight", (width,))
    yield _Tensor(f"{ours}/bias", f"{theirs}.bias", (width,))


def _tensors(shape: Architecture) -> Iterator[_Tensor]:
    is_distilled, width = shape.family == "distilbert", shape.width
    yield _Tensor(_WORDS, "embeddings.word_embeddings.weight", (shape.tokens, width))
    yield _Tensor(_POSITIONS, "embeddings.position_embeddings.weight", (shape.positions, width))
    if not is_distilled:
        yield _Tensor(_SEGMENTS, "embeddings.token_type_embeddings.weight", (width,))
    yield from _norm("embeddings/norm", "embeddings.LayerNorm", width)
    sizes = {"inner": (shape.inner_width, width), "output": (width, shape.inner_width)}
    for layer in range(shape.layers):
        for part, *names in _OF_A_LAYER:
            stack = "transformer" if is_distilled else "encoder"
            ours, theirs = f"layer_{layer}/{part}", f"{stack}.layer.{layer}.{names[is_distilled]}"
            if part.endswith("_norm"):
                yield from _norm(ours, theirs, width)
                continue
            size = sizes.get(part, (width, width))
            yield _Tensor(f"{ours}/kernel", f"{theirs}.weight", size)
            yield _Tensor(f"{ours}/bias", f"{theirs}.bias", size[:1])


@contextmanager
def _opened(file: Path, source: str) -> Iterator[Any]:
    try:
        with safe_open(file, framework="numpy") as opened:
            yield opened
    except SafetensorError as error:
        with file.open("rb") as stream:
            is_pointer = stream.read(40).startswith(b"version https://git-lfs")
        raise InputError(
            f"The {WEIGHTS} of {source} cannot be read: {error}.",
            "It is only a pointer: run `git lfs pull` there." if is_pointer else _COPY_AGAIN,
        ) from None


def _stored_names(opened: Any, shape: Architecture, source: str) -> dict[str, str]:
    """A model with a head has a prefix before each, and early ones say gamma and beta."""

    def plain(name: str) -> str:
        name = name.removeprefix(f"{shape.family.removeprefix('xlm-')}.")
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    stored, names = {plain(name): name for name in list(opened.keys())}, {}
    for ours, theirs, size in _tensors(shape):
        if theirs not in stored:
            raise InputError(f"The {WEIGHTS} of {source} lacks {theirs}.", _COPY_AGAIN)
        header = opened.get_slice(stored[theirs])
        found = tuple(header.get_shape())
        if found[ours == _SEGMENTS :] != size:
            raise InputError(
                f"In {source}, {theirs} has the shape {found}, and {CONFIG} asks for {size}.",
                _COPY_AGAIN,
            )
        if header.get_dtype() not in _FLOATS:
            raise InputError(
                f"In {source}, {theirs} is of the type {header.get_dtype()}.",
                "Give the model as it was before it was quantized.",
            )
        names[ours] = stored[theirs]
    return names


def check_weights(file: Path, shape: Architecture, source: str) -> None:
    """By the file's header alone."""
    with _opened(file, source) as opened:
        _stored_names(opened, shape, source)


def read_weights(file: Path, shape: Architecture, source: str) -> dict[str, Any]:
    with _opened(file, source) as opened:
        names = _stored_names(opened, shape, source)
        values = {k: np.asarray(opened.get_tensor(name), np.float32) for k, name in names.items()}
    # A lone text is all of the first segment, so that row can be added once and for all.
    first_segment = values.pop(_SEGMENTS)[0] if _SEGMENTS in values else 0
    values[_POSITIONS] = values[_POSITIONS][shape.skipped_positions :] + first_segment
    return {name: value.T if name.endswith("kernel") else value for name, value in values.items()}
