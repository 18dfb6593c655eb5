"""Tests for which parent checkpoints `warm_start_from` accepts."""

from types import SimpleNamespace
from unittest import mock

import pytest

from t2tflow._config.no_code_tasks.classifier import LABELS_FILE
from t2tflow._run import parent
from t2tflow.errors import InputError


def warnings_for(ours, theirs):
    run = mock.Mock(**{"directory.has_trained.return_value": False})
    run.statistics.vocabulary = {name: SimpleNamespace(sha256=sha) for name, sha in ours.items()}
    run.recipe.flags, run.description.hparams = {"warm_start_from": "/parent"}, {}
    with mock.patch.object(parent, "_find_vocabulary_digests", return_value=theirs):
        parent.check_warm_start_vocabulary(run)
    return [call.args[0] for call in run.log.call_args_list]


def test_different_labels_warn_and_different_subwords_raise():
    assert warnings_for({LABELS_FILE: "cats"}, {"cats"}) == []
    (warning,) = warnings_for({LABELS_FILE: "cats"}, {"dogs"})
    assert "last layer" in warning
    with pytest.raises(InputError, match="than this data's subwords"):
        warnings_for({LABELS_FILE: "cats", "subwords": "new"}, {"dogs", "old"})
