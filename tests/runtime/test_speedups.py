"""Each computation that a speedup replaces gives T2T's values and gradients."""

from unittest.mock import patch

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import generator_utils, problem, text_problems
from tensor2tensor.layers import common_hparams, common_layers, modalities
from tensor2tensor.utils import optimize
from tensorflow.core.framework import dataset_options_pb2

from t2tflow._config.recipe import Speed
from t2tflow._runtime.speedups import beams, data, layers, loss, precision


@pytest.fixture(autouse=True)
def session():
    with tf.Graph().as_default(), tf.Session() as opened:
        tf.set_random_seed(1)
        yield opened


def random_tensor(*shape):
    """Return a random tensor whose first dimension is not known until the graph runs."""
    values = np.random.default_rng(shape).normal(size=shape).astype(np.float32)
    return tf.placeholder_with_default(values, [None, *shape[1:]])


def hparams_with(**values):
    hparams = common_hparams.basic_params1()
    for name, value in values.items():
        setattr(hparams, name, value)
    return hparams


def assert_same(session, ours, theirs, inputs):
    def with_gradients(output):
        # The weights are unequal so that errors in the gradient cannot cancel out.
        weights = tf.reshape(tf.cos(tf.to_float(tf.range(tf.size(output)))), tf.shape(output))
        return [output, *map(tf.convert_to_tensor, tf.gradients(output * weights, inputs))]

    session.run(tf.global_variables_initializer())
    found, expected = session.run([with_gradients(ours), with_gradients(theirs)])
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape and np.any(other)
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=2e-5 * np.abs(other).max())


def operations():
    return {operation.type for operation in tf.get_default_graph().get_operations()}


@pytest.mark.parametrize(
    ("smoothing", "label_length", "reduce_sum", "spread"),
    [(0.1, 5, True, 1), (0.0, 5, False, 1), (0.3, 7, False, 1), (0.1, 3, False, 60)],
)
def test_cross_entropy_matches_t2t(session, smoothing, label_length, reduce_sum, spread):
    states = random_tensor(3, 5, 1, 8)
    logits = modalities.symbol_top(states * spread, None, hparams_with(mode="train"), 37)
    ids = np.random.default_rng(0).integers(0, 37, [3, label_length, 1, 1])
    ids[0, -1], ids[1, 0] = 0, 40
    given = (logits, tf.constant(ids, tf.int32), smoothing)
    ours, our_weights = loss.padded_cross_entropy(*given, reduce_sum=reduce_sum)
    assert "OneHot" not in operations()
    theirs, their_weights = loss.t2t_cross_entropy(*given, reduce_sum=reduce_sum)
    assert_same(session, ours, theirs, [states, *tf.trainable_variables()])
    np.testing.assert_array_equal(*session.run([our_weights, their_weights]))


def test_unsupported_logits_fall_back_to_the_t2t_loss():
    loss.padded_cross_entropy(random_tensor(3, 5, 1, 1, 9), tf.ones([3, 5, 1, 1], tf.int32), 0.1)
    assert "OneHot" in operations()


def test_layer_normalization_matches_t2t(session):
    inputs = [random_tensor(3, 5, 8), tf.range(8.0) - 2, tf.ones([8])]
    given = (inputs[0], 1e-3, *inputs[1:])
    ours = layers.layer_norm(*given)
    assert "SquaredDifference" not in operations()
    assert_same(session, ours, layers.t2t_layer_norm(*given), inputs)


def test_tensordot_matches_tensorflow(session):
    inputs = [random_tensor(3, 5, 1, 8), tf.ensure_shape(random_tensor(8, 6), [8, 6])]
    ours = layers.tensordot(*inputs, [[3], [0]])
    assert ours.shape.as_list() == [None, 5, 1, 6] and "Prod" not in operations()
    assert_same(session, ours, layers.tf_tensordot(*inputs, [[3], [0]]), inputs)


def test_dropout_matches_t2t_on_kept_values(session):
    x = random_tensor(7, 11, 13)
    ours, theirs = layers.dropout(x, 0.9), layers.t2t_dropout(x, 0.9)
    both = tf.to_float(tf.not_equal(ours * theirs, 0))
    assert_same(session, ours * both, theirs * both, [x])
    values, (gradient,) = session.run([ours, tf.gradients(ours, x)])
    np.testing.assert_array_equal(values == 0, gradient == 0)


@pytest.mark.parametrize("keep", [0.9, 0.5, 0.99])
def test_dropout_keeps_values_with_the_requested_probability(session, keep):
    kept = tf.not_equal(layers.dropout(tf.ones([200, 101]), keep), 0)
    masks = np.array([session.run(kept) for _ in range(400)])
    # Rounding 0.9 to whole 256ths would be off by 0.0016 or more.
    assert masks.mean() == pytest.approx(keep, abs=0.0006)
    assert (masks[..., 1:] & masks[..., :-1]).mean() == pytest.approx(keep**2, abs=0.001)


def test_embedding_shards_are_concatenated_outside_the_loop(session):
    def total(get_weights):
        def body(step, value):
            with tf.variable_scope("shared", reuse=tf.AUTO_REUSE):
                joined.append(get_weights(hparams_with(), 37, 8))
            return step + 1, tf.tanh(value + joined[-1])

        return tf.while_loop(lambda step, _: step < 3, body, [0, tf.zeros([37, 8])])[1]

    joined = []
    ours, theirs = total(layers.get_weights), total(layers.t2t_get_weights)
    assert [weights.op._control_flow_context is None for weights in joined] == [True, False]
    assert_same(session, ours, theirs, tf.trainable_variables())


