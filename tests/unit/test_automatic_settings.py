"""Tests of the steps and hparams that the no-code tasks choose for the data and the hardware."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.base import BATCH_FILL, Hardware, TrainingSetup
from t2tflow._config.no_code_tasks.language_model import LANGUAGE_MODEL
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.statistics import DatasetStatistics, Profile

DROPOUT = "layer_prepostprocess_dropout"
GPU = Hardware(has_gpu=True)
T2T_TRANSFORMER = {
    "batch_size": 4096,
    "max_length": 256,
    "hidden_size": 128,
    DROPOUT: 0.1,
    "learning_rate_schedule": "constant*linear_warmup*rsqrt_decay*rsqrt_hidden_size",
    "learning_rate_constant": 2.0,
    "learning_rate_warmup_steps": 8000,
}


def setup(lengths, task=TRANSLATE, corpora=(), **changes):
    defaults = task.defaults
    histograms = dict.fromkeys(("inputs", "longer"), lengths)
    statistics = DatasetStatistics(
        train_digest="",
        eval_digest="",
        examples={"train": sum(lengths.values()), "eval": 100},
        vocabulary={},
        profile=Profile(lengths=histograms, corpora=list(corpora)),
    )
    values = {
        "defaults": defaults,
        "model": defaults.model,
        "hparams_set": defaults.hparams_set,
        "hparams": T2T_TRANSFORMER | defaults.hparams_sets[defaults.hparams_set],
        "user_hparams": (),
        "has_parent": False,
        "image_size": 32,
        "statistics": statistics,
    }
    return TrainingSetup(**values | changes)


def choose(lengths, task=TRANSLATE, steps=None, **changes):
    """Return the automatic steps, and all hparams after the automatic changes."""
    known = setup(lengths, task, **changes)
    steps = steps or task.auto_steps(known)
    return steps, known.hparams | task.auto_hparams(known, steps)


@pytest.mark.parametrize("task", NO_CODE_PROBLEMS.values(), ids=NO_CODE_PROBLEMS)
@given(st.integers(1, 10**8), st.integers(1, 250), st.booleans())
def test_a_default_run_sees_all_its_data_and_leaves_its_warmup(task, examples, length, has_gpu):
    steps, hparams = choose({length: examples}, task, hardware=Hardware(has_gpu=has_gpu))
    assert steps * BATCH_FILL * hparams["batch_size"] >= 0.999 * examples * length
    assert hparams["learning_rate_warmup_steps"] < steps


@given(st.integers(1, 10**8), st.booleans())
def test_giving_the_automatic_steps_gives_the_same_hparams(examples, has_gpu):
    steps, hparams = choose({20: examples}, hardware=Hardware(has_gpu=has_gpu))
    assert choose({20: examples}, steps=steps, hardware=Hardware(has_gpu=has_gpu))[1] == hparams


def test_the_model_grows_with_the_corpus_and_the_hardware():
    def width(examples, **changes):
        return choose({20: examples}, **changes)[1]["hidden_size"]

    assert [width(5000), width(29_000), width(4_500_000)] == [128, 128, 256]
    assert [width(n, hardware=GPU) for n in (5000, 29_000, 4_500_000)] == [128, 256, 512]
    assert width(4_500_000, budget_seconds=1200) == width(4_500_000, steps=1500) == 128


def test_a_trained_run_keeps_its_size_when_it_trains_on():
    small = TRANSLATE.auto_hparams(setup({20: 4_500_000}), 1500)
    large = TRANSLATE.auto_hparams(setup({20: 4_500_000}, hardware=GPU), 100_000)
    assert choose({20: 4_500_000}, steps=10**6, trained_hparams=small)[1]["hidden_size"] == 128
    assert choose({20: 4_500_000}, steps=10**6, trained_hparams=large)[1]["hidden_size"] == 512


def test_a_shape_that_the_user_sets_is_left_alone():
    changes = TRANSLATE.auto_hparams(setup({20: 10**7}, user_hparams=["num_hidden_layers"]), 10**5)
    assert not changes.keys() & {"hidden_size", "filter_size", "num_encoder_layers"}


def test_more_passes_get_more_dropout():
    by_budget = [choose({18: 29_000}, budget_seconds=s)[1][DROPOUT] for s in (180, 400, None)]
    assert by_budget == [0, 0.05, 0.2] and choose({18: 8000})[1][DROPOUT] == 0.3


def test_a_translator_gets_rdrop_only_if_it_would_memorize_a_small_corpus():
    def weight(examples, **changes):
        return choose({18: examples}, **changes)[1].get("rdrop_weight")

    assert weight(5000) == weight(100) == weight(5000, budget_seconds=3600) == 1
    assert weight(29_000) == weight(29_000, steps=50_000) == 0
    assert weight(5000, steps=1000) == weight(5000, budget_seconds=400) == 0
    assert weight(5000, has_parent=True) == weight(5000, user_hparams=["rdrop_weight"]) == 0
    assert weight(5000, task=LANGUAGE_MODEL) is None


def test_a_short_run_on_a_cpu_gets_half_the_batch_size():
    def batch_size(examples, **changes):
        return choose({18: examples}, **changes)[1]["batch_size"]

    assert batch_size(29_000) == batch_size(29_000, budget_seconds=3600) == 2048
    assert batch_size(29_000, budget_seconds=400) == batch_size(5000) == 1024
    assert batch_size(5000, hardware=GPU) == batch_size(5000, user_hparams=["batch_size"]) == 2048
    # Otherwise a number of steps that the user gives would mean half of the training.
    assert batch_size(29_000, steps=1500) == 2048


def test_a_trained_run_keeps_its_batch_size_when_it_trains_on():
    short = TRANSLATE.auto_hparams(setup({18: 29_000}, budget_seconds=400), 3000)
    assert choose({18: 29_000}, steps=20_000, trained_hparams=short)[1]["batch_size"] == 1024


def test_a_long_budget_allows_more_steps_but_not_without_end():
    usual, hour, week = (choose({18: 29_000}, budget_seconds=s)[0] for s in (None, 3600, 600_000))
    assert usual < hour <= week <= 4 * usual


@given(st.integers(1, 10**6))
def test_no_example_is_dropped_for_its_length(longest):
    hparams = choose({20: 1000, longest: 150})[1]
    limit = hparams["max_length"]
    is_truncated = (
        hparams.get("max_input_seq_length") == hparams.get("max_target_seq_length") == limit
    )
    assert (longest <= limit) != is_truncated
    assert min(longest, 1024) <= limit <= 1024


def test_a_length_limit_of_the_users_is_left_alone():
    assert "max_input_seq_length" not in choose({5000: 10}, user_hparams=["max_length"])[1]


def test_a_t2t_hparams_set_leaves_its_warmup_at_the_same_peak_rate():
    steps, hparams = choose({18: 29_000}, hparams_set="transformer_tiny", hparams=T2T_TRANSFORMER)
    warmup, constant = hparams["learning_rate_warmup_steps"], hparams["learning_rate_constant"]
    assert warmup <= steps / 4 and constant / warmup**0.5 == pytest.approx(2 / 8000**0.5)


def test_a_childs_steps_follow_its_own_data_and_allow_for_replay():
    alone = choose({20: 2000}, has_parent=True)[0]
    for replayed in (2000, 100_000):
        changes = {"has_parent": True, "replay_share": 0.5, "corpora": [2000, replayed]}
        assert choose({20: 2000 + replayed}, **changes)[0] == pytest.approx(2 * alone, abs=200)


def test_a_child_sees_all_its_data_in_batches_of_its_parents_size():
    inherited = setup({20: 1}).hparams | {"batch_size": 1024}
    steps, hparams = choose({20: 4_500_000}, has_parent=True, hparams=inherited)
    assert hparams["batch_size"] == 1024 and steps * BATCH_FILL * 1024 >= 20 * 4_500_000


@pytest.mark.parametrize(("parents", "childs"), [(0.0, 0.2), (0.3, 0.3)])
def test_a_child_gets_at_least_the_dropout_that_its_own_passes_need(parents, childs):
    inherited = setup({20: 1}).hparams | {DROPOUT: parents}
    assert choose({20: 2000}, steps=500, has_parent=True, hparams=inherited)[1][DROPOUT] == childs


def test_the_replayed_share_of_a_childs_examples_needs_no_more_dropout():
    inherited = setup({20: 1}).hparams | {DROPOUT: 0.0}
    child = {"has_parent": True, "replay_share": 0.7, "corpora": [2000, 29_000]}
    assert choose({20: 31_000}, steps=1500, hparams=inherited, **child)[1][DROPOUT] == 0.06


@pytest.mark.parametrize("synthetic_pairs", [45_000, 300_000, 3_000_000])
def test_real_pairs_that_repeat_keep_their_dropout_however_many_synthetic_ones_there_are(
    synthetic_pairs,
):
    mixture = {"corpora": [5000, synthetic_pairs], "synthetic_share": 0.5}
    _, hparams = choose({16: 5000 + synthetic_pairs}, steps=6000, **mixture)
    assert hparams[DROPOUT] >= 0.15


def test_a_student_draws_its_real_pairs_as_often_as_a_run_without_a_teacher():
    alone, _ = choose({16: 30_000})
    for share in (0.5, 0.9):
        steps, _ = choose({16: 60_000}, corpora=[30_000, 30_000], synthetic_share=share)
        assert steps == pytest.approx(2 * alone, abs=100)


def test_fewer_steps_fit_in_a_budget_with_rdrop():
    small, large = (setup({16: pairs}, budget_seconds=600) for pairs in (5000, 10_000))
    assert TRANSLATE.affordable_steps(small) < 0.8 * TRANSLATE.affordable_steps(large)
