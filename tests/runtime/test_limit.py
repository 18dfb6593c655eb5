"""Each beam search reports when the length limit has determined its prediction."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.utils import beam_search as t2t

from t2tflow._inference.engines.base import DecodingOptions, beam_search
from t2tflow._runtime.export.graph import capture_truncation
from t2tflow._runtime.speedups import beams

LENGTHS, LIMIT = [3, 6, 7, 20], 6


def log_probabilities(step, length):
    """Favour an output of `length` tokens, including EOS. An early EOS is always second best."""
    probabilities = (
        [0.001, 0.99, 0.005, 0.004] if step + 1 >= length else [0.001, 0.005, 0.99, 0.004]
    )
    return np.log(probabilities, dtype=np.float32)


@pytest.mark.parametrize("search", [beams.t2t_search, beams.beam_search], ids=["T2T's", "ours"])
def test_graph_beam_search_flags_predictions_truncated_by_the_limit(search, monkeypatch):
    table = [[log_probabilities(step, length) for length in range(21)] for step in range(LIMIT)]

    def next_logits(_ids, step, cache):
        return tf.gather(tf.gather(np.array(table), step), cache["length"][:, 0]), cache

    monkeypatch.setattr(t2t, "beam_search", search)
    token = beams._can_drop_rows.set(True)
    with tf.Graph().as_default(), tf.Session() as session:
        cache, first = {"length": tf.constant(LENGTHS)[:, None]}, tf.zeros([4], tf.int32)
        with capture_truncation() as noted:
            how = {"states": cache, "eos_id": 1, "stop_early": True}
            ids, _, _ = t2t.beam_search(next_logits, first, 2, LIMIT, 4, 0.6, **how)
        beams._can_drop_rows.reset(token)
        best, truncated = session.run([ids[:, 0], noted["cut"]])
    assert (best == 1).any(1).all() and truncated.tolist() == [False, False, True, True]


@pytest.mark.parametrize("length", LENGTHS)
def test_python_beam_search_flags_predictions_truncated_by_the_limit(length):
    def next_tokens(beams, _count):
        return [list(enumerate(log_probabilities(len(ids), length))) for ids in beams]

    (best,) = beam_search(next_tokens, LIMIT, 2, 1, DecodingOptions(2, 0.6, 0).beam_score)
    assert best.ids[-1] == 1 and best.truncated == (length > LIMIT)
