"""Maps a pretrained encoder's tensors to the names and layout of t2tflow's variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

# Importing this registers bfloat16 with NumPy.
import ml_dtypes  # noqa: F401
import numpy as np
from safetensors import SafetensorError, safe_open

from t2tflow._config.pretrained import CONFIG_FILE, WEIGHTS_FILE, Architecture
from t2tflow.errors import InputError

# The name of each part of a layer in t2tflow, in BERT and in DistilBERT.
_LAYER_PARTS = (
    ("query", "attention.self.query", "attention.q_lin"),
    ("key", "attention.self.key", "attention.k_lin"),
    ("value", "attention.self.value", "attention.v_lin"),
    ("attention_output", "attention.output.dense", "attention.out_lin"),
    ("attention_norm", "attention.output.LayerNorm", "sa_layer_norm"),
    ("inner", "intermediate.dense", "ffn.lin1"),
    ("output", "output.dense", "ffn.lin2"),
    ("output_norm", "output.LayerNorm", "output_layer_norm"),
)
_WORDS = "embeddings/words"
_POSITIONS = "embeddings/positions"
_SEGMENTS = "embeddings/segments"
_FLOAT_TYPES = ("F64", "F32", "F16", "BF16")
_COPY_AGAIN = "Copy all of its files from their publisher again."


class _Tensor(NamedTuple):
    """A tensor's name in t2tflow and in the published checkpoint."""

    variable_name: str
    checkpoint_name: str
    stored_shape: tuple[int, ...]
    """The stored shape. For the segment embeddings it omits the first dimension."""


def _layer_norm_tensors(variable_name: str, checkpoint_name: str, width: int) -> Iterator[_Tensor]:
    """Yield the scale and the bias of a layer normalization."""
    yield _Tensor(f"{variable_name}/scale", f"{checkpoint_name}.weight", (width,))
    yield _Tensor(f"{variable_name}/bias", f"{checkpoint_name}.bias", (width,))


def _expected_tensors(architecture: Architecture) -> Iterator[_Tensor]:
    """Yield every tensor that a checkpoint of this architecture must contain."""
    is_distilled = architecture.family == "distilbert"
    width = architecture.width
    yield _Tensor(_WORDS, "embeddings.word_embeddings.weight", (architecture.tokens, width))
    yield _Tensor(
        _POSITIONS, "embeddings.position_embeddings.weight", (architecture.positions, width)
    )
    if not is_distilled:
        yield _Tensor(_SEGMENTS, "embeddings.token_type_embeddings.weight", (width,))
    yield from _layer_norm_tensors("embeddings/norm", "embeddings.LayerNorm", width)
    sizes = {
        "inner": (architecture.inner_width, width),
        "output": (width, architecture.inner_width),
    }
    for layer in range(architecture.layers):
        for part, bert_name, distilbert_name in _LAYER_PARTS:
            variable_name = f"layer_{layer}/{part}"
            if is_distilled:
                checkpoint_name = f"transformer.layer.{layer}.{distilbert_name}"
            else:
                checkpoint_name = f"encoder.layer.{layer}.{bert_name}"
            if part.endswith("_norm"):
                yield from _layer_norm_tensors(variable_name, checkpoint_name, width)
                continue
            size = sizes.get(part, (width, width))
            yield _Tensor(f"{variable_name}/kernel", f"{checkpoint_name}.weight", size)
            yield _Tensor(f"{variable_name}/bias", f"{checkpoint_name}.bias", size[:1])


@contextmanager
def _open_safetensors(file: Path, source: str) -> Iterator[Any]:
    """Open a safetensors file, and raise `InputError` if it is damaged or a Git LFS pointer."""
    try:
        with safe_open(file, framework="numpy") as opened:
            yield opened
    except SafetensorError as error:
        with file.open("rb") as stream:
            is_pointer = stream.read(40).startswith(b"version https://git-lfs")
        raise InputError(
            f"The {WEIGHTS_FILE} of {source} cannot be read: {error}.",
            "It is only a pointer: run `git lfs pull` there." if is_pointer else _COPY_AGAIN,
        ) from None


def _match_tensor_names(opened: Any, architecture: Architecture, source: str) -> dict[str, str]:
    """Return the name in the file of each variable, after checking its shape and type.

    A model with a head prefixes every name, and early models call a layer normalization's
    parameters gamma and beta.
    """

    def canonical_name(name: str) -> str:
        name = name.removeprefix(f"{architecture.family.removeprefix('xlm-')}.")
        return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")

    stored = {canonical_name(name): name for name in list(opened.keys())}
    names = {}
    for variable_name, checkpoint_name, size in _expected_tensors(architecture):
        if checkpoint_name not in stored:
            raise InputError(
                f"The {WEIGHTS_FILE} of {source} lacks {checkpoint_name}.", _COPY_AGAIN
            )
        header = opened.get_slice(stored[checkpoint_name])
        found = tuple(header.get_shape())
        compared = found[1:] if variable_name == _SEGMENTS else found
        if compared != size:
            raise InputError(
                f"In {source}, {checkpoint_name} has the shape {found}, "
                f"and {CONFIG_FILE} asks for {size}.",
                _COPY_AGAIN,
            )
        if header.get_dtype() not in _FLOAT_TYPES:
            raise InputError(
                f"In {source}, {checkpoint_name} is of the type {header.get_dtype()}.",
                "Give the model as it was before it was quantized.",
            )
        names[variable_name] = stored[checkpoint_name]
    return names


def check_weights(file: Path, architecture: Architecture, source: str) -> None:
    """Raise `InputError` unless the weights fit the architecture. Only the header is read."""
    with _open_safetensors(file, source) as opened:
        _match_tensor_names(opened, architecture, source)


def read_weights(file: Path, architecture: Architecture, source: str) -> dict[str, Any]:
    """Return the weights as float32 arrays by variable name, in TensorFlow's layout."""
    with _open_safetensors(file, source) as opened:
        names = _match_tensor_names(opened, architecture, source)
        values = {k: np.asarray(opened.get_tensor(name), np.float32) for k, name in names.items()}
    # A single text lies wholly in the first segment, so its embedding is folded into the positions.
    first_segment = values.pop(_SEGMENTS)[0] if _SEGMENTS in values else 0
    values[_POSITIONS] = values[_POSITIONS][architecture.skipped_positions :] + first_segment
    return {name: value.T if name.endswith("kernel") else value for name, value in values.items()}
