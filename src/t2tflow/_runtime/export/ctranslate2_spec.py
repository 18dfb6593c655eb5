"""Converts a T2T Transformer checkpoint by filling CTranslate2's model spec with its variables."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2 import specs

from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.ctranslate2_engine import START_ID
from t2tflow._runtime.checkpoint_files import Values
from t2tflow._runtime.export.ctranslate2_support import PRE_NORM, layer_process_sequences

# The variable scope of an embedding matrix that T2T shares between several uses.
_SHARED_SCOPE = "shared"


class Converter:
    """Converts the variables of a T2T translator or language model into a CTranslate2 model."""

    def __init__(self, hparams: Any, values: Values, num_positions: int) -> None:
        self._hparams = hparams
        self._values = values
        self._num_positions = num_positions
        self._problem_hparams = hparams.problem_hparams
        self._has_encoder = "inputs" in self._problem_hparams.modality
        self._is_pre_norm = layer_process_sequences(hparams) == PRE_NORM
        self._has_relative_positions = hparams.self_attention_type == "dot_product_relative"

    def save(self, directory: Path, quantization: str | None) -> None:
        """Write the converted model to `directory`.

        Raises `KeyError` for a variable that the checkpoint lacks.
        """
        decoder = self._decoder_spec()
        if self._has_encoder:
            spec = specs.TransformerSpec(self._encoder_spec(), decoder)
            spec.register_source_vocabulary(self._id_vocabulary("inputs"))
            spec.register_target_vocabulary(self._id_vocabulary("targets"))
            spec.config.decoder_start_token = str(START_ID)
        else:
            spec = specs.TransformerDecoderModelSpec(decoder)
            spec.register_vocabulary(self._id_vocabulary("targets"))
        spec.config.unk_token = spec.config.bos_token = str(START_ID)
        spec.config.eos_token = str(EOS_ID)
        spec.config.layer_norm_epsilon = self._hparams.norm_epsilon

        spec.validate()
        spec.optimize(quantization)
        directory.mkdir(exist_ok=True)
        spec.save(str(directory))

    def _encoder_spec(self) -> Any:
        """Return CTranslate2's encoder spec, with all of its weights set."""
        spec = self._layer_stack_spec(specs.TransformerEncoderSpec, "encoder")
        spec.embeddings[0].weight = self._input_embeddings("inputs", "input_emb")

        offset = 0
        # T2T adds one row of this table to every input token, as it adds the position encoding.
        if self._hparams.get("use_target_space_embedding", True):
            table = self._body_variable("target_space_embedding/kernel")
            offset = table[self._problem_hparams.target_space_id]
        if self._has_relative_positions:
            spec.embeddings[0].weight += offset / self._embedding_scale()
        else:
            spec.position_encodings.encodings = self._position_encodings("inputs") + offset
        return spec

    def _decoder_spec(self) -> Any:
        """Return CTranslate2's decoder spec, with all of its weights set."""
        spec = self._layer_stack_spec(
            specs.TransformerDecoderSpec, "decoder", with_encoder_attention=self._has_encoder
        )
        spec.embeddings.weight = self._input_embeddings("targets", "target_emb")
        is_tied = self._hparams.shared_embedding_and_softmax_weights
        spec.projection.weight = self._embedding_matrix("targets", "softmax", may_share=is_tied)
        if not self._has_relative_positions:
            spec.position_encodings.encodings = self._position_encodings("targets")
        return spec

    def _layer_stack_spec(self, spec_class: Any, name: str, **options: bool) -> Any:
        """Return a spec with the layer weights of the stack `name`, "encoder" or "decoder"."""
        hparams = self._hparams
        spec = spec_class(
            hparams.get(f"num_{name}_layers") or hparams.num_hidden_layers,
            hparams.num_heads,
            pre_norm=self._is_pre_norm,
            relative_position=self._has_relative_positions,
            **options,
        )
        spec.scale_embeddings = self._embedding_scale() != 1
        if self._is_pre_norm:
            self._set_layer_norm(spec.layer_norm, name)

        for number, layer in enumerate(spec.layer):
            scope = f"{name}/layer_{number}"
            self._set_self_attention(layer.self_attention, f"{scope}/self_attention")
            if options.get("with_encoder_attention"):
                self._set_attention(layer.attention, f"{scope}/encdec_attention", ["q", "kv"])
            self._set_feed_forward(layer.ffn, f"{scope}/ffn")
        return spec

    def _set_self_attention(self, spec: Any, scope: str) -> None:
        """Copy the self-attention weights under `scope` into `spec`."""
        self._set_attention(spec, scope, ["qkv"])
        if self._has_relative_positions:
            prefix = (
                f"{scope}/multihead_attention/dot_product_attention_relative/relative_positions"
            )
            spec.relative_position_keys = self._body_variable(f"{prefix}_keys/embeddings")
            spec.relative_position_values = self._body_variable(f"{prefix}_values/embeddings")

    def _set_attention(self, spec: Any, scope: str, fused_groups: list[str]) -> None:
        """Copy the attention weights under `scope` into `spec`.

        CTranslate2 computes several of query, key and value in one matrix product. Each entry of
        `fused_groups`, such as "kv", has the letters of the kernels that one product combines.
        """
        self._set_layer_norm(spec.layer_norm, scope)
        for linear, names in zip(spec.linear, [*fused_groups, ["output_transform"]], strict=True):
            kernels = [
                self._body_variable(f"{scope}/multihead_attention/{name}/kernel") for name in names
            ]
            linear.weight = np.concatenate(kernels, 1).T

    def _set_feed_forward(self, spec: Any, scope: str) -> None:
        """Copy the feed-forward weights under `scope` into `spec`."""
        self._set_layer_norm(spec.layer_norm, scope)
        for linear, name in ((spec.linear_0, "conv1"), (spec.linear_1, "conv2")):
            linear.weight = self._body_variable(f"{scope}/{name}/kernel").T
            linear.bias = self._body_variable(f"{scope}/{name}/bias")

    def _set_layer_norm(self, spec: Any, scope: str) -> None:
        """Copy the layer normalization weights under `scope` into `spec`."""
        step = "layer_prepostprocess" if self._is_pre_norm else "layer_postprocess"
        spec.gamma = self._body_variable(f"{scope}/{step}/layer_norm/layer_norm_scale")
        spec.beta = self._body_variable(f"{scope}/{step}/layer_norm/layer_norm_bias")

    def _position_encodings(self, feature: str) -> Any:
        """Return T2T's position encodings for a feature, as a table with a row for each position.

        CTranslate2's built-in sinusoids cannot be used, because they count positions from 1.
        """
        depth = self._hparams.hidden_size
        table = np.zeros([self._num_positions, depth], np.float32)
        if self._hparams.pos == "emb":
            learnt = self._body_variable(f"{feature}_positional_embedding")[: self._num_positions]
            table[: len(learnt)] = learnt
        elif self._hparams.pos == "timing":
            half = depth // 2
            frequencies = np.exp(np.arange(half) * -math.log(1e4) / max(half - 1, 1))
            angles = np.outer(np.arange(self._num_positions), frequencies)
            table[:, : 2 * half] = np.concatenate([np.sin(angles), np.cos(angles)], 1)
        return table

    def _embedding_scale(self) -> float:
        """Return the factor by which T2T multiplies the token embeddings."""
        is_scaled = self._hparams.multiply_embedding_mode == "sqrt_depth"
        return math.sqrt(self._hparams.hidden_size) if is_scaled else 1

    def _input_embeddings(self, feature: str, unshared_scope: str) -> Any:
        """Return the embeddings of an encoder's or decoder's input, with zeros for `START_ID`."""
        table = self._embedding_matrix(feature, unshared_scope, may_share=True)
        table[START_ID] = 0
        return table

    def _embedding_matrix(self, feature: str, unshared_scope: str, *, may_share: bool) -> Any:
        """Return an embedding or softmax matrix, joined from its shards in the checkpoint.

        Whether T2T shares the matrix depends on the vocabularies as well as on the hparams. So with
        `may_share`, the shared matrix is used if the checkpoint has none under `unshared_scope`.
        """
        size = self._padded_vocab_size(feature)
        modality_scope = f"transformer/symbol_modality_{size}_{self._hparams.hidden_size}"
        scope = f"{modality_scope}/{unshared_scope}"
        if may_share and f"{scope}/weights_0" not in self._values:
            scope = f"{modality_scope}/{_SHARED_SCOPE}"

        shards = range(self._hparams.symbol_modality_num_shards)
        return np.concatenate([self._values[f"{scope}/weights_{shard}"] for shard in shards])

    def _padded_vocab_size(self, feature: str) -> int:
        """Return a feature's vocabulary size, rounded up to a multiple of `vocab_divisor`."""
        size = self._problem_hparams.vocab_size[feature]
        return int(size + -size % self._hparams.get("vocab_divisor", 1))

    def _id_vocabulary(self, feature: str) -> list[str]:
        """Return a vocabulary for CTranslate2 in which each token is its own id, as a string."""
        return list(map(str, range(self._padded_vocab_size(feature))))

    def _body_variable(self, name: str) -> Any:
        """Return the checkpoint's value of the variable `name` in the Transformer's body."""
        return self._values[f"transformer/body/{name}"]
