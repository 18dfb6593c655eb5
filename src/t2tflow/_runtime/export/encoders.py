"""Stores T2T's encoders in an export, so that `_inference.encoders` can rebuild them."""

import tempfile
from pathlib import Path
from typing import Any

from tensor2tensor.data_generators import text_encoder

from t2tflow._inference.encoders import Encoder, PretrainedEncoder, load_encoder
from t2tflow._records.exports import EncoderSpec


def store_encoder(encoder: Any, file: Path) -> EncoderSpec:
    """Return a description of `encoder`, and write its vocabulary to `file` if it has one.

    A custom encoder gets the kind "problem", because only the problem's code can rebuild it.
    """
    if type(encoder) is PretrainedEncoder:
        encoder.vocabulary.write(file)
        return EncoderSpec(kind="pretrained", file=file.name)

    # The type must match exactly, because a subclass may encode differently.
    match type(encoder):
        case text_encoder.SubwordTextEncoder:
            encoder.store_to_file(str(file))
            return EncoderSpec(kind="subwords", file=file.name)
        case text_encoder.TokenTextEncoder:
            encoder.store_to_file(str(file))
            return EncoderSpec(
                kind="tokens",
                file=file.name,
                replace_oov=encoder._replace_oov,
                reverse=encoder._reverse,
            )
        case text_encoder.ByteTextEncoder:
            return EncoderSpec(kind="bytes", reserved_ids=encoder.num_reserved_ids)
        case text_encoder.TextEncoder:
            return EncoderSpec(kind="numbers", reserved_ids=encoder.num_reserved_ids)
        case text_encoder.ClassLabelEncoder:
            return EncoderSpec(kind="labels", labels=list(map(str, encoder._class_labels)))
        case text_encoder.ImageEncoder:
            return EncoderSpec(kind="image")
    return EncoderSpec(kind="problem")


def to_inference_encoder(encoder: Any) -> Encoder | None:
    """Return the encoder that an export would load for a T2T encoder, or None if it is custom."""
    with tempfile.TemporaryDirectory() as directory:
        spec = store_encoder(encoder, Path(directory, "vocab"))
        return None if spec.kind == "problem" else load_encoder(spec, Path(directory))
