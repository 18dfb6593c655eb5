"""Validates and reads a directory with a pretrained encoder's files.

The directory is a user's own, or a snapshot in the Hugging Face cache.
"""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from tokenizers import Tokenizer

from t2tflow._config.pretrained import (
    CONFIG_FILE,
    ENCODER_FILES,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    Architecture,
    encoder_folder,
)
from t2tflow._data.pretrained.weights import check_weights
from t2tflow._records.parent import PretrainedVocabulary
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

EXAMPLE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# For each field of `Architecture`, its key in config.json.
_BERT_KEYS = {
    "tokens": "vocab_size",
    "width": "hidden_size",
    "inner_width": "intermediate_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "positions": "max_position_embeddings",
    "activation": "hidden_act",
    "epsilon": "layer_norm_eps",
}
_DISTILBERT_KEYS = _BERT_KEYS | {
    "width": "dim",
    "inner_width": "hidden_dim",
    "layers": "n_layers",
    "heads": "n_heads",
    "activation": "activation",
}
_KEYS_BY_FAMILY = {
    "bert": _BERT_KEYS,
    "distilbert": _DISTILBERT_KEYS,
    "roberta": _BERT_KEYS,
    "xlm-roberta": _BERT_KEYS,
}
_CONFIG_DEFAULTS = {"hidden_act": "gelu", "activation": "gelu", "layer_norm_eps": 1e-12}
# With any other value, the same weights are meant to compute something else.
_REQUIRED_VALUES = {"position_embedding_type": "absolute", "is_decoder": False, "auto_map": None}
_SUPPORTED_MODELS_REMEDY = (
    f"Give an encoder of the type {', '.join(_KEYS_BY_FAMILY)}, such as {EXAMPLE_MODEL}."
)
_PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_SAVE_REMEDY = "`save_pretrained` of the transformers library writes it."


def read_architecture(content: bytes, source: str) -> Architecture:
    """Parse a config.json. Raise `InputError` unless it describes a supported encoder.

    `source` is the value of --pretrained, by which messages name the model.
    """
    try:
        config = _CONFIG_DEFAULTS | json.loads(content)
    except (ValueError, TypeError):
        raise InputError(
            f"The {CONFIG_FILE} of {source} is not a JSON object.",
            "Copy it from its publisher again.",
        ) from None
    family = config.get("model_type")
    if not isinstance(family, str) or family not in _KEYS_BY_FAMILY:
        problem = (
            f"is a model of the type {family!r}"
            if family
            else f"has no model_type in {CONFIG_FILE}"
        )
        raise InputError(
            f"{source} {problem}, which --pretrained cannot build.", _SUPPORTED_MODELS_REMEDY
        )
    for key, required in _REQUIRED_VALUES.items():
        if config.get(key) not in (required, None):
            raise _unsupported_config_error(source, key, config)
    return _build_architecture(config, family, source)


def _build_architecture(config: dict[str, Any], family: str, source: str) -> Architecture:
    """Return the architecture that a parsed config describes, after checking its sizes."""
    keys = _KEYS_BY_FAMILY[family]
    padding = config.get("pad_token_id", 1)
    # RoBERTa's position ids start after the id of the padding token.
    counts_from_padding = family.endswith("roberta")
    if counts_from_padding and padding not in range(8):
        raise _unsupported_config_error(source, "pad_token_id", config)
    values = {field: config.get(key) for field, key in keys.items()}
    skipped = padding + 1 if counts_from_padding else 0
    try:
        architecture = Architecture.model_validate(
            values | {"family": family, "skipped_positions": skipped}
        )
    except ValidationError as error:
        raise _unsupported_config_error(
            source, keys[str(error.errors()[0]["loc"][0])], config
        ) from None
    if architecture.width % architecture.heads:
        raise _unsupported_config_error(source, keys["heads"], config)
    # There must be room for the start token, one token of text and the end token.
    if architecture.positions < skipped + 3:
        raise _unsupported_config_error(source, keys["positions"], config)
    return architecture


