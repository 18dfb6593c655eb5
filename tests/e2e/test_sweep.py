"""Tests of hyperparameter sweeps with real trials."""

import csv
import json
import re
import signal
from pathlib import Path

import httpx
import pytest
from browser import chart_titles, opened
from helpers import COPIER, as_json, options, predict, steps_of, t2tflow
from saving import saved
from toy_language import make_pairs

from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow._records.groups import SweepState
from t2tflow._records.run_dir import RunDir
from t2tflow.errors import InputError

SETS = ["copier_small", "copier_slow", "copier_slower", "copier_diverging"]


def trainings(out):
    """Return how many times training was started in each trial."""
    logs = Path(out).glob("trials/*/logs/train-master-0.log")
    return {log.parents[1].name: log.read_text().count(" train, process ") for log in logs}


@pytest.fixture(scope="module")
def given(letters_data, tmp_path_factory):
    shared = {name: value for name, value in COPIER.items() if name != "hparams_set"}
    places = {"data_dir": str(letters_data), "output_dir": str(tmp_path_factory.mktemp("sweep"))}
    return shared | places | {"train_steps": 80, "checkpoint_steps": 10, "hparams": "nap=0.05"}


@pytest.fixture(scope="module")
def swept(given):
    """Kill a sweep while its best trial is past the first rung, and then run it again."""
    words = ("sweep", "--json", f"--hparams-sets={','.join(SETS)}", *options(given))
    survivor = Path(given["output_dir"], "trials", "copier_small")

    def stored_trials():
        return RunDir(Path(given["output_dir"])).read(SweepState).trials.values()

    with Background(*words) as first:
        first.until(lambda: 30 in steps_of(survivor))
        # Trials run side by side, so another may still be on its way to the first rung.
        first.until(lambda: all(trial.scores or trial.error for trial in stored_trials()))
        first.process.kill()
        assert first.leaves_nothing()
    assert "was killed" in as_json("status", given["output_dir"])["error"]
    before, reached = trainings(given["output_dir"]), steps_of(survivor)[-1]
    return json.loads(t2tflow(*words).stdout), before, reached


@pytest.mark.slow
def test_a_killed_sweep_resumes_without_repeating_finished_work(swept, given):
    result, before, reached = swept
    assert [(t["hparams_set"], t["status"], t["global_step"]) for t in result["trials"]] == [
        ("copier_small", "succeeded", 80),
        ("copier_slow", "stopped_early", 20),
        ("copier_slower", "stopped_early", 20),
        ("copier_diverging", "failed", 0),
    ]
    assert "NaN or infinite at step 5" in result["trials"][-1]["error"]
    after = trainings(given["output_dir"])
    assert [before[name] for name in SETS[1:]] == [after[name] for name in SETS[1:]] == [1, 1, 1]
    assert result["best"] == result["trials"][0]
    assert result["best"]["replicas"][0]["steps"] == 80 - reached
    assert predict(given["output_dir"], ["abcd"]) == ["abcd"]
    scores = "bleu {bleu:.4g}, chrf {chrf:.4g}".format(**result["best"]["metrics"])
    assert re.search(f"its scores +{scores}\n", t2tflow("status", given["output_dir"]).stdout)


