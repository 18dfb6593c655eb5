"""The source and the architecture of a pretrained encoder.

A source is the value of --pretrained: a folder, or NAME[@REVISION] on the Hugging Face Hub.
"""

import re
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from t2tflow._storage import PREFIXES, Location, parse_location

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "model.safetensors"
ENCODER_FILES = (CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE)
# The copy of the weights that is stored with a dataset. It is read only at the start of training.
STORED_WEIGHTS = "t2tflow_pretrained.safetensors"
# In tokens. Sentence encoders were trained on no more, and the cost grows faster than the length.
DEFAULT_MAX_LENGTH = 256

Activation = Literal["gelu", "gelu_new", "relu"]


class Architecture(BaseModel):
    """The dimensions of a BERT-like encoder."""

    family: str
    """The `model_type` in the encoder's config.json."""
    tokens: PositiveInt
    """The vocabulary size."""
    width: PositiveInt
    """The hidden size."""
    inner_width: PositiveInt
    """The size of the feed-forward layers."""
    layers: PositiveInt
    heads: PositiveInt
    positions: PositiveInt
    skipped_positions: int
    """The number of unused rows at the start of the position embeddings, as in RoBERTa."""
    activation: Activation
    epsilon: PositiveFloat
    """The epsilon of layer normalization."""


def encoder_folder(source: str) -> Location | None:
    """Return the folder that `source` names, or None if it is a name on the hub.

    Parameter validation has already made a folder's path absolute.
    """
    return parse_location(source) if source.startswith(("/", *PREFIXES)) else None


def split_revision(source: str) -> tuple[str, str | None]:
    """Split NAME[@REVISION] into the name and the revision, which may be None."""
    name, _, revision = source.partition("@")
    return name, revision or None


def is_pinned(source: str) -> bool:
    """Return True if `source` names a commit, and not a branch or a tag, which may move."""
    return bool(re.fullmatch("[0-9a-f]{40}", split_revision(source)[1] or ""))


def keep_stored_revision(given: str, stored: str | None) -> str:
    """Return the `stored` source if `given` is its name without a revision, or else `given`.

    A name thus keeps referring to the commit that it was first resolved to.
    """
    if stored and not encoder_folder(stored) and split_revision(stored)[0] == given:
        return stored
    return given
