"""Tests of the Muon optimizer, against the singular value decomposition."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from t2tflow._runtime.problems.muon import MuonOptimizer, orthogonalize


@pytest.mark.parametrize("shape", [(8, 8), (6, 20), (20, 6)])
def test_a_matrix_keeps_its_singular_vectors_and_gets_singular_values_near_one(shape):
    u, _, v = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = u @ np.diag(np.geomspace(1, 0.05, len(v))) @ v
    with tf.Graph().as_default(), tf.Session() as session:
        batch = tf.constant(np.stack([matrix, 1e-6 * matrix, 0 * matrix]), tf.float32)
        large, small, zero = session.run(orthogonalize(batch))
    rotated = u.T @ large @ v.T
    assert np.allclose(rotated, np.diag(np.diag(rotated)), atol=1e-3)
    assert np.allclose(np.diag(rotated), 1, atol=0.35)
    assert np.allclose(small, large, atol=1e-3) and not zero.any()


def test_kernels_take_a_muon_step_and_other_variables_an_adam_step():
    gradient = np.diag([5.0, -1.0, 0.5]).astype(np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        step = tf.train.get_or_create_global_step()
        names = ("a/kernel", "b/kernel", "embedding")
        a, b, embedding = (tf.get_variable(name, initializer=tf.ones([3, 3])) for name in names)
        loss = tf.reduce_sum((a - b + embedding) * gradient)
        optimizer = MuonOptimizer(0.1, weight_decay=0.5, adam=tf.train.AdamOptimizer(0.1))
        train = optimizer.minimize(loss, step)
        session.run(tf.global_variables_initializer())
        session.run(train)
        a, b, embedding, step = session.run([a, b, embedding, step])

    decayed, size = 1 - 0.1 * 0.5, 0.1 * 0.2 * 3**0.5
    assert np.allclose(decayed - a, size * np.sign(gradient), atol=0.35 * size)
    assert np.allclose(b - decayed, decayed - a, atol=1e-6)
    assert np.allclose(embedding, 1 - 0.1 * np.sign(gradient), atol=1e-4) and step == 1
