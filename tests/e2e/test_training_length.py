"""Real runs that validate as they train, and end on a plateau or with their time budget."""

import os
import signal

import dates
import pytest
import toy_language
from helpers import as_json, options, predict, steps_of, t2tflow

from benchmarks.harness import Background, read_status, replica_in, write_csv
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import RunDir, Settings, TrainDone

TINY = "hidden_size=32,filter_size=64,num_hidden_layers=1,batch_size=512"


@pytest.fixture
def translator(tmp_path, out):
    """Return a function that gives the options of a tiny translator for some pairs."""

    def given(pairs, held_out):
        return options(
            {
                "train_data": write_csv(tmp_path / "train.csv", ("source", "target"), pairs),
                "eval_data": write_csv(tmp_path / "eval.csv", ("source", "target"), held_out),
                "task": "translate",
                "hparams": TINY,
                "data_dir": tmp_path / "data",
                "output_dir": out,
                "seed": 1,
            }
        )

    return given


def test_a_model_that_gets_worse_stops_early_and_can_be_trained_on(translator, out):
    sources = [source for source, _ in toy_language.make_pairs(80)]
    # The splits disagree on the last word, so the validation loss can only rise with confidence.
    pairs = [(source, "Die Antwort ist ja") for source in sources[:40]]
    held_out = [(source, "Die Antwort ist Antwort") for source in sources[40:]]
    given = [*translator(pairs, held_out), "--hparams=label_smoothing=0.0"]
    done = t2tflow("run", *given, "--no-export", "--no-bleu")
    result = as_json("status", out)
    assert f"so training ends at step {result['global_step']:,}" in done.stderr

    directory = RunDir(out)
    assert directory.read(Settings).recipe.own_data.vocab_size == 0
    planned = directory.read(Settings).recipe.train_steps
    curve = directory.read(ValidationCurve)
    assert curve.points[-1].step == result["global_step"] < planned
    chosen = next(p for p in curve.points if result["checkpoint"].endswith(f"-{p.step}"))
    assert not any(point.is_clearly_better(chosen) for point in curve.points)
    assert chosen.accuracy == pytest.approx(result["metrics"]["accuracy"], abs=1e-3)
    assert -chosen.loss == pytest.approx(result["metrics"]["neg_log_perplexity"], abs=1e-3)
    assert directory.read(TrainDone).plateaued and "still improving" not in result["advice"][-1]
    page = (out / "report.html").read_text()
    assert page.index("Validation loss") < page.index("Training loss")

    assert as_json("train", f"--output-dir={out}")["stages"]["train"]["status"] == "reused"
    assert (
        as_json("train", f"--output-dir={out}", f"--train-steps={planned}")["global_step"]
        == planned
    )
    assert not directory.read(TrainDone).plateaued


@pytest.mark.slow
def test_long_examples_are_trained_on_and_served(translator, out):
    pairs = [(f"{source} {'and so on ' * 500}", iso) for source, iso in dates.make_pairs(30)]
    result = as_json("run", *translator(pairs[:25], pairs[25:]), "--train-steps=3")
    assert (result["data"]["dropped"], result["data"]["cut"]) == (0, 25)
    assert len(predict(out, [pairs[0][0]])) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::t2tflow.serving.PredictionWarning")
@pytest.mark.parametrize("cluster", [[], ["--num-workers=1"], ["--num-workers=1", "--all-reduce"]])
def test_a_budget_ends_in_an_export_through_a_restart(translator, out, cluster):
    pairs = toy_language.make_pairs(3100)
    given = [*translator(pairs[100:], pairs[:100]), "--train-steps=1000000", "--time-budget=200s"]
    with Background("run", *given, *cluster, "--json") as run:
        run.until(lambda: max(steps_of(out), default=0))
        os.kill(replica_in(read_status(out), "master-0")["pid"], signal.SIGKILL)
        result = run.result()
    assert result["replicas"][0]["restarts"] == 1
    assert result["global_step"] == max(steps_of(out)) < 1_000_000
    assert result["metrics"]["accuracy"] > 0.9 and result["export_dir"]
    assert RunDir(out).read(ValidationCurve).points[-1].step == result["global_step"]
