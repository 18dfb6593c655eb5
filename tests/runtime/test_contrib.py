"""Tests for the reimplemented parts of `tf.contrib` and the models that need them."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers
from tensor2tensor.models.research import glow_ops
from tensor2tensor.utils import contrib, registry, trainer_lib


@pytest.fixture
def run():
    with tf.Graph().as_default(), tf.Session() as session:

        def initialized(fetches):
            session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
            return [session.run(fetch) for fetch in fetches]

        yield initialized


def test_adam_w_shrinks_the_weights_that_have_a_gradient_before_adams_step(run):
    dense, table = tf.Variable([2.0]), tf.Variable([[2.0], [2.0]])
    loss = tf.reduce_sum(dense) + tf.reduce_sum(tf.gather(table, [0, 0]))
    step = contrib.opt().AdamWOptimizer(weight_decay=0.25, learning_rate=0.1).minimize(loss)
    _, after, rows = run([step, dense, table])
    np.testing.assert_allclose([*after, *rows[:, 0]], [1.4, 1.4, 2], rtol=1e-5)


def test_pearson_correlation_accumulates_over_batches(run):
    x, y = np.random.default_rng(0).random((2, 2, 5), np.float32)
    batches = tf.data.make_one_shot_iterator(tf.data.Dataset.from_tensor_slices((x, y)))
    value, update = contrib.metrics().streaming_pearson_correlation(*batches.get_next())
    assert run([update, update, value])[2] == pytest.approx(np.corrcoef(x.flat, y.flat)[0, 1])


@pytest.mark.parametrize("kind", ["LuongAttention", "BahdanauAttention"])
def test_attention_ignores_the_memory_past_its_length(run, kind):
    memory = tf.constant([[[1.0, 2.0], [9.0, 9.0]]])
    attention = getattr(contrib.seq2seq(), kind)(2, memory, memory_sequence_length=[1])
    np.testing.assert_allclose(run([attention.context_vector(tf.ones([1, 2]))])[0], [[1, 2]])


def test_the_normalized_lstm_keeps_its_variables_names(run):
    cell = contrib.rnn().LayerNormBasicLSTMCell(4)
    _, state = tf.nn.dynamic_rnn(cell, tf.random_normal([2, 3, 5]), dtype=tf.float32)
    np.testing.assert_allclose(run([state.c])[0].std(1), 1, atol=1e-3)
    names = {variable.op.name for variable in tf.global_variables()}
    assert {f"rnn/layer_norm_basic_lstm_cell/{n}" for n in ("kernel", "state/gamma")} <= names


def test_recomputed_gradient_matches_the_ordinary_gradient(run):
    def layer(x):
        return tf.tanh(x * tf.get_variable("weight", initializer=2.0))

    x = tf.constant([0.3])
    with tf.variable_scope("again"):
        recomputed = common_layers.recompute_grad(layer)(x)
    again, plain = run([tf.gradients(y, x) for y in (recomputed, layer(x))])
    np.testing.assert_allclose(again, plain)


def test_glows_distributions_work(run):
    density = glow_ops.TemperedNormal(0.0, 4.0, temperature=0.25).prob(0.0)
    assert run([density])[0] == pytest.approx((2 * np.pi) ** -0.5)


def test_image_transformer_step_succeeds_with_summaries(run):
    problem = registry.problem("image_cifar10_plain_gen_rev")
    hparams = registry.hparams("imagetransformer_tiny").parse("num_decoder_layers=1")
    hparams.add_hparam("data_dir", "")
    model = registry.model("imagetransformer")(hparams, "train", problem.get_hparams(hparams))
    tf.train.get_or_create_global_step()
    labels, pixels = tf.ones([1, 1, 1, 1], tf.int32), tf.ones([1, 32, 32, 3], tf.int32)
    _, losses = model({"inputs": labels, "targets": pixels})
    assert np.isfinite(run([losses["training"], tf.summary.merge_all()])[0])


def test_calls_that_only_tensorflow_1_allowed_still_work(run):
    wide = tf.nn.softmax(tf.zeros([1, 1, 1, 1, 1, 4]))
    first = tf.get_variable("first", [4 / 2], None, tf.ones_initializer(), use_resource=True)
    second = tf.get_variable("second", initializer=first.initialized_value() * 3)
    moved = contrib.image().translate(tf.constant([[[1.0], [2.0]]]), [1, 0])
    found = run([wide[0, 0, 0, 0, 0], second, moved[0, :, 0]])
    assert [values.tolist() for values in found] == [[0.25] * 4, [3, 3], [0, 1]]


def test_model_gets_hparams_that_its_hparams_set_does_not_declare(run):
    hparams = registry.hparams("sliced_gan").parse("batch_size=1,hidden_size=4,num_sliced_vecs=4")
    hparams.add_hparam("data_dir", "")
    hparams.add_hparam("warm_start_from", None)
    trainer_lib.add_problem_hparams(hparams, "image_cifar10_plain_gen_rev")
    tf.train.get_or_create_global_step()
    features = {
        "inputs": tf.ones([1, 1, 1, 1], tf.int32),
        "targets": tf.ones([1, 32, 32, 3], tf.int32),
    }
    spec = registry.model("sliced_gan").estimator_model_fn(hparams, features, None, "train")
    assert np.isfinite(run([spec.loss])[0])
