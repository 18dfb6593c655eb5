"""Tests of `t2tflow config`, and of config files in flows and deployments."""

import html
import json
import os
import re
import shlex
from pathlib import Path

import httpx
import pytest
import yaml
from helpers import as_json, options, t2tflow
from prefect import flow
from scheduling import deploy, deployments

from t2tflow import flows
from t2tflow._prefect.deployments import deployment_definitions, load_deployment_settings
from t2tflow._prefect.server import prefect_api


def printed(directory):
    file = Path(f"{directory}.yaml")
    file.write_text(t2tflow("config", directory).stdout)
    return file, yaml.safe_load(file.read_text())


@pytest.mark.parametrize(
    ("verb", "more"),
    [
        ("run", {"hparams": "quality=0.9", "max_restarts": 1, "quantize": "int8"}),
        ("retrain", {"keep_runs": 2, "deterministic": True}),
    ],
)
def test_the_printed_config_reuses_the_old_run_and_reproduces_it_in_a_new_directory(
    given, out, tmp_path, started, verb, more
):
    t2tflow(verb, *options(given | more), f"--serving-dir={tmp_path / 'serving'}", "--timeout=99")
    file, settings = printed(out)
    assert settings.keys() >= more.keys() and not settings.keys() & {"serving_dir", "timeout"}
    assert f"t2tflow {verb} " in file.read_text() and "# serving_dir: " in file.read_text()

    trained = [action for action, _ in started].count("train")
    started.clear()
    t2tflow(verb, "--config", file)
    assert {action for action, _ in started} <= {"describe"}

    t2tflow(verb, "--config", file, "--output-dir", new := tmp_path / "new")
    assert [action for action, _ in started].count("train") == trained
    assert printed(new)[1] == settings | {"output_dir": str(new)}


def test_one_sweep_of_a_periodic_history_prints_a_standalone_config(given, out):
    own = {"grid": ["quality=0.9"], "rank_by": "accuracy", "max_parallel": 1, "no_export": True}
    member = Path(as_json("sweep", *options(given | own), "--periodic")["output_dir"])
    settings = printed(out)[1]
    assert settings.items() >= (given | own).items() and settings.pop("periodic")
    assert printed(member)[1] == settings | {"output_dir": str(member)}
    assert f"--output-dir={out}-again" in (member / "report.html").read_text()


def test_later_commands_do_not_hide_how_the_run_was_trained(given, out):
    t2tflow("run", *options(given), "--max-restarts=1", "--no-tuning", "--no-export")
    t2tflow("export", f"--output-dir={out}", "--quantize=int8")
    t2tflow("train", f"--output-dir={out}", "--train-steps=5")
    settings = printed(out)[1]
    wanted = {"max_restarts": 1, "no_tuning": True, "quantize": "int8", "train_steps": 80}
    assert settings.items() >= wanted.items() and "no_export" not in settings
    t2tflow("train", f"--output-dir={out}", "--train-steps=90")
    assert "trained in parts" in t2tflow("config", out).stderr
    assert "no stored settings" in t2tflow("config", out / "export", status=2).stderr


def test_the_command_in_the_report_trains_in_a_new_directory(given, out):
    t2tflow("run", *options(given))
    command = re.search("<pre>(.*)</pre>", (out / "report.html").read_text(), re.DOTALL)[1]
    again = as_json(*shlex.split(html.unescape(command).replace("\\\n", ""))[1:])
    assert (again["output_dir"], again["stages"]["train"]["status"]) == (f"{out}-again", "ran")


def test_deterministic_is_stored_and_not_claimed_for_steps_trained_without_it(given, out):
    t2tflow("run", *options(given), "--deterministic", "--no-export")
    assert printed(out)[1]["seed"] == 0
    more = ("train", f"--output-dir={out}", "--train-steps=90")
    assert "--deterministic=false" in t2tflow(*more, "--num-workers=1", status=2).stderr
    t2tflow(*more, "--deterministic=false")
    assert "deterministic" not in printed(out)[1]
    refused = t2tflow("run", f"--output-dir={out}", "--deterministic", status=2)
    assert "deterministic: was False, now True" in refused.stderr


def test_defaults_filled_in_by_prefect_do_not_override_a_config_file(given, tmp_path):
    (file := tmp_path / "a.json").write_text(json.dumps(given | {"no_export": True}))

    @flow
    def outer():
        return flows.pipeline(config=str(file)), flows.pipeline(config=str(file), no_export=False)

    with prefect_api():
        as_in_file, overruled = outer()
    assert as_in_file.export_dir is None and overruled.export_dir


