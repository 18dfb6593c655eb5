"""Tests of back-translation and distillation, with real training on a made-up language."""

import signal
from pathlib import Path

import pytest
from browser import opened
from helpers import as_json, options, predict, stages, t2tflow
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterName
from saving import as_csv, saved
from test_translating import HPARAMS
from toy_language import make_pairs

from benchmarks.harness import Background, read_status
from t2tflow import flows
from t2tflow._config.hparams import parse_hparams
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning.chains import plan_chain
from t2tflow.errors import InputError
from t2tflow.params import DistillParams

PAIRS = make_pairs(4000)
REAL, MONOLINGUAL, TEST = PAIRS[:1500], PAIRS[1500:3900], PAIRS[3900:]


def lines(path):
    return Path(path).read_text().splitlines()


def share_right(model, pairs):
    sources, targets = zip(*pairs, strict=True)
    return sum(map(str.__eq__, predict(model, sources), targets)) / len(pairs)


def task_graph(flow_run_name):
    """Map each task run's name to those of the task runs whose results it took."""
    named = FlowRunFilter(name=FlowRunFilterName(any_=[flow_run_name]))
    with prefect_api(), get_client(sync_client=True) as client:
        runs = client.read_task_runs(flow_run_filter=named)
    names = {run.id: run.name for run in runs}
    return {
        run.name: {names[item.id] for items in run.task_inputs.values() for item in items}
        for run in runs
    }


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    home = tmp_path_factory.mktemp("synthetic")
    # The real targets are there too, and some of them are held out.
    text = "".join(f"{target}\n" for _, target in MONOLINGUAL + REAL[:400])
    return {
        "train_data": str(saved(home / "pairs.csv", as_csv([("source", "target"), *REAL]))),
        "monolingual": str(saved(home / "text.de", text)),
        "data_dir": str(home / "data"),
        "output_dir": str(home / "both"),
        "serving_dir": str(home / "serving"),
        "hparams": HPARAMS,
        "vocab_size": 512,
        "train_steps": 400,
        "eval_steps": 4,
        "seed": 1,
    }


@pytest.fixture(scope="module")
def result(given):
    return flows.back_translate(**given)


def test_the_final_model_is_served_and_evaluated_on_real_pairs_alone(given, result):
    out = Path(given["output_dir"])
    reverse = read_status(out / "reverse")
    real, synthetic = result.data.corpora
    assert (result.output_dir, result.promoted, reverse.get("promoted")) == (str(out), True, None)
    assert share_right(given["serving_dir"], TEST) > 0.8
    assert share_right(out / "reverse", [pair[::-1] for pair in TEST]) > 0.8

    assert result.data.examples["eval"] == reverse["data"]["examples"]["eval"] == len(REAL) - real
    (file,) = out.glob("reverse/predictions/*/inputs.txt")
    assert len(MONOLINGUAL) < synthetic < len(lines(file))
    assert not result.left_out and not result.data.overlap


def test_a_score_leaves_out_the_references_that_were_in_the_monolingual_text(result, tmp_path):
    # No model would word an input like this, so only the reference can give an example away.
    leaked = [(f"{source} again", target) for source, target in MONOLINGUAL[:30]]
    test = saved(tmp_path / "test.csv", as_csv([("source", "target"), *leaked, *TEST]))
    (score,) = as_json("score", result.output_dir, f"--eval-data={test}")["scores"]
    (file,) = Path(result.output_dir).glob("reverse/predictions/*/inputs.txt")
    in_text = sum(target in lines(file) for _, target in leaked + TEST)
    assert score["left_out"] == in_text >= 25


def test_prefect_shows_one_chain_of_tasks(result):
    graph = task_graph("both")
    assert graph["predict-reverse"] == {"export-reverse"}
    assert graph["datagen-both"] == {"predict-reverse"}
    assert graph["train-both"] == {"datagen-both"} and graph["gate-both"] == {"export-both"}


