"""Tests of which examples datagen trains on, and which it evaluates on."""

import pytest
from saving import as_csv, saved
from toy_language import make_pairs

from t2tflow._config.recipe import UserData
from t2tflow._runtime.problems.corpus import Corpus


@pytest.mark.parametrize(
    ("is_new_run", "labels"), [(True, ["Spam", "ham"]), (False, ["#N/A", "Spam", "ham", "spam"])]
)
def test_both_splits_get_the_labels_of_the_runs_release(tmp_path, is_new_run, labels):
    written = ["Spam", "Spam", "spam", "ham", "#N/A"] * 4
    rows = "".join(f"This is mail number {n},{label}\n" for n, label in enumerate(written))
    user_data = UserData(
        train_data=[saved(tmp_path / "a.csv", f"text,label\n{rows}")],
        eval_data=[saved(tmp_path / "b.csv", "text,label\nBuy now,spam\n")],
        task="classify",
    )
    corpus = Corpus(
        user_data,
        tmp_path,
        (),
        lambda _: None,
        drops_rare_words=is_new_run,
        joins_near_duplicates=is_new_run,
    )
    assert corpus.labels == labels
    assert [e.targets for e in corpus.examples(training=False)] == [
        "Spam" if is_new_run else "spam"
    ]


PAIRS = make_pairs(400)


def splits(folder, **options):
    """Return the training pairs and the evaluation pairs that datagen makes of `PAIRS`."""
    folder.mkdir()
    table = saved(folder / "pairs.csv", as_csv([("source", "target"), *PAIRS]))
    user_data = UserData(train_data=[table], task="translate", **options)
    corpus = Corpus(user_data, folder, (), lambda _: None, drops_rare_words=True)
    if user_data.synthetic_data:
        corpus.add_synthetic(user_data, folder / "synthetic")
    return [[e[:2] for e in corpus.examples(training=training)] for training in (True, False)]


def test_a_reverse_model_holds_out_the_same_pairs(tmp_path):
    forward, reverse = splits(tmp_path / "a"), splits(tmp_path / "b", reverse=True)
    assert all(forward) and reverse == [[pair[::-1] for pair in split] for split in forward]


@pytest.mark.parametrize("has_eval_data", [False, True])
def test_synthetic_pairs_are_all_trained_on_unless_they_give_an_evaluation_pair_away(
    tmp_path, has_eval_data
):
    options = {}
    if has_eval_data:
        table = as_csv([("source", "target"), ("A cat.", "Eine Katze."), ("A cow.", "Eine Kuh.")])
        options["eval_data"] = [saved(tmp_path / "eval.csv", table)]
    training, evaluation = splits(tmp_path / "a", **options)

    synthetic = [(f"Input {n}.", f"Target {n}.") for n in range(200)]
    leaks = [(evaluation[0][0].upper(), "Other."), ("Other.", evaluation[1][1].rstrip("."))]
    for name, texts in zip(("data", "targets"), zip(*leaks, *synthetic, strict=True), strict=True):
        options[f"synthetic_{name}"] = [saved(tmp_path / name, "\n".join(texts))]
    assert splits(tmp_path / "b", **options) == [training + synthetic, evaluation]
