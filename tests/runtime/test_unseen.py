"""Finding the held-out examples that were trained on, in the shards of any problem."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import generator_utils, text_encoder, text_problems

from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import ModelRequest
from t2tflow._data.examples import make_example, text_identity
from t2tflow._runtime.datagen.statistics import compute_statistics
from t2tflow._runtime.example_hashes import ExampleHasher
from t2tflow._runtime.export import held_out
from t2tflow._runtime.export.held_out import held_out_examples, read_split
from t2tflow._runtime.unseen import find_trained_on, require_unseen, unseen_examples_only
from t2tflow.errors import InputError

TRAINING = [("1+2", "3"), ("A dog.", "Ein Hund."), ("same", "x")]
HELD_OUT = [("1-2", "-1"), ("a dog", "ein hund"), ("same", "y"), ("new", "3")]


class Pairs(text_problems.Text2TextProblem):
    name = "pairs"
    vocab_type = text_problems.VocabType.CHARACTER


class WithContext(Pairs):
    def example_reading_spec(self):
        fields, decoders = super().example_reading_spec()
        return fields | {"context": tf.VarLenFeature(tf.int64)}, decoders


def serialized(**features):
    return generator_utils.to_example(features).SerializeToString()


def write_shards(directory, evaluation=HELD_OUT):
    encode = text_encoder.ByteTextEncoder().encode
    for split, pairs in (("train", TRAINING), ("dev", evaluation)):
        records = [serialized(inputs=[*encode(a), 1], targets=[*encode(b), 1]) for a, b in pairs]
        generator_utils.write_records(records, str(directory / f"pairs-{split}-00000-of-00001"))


def request(directory, **fields):
    recipe = Recipe(problem="pairs", data_dir=directory, tmp_dir=directory)
    return ModelRequest(recipe=recipe, shards=directory, output_dir=directory, **fields)


def experiment_on(directory):
    vocabulary = Pairs().feature_encoders(str(directory))
    problem_hparams = SimpleNamespace(vocabulary=vocabulary)
    hparams = SimpleNamespace(data_dir=str(directory), problem_hparams=problem_hparams)
    return SimpleNamespace(problem=Pairs(), hparams=hparams)


def test_datagen_counts_what_the_evaluation_leaves_out(tmp_path):
    write_shards(tmp_path)
    assert compute_statistics(Pairs(), tmp_path).profile.overlap == 2
    expected = [False, True, True, False]
    assert find_trained_on(request(tmp_path), Pairs(), "eval").tolist() == expected

    (tmp_path / "pairs-train-00000-of-00001").unlink()
    stored, experiment = request(tmp_path, overlap="stored"), experiment_on(tmp_path)
    with unseen_examples_only(stored, experiment, "eval") as is_trained_on:
        assert is_trained_on.tolist() == expected
        assert len(list(read_split(experiment, "eval"))) == 2
    assert len(list(read_split(experiment, "eval"))) == 4


def test_a_reversed_problem_goes_by_its_own_inputs(tmp_path):
    write_shards(tmp_path)
    mask = find_trained_on(request(tmp_path), Pairs(was_reversed=True), "eval")
    assert mask.tolist() == [False, True, False, True]


def test_examples_of_ancestors_count_and_may_leave_nothing(tmp_path):
    write_shards(tmp_path)
    seen = [make_example(a, b, text_identity(a)) for a, b in [("1-2", "?"), ("NEW!", "3")]]
    hashes = [value for example in seen for value in (example.exact_hash, example.loose_hash)]
    np.save(file := tmp_path / "seen.npy", np.array(hashes, np.uint64))
    child = request(tmp_path, ancestor_hashes=file)
    with pytest.raises(InputError, match=r"All 4 evaluation examples .* or an ancestor"):
        require_unseen(child, find_trained_on(child, Pairs(), "eval"))


@pytest.mark.parametrize(
    ("problem", "one", "other"),
    [
        (Pairs(), {"inputs": [70, 1, 71]}, {"inputs": [70, 1, 72]}),
        (WithContext(), {"inputs": [70, 1], "context": [2]}, {"inputs": [70, 1], "context": [3]}),
    ],
)
def test_inputs_that_are_not_one_text_are_compared_whole(tmp_path, problem, one, other):
    records = [serialized(**features, targets=[70, 1]) for features in (one, other, one)]
    first, second, third = ExampleHasher(problem, tmp_path).hash_records(records).tolist()
    assert first == third and not set(first) & set(second)


def test_a_sample_of_the_evaluation_data_has_all_references_of_its_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(held_out, "FLAGS", SimpleNamespace(eval_use_test_set=False))
    write_shards(tmp_path, [("a", "x"), ("b", "y"), ("a", "z")])
    interface = SimpleNamespace(takes="text", gives="text", gives_labels=False, is_scorable=True)
    examples = held_out_examples(experiment_on(tmp_path), interface, 1)
    assert [example.reference for example in examples] == ["x", "z"]

    records = read_split(experiment_on(tmp_path), "eval")
    first, *_ = ExampleHasher(Pairs(), tmp_path).hash_records(records).tolist()
    assert first == list(examples[0].hashes)
