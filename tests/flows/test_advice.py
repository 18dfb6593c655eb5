"""Tests of the verdict at the end of a run, and of the checkpoint that its curve selects."""

import shlex
from pathlib import Path

import pytest
from helpers import as_json, t2tflow

from t2tflow import flows
from t2tflow._config.statistics import Confusion
from t2tflow._records.data_dir import DatasetRecord
from t2tflow._records.progress import ValidationCurve, ValidationPoint
from t2tflow._records.run_dir import EvaluateDone, ExportDone, RunDir, Settings, TrainDone
from t2tflow._records.training import LossCurve
from t2tflow.results import BaselineScore


@pytest.fixture
def trained(given, tmp_path, out):
    """Return the directory of a classifier's run, with checkpoints at steps 40 and 80."""
    rows = "".join(f"word {number},{'ab'[number % 2]}\n" for number in range(40))
    (tmp_path / "a.csv").write_text(f"text,label\n{rows}")
    places = {name: given[name] for name in ("data_dir", "output_dir", "tmp_dir")}
    for steps in (40, 80):
        flows.pipeline(**places, train_data=str(tmp_path / "a.csv"), train_steps=steps)
    return RunDir(out)


def with_curve(directory, first, last):
    """Store a curve of two (loss, accuracy) points, and return the result of running again."""
    points = [
        ValidationPoint(step=step, loss=loss, accuracy=accuracy, count=1000)
        for step, (loss, accuracy) in ((40, first), (80, last))
    ]
    directory.write(ValidationCurve(points=points))
    return as_json("run", f"--output-dir={directory.path}")


@pytest.mark.parametrize(
    ("first", "last", "verdict", "step"),
    [
        ((2.0, 0.5), (1.5, 0.6), "still improving", 80),
        ((1.5, 0.6), (2.0, 0.5), "overfitted", 40),
        ((1.5, 0.6), (1.6, 0.599), "too little data", 80),
        ((1.5, 0.5), (1.6, 0.6), "still improving", 80),
        ((0.2, 0.9), (0.1, 1.0), "shows no limit", 80),
    ],
)
def test_the_curve_decides_the_verdict_and_the_checkpoint(trained, first, last, verdict, step):
    result = with_curve(trained, first, last)
    (advice,) = result["advice"]
    assert verdict in advice and ("t2tflow " in advice or "the same command" in advice)
    assert result["checkpoint"].endswith(f"model.ckpt-{step}")


def test_a_run_that_ended_on_a_plateau_is_not_told_to_train_on(trained):
    trained.write(trained.read(TrainDone).model_copy(update={"plateaued": True}))
    assert "will not help" in with_curve(trained, (2.0, 0.5), (1.5, 0.6))["advice"][0]


def test_the_best_checkpoint_survives_cleaning_and_can_be_declined(trained):
    with_curve(trained, (1.5, 0.6), (2.0, 0.5))
    last = as_json("run", f"--output-dir={trained.path}", "--export-checkpoint=last")
    assert last["checkpoint"].endswith("-80") and "is used" not in last["advice"][0]
    t2tflow("clean", trained.path, "--yes")
    assert (trained.path / "model.ckpt-40.index").is_file()


def test_a_model_that_has_memorized_its_data_needs_more(trained):
    trained.write(LossCurve(points=[(79, 0.4, None), (80, 0.5, None)]))
    assert "too little data" in with_curve(trained, (2.0, 0.5), (1.5, 0.6))["advice"][0]


@pytest.mark.parametrize(("training_loss", "earlier_loss"), [(0.001, 0.1), (0.1, 0.1), (0.1, 0.2)])
def test_a_classifier_with_few_mistakes_is_sent_to_its_labels(trained, training_loss, earlier_loss):
    trained.write(LossCurve(points=[(80, training_loss, None)]))
    (advice,) = with_curve(trained, (earlier_loss, 0.98), (0.1, 0.982))["advice"]
    assert "accuracy is 98.2%. Some may be wrong labels" in advice


@pytest.mark.parametrize("accuracy", [0.981, 0.996])
def test_a_high_accuracy_does_not_hide_mistakes_on_a_rare_class(trained, accuracy):
    done = trained.read(EvaluateDone)
    done.scores.metrics["macro_f1"] = 0.81
    trained.write(done)
    (advice,) = with_curve(trained, (0.1, accuracy), (0.1, accuracy))["advice"]
    assert "too little data" in advice


