"""Registers the models that T2T imports only on TensorFlow 1, where `tf.contrib` exists."""

import importlib

_MODEL_MODULES = (
    "research.attention_lm",
    "research.attention_lm_moe",
    "research.glow",
    "research.lm_experiments",
    "research.vqa_attention",
    "research.vqa_recurrent_self_attention",
    "research.vqa_self_attention",
    "video.next_frame_glow",
)


def install() -> None:
    """Import the modules of those models, which registers them."""
    for name in _MODEL_MODULES:
        importlib.import_module(f"tensor2tensor.models.{name}")
