"""Tests of the classification head that is fitted to a pretrained encoder's vectors."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._runtime.pretrained import fit_head


def clouds(rng, means, count, spread):
    labels = np.arange(count) % len(means)
    return means[labels] + rng.normal(0, spread, [count, means.shape[1]]), labels


def predict_with(head, vectors):
    odds = np.exp(vectors @ head[0] + head[1])
    return odds.argmax(1), (odds.max(1) / odds.sum(1)).mean()


def test_head_fitted_on_ten_examples_per_class_is_accurate_and_calibrated():
    rng = np.random.default_rng(0)
    means = 3 + rng.normal(0, 0.35, [12, 64])
    (train_vectors, labels), (test_vectors, truth) = (
        clouds(rng, means, count, 1) for count in (120, 3000)
    )
    predictions, confidence = predict_with(fit_head(train_vectors, labels, [10] * 12), test_vectors)
    nearest = [train_vectors[labels == label].mean(0) for label in range(12)]
    by_means = np.linalg.norm(test_vectors[:, None] - nearest, axis=2).argmin(1)
    accuracy = (predictions == truth).mean()
    assert accuracy > (by_means == truth).mean() - 0.02 and abs(confidence - accuracy) < 0.08


def test_head_fitted_on_more_examples_handles_within_class_variance():
    rng = np.random.default_rng(0)
    means, spread = np.array([[0, 0], [1, 1]]), [4, 0.2]
    (train_vectors, labels), (test_vectors, truth) = (
        clouds(rng, means, 400, spread) for _ in range(2)
    )
    assert (
        predict_with(fit_head(train_vectors, labels, [200, 200]), test_vectors)[0] == truth
    ).mean() > 0.85


@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), st.sampled_from([0, 1]))
def test_fitted_head_is_finite_for_any_class_counts(labels, spread):
    vectors = np.random.default_rng(0).normal(1, spread, [len(labels), 4])
    head = fit_head(vectors, np.array(labels), np.bincount(labels, minlength=4))
    assert [part.shape for part in head] == [(4, 4), (4,)]
    assert all(np.isfinite(part).all() for part in head)