@pytest.mark.parametrize(
    ("smoothing", "training", "held_out"), [(0.1, 0.106, 0.189), (0, 0.01, 0.03)]
)
def test_a_small_loss_is_not_taken_for_memorizing(trained, smoothing, training, held_out):
    settings = trained.read(Settings)
    settings.description.hparams["label_smoothing"] = smoothing
    trained.write(settings)
    trained.write(LossCurve(points=[(80, training, None)]))
    assert "still improving" in with_curve(trained, (0.5, 0.9), (held_out, 0.984))["advice"][0]


@pytest.mark.parametrize("gives_sets", [False, True])
@pytest.mark.parametrize(
    ("others", "verdict"), [(10, "30 of the model's 40 misses"), (31, "too little")]
)
def test_labels_that_training_lacks_are_not_taken_for_too_little_data(
    trained, given, gives_sets, others, verdict
):
    (path,) = Path(given["data_dir"]).glob(DatasetRecord.file_name)
    dataset = DatasetRecord.read(path)
    dataset.survey.profile.classes = {"a": 20, "b": 20}
    dataset.write(path)
    confusion = Confusion(counts={"a": {"a": 50, "b": others}, "new": {"a": 30}}, worst=[])
    if gives_sets:
        label_counts = {"a": (50 + others, 50, 50), "new": (30, 0, 0)}
        confusion = Confusion(counts={}, label_counts=label_counts, examples=90, worst=[])
    done = trained.read(EvaluateDone)
    done.scores.confusion = confusion
    trained.write(done)
    trained.write(LossCurve(points=[(80, 0.05, None)]))
    assert verdict in with_curve(trained, (3.4, 0.6), (3.4, 0.6))["advice"][0]


def test_a_run_without_an_export_is_told_to_export_before_it_is_scored(trained):
    with_curve(trained, (0.2, 0.9), (0.1, 1.0))
    trained.remove_record(ExportDone)
    (advice,) = as_json("run", f"--output-dir={trained.path}", "--no-export")["advice"]
    assert f"t2tflow export --output-dir {trained.path} && t2tflow score" in advice


def test_the_suggested_command_keeps_the_options_that_are_not_stored(trained, tmp_path):
    with_curve(trained, (2.0, 0.5), (1.5, 0.6))
    options = (f"--serving-dir={tmp_path / 'serving'}", "--no-bleu", "--timeout=900")
    (advice,) = as_json("run", f"--output-dir={trained.path}", *options)["advice"]
    longer = as_json(*shlex.split(advice.partition("t2tflow ")[2]))
    assert (longer["global_step"], longer["promoted"]) == (160, True)
    assert "--no-bleu" in advice and "--timeout" not in advice


def test_the_verdict_outlasts_an_evaluation_with_other_options(trained):
    advice = with_curve(trained, (1.5, 0.6), (2.0, 0.5))["advice"]
    assert as_json("evaluate", f"--output-dir={trained.path}", "--eval-steps=7")["advice"] == advice


def test_the_suggested_command_trains_on(trained, tmp_path):
    moved = RunDir(trained.path.rename(tmp_path / "it's here"))
    (advice,) = with_curve(moved, (2.0, 0.5), (1.5, 0.6))["advice"]
    assert as_json(*shlex.split(advice.partition("t2tflow ")[2]))["global_step"] == 160


def test_a_useless_model_is_called_that(trained):
    done = trained.read(EvaluateDone)
    done.scores.degenerate = "9 of 9 predictions are empty"
    done.scores.baselines = {"accuracy": BaselineScore(score=0.5, description="guessing")}
    trained.write(done)
    result = with_curve(trained, (1.5, 0.5), (1.5, 0.5))
    degenerate, baseline, limit = result["advice"]
    assert "predictions are empty" in degenerate and "are empty" in result["warnings"][0]
    assert "no better than the baseline" in baseline and "will not help" in limit


def test_a_run_without_validation_says_that_its_limit_is_unknown(given):
    (advice,) = flows.pipeline(**given).advice
    assert "unknown whether" in advice and advice.endswith("--train-steps 160 --evaluator")
