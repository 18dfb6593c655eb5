"""A folder with an encoder's files: a user's own, or the hub's cache.

From a publisher's config.json to an architecture.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tokenizers import Tokenizer

from t2tflow._config.pretrained import (
    CONFIG,
    ENCODER_FILES,
    TOKENIZER,
    WEIGHTS,
    Architecture,
    folder_of,
)
from t2tflow._data.pretrained.weights import check_weights
from t2tflow._records.parent import PretrainedVocabulary
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"
_BERT = {
    "tokens": "vocab_size",
    "width": "hidden_size",
    "inner_width": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "positions": "max_position_embeddings",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
}
_DISTILBERT = _BERT | {
    "width": "dim",
    "inner_width": "hidden_dim",
    "layers": "n_layers",
    "heads": "n_heads",
    "activation": "activation",
}
_KEYS = {"bert": _BERT, "distilbert": _DISTILBERT, "roberta": _BERT, "xlm-roberta": _BERT}
_WHERE_ABSENT = {"hidden_act": "gelu", "activation": "gelu", "layer_norm_eps": 1e-12}
# With any other value, the same weights are meant to compute something else.
_PLAIN = {"position_embedding_type": "absolute", "is_decoder": False, "auto_map": None}
_ANOTHER = f"Give an encoder of the type {', '.join(_KEYS)}, such as {EXAMPLE}."


def read_architecture(content: bytes, source: str) -> Architecture:
    try:
        config = _WHERE_ABSENT | json.loads(content)
    except (ValueError, TypeError):
        raise InputError(
            f"The {CONFIG} of {source} is not a JSON object.", "Copy it from its publisher again."
        ) from None
    family = config.get("model_type")
    if not isinstance(family, str) or family not in _KEYS:
        has = f"is a model of the type {family!r}" if family else f"has no model_type in {CONFIG}"
        raise InputError(f"{source} {has}, which --pretrained cannot build.", _ANOTHER)
    for key, plain in _PLAIN.items():
        if config.get(key) not in (plain, None):
            raise _unfit(source, key, config)
    return _architecture(config, family, source)


def _architecture(config: dict[str, Any], family: str, source: str) -> Architecture:
    keys, padding = _KEYS[family], config.get("pad_token_id", 1)
    if (counts_from_padding := family.endswith("roberta")) and padding not in range(8):
        raise _unfit(source, "pad_token_id", config)
    values = {field: config.get(key) for field, key in keys.items()}
    skipped = padding + 1 if counts_from_padding else 0
    try:
        found = Architecture.model_validate(
            values | {"family": family, "skipped_positions": skipped}
        )
    except ValidationError as error:
        raise _unfit(source, keys[str(error.errors()[0]["loc"][0])], config) from None
    if found.width % found.heads:
        raise _unfit(source, keys["heads"], config)
    # The first token, one of the text, and the last.
    if found.positions < skipped + 3:
        raise _unfit(source, keys["positions"], config)
    return found


def _unfit(source: str, key: str, config: dict[str, Any]) -> InputError:
    has = f"sets {key} to {config[key]!r:.80}" if key in config else f"lacks {key}"
    return InputError(f"The {CONFIG} of {source} {has}, so it cannot be built.", _ANOTHER)


_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_SAVE = "`save_pretrained` of the transformers library writes it."


def check_has_files(names: Collection[str], source: str) -> None:
    if CONFIG not in names:
        raise InputError(
            f"{source} has no {CONFIG}.",
            f"Give a folder with {', '.join(ENCODER_FILES)}, or a name such as {EXAMPLE}.",
        )
    if WEIGHTS not in names:
        if f"{WEIGHTS}.index.json" in names:
            raise InputError(
                f"{source} has its weights in several files.",
                "Save them as one, with a larger max_shard_size in `save_pretrained`.",
            )
        if pickles := sorted(name for name in names if name.endswith(_PICKLES)):
            raise InputError(
                f"{source} has its weights only as a pickle, {pickles[0]}. Loading one can run "
                "any code, so t2tflow does not.",
                f"If you trust it, convert it to {WEIGHTS}: {_SAVE}",
            )
        raise InputError(f"{source} has no {WEIGHTS}.", _SAVE)
    if TOKENIZER not in names:
        raise InputError(f"{source} has no {TOKENIZER}.", f"For a fast tokenizer, {_SAVE}")


def check_folder(folder: Location, source: str) -> Architecture:
    """All that can be seen without reading a large file."""
    if not folder.is_dir():
        what = "is a file" if folder.exists() else "does not exist"
        raise InputError(
            f"--pretrained {source} {what}.", f"Give the folder that holds the model's {CONFIG}."
        )
    check_has_files([entry.name for entry in folder.iterdir() if entry.is_file()], source)
    shape = read_architecture((folder / CONFIG).read_bytes(), source)
    if isinstance(folder, Path):
        check_weights(folder / WEIGHTS, shape, source)
    return shape


def read_vocabulary(folder: Path, source: str) -> PretrainedVocabulary:
    shape = check_folder(folder, source)
    try:
        text = (folder / TOKENIZER).read_text("utf-8-sig")
        tokenizer = Tokenizer.from_str(text).compile()
        around = tokenizer.encode("", padding=None, truncation=None).ids
    except ValueError as error:
        raise InputError(
            f"The {TOKENIZER} of {source} cannot be read: {str(error)[:200]}.",
            "Copy it from its publisher again.",
        ) from None
    tokens = max(tokenizer.get_vocab().values(), default=0) + 1
    misfit = f"Give the {TOKENIZER} that was published with these weights."
    if tokens > shape.tokens:
        raise InputError(
            f"The tokenizer of {source} has {tokens:,} tokens, and its model {shape.tokens:,}.",
            misfit,
        )
    if len(around) != 2:
        raise InputError(
            f"The tokenizer of {source} does not put one token before a text and one after it.",
            misfit,
        )
    return PretrainedVocabulary(
        origin=None if folder_of(source) else source,
        weights_sha256=file_digest(folder / WEIGHTS),
        architecture=shape,
        first_token=around[0],
        last_token=around[1],
        tokenizer=text,
    )
