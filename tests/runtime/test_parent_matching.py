"""Tests for matching a parent checkpoint's variables to a model for fine-tuning."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._runtime.parent.weights import match_variables, transfer_variable
from t2tflow.errors import InputError

BODY = {"m/body/dense/kernel": (8, 8), "m/symbol_modality_50_8/shared/weights_0": (50, 8)}
label_lists = st.lists(st.sampled_from("abcdefgh"), min_size=2, unique=True)


def head(labels):
    return f"m/class_label_modality_{len(labels)}_8/dense/kernel"


@given(label_lists, label_lists)
def test_only_labels_shared_with_the_parent_keep_their_weights(old_labels, labels):
    old = np.array([[ord(label) for label in old_labels]] * 8, np.float32)
    fresh = np.full((8, len(labels)), -1, np.float32)
    matched = match_variables(
        BODY | {head(labels): fresh.shape}, BODY | {head(old_labels): old.shape}
    )
    assert matched.sources[head(labels)] == head(old_labels)

    value, count = transfer_variable(head(labels), fresh, old, labels, old_labels)
    assert value[3].tolist() == [ord(label) if label in old_labels else -1 for label in labels]
    assert count == (value != -1).sum()


def test_optimizer_state_is_ignored_when_matching_variables():
    state = {"global_step": (), "training/m/body/dense/kernel/Adam": (8, 8)}
    matched = match_variables(
        BODY | state | {"m/body/more": (2,)}, BODY | state | {"m/body/less": (2,)}
    )
    assert (list(matched.sources), matched.new, matched.unused) == (
        sorted(BODY),
        ["m/body/more"],
        ["m/body/less"],
    )


@pytest.mark.parametrize(
    ("child", "cause"),
    [
        (BODY | {"m/body/dense/kernel": (8, 9)}, r"was \(8, 8\), now \(8, 9\)"),
        (BODY | {"m/symbol_modality_50_8/softmax/weights_0": (1, 8)}, "only this model has"),
        ({name.replace("m/", "other/"): shape for name, shape in BODY.items()}, "only the parent"),
        (BODY | {"m/body/huge": (100, 100)}, "only this model has m/body/huge"),
    ],
)
def test_incompatible_parent_is_rejected_with_the_difference(child, cause):
    with pytest.raises(InputError, match=cause):
        match_variables(child, BODY)
