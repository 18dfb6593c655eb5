"""Tests for the choice of the pairs of a term and a class that get a weight."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from tensor2tensor.utils.hparam import HParams

from t2tflow._config.no_code_tasks.base import TrainingSetup
from t2tflow._config.no_code_tasks.classify import CLASSIFY, LINEAR
from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._runtime.problems.terms import WORD_KIND, TermCounts
from t2tflow._runtime.training import sparse_weights
from t2tflow.errors import InputError

# Each text is a set of buckets with a class. The buckets from 4 on hold bigrams.
TEXTS = st.lists(st.tuples(st.sets(st.integers(0, 7), min_size=1), st.integers(0, 3)), min_size=1)


def one_batch_each(texts):
    for terms, label in texts:
        buckets = np.array(sorted(terms))
        kinds = np.where(buckets >= 4, 2, WORD_KIND)
        yield (
            TermCounts(0 * buckets, buckets, kinds, 1 + 0 * buckets),
            (np.array([0]), np.array([label])),
        )


@given(TEXTS)
def test_every_pair_that_occurs_is_found_but_for_the_bigrams_of_one_text(texts):
    scores = sparse_weights._score_pairs(one_batch_each(texts), (8, 4), 100)
    frequencies = Counter(bucket for terms, _ in texts for bucket in terms)
    pairs = {(b, label) for terms, label in texts for b in terms if b < 4 or frequencies[b] > 1}
    assert set(zip(*scores.nonzero(), strict=True)) == pairs


@given(TEXTS)
def test_a_frequent_pair_outlasts_rare_ones_when_there_is_no_room(texts):
    frequent = [({0}, 0)] * (len(texts) + 1)
    scores = sparse_weights._score_pairs(one_batch_each(frequent + texts), (8, 4), 4)
    assert scores.nnz <= 4 and scores[0, 0] > 0


def test_a_bucket_keeps_its_best_classes():
    dense = np.random.default_rng(0).permutation(600).reshape(3, 200) + 1.0
    dense[1, 10:] = 0
    kept = sparse_weights._keep_best_of_each_row(csr_array(dense)).toarray()
    assert np.array_equal(kept, dense * (dense >= np.sort(dense)[:, [-64]]))


@pytest.mark.parametrize(
    ("classes", "stored_lacks_it", "given_value", "is_sparse"),
    [
        (128, False, None, False),
        (2000, False, None, True),
        (2000, True, None, False),
        (2000, False, 0, False),
    ],
)
def test_many_classes_make_a_new_model_sparse(classes, stored_lacks_it, given_value, is_sparse):
    hparams = dict(CLASSIFY.defaults.hparams_sets[LINEAR])
    if stored_lacks_it:
        del hparams["num_sparse_weights"]
    profile = Profile(classes=dict.fromkeys(map(str, range(classes)), 8))
    setup = TrainingSetup(
        defaults=CLASSIFY.defaults,
        model=LINEAR,
        hparams_set=LINEAR,
        hparams=hparams,
        user_hparams=() if given_value is None else ("num_sparse_weights",),
        has_parent=False,
        image_size=0,
        statistics=DatasetStatistics(
            train_digest="", eval_digest="", examples={"train": 9}, vocabulary={}, profile=profile
        ),
    )
    changes = CLASSIFY.auto_hparams(setup, 1000)
    assert ("num_sparse_weights" in changes) == is_sparse
    assert (changes["num_buckets"] == 2**22) == is_sparse


def test_weights_from_t2ts_warm_start_are_refused_and_not_silently_dropped():
    hparams = HParams(num_sparse_weights=4, num_buckets=8)
    hparams.problem_hparams = SimpleNamespace(vocab_size={"targets": 200})
    values = {"top/sparse_weights": np.ones(4, np.float32)}
    channel = SimpleNamespace(heartbeat=SimpleNamespace())
    with pytest.raises(InputError, match="warm_start_from") as raised:
        sparse_weights.choose_sparse_weights(values, hparams, channel)
    assert "--init-from" in raised.value.remedy
