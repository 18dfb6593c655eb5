"""Tests for random operations that are seeded by the global step."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import gen_random_ops

from t2tflow._runtime.training import deterministic

DRAWS = {
    "uniform": lambda: tf.random_uniform([50]),
    "integers": lambda: tf.random_uniform([50], 0, 1000, tf.int32),
    "normal": lambda: tf.random_normal([50]),
    "truncated": lambda: tf.truncated_normal([50]),
    "multinomial": lambda: tf.multinomial(tf.zeros([1, 9]), 50)[0],
}


@pytest.fixture
def step(monkeypatch):
    for name in deterministic._STATELESS_OPS:
        monkeypatch.setattr(gen_random_ops, name, getattr(gen_random_ops, name))
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        yield deterministic.seed_by_step()


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_random_values_are_repeatable_and_differ_by_op_step_and_loop_iteration(step, draw):
    def inner(_):
        return tf.map_fn(lambda _: tf.cast(draw(), tf.float32), tf.zeros(2))

    drawn = [draw(), draw(), tf.map_fn(inner, tf.zeros(2))]
    with tf.Session() as session:
        first, second, again = (
            np.concatenate([part.reshape(-1, 50) for part in session.run(drawn, {step: number})])
            for number in (1, 2, 1)
        )
    assert (first == again).all()
    assert len(np.unique([*first, *second], axis=0)) == 12
    assert deterministic.stateful_random_op_types(step.graph) == []


def test_stateful_random_ops_are_reported(step):
    tf.random_shuffle(tf.range(3))
    tf.while_loop(lambda x: x < 1, lambda x: x + tf.random_uniform([]), [0.0])
    assert deterministic.stateful_random_op_types(step.graph) == ["RandomShuffle", "RandomUniform"]