@pytest.mark.slow
def test_the_report_shows_the_leaderboard_and_links_to_each_trial(swept):
    result = swept[0]
    with opened(result["report"]) as page:
        assert page.locator("#leaderboard a").all_inner_texts() == SETS
        assert "NaN or infinite" in page.inner_text("#leaderboard")
        assert page.locator("#differences th").all_inner_texts()[1:] == [
            "learning_rate_constant",
            "nan_at",
        ]
        assert "hparams_set" in page.inner_text("#effects") and page.inner_text("#ties")
        assert chart_titles(page)[:2] == ["Evaluation: neg_log_perplexity", "Training loss"]
        page.click("#leaderboard a")
        assert "copier_small" in page.inner_text("h1")
        assert "Evaluation: accuracy" in chart_titles(page)
    rows = list(csv.DictReader(Path(result["leaderboard"]).read_text().splitlines()))
    assert [row["learning_rate_constant"] for row in rows] == ["0.05", "0.01", "0.001", "0.05"]
    assert float(rows[0]["neg_log_perplexity"]) == result["best"]["score"]


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        ({"hparams_sets": "copier_small", "rank_by": "rmse"}, "no metric named 'rmse'"),
        ({"hparams_sets": "copier_small,copier_smal"}, "no hparams set named 'copier_smal'"),
        ({"hparams_set": "copier_small", "grid": "hidden_size=8,wide"}, "hidden_size=wide"),
        ({"hparams_set": "copier_small", "search": "hidden_size=8.0:16.5"}, "hidden_size=8.0"),
        (
            {"hparams_set": "copier_small", "hparams_range": "copier_rang", "samples": 2},
            "mean copier_range",
        ),
    ],
)
def test_every_name_is_checked_before_the_first_trial(given, out, tmp_path, trials, message):
    words = options(given | {"output_dir": out} | trials)
    assert message in t2tflow("sweep", *words, "--dry-run", status=2).stderr
    with pytest.raises(InputError, match=message):
        flows.sweep(
            **given | {"output_dir": str(out), "data_dir": str(tmp_path / "data")}, **trials
        )
    assert not (out / "trials").exists() and not list(tmp_path.glob("data/letters*"))


@pytest.mark.slow
def test_a_search_shows_in_tensorboard_and_stops_on_ctrl_c(copier, out):
    trials = {"hparams_range": "copier_range", "samples": 3, "hparams": "nap=0.05"}
    given = copier | trials | {"train_steps": 10**6, "tensorboard": True}
    with Background("sweep", "--json", *options(given)) as sweep:
        (address,) = sweep.until(
            lambda: re.findall(r"TensorBoard is at (http://127\.0\.0\.1:\d+/)", sweep.stderr)
        )
        runs = wait_for(
            lambda: (found := httpx.get(f"{address}data/runs").json())[1:] and found, pause=1
        )
        assert all(
            re.match(r"trials/copier_small\+hidden_size=(8|16)\+learning_rate_constant=0\.0", r)
            for r in runs
        )
        sweep.until(lambda: len(set(re.findall(r"(\S+): train: step", sweep.stderr))) == 2)
        sweep.process.send_signal(signal.SIGINT)
        assert sweep.wait() == 130 and sweep.leaves_nothing()
        statuses = [trial["status"] for trial in json.loads(sweep.stdout)["trials"]]
    assert statuses == ["cancelled", "cancelled"]
    assert [steps_of(trial)[-1] > 0 for trial in out.glob("trials/*")] == [True, True]
    with pytest.raises(InputError, match="train_steps: was 1000000, now 10"):
        flows.sweep(**copier | trials, train_steps=10)


@pytest.mark.slow
def test_vocabularies_are_compared_per_character_and_not_per_token(tmp_path, out):
    text = saved(tmp_path / "text", "".join(f"{source}\n" for source, _ in make_pairs(2000)))
    result = flows.sweep(
        train_data=text,
        task="language-model",
        data_dir=tmp_path / "data",
        output_dir=out,
        grid="vocab_size=48,400",
        hparams="hidden_size=32,filter_size=64,num_hidden_layers=1",
        train_steps=150,
        no_halving=True,
        no_export=True,
    )
    small, large = sorted(result.trials, key=lambda trial: int(trial.params["vocab_size"]))
    assert result.rank_by == "bits_per_character" and small.data_dir != large.data_dir
    assert small.data.median_tokens["targets"] > 2 * large.data.median_tokens["targets"]
    # A sentence has about 15 bits in its 36 characters, which no model can go below.
    assert 0.35 < large.score < small.score and result.best.name == large.name
    per_token = [-trial.metrics["neg_log_perplexity"] for trial in (small, large)]
    assert small.score / per_token[0] > 2 * large.score / per_token[1]