def _unsupported_config_error(source: str, key: str, config: dict[str, Any]) -> InputError:
    """Return the error for a key of config.json that is missing or has an unsupported value."""
    problem = f"sets {key} to {config[key]!r:.80}" if key in config else f"lacks {key}"
    return InputError(
        f"The {CONFIG_FILE} of {source} {problem}, so it cannot be built.", _SUPPORTED_MODELS_REMEDY
    )


def check_has_files(names: Collection[str], source: str) -> None:
    """Raise `InputError` unless the file names include the config, weights and tokenizer."""
    if CONFIG_FILE not in names:
        raise InputError(
            f"{source} has no {CONFIG_FILE}.",
            f"Give a folder with {', '.join(ENCODER_FILES)}, or a name such as {EXAMPLE_MODEL}.",
        )
    if WEIGHTS_FILE not in names:
        if f"{WEIGHTS_FILE}.index.json" in names:
            raise InputError(
                f"{source} has its weights in several files.",
                "Save them as one, with a larger max_shard_size in `save_pretrained`.",
            )
        if pickles := sorted(name for name in names if name.endswith(_PICKLE_SUFFIXES)):
            raise InputError(
                f"{source} has its weights only as a pickle, {pickles[0]}. Loading one can run "
                "any code, so t2tflow does not.",
                f"If you trust it, convert it to {WEIGHTS_FILE}: {_SAVE_REMEDY}",
            )
        raise InputError(f"{source} has no {WEIGHTS_FILE}.", _SAVE_REMEDY)
    if TOKENIZER_FILE not in names:
        raise InputError(
            f"{source} has no {TOKENIZER_FILE}.", f"For a fast tokenizer, {_SAVE_REMEDY}"
        )


def check_folder(folder: Location, source: str) -> Architecture:
    """Return the encoder's architecture, after every check that needs no large file to be read."""
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(
            f"--pretrained {source} {problem}.",
            f"Give the folder that holds the model's {CONFIG_FILE}.",
        )
    check_has_files([entry.name for entry in folder.iterdir() if entry.is_file()], source)
    architecture = read_architecture((folder / CONFIG_FILE).read_bytes(), source)
    if isinstance(folder, Path):
        check_weights(folder / WEIGHTS_FILE, architecture, source)
    return architecture


def read_vocabulary(folder: Path, source: str) -> PretrainedVocabulary:
    """Return the record of an encoder's tokenizer, architecture and weights digest.

    Raises `InputError` if the tokenizer is unreadable or does not fit the model.
    """
    architecture = check_folder(folder, source)
    try:
        text = (folder / TOKENIZER_FILE).read_text("utf-8-sig")
        tokenizer = Tokenizer.from_str(text).compile()
        special_ids = tokenizer.encode("", padding=None, truncation=None).ids
    except ValueError as error:
        raise InputError(
            f"The {TOKENIZER_FILE} of {source} cannot be read: {str(error)[:200]}.",
            "Copy it from its publisher again.",
        ) from None
    tokens = max(tokenizer.get_vocab().values(), default=0) + 1
    mismatch_remedy = f"Give the {TOKENIZER_FILE} that was published with these weights."
    if tokens > architecture.tokens:
        raise InputError(
            f"The tokenizer of {source} has {tokens:,} tokens, and its model "
            f"{architecture.tokens:,}.",
            mismatch_remedy,
        )
    if len(special_ids) != 2:
        raise InputError(
            f"The tokenizer of {source} does not put one token before a text and one after it.",
            mismatch_remedy,
        )
    return PretrainedVocabulary(
        origin=None if encoder_folder(source) else source,
        weights_sha256=file_digest(folder / WEIGHTS_FILE),
        architecture=architecture,
        first_token=special_ids[0],
        last_token=special_ids[1],
        tokenizer=text,
    )