def test_a_second_call_reuses_everything_and_needs_only_the_text_and_the_directory(given, result):
    kept = {name: given[name] for name in ("monolingual", "output_dir")}
    again = flows.back_translate(**kept)
    assert set(stages(again).values()) == {"reused"} and again.export_dir == result.export_dir
    reverse = read_status(Path(given["output_dir"], "reverse"))
    assert {stage["status"] for stage in reverse["stages"].values()} == {"reused"}


def test_other_text_is_refused_before_it_is_translated(given, result, tmp_path):
    other = saved(tmp_path / "other.de", "".join(f"{target}\n" for _, target in TEST))
    with pytest.raises(InputError, match="translations of other text"):
        flows.back_translate(monolingual=other, output_dir=given["output_dir"])
    assert len(list(Path(result.output_dir).glob("reverse/predictions/*"))) == 1
    assert read_status(Path(result.output_dir))["status"] == "succeeded"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reverse": True}, "translates from the language of the targets"),
        ({"time_budget": "70s"}, "too short to translate and then train"),
        ({"teacher": "nowhere"}, "nowhere does not exist"),
    ],
)
def test_distillation_refuses_at_once_what_cannot_work(result, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        plan_chain(
            DistillParams(**{"teacher": result.output_dir, "output_dir": tmp_path} | changes)
        )


def test_a_student_that_names_its_teachers_files_gets_the_other_data_options(
    given, result, tmp_path
):
    def student(**changes):
        values = DistillParams(teacher=result.output_dir, output_dir=tmp_path, **changes)
        return plan_chain(values).params

    assert student(train_data=given["train_data"]).data_dir == given["data_dir"]
    other = saved(tmp_path.parent / "other.csv", as_csv([("source", "target"), *TEST]))
    with pytest.raises(InputError, match="--data-dir"):
        student(train_data=other)

    narrow = parse_hparams(student(hparams="hidden_size=32", trust_code=True).hparams)
    assert (narrow["hidden_size"], narrow["num_decoder_layers"]) == ("32", "1")
    assert "num_decoder_layers" not in student(hparams="num_hidden_layers=2").hparams


@pytest.mark.slow
def test_a_student_takes_its_teachers_data_and_is_reported_beside_it(result, tmp_path):
    words = ["distill", f"--teacher={result.output_dir}", f"--output-dir={tmp_path / 'student'}"]
    words += ["--train-steps=500", "--hparams=batch_size=512,learning_rate_constant=0.4"]
    student = as_json(*words)
    comparison = student["comparison"]

    assert student["data"]["corpora"][0] == result.data.corpora[0]
    assert comparison["examples"] == result.data.examples["eval"]
    assert comparison["other"]["path"] == result.export_dir
    assert comparison["other"]["metrics"]["bleu"] == pytest.approx(result.metrics["bleu"], abs=1)
    assert comparison["model"]["metrics"]["bleu"] > 70
    assert (comparison["other"]["beam_size"], comparison["model"]["beam_size"]) == (4, 1)
    with opened(student["report"]) as page:
        assert "inputs a second" in page.locator("#comparison").inner_text()

    again = t2tflow(*words[:3]).stdout
    assert "train reused" in again and "compare reused" in again and "that model" in again


@pytest.mark.slow
def test_a_stop_in_the_reverse_run_shows_in_the_output_directory_and_is_resumed(given, tmp_path):
    out = tmp_path / "out"
    values = {k: v for k, v in given.items() if k != "serving_dir"} | {"output_dir": out}
    with Background("back-translate", *options(values)) as run:
        run.until(lambda: (out / "reverse").is_dir() and "train: step" in run.stderr)
        assert read_status(out)["status"] == "running"
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert read_status(out)["status"] == "cancelled"
    stopped_at = read_status(out / "reverse")["global_step"]

    assert as_json("back-translate", *options(values))["status"] == "succeeded"
    assert read_status(out / "reverse")["replicas"][0]["steps"] == 400 - stopped_at
    longer = as_json("back-translate", *options(values | {"train_steps": 420}))
    assert (longer["global_step"], read_status(out / "reverse")["global_step"]) == (420, 400)
