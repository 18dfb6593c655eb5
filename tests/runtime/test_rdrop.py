"""Tests of R-Drop's loss, on T2T's own Transformer."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import problem_hparams
from tensor2tensor.models import transformer

from t2tflow._runtime.training.rdrop import rdrop, summed_divergence


def test_the_divergence_is_the_symmetric_kl_of_each_real_token():
    first, second = np.array([0.7, 0.2, 0.1]), np.array([0.3, 0.3, 0.4])
    logits = np.log([[first, first], [second, second]], dtype=np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        found = session.run(summed_divergence(tf.constant(logits), tf.constant([[1.0, 0.0]] * 2)))
    assert found == pytest.approx(first @ np.log(first / second) + second @ np.log(second / first))


def losses(dropout):
    """Return the loss of one model on one batch, without R-Drop and with it."""
    hparams = transformer.transformer_test()
    hparams.layer_prepostprocess_dropout = dropout
    hparams.attention_dropout = hparams.relu_dropout = 0.0
    problem = problem_hparams.test_problem_hparams(9, 9, hparams)
    ids = np.array([[3, 4, 5, 1], [6, 1, 0, 0]], np.int32)[:, :, None, None]
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        found = []
        for weight in (0, 100):
            features = {"inputs": tf.constant(ids), "targets": tf.constant(ids)}
            with tf.variable_scope("shared", reuse=tf.AUTO_REUSE), rdrop(weight):
                model = transformer.Transformer(hparams, tf.estimator.ModeKeys.TRAIN, problem)
                found.append(model(features | {"target_space_id": tf.constant(1)})[1]["training"])
        session.run(tf.global_variables_initializer())
        return session.run(found)


def test_only_dropout_makes_the_two_passes_differ():
    plain, doubled = losses(dropout=0.0)
    assert doubled == pytest.approx(plain, rel=1e-5)
    plain, doubled = losses(dropout=0.5)
    assert doubled > 2 * plain
