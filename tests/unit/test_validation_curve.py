"""Tests of what a validation curve decides: the best checkpoint, and when to stop."""

from hypothesis import given
from hypothesis import strategies as st

from t2tflow._records.progress import ValidationCurve, ValidationPoint
from t2tflow._records.run_dir import RunDir

ALL_STEPS = range(10**6)


def curve(accuracies, losses=None, count=10_000, ended_at=()):
    losses = losses or [1 - accuracy for accuracy in accuracies]
    points = [
        ValidationPoint(
            step=step, loss=loss, accuracy=value, count=count, ends_training=step in ended_at
        )
        for step, loss, value in zip(range(100, 10**6, 100), losses, accuracies, strict=False)
    ]
    return ValidationCurve(points=points)


def test_the_last_step_is_best_unless_an_earlier_one_is_clearly_better():
    accuracies = [0.5, 0.62, 0.6]
    assert curve(accuracies).best_step(ALL_STEPS) == 200
    assert curve(accuracies, count=200).best_step(ALL_STEPS) == 300
    assert curve(accuracies).best_step({100, 300}) == 300
    assert curve(accuracies).best_step({50}) is None


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.integers(1, 10**5))
def test_no_step_is_clearly_better_than_the_best(accuracies, count):
    scores = curve(accuracies, count=count)
    best = next(point for point in scores.points if point.step == scores.best_step(ALL_STEPS))
    assert not any(point.is_clearly_better(best) for point in scores.points)


@given(st.lists(st.integers(0, 100), unique=True, max_size=20))
def test_a_rising_accuracy_is_never_a_plateau_though_the_loss_rises(percentages):
    accuracies = [percentage / 100 for percentage in sorted(percentages)]
    assert curve(accuracies, losses=accuracies).plateau_step() is None


def test_gains_within_the_noise_are_a_plateau():
    accuracies = [0.445, 0.446, 0.448, 0.45]
    assert curve(accuracies, losses=[2, 3, 4, 5], count=1000).plateau_step() == 400


def test_a_falling_loss_is_not_a_plateau():
    assert curve([0.5] * 6, losses=[3, 2.9, 2.8, 2.7, 2.6, 2.5]).plateau_step() is None


def test_patience_grows_with_the_run():
    assert curve([0.4, 0.5, 0.5, 0.49, 0.5, 0.9]).plateau_step() == 500
    rising = [step / 100 for step in range(30)]
    assert curve(rising + [0.2] * 9).plateau_step() is None
    assert curve(rising + [0.2] * 10).plateau_step() == 4000


def test_a_flat_curve_is_no_plateau_before_the_earliest_step():
    flat_then_better = curve([0.5, 0.5, 0.5, 0.5, 0.6, 0.7])
    assert (flat_then_better.plateau_step(), flat_then_better.plateau_step(500)) == (400, None)
    assert curve([0.5] * 7).plateau_step(earliest=550) == 600


def test_training_on_starts_with_new_patience():
    assert curve([0.5, 0.6, 0.5, 0.52, 0.54], ended_at=[200]).plateau_step() is None
    assert curve([0.5] * 4, ended_at=[400]).plateau_step() is None


def test_a_resumed_curve_loses_the_steps_that_are_redone(tmp_path):
    directory = RunDir(tmp_path)
    directory.write(curve([0.1, 0.2, 0.3]).model_copy(update={"fingerprint": "a"}))
    assert [p.step for p in ValidationCurve.resumed_at(directory, "a", 200).points] == [100, 200]
    assert ValidationCurve.resumed_at(directory, "other data", 300).points == []
