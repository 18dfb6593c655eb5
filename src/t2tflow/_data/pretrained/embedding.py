"""Reads how an encoder's publisher turns a text into a vector, from Sentence Transformers' files.

Anything in them that t2tflow cannot follow is refused, since the vectors would silently be others.
"""

import re
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter, ValidationError

from t2tflow._config.outputs import PairSide
from t2tflow._config.pretrained import (
    INPUT_FILE,
    MODULES_FILE,
    POOLING_FILE,
    PROMPTS_FILE,
    EmbeddingSettings,
    Pooling,
)
from t2tflow._data.pretrained.folder import EXAMPLE_MODEL
from t2tflow._storage import Location
from t2tflow.errors import InputError

Parsed = TypeVar("Parsed")

# The names under which a publisher may give each side's prompt, in the order of preference.
_PROMPT_NAMES: dict[PairSide, tuple[str, ...]] = {
    "query": ("query",),
    "document": ("document", "passage", "corpus"),
}
# The E5 models were trained with these prompts, and only their model cards say so. They are known
# by their name, on the hub or as a folder.
_E5_NAME = re.compile(r"(^|/|--)(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?($|/|@)")
_E5_PROMPTS = {"query": "query: ", "passage": "passage: "}
_POOLING_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_max_tokens": "max",
}


class _Module(BaseModel):
    """One step from a text to its vector."""

    type: str


class _PoolingConfig(BaseModel):
    """The pooling step. An older file has a flag for each mode, in place of `pooling_mode`."""

    model_config = ConfigDict(extra="allow")

    pooling_mode: str | list[str] = []
    include_prompt: bool = True

    @property
    def modes(self) -> list[str]:
        """The kinds of pooling whose results are concatenated."""
        if self.pooling_mode:
            return [self.pooling_mode] if isinstance(self.pooling_mode, str) else self.pooling_mode
        flags = [name for name, is_set in self if name.startswith("pooling_mode_") and is_set]
        return [_POOLING_BY_FLAG.get(f, f.removeprefix("pooling_mode_")) for f in flags] or ["mean"]


class _PromptsConfig(BaseModel):
    """The model's prompts, and the way in which its vectors are compared."""

    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    similarity_fn_name: str | None = None


class _InputConfig(BaseModel):
    """What happens to a text before it is encoded."""

    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False


def read_embedding_settings(folder: Location, source: str) -> EmbeddingSettings:
    """Return the settings in an encoder's folder, or raise `InputError` if they are unsupported.

    An encoder without any, such as BERT, gets the normalized mean of its token vectors.
    """

    def read(name: str, kind: type[Parsed], default: Parsed) -> Parsed:
        """Return the content of one of the files, or `default` if the encoder lacks it."""
        if not (folder / name).is_file():
            return default
        try:
            return TypeAdapter(kind).validate_json((folder / name).read_bytes().decode("utf-8-sig"))
        except (ValidationError, UnicodeError):
            raise InputError(
                f"The {name} of {source} cannot be read.", "Copy it from its publisher again."
            ) from None

    steps = [module.type.rpartition(".")[2] for module in read(MODULES_FILE, list[_Module], [])]
    pooling = read(POOLING_FILE, _PoolingConfig, _PoolingConfig())
    config = read(PROMPTS_FILE, _PromptsConfig, _PromptsConfig())
    text = read(INPUT_FILE, _InputConfig, _InputConfig())
    prompts = _select_prompts(config, source)
    normalizes = not steps or "Normalize" in steps
    # All measures rank normalized vectors alike.
    similarity = "cosine" if normalizes else config.similarity_fn_name or "cosine"

    if "Pooling" in steps and not (folder / POOLING_FILE).is_file():
        raise InputError(f"{source} lacks {POOLING_FILE}.", "Copy all of its files again.")
    if unknown := set(steps) - {"Transformer", "Pooling", "Normalize"}:
        raise _unsupported_error(source, f"has a module of the type {min(unknown)}")
    if len(pooling.modes) > 1 or pooling.modes[0] not in get_args(Pooling):
        raise _unsupported_error(source, f"pools by {' and '.join(pooling.modes)}")
    if prompts and not pooling.include_prompt:
        raise _unsupported_error(source, "leaves its prompts out of the pooling")
    if similarity not in ("cosine", "dot"):
        raise _unsupported_error(source, f"compares its vectors by {similarity} distance")

    values: dict[str, Any] = {"pooling": pooling.modes[0], "similarity": similarity}
    return EmbeddingSettings(
        **values,
        normalizes=normalizes,
        prompts=prompts,
        lowercases=text.do_lower_case,
        max_tokens=text.max_seq_length,
    )


def _select_prompts(config: _PromptsConfig, source: str) -> dict[PairSide, str]:
    """Return the prompt of each side that has one."""
    available = {name: text for name, text in (config.prompts or {}).items() if text}
    if not available and _E5_NAME.search(source):
        available = _E5_PROMPTS
    prompts: dict[PairSide, str] = {}
    for side, names in _PROMPT_NAMES.items():
        if found := [name for name in (*names, config.default_prompt_name) if name in available]:
            prompts[side] = available[str(found[0])]
    return prompts


def _unsupported_error(source: str, problem: str) -> InputError:
    """Return the error for an encoder whose vectors t2tflow would not compute as published."""
    return InputError(
        f"{source} {problem}, which --task embed cannot do.",
        f"Give another encoder, such as {EXAMPLE_MODEL}.",
    )
