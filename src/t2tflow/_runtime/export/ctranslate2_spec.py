"""Fills CTranslate2's description of a Transformer with T2T's variables."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs

from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.ctranslate2_engine import START_ID
from t2tflow._runtime.checkpoint_files import Values
from t2tflow._runtime.export.ctranslate2_support import NORM_FIRST, layer_steps

_SHARED = "shared"


class Converter:
    """Raises `KeyError` for a variable that the checkpoint lacks."""

    def __init__(self, hparams: Any, values: Values, positions: int) -> None:
        self._hparams, self._values, self._positions = hparams, values, positions
        self._problem = hparams.problem_hparams
        self._translates = "inputs" in self._problem.modality
        self._norm_first = layer_steps(hparams) == NORM_FIRST
        self._is_relative = hparams.self_attention_type == "dot_product_relative"

    def save(self, directory: Path, quantization: str | None) -> None:
        decoder = self._decoder()
        if self._translates:
            spec = specs.TransformerSpec(self._encoder(), decoder)
            spec.register_source_vocabulary(self._tokens("inputs"))
            spec.register_target_vocabulary(self._tokens("targets"))
            spec.config.decoder_start_token = str(START_ID)
        else:
            spec = specs.TransformerDecoderModelSpec(decoder)
            spec.register_vocabulary(self._tokens("targets"))
        spec.config.unk_token = spec.config.bos_token = str(START_ID)
        spec.config.eos_token = str(EOS_ID)
        spec.config.layer_norm_epsilon = self._hparams.norm_epsilon
        spec.validate()
        spec.optimize(quantization)
        directory.mkdir(exist_ok=True)
        spec.save(str(directory))

    def _encoder(self) -> Any:
        spec = self._stack(specs.TransformerEncoderSpec, "encoder")
        spec.embeddings[0].weight = self._lookups("inputs", "input_emb")
        offset = 0
        # T2T adds one row of this to every input, as it does the position.
        if self._hparams.get("use_target_space_embedding", True):
            offset = self._body("target_space_embedding/kernel")[self._problem.target_space_id]
        if self._is_relative:
            spec.embeddings[0].weight += offset / self._scale()
        else:
            spec.position_encodings.encodings = self._position_table("inputs") + offset
        return spec

    def _decoder(self) -> Any:
        spec = self._stack(
            specs.TransformerDecoderSpec, "decoder", with_encoder_attention=self._translates
        )
        spec.embeddings.weight = self._lookups("targets", "target_emb")
        is_tied = self._hparams.shared_embedding_and_softmax_weights
        spec.projection.weight = self._embedding("targets", "softmax", may_share=is_tied)
        if not self._is_relative:
            spec.position_encodings.encodings = self._position_table("targets")
        return spec

    def _stack(self, kind: Any, name: str, **options: bool) -> Any:
        hparams = self._hparams
        spec = kind(
            hparams.get(f"num_{name}_layers") or hparams.num_hidden_layers,
            hparams.num_heads,
            pre_norm=self._norm_first,
            relative_position=self._is_relative,
            **options,
        )
        spec.scale_embeddings = self._scale() != 1
        if self._norm_first:
            self._norm(spec.layer_norm, name)
        for number, layer in enumerate(spec.layer):
            scope = f"{name}/layer_{number}"
            self._self_attention(layer.self_attention, f"{scope}/self_attention")
            if options.get("with_encoder_attention"):
                self._attention(layer.attention, f"{scope}/encdec_attention", ["q", "kv"])
            self._feed_forward(layer.ffn, f"{scope}/ffn")
        return spec

    def _self_attention(self, spec: Any, scope: str) -> None:
        self._attention(spec, scope, ["qkv"])
        if self._is_relative:
            tables = (
                f"{scope}/multihead_attention/dot_product_attention_relative/relative_positions"
            )
            spec.relative_position_keys = self._body(f"{tables}_keys/embeddings")
            spec.relative_position_values = self._body(f"{tables}_values/embeddings")

    def _attention(self, spec: Any, scope: str, fused: list[str]) -> None:
        """CTranslate2 computes several of query, key and value in one product."""
        self._norm(spec.layer_norm, scope)
        for linear, names in zip(spec.linear, [*fused, ["output_transform"]], strict=True):
            kernels = [self._body(f"{scope}/multihead_attention/{name}/kernel") for name in names]
            linear.weight = np.concatenate(kernels, 1).T

    def _feed_forward(self, spec: Any, scope: str) -> None:
        self._norm(spec.layer_norm, scope)
        for linear, name in ((spec.linear_0, "conv1"), (spec.linear_1, "conv2")):
            linear.weight = self._body(f"{scope}/{name}/kernel").T
            linear.bias = self._body(f"{scope}/{name}/bias")

    def _norm(self, spec: Any, scope: str) -> None:
        step = "layer_prepostprocess" if self._norm_first else "layer_postprocess"
        spec.gamma = self._body(f"{scope}/{step}/layer_norm/layer_norm_scale")
        spec.beta = self._body(f"{scope}/{step}/layer_norm/layer_norm_bias")

    def _position_table(self, feature: str) -> Any:
        """CTranslate2's own sinusoids count from 1."""
        depth = self._hparams.hidden_size
        table = np.zeros([self._positions, depth], np.float32)
        if self._hparams.pos == "emb":
            learnt = self._body(f"{feature}_positional_embedding")[: self._positions]
            table[: len(learnt)] = learnt
        elif self._hparams.pos == "timing":
            half = depth // 2
            rates = np.exp(np.arange(half) * -math.log(1e4) / max(half - 1, 1))
            angles = np.outer(np.arange(self._positions), rates)
            table[:, : 2 * half] = np.concatenate([np.sin(angles), np.cos(angles)], 1)
        return table

    def _scale(self) -> float:
        is_scaled = self._hparams.multiply_embedding_mode == "sqrt_depth"
        return math.sqrt(self._hparams.hidden_size) if is_scaled else 1

    def _lookups(self, feature: str, own_name: str) -> Any:
        table = self._embedding(feature, own_name, may_share=True)
        table[START_ID] = 0
        return table

    def _embedding(self, feature: str, own_name: str, *, may_share: bool) -> Any:
        """Whether it is shared depends on the vocabularies too, so the checkpoint is asked."""
        scope = f"transformer/symbol_modality_{self._size(feature)}_{self._hparams.hidden_size}"
        shares = may_share and f"{scope}/{own_name}/weights_0" not in self._values
        names = [
            f"{scope}/{_SHARED if shares else own_name}/weights_{number}"
            for number in range(self._hparams.symbol_modality_num_shards)
        ]
        return np.concatenate([self._values[name] for name in names])

    def _size(self, feature: str) -> int:
        size = self._problem.vocab_size[feature]
        return int(size + -size % self._hparams.get("vocab_divisor", 1))

    def _tokens(self, feature: str) -> list[str]:
        return list(map(str, range(self._size(feature))))

    def _body(self, name: str) -> Any:
        return self._values[f"transformer/body/{name}"]
