"""Where a pretrained encoder comes from, and what shape it has."""

import re
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from t2tflow._storage import PREFIXES, Location, locate

CONFIG, TOKENIZER, WEIGHTS = ENCODER_FILES = ("config.json", "tokenizer.json", "model.safetensors")
# A data set's copy. Only the start of training reads it.
STORED_WEIGHTS = "t2tflow_pretrained.safetensors"
# In tokens. Sentence encoders were trained on no more, and the cost grows faster than the length.
USUAL_MAX_LENGTH = 256

Activation = Literal["gelu", "gelu_new", "relu"]


class Architecture(BaseModel):
    family: str
    """The `model_type` of its configuration."""
    tokens: PositiveInt
    width: PositiveInt
    inner_width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    positions: PositiveInt
    skipped_positions: int
    """RoBERTa's table begins with rows that no token of a text gets."""
    activation: Activation
    epsilon: PositiveFloat


def folder_of(source: str) -> Location | None:
    """None for a name on the hub. A folder's path is absolute once it has been validated."""
    return locate(source) if source.startswith(("/", *PREFIXES)) else None


def name_and_revision(source: str) -> tuple[str, str | None]:
    name, _, revision = source.partition("@")
    return name, revision or None


def is_pinned(source: str) -> bool:
    """Whether it names one commit, and not a branch or a tag, which may move."""
    return bool(re.fullmatch("[0-9a-f]{40}", name_and_revision(source)[1] or ""))


def as_on_record(given: str, recorded: str | None) -> str:
    """A name without a revision goes on meaning the commit that it first stood for."""
    is_same = recorded and not folder_of(recorded) and name_and_revision(recorded)[0] == given
    return recorded if recorded and is_same else given
