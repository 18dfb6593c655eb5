"""A whole Transformer gives the same results with all speedups on and with all off."""

import os
import platform
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tensorflow.compat.v2 as tf2
from tensor2tensor.data_generators import (
    generator_utils,
    problem,
    problem_hparams,
    text_encoder,
    tokenizer,
)
from tensor2tensor.layers import common_layers, modalities
from tensor2tensor.models import transformer
from tensor2tensor.utils import beam_search, decoding, trainer_lib

from t2tflow._config.recipe import Recipe, Speed
from t2tflow._config.requests import NO_TUNING_VARIABLE, Evaluate, Train
from t2tflow._runtime import speedups

pytestmark = pytest.mark.slow

REPLACED = [
    (beam_search, "beam_search"),
    (common_layers, "dropout_with_broadcast_dims"),
    (common_layers, "layer_norm_compute"),
    (common_layers, "padded_cross_entropy"),
    (generator_utils, "to_example"),
    (modalities, "get_weights"),
    (problem.Problem, "input_fn"),
    (problem.Problem, "preprocess"),
    (text_encoder.SubwordTextEncoder, "build_from_token_counts"),
    (tf2, "tensordot"),
    (tokenizer, "encode"),
    (transformer.Transformer, "_fast_decode"),
]


@pytest.fixture(autouse=True)
def restoring(monkeypatch):
    for owner, name in [*REPLACED, (trainer_lib, "create_session_config"), (speedups, "_speed")]:
        monkeypatch.setattr(owner, name, getattr(owner, name))


def install(kind, *, tuned):
    recipe = Recipe(problem="p", data_dir="d", tmp_dir="t", speed=Speed(tuned=tuned))
    speedups.install(
        kind(recipe=recipe, shards="d", output_dir="o", checkpoint="c", predictions_file="a")
    )


def test_one_switch_turns_every_replacement_off():
    def replaced():
        return [getattr(*place).__module__.startswith("t2tflow.") for place in REPLACED]

    for tuned in (False, True):
        for kind in (Train, Evaluate):
            install(kind, tuned=tuned)
        assert replaced() == [tuned] * len(REPLACED)


@pytest.mark.parametrize(
    ("machine", "given", "expected"),
    [
        ("x86_64", {}, "1"),
        ("x86_64", {"TF_ENABLE_ONEDNN_OPTS": "0"}, "0"),
        ("x86_64", {NO_TUNING_VARIABLE: "1"}, None),
        ("aarch64", {}, None),
    ],
)
def test_onednn_is_asked_for_on_every_x86_processor(monkeypatch, machine, given, expected):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    with patch.dict(os.environ, given, clear=True):
        speedups.set_environment()
        assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected


def computed(decode_hparams):
    """Return the loss and gradients, or with decode hparams the predictions and their scores."""
    hparams = transformer.transformer_tiny()
    hparams.parse("hidden_size=16,filter_size=16,num_hidden_layers=1,symbol_modality_num_shards=2")
    hparams.parse("layer_prepostprocess_dropout=0,attention_dropout=0,relu_dropout=0")
    rng = np.random.default_rng(0)
    with tf.Graph().as_default(), tf.Session() as session:
        shape = hparams.problem_hparams = problem_hparams.test_problem_hparams(20, 20, hparams)
        inputs, targets = (
            tf.placeholder_with_default(ids, [None, None, 1, 1])
            for ids in rng.integers(2, 20, (2, 3, 4, 1, 1), np.int32)
        )
        if decode_hparams is None:
            model = transformer.Transformer(hparams, "train", shape)
            loss = model({"inputs": inputs, "targets": targets, "target_space_id": 1})[1][
                "training"
            ]
            fetches = [
                loss,
                *map(tf.convert_to_tensor, tf.gradients(loss, tf.trainable_variables())),
            ]
        else:
            how = decoding.decode_hparams(decode_hparams)
            found = transformer.Transformer(hparams, "infer", shape, decode_hparams=how).infer(
                {"inputs": inputs, "target_space_id": 1},
                decode_length=how.extra_length,
                beam_size=3,
                top_beams=3 if how.return_beams else 1,
                alpha=0.6,
            )
            fetches = [found["outputs"], found["scores"]]
        for variable in tf.trainable_variables():
            variable.load(rng.normal(0, 0.4, variable.shape.as_list()), session)
        return session.run(fetches)


@pytest.mark.parametrize(
    "decode_hparams",
    [None, "extra_length=5", "extra_length=-4", "extra_length=2,return_beams=True"],
)
def test_speedups_do_not_change_gradients_or_predictions(decode_hparams):
    expected = computed(decode_hparams)
    install(Evaluate if decode_hparams else Train, tuned=True)
    for found, wanted in zip(computed(decode_hparams), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)