class Counting(text_problems.Text2TextProblem):
    name, vocab_type = "counting", text_problems.VocabType.CHARACTER
    skip_random_fraction_when_training = False


class Doubling(Counting):
    def preprocess_example(self, example, mode, hparams):
        return tf.data.Dataset.from_tensors(example).repeat(2)


@pytest.mark.parametrize("kind", [Counting, Doubling])
def test_the_input_pipeline_gives_the_same_examples(session, tmp_path, kind):
    counting = kind()
    examples = ({"inputs": [n, 1], "targets": [n] * (2 + n % 5 * 2)} for n in range(2, 60))
    generator_utils.generate_files(examples, counting.training_filepaths(str(tmp_path), 2, True))
    hparams = hparams_with(batch_size=64, max_target_seq_length=6)

    def targets(input_fn):
        batches = input_fn(counting, "train", hparams, str(tmp_path), prevent_repeat=True)
        batch, rows = tf.data.make_one_shot_iterator(batches).get_next()[1], []
        with pytest.raises(tf.errors.OutOfRangeError):
            while True:
                rows += [tuple(row[row > 0]) for row in session.run(batch)]
        return sorted(rows)

    expected = targets(data.t2t_input_fn)
    with patch.object(problem.Problem, "preprocess", data.preprocess):
        assert targets(data.input_fn) == expected
    assert len(expected) >= 58


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_no_input_pipeline_has_a_tuner_for_its_session_to_wait_for(session, tmp_path, mode):
    counting = Counting()
    for paths in (counting.training_filepaths, counting.dev_filepaths):
        examples = [{"inputs": [2, 1], "targets": [2, 1]}]
        generator_utils.generate_files(iter(examples), paths(str(tmp_path), 1, True))
    batches = data.t2t_input_fn(counting, mode, hparams_with(batch_size=64), str(tmp_path))
    # These are the options as TensorFlow's runtime merges them, from the whole pipeline.
    options = dataset_options_pb2.Options.FromString(session.run(batches._options()))
    assert options.autotune_options.HasField("enabled")
    assert not options.autotune_options.enabled


def test_loss_scaling_keeps_the_gradients_and_skips_those_that_overflow(session):
    dense, table = tf.Variable([1.0, 2.0]), tf.Variable([[3.0], [4.0]])
    size = tf.placeholder_with_default(1.0, [])
    value = size * tf.reduce_sum(dense**2) + tf.gather(table, [1]) ** 2
    optimizer = optimize.ConditionalOptimizer("sgd", 0.1, hparams_with())
    pairs = precision.compute_gradients(optimizer, value, [dense, table])
    gradients, (scale,) = [tf.convert_to_tensor(g) for g, _ in pairs], tf.local_variables()
    assert tf.global_variables() == [dense, table], "checkpoints stay as they are"
    session.run([tf.global_variables_initializer(), scale.initializer])
    first = session.run(scale)
    assert not any(map(np.any, session.run(gradients, {size: 1e36})))
    assert session.run(scale) == first / 2
    assert [g.tolist() for g in session.run(gradients)] == [[2, 4], [[0], [8]]]
    assert session.run(scale) > first / 2


@pytest.mark.parametrize(("size", "width", "steps"), [(9, 2, 12), (1200, 4, 12), (1280, 3, 2)])
def test_beam_search_matches_t2t_predictions_and_scores(session, size, width, steps):
    table, output = random_tensor(size, 8), random_tensor(8, size)
    eagerness = tf.one_hot(1, size) * np.log(size) / 4

    def next_logits(ids, step, cache):
        state = tf.tanh(cache["state"] + tf.gather(table, ids[:, -1]))
        # The logits are rounded so that some tokens tie.
        logits = tf.round(tf.matmul(state, output) * 4) / 4 + eagerness * tf.to_float(step)
        return logits, {"state": state}

    first, cache = tf.zeros([40], tf.int32), {"state": random_tensor(40, 8)}
    ours = beams.BeamSearch(next_logits, width, steps, size, 0.6, 1).run(first, cache)
    ids, scores, _ = beams.t2t_search(next_logits, first, width, steps, size, 0.6, cache)
    found, expected = session.run([ours, (ids[:, 0], scores[:, 0])])
    np.testing.assert_array_equal(found[0], expected[0])
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)
    assert steps == 2 or len(set(np.argmax(found[0] == 1, 1))) > 2, "sentences leave at many steps"


def test_xla_compiles_the_graph_and_keeps_its_values(session):
    x = random_tensor(4, 8)
    y = tf.reduce_sum(common_layers.saturating_sigmoid(tf.tanh(x) * x + 1) * x, 1)
    config = precision.configure_session(tf.ConfigProto(), Speed(xla=True, mixed_precision=True))
    assert config.graph_options.rewrite_options.auto_mixed_precision
    feed, seen = {x: session.run(x)}, tf.RunMetadata()
    with tf.Session(config=config) as compiling:
        found = compiling.run(y, feed, tf.RunOptions(output_partition_graphs=True), seen)
    assert "_XlaRun" in {node.op for graph in seen.partition_graphs for node in graph.node}
    np.testing.assert_allclose(found, session.run(y), rtol=1e-5)