def test_deploy_gives_one_deployment_the_settings_of_a_file(tmp_path):
    paths = {"train_data": "a.csv", "data_dir": "data", "output_dir": "out"}
    file = tmp_path / "a.toml"
    file.write_text("keep_runs = 3\n" + "".join(f'{k} = "{v}"\n' for k, v in paths.items()))
    address = os.environ["PREFECT_API_URL"]
    refusal = deploy(address, "--config", file, status=2).stderr
    assert "does not apply" in refusal and "--deployment nightly" in refusal
    assert "nightly" in deploy(address, "--config", file, "--deployment=nighty", status=2).stderr
    password = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    with httpx.Client(base_url=address, auth=password) as api:
        done = deploy(address, "--config", file, "--deployment=retrain/nightly")
        after = deployments(api)
        file.write_text(file.read_text().replace("keep_runs = 3", ""))
        again = deploy(address, "--config", file, "--deployment=nightly")
    assert "It no longer has keep_runs." in again.stdout
    assert re.search(r"warning: On this machine, .*a\.csv", done.stderr)
    nightly = after.pop("nightly")
    absolute = {name: f"{tmp_path}/{path}" for name, path in paths.items()}
    assert nightly["parameters"] == absolute | {"keep_runs": 3}
    form = nightly["parameter_openapi_schema"]["properties"]
    assert form["output_dir"]["title"] == "output_dir (required)"
    shipped = {found["name"]: found.get("parameters", {}) for found in deployment_definitions()}
    assert all(found["parameters"] == shipped[name] for name, found in after.items())


@pytest.mark.parametrize(
    ("deployment", "changes", "cause"),
    [
        ("nightly", {"output_dir": None}, "have no output_dir,"),
        ("weekly", {"data_dir": None, "train_data": None}, "no data_dir and no train_data or"),
        ("nightly", {"hparams_set": "transformer_tny"}, "transformer_tiny"),
        ("weekly", {"hparams_sets": ["transformer_tiny", "transformer_smal"]}, "transformer_small"),
        ("nightly", {"init_from": "parent", "data_dir": None}, "have no data_dir,"),
        ("nightly-kubernetes", {}, "have no backend,"),
        ("nightly", {"model": "transformr"}, "transformr"),
        ("nightly", {"train_data": None, "problem": "sentiment_imbd"}, "sentiment_imdb"),
    ],
)
def test_deploy_refuses_settings_that_a_schedule_cannot_run(tmp_path, deployment, changes, cause):
    settings = {"train_data": "a.csv", "data_dir": "data", "output_dir": "out"} | changes
    file = tmp_path / "a.yaml"
    file.write_text(json.dumps({name: value for name, value in settings.items() if value}))
    words = ("--config", file, "--deployment", deployment)
    assert cause in deploy(os.environ["PREFECT_API_URL"], *words, status=2).stderr


@pytest.mark.parametrize(("more", "is_periodic"), [("", True), ("periodic: false", False)])
def test_a_scheduled_sweep_is_periodic_unless_its_file_says_otherwise(tmp_path, more, is_periodic):
    file = tmp_path / "a.yaml"
    file.write_text(f"train_data: a.csv\ndata_dir: data\noutput_dir: out\n{more}")
    assert load_deployment_settings("weekly", [str(file)]).params.periodic is is_periodic


def test_each_setting_is_stored_and_printed_with_its_source(given, out, tmp_path):
    t2tflow("run", *options(given), "--hparams=quality=0.9")
    child = tmp_path / "child"
    own = {name: given[name] for name in ("data_dir", "tmp_dir", "train_steps")}
    t2tflow("run", *options(own), f"--init-from={out}", f"--output-dir={child}", "--hparams=a=1")
    t2tflow("evaluate", f"--output-dir={child}")

    config = json.loads((child / "t2tflow" / "settings.json").read_text())["config"]
    expected = {
        "model": "parent",
        "train_steps": "user",
        "eval_steps": "automatic",
        "hparams.a": "user",
    }
    assert config["sources"].items() >= expected.items() and config["hparams"]["a"] == "1"
    lines = t2tflow("config", child).stdout.splitlines()
    assert {f"model: {given['model']}  # parent", "eval_steps: 100  # automatic"} <= set(lines)
    assert f"train_steps: {given['train_steps']}" in lines
    row = f"<td>model</td><td>{given['model']}</td><td>parent</td>"
    assert row in (child / "report.html").read_text()


def test_a_sweeps_sources_do_not_depend_on_which_trial_won(given, out):
    swept = flows.sweep(**given, grid=["quality=0.1,0.9"])
    assert "eval_steps: 100  # automatic" in t2tflow("config", out).stdout.splitlines()
    stopped = t2tflow("config", swept.trials[1].output_dir).stdout.splitlines()
    assert "no_export: true  # automatic" in stopped


def test_values_that_a_group_sets_are_automatic(given, out, data, tmp_path):
    def sources_of(run):
        return json.loads(Path(run, "t2tflow", "settings.json").read_text())["config"]["sources"]

    swept = flows.sweep(**given, grid=["quality=0.9,0.1"], eval_steps=7)
    winner, stopped = (sources_of(trial.output_dir) for trial in swept.trials)
    names = ("train_steps", "eval_steps")
    assert [winner[name] for name in names] == ["user", "user"]
    assert [stopped[name] for name in (*names, "no_bleu")] == ["automatic"] * 3
    assert "checkpoint_steps: 1000  # automatic" in t2tflow("config", out).stdout.splitlines()

    nightly = given | {"output_dir": str(tmp_path / "nightly"), "warm_start": True}
    flows.retrain(**nightly)
    data.write_text("0.6")
    assert sources_of(flows.retrain(**nightly).output_dir)["init_from"] == "automatic"
