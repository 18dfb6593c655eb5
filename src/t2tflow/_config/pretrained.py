"""The source and the architecture of a pretrained encoder.

A source is the value of --pretrained: a folder, or NAME[@REVISION] on the Hugging Face Hub.
"""

import re
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from t2tflow._config.outputs import PairSide, Similarity
from t2tflow._storage import PREFIXES, Location, parse_location

CONFIG_FILE = "config.json"
TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "model.safetensors"
ENCODER_FILES = (CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE)
# Sentence Transformers says in these how a text becomes a vector. Any of them may be absent.
MODULES_FILE = "modules.json"
POOLING_FILE = "1_Pooling/config.json"
PROMPTS_FILE = "config_sentence_transformers.json"
INPUT_FILE = "sentence_bert_config.json"
EMBEDDING_FILES = (MODULES_FILE, POOLING_FILE, PROMPTS_FILE, INPUT_FILE)
# The copy of the weights that is stored with a dataset. It is read only at the start of training.
STORED_WEIGHTS = "t2tflow_pretrained.safetensors"
# In tokens. Sentence encoders were trained on no more, and the cost grows faster than the length.
DEFAULT_MAX_LENGTH = 256

Activation = Literal["gelu", "gelu_new", "relu"]
Pooling = Literal["mean", "cls", "max", "mean_sqrt_len_tokens"]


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


class EmbeddingSettings(BaseModel):
    """How the publisher of an encoder turns a text into a vector."""

    pooling: Pooling = "mean"
    normalizes: bool = True
    """Whether a vector is scaled to a length of 1."""
    similarity: Similarity = "cosine"
    prompts: dict[PairSide, str] = {}
    """The text that goes before each query, and before each document."""
    lowercases: bool = False
    max_tokens: PositiveInt | None = None
    """The most tokens that the encoder reads, including the two that enclose a text."""

    def describe(self) -> str:
        """Return a phrase for the log, such as "mean pooling, normalization and no prompts"."""
        prompts = [f"{text!r} before a {side}" for side, text in self.prompts.items()]
        scaling = "normalization" if self.normalizes else "no normalization"
        return f"{self.pooling} pooling, {scaling} and {' and '.join(prompts) or 'no prompts'}"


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
