"""Tests for corpus mixtures, the fine-tuning learning rate and inherited vocabularies."""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder
from tensor2tensor.utils import learning_rate, registry

from t2tflow._config.job import Heartbeat
from t2tflow._config.recipe import Parent, Recipe, UserData
from t2tflow._config.requests import Generate
from t2tflow._records.parent import Encoders, ParentDir
from t2tflow._runtime import registries
from t2tflow._runtime.datagen.generate import generate
from t2tflow._runtime.export.encoders import store_encoder
from t2tflow._runtime.training.start import fine_tuning_rate, fine_tuning_schedule
from t2tflow.errors import InputError

TRAIN = tf.estimator.ModeKeys.TRAIN


@pytest.fixture
def datagen(tmp_path):
    numbers = itertools.count()

    def run(*corpora, weights=(), **more):
        (directory := tmp_path / f"data-{next(numbers)}").mkdir()
        files = [tmp_path / f"{directory.name}-{n}.csv" for n in range(len(corpora))]
        for file, rows in zip(files, corpora, strict=True):
            file.write_text("source,target\n" + "".join(f"{a},{b}\n" for a, b in rows))
        user_data = UserData(
            train_data=files, train_weights=weights, task="translate", vocab_size=40
        )
        recipe = Recipe(problem="t2tflow_translate", own_data=user_data, data_dir=".", tmp_dir=".")
        apart = [([file], []) for file in files if weights]
        request = Generate(
            recipe=recipe, directory=directory, corpora=apart, work_units_dir=tmp_path, **more
        )
        return str(directory), generate(request, SimpleNamespace(heartbeat=Heartbeat()))

    return run


def sample_examples(directory, count):
    problem = registry.problem("t2tflow_translate")
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        batch = problem.dataset(TRAIN, directory).padded_batch(count)
        examples = session.run(tf.data.make_one_shot_iterator(batch).get_next())
    encoders = problem.get_feature_encoders(directory)
    sides = ([encoders[s].decode(ids, True) for ids in examples[s]] for s in ("inputs", "targets"))
    return problem, list(zip(*sides, strict=True))


def test_corpora_are_sampled_by_weight_regardless_of_size(datagen):
    small, large = (
        [(f"{name} {n}", name) for n in range(size)] for name, size in (("a", 20), ("b", 600))
    )
    directory, statistics = datagen(small, large, weights=[3, 1])
    examples = sample_examples(directory, 4000)[1]
    assert Counter(target for _, target in examples)["a"] == pytest.approx(3000, abs=100)
    assert len(set(examples)) == sum(statistics.profile.corpora) == statistics.examples["train"]
    assert datagen(large, small, weights=[3, 1])[1].train_digest != statistics.train_digest


def parent_with(directory, inputs, targets, **more):
    (vocabulary := directory / "vocabulary").mkdir(parents=True)
    sides = {"inputs": inputs, "targets": targets}
    features = {name: store_encoder(e, vocabulary / f"vocab.{name}") for name, e in sides.items()}
    Encoders(features=features, **more).write(vocabulary / Encoders.file_name)
    return ParentDir(directory).path


def test_inputs_and_targets_keep_the_parents_encoders_and_target_space(datagen, tmp_path):
    words = text_encoder.TokenTextEncoder(None, vocab_list=["one", "two"])
    parent = parent_with(
        tmp_path / "parent", text_encoder.ByteTextEncoder(), words, spaces={"target_space_id": 8}
    )
    directory, statistics = datagen([(f"é{n}", "two one") for n in range(30)], parent_dir=parent)
    problem, examples = sample_examples(directory, 10)
    assert all(inputs[0] == "é" and targets.startswith("two one") for inputs, targets in examples)
    hparams = problem.get_hparams()
    assert (hparams.target_space_id, hparams.vocab_size) == (8, {"inputs": 258, "targets": 4})
    assert set(statistics.vocabulary) == {Encoders.file_name, "vocab.targets"}
    with pytest.raises(InputError, match="lacks 'three'"):
        datagen([(n, "three") for n in range(30)], parent_dir=parent)


def rates(hparams_set, parent_step, changes=""):
    parent = Parent(given=".", checkpoint=".", digest="", step=parent_step)
    places = {"problem": "p", "data_dir": ".", "tmp_dir": "."}
    recipe = Recipe(**places, hparams_set=hparams_set, hparams=changes, parent=parent)
    hparams = registries.make_hparams(recipe)
    with (
        fine_tuning_schedule(fine_tuning_rate(recipe, hparams), last_step=100),
        tf.Graph().as_default(),
        tf.Session() as s,
    ):
        rate = learning_rate.learning_rate_schedule(hparams)
        return [s.run(rate, {tf.train.get_global_step(): step}) for step in (0, 9, 40, 70, 100)]


def test_learning_rate_warms_up_to_the_parents_last_rate_and_decays_to_zero():
    parent_rate = 2 / 512**0.5 / 250_000**0.5
    shape = [0.1, 1, 1, 0.5, 0]
    assert rates("transformer_base", 250_000) == pytest.approx(
        [parent_rate * x for x in shape], rel=1e-5
    )
    assert rates("transformer_base", 250_000, "learning_rate_constant=1")[1] == pytest.approx(
        parent_rate / 2
    )
    # This parent's schedule had decayed to 0.
    assert rates("t2tflow_classify_images", 5000)[1] == pytest.approx(0.002)
    user_schedule = "learning_rate_schedule=constant,learning_rate_constant=0.01"
    assert rates("transformer_base", 250_000, user_schedule) == pytest.approx([0.01] * 5)
