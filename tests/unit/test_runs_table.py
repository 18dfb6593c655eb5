"""Tests for `t2tflow runs` on the runs, sweep and retraining history of the first release."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
from browser import chart_titles, opened
from helpers import FIXTURES, as_json, contents, t2tflow
from hypothesis import given
from hypothesis import strategies as st
from releases import FORMAT_1, FORMAT_2, edit

from t2tflow._config.metrics import is_flattering
from t2tflow._records.run_dir import RunDir
from t2tflow._records.run_files import move_run_aside
from t2tflow._reports.runs_table import RunSettings, differing_settings
from t2tflow._storage.files import copy_tree

TRIAL = "sweep/trials/t2tflow_classify+dropout="


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return FORMAT_1.unpack(tmp_path_factory.mktemp("stored"), as_if_made_there=True)


@pytest.fixture
def copies(stored, tmp_path):
    def copy(*names):
        return [shutil.copytree(stored / "classifier", tmp_path / name) for name in names]

    return copy


def listed(root, *options):
    rows = as_json("runs", root, *options)
    return {row["output_dir"].removeprefix(f"{root}/"): row for row in rows}


def set_result(run, **values):
    edit(run / "t2tflow/status.json", lambda status: status["result"].update(values))


def test_runs_and_trials_are_listed_with_their_stored_results_and_left_unchanged(stored):
    before = contents(stored)
    rows = listed(stored)
    assert contents(stored) == before and len(rows) == 6
    for name in ("classifier", "translator"):
        printed = json.loads((stored / f"{name}.json").read_text())
        printed["metrics"] = {k: v for k, v in printed["metrics"].items() if not is_flattering(k)}
        assert all(rows[name][key] == printed[key] for key in ("status", "global_step", "metrics"))
    trials = json.loads((stored / "sweep.json").read_text())["trials"]
    assert {t["status"] for t in trials} == {"succeeded", "stopped_early"}
    for trial in trials:
        row = rows[f"sweep/trials/{trial['name']}"]
        assert (row["status"], row["group"]) == (trial["status"], str(stored / "sweep"))


def test_only_the_settings_that_differ_are_shown(stored):
    trials = listed(stored / "sweep").values()
    assert [row["settings"]["hparams.dropout"] for row in trials] == [0.1, 0.5]
    assert not {"model", "seed", "train_data"} & next(iter(trials))["settings"].keys()
    # Both runs read a file of the same name, but with different examples.
    first, second = (row["settings"] for row in listed(stored / "series").values())
    assert first["train_digest"] != second["train_digest"] and "train_data" not in first
    assert "train_digest" not in as_json("runs", stored / "classifier", stored / "sweep")[0]


@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, True, "1", [1]]))))
def test_a_setting_is_shown_exactly_if_two_runs_differ_in_it(runs):
    empty = {"hparams": {}, "changed_hparams": [], "digests": {}}
    shown = differing_settings([RunSettings(values=values, **empty) for values in runs])
    for name in "abc":
        differs = len({repr(values.get(name)) for values in runs}) > 1
        assert [name in row for row in shown] == [differs] * len(runs)


def test_sort_puts_the_best_run_first_and_unscored_runs_last(copies, tmp_path):
    for run, value in zip(copies("r1", "r2", "r10", "r3"), (0.2, 0.9, 0.5, None), strict=True):
        set_result(run, metrics={"accuracy": value, "loss": value, "odd": 1} if value else {})
    assert list(listed(tmp_path)) == ["r1", "r2", "r3", "r10"]
    assert list(listed(tmp_path, "--sort=accuracy")) == ["r2", "r10", "r1", "r3"]
    assert list(listed(tmp_path, "--sort=loss")) == ["r1", "r10", "r2", "r3"]
    assert "Did you mean accuracy" in t2tflow("runs", tmp_path, "--sort=acuracy", status=2).stderr
    assert "max:odd" in t2tflow("runs", tmp_path, "--sort=odd", status=2).stderr
    lines = t2tflow("runs", tmp_path, "--sort=accuracy").stdout.splitlines()
    assert lines[1].split() == ["r2", "succeeded", "60", "0.9", "0.9"]


def test_sorting_runs_evaluated_on_different_data_warns(stored):
    assert "t2tflow score" in t2tflow("runs", stored / "series", "--sort=accuracy").stderr
    assert t2tflow("runs", stored / "sweep", "--sort=accuracy").stderr == ""


def test_damaged_runs_are_listed_with_the_cause(stored, copies, tmp_path):
    damages = {
        "status.json is damaged": lambda run: (run / "t2tflow/status.json").write_text("{"),
        "status.json is missing": lambda run: (run / "t2tflow/status.json").unlink(),
        "settings.json is damaged": lambda run: (run / "t2tflow/settings.json").write_text("[]"),
        "curve.json is damaged": lambda run: (run / "t2tflow/curve.json").write_bytes(b"\xff"),
        "step 60 is gone": lambda run: (run / "model.ckpt-60.index").unlink(),
        "Its export": lambda run: shutil.rmtree(run / "export"),
        "newer t2tflow": lambda run: edit(
            run / "t2tflow/status.json", lambda status: status.update(format_version=99)
        ),
    }
    for run, damage in zip(copies(*damages), damages.values(), strict=True):
        damage(run)
    copies("sound")
    sweep = shutil.copytree(stored / "sweep", tmp_path / "sweep")
    (sweep / "t2tflow/sweep-status.json").write_text("")
    rows = listed(tmp_path)
    for cause in damages:
        assert rows[cause]["status"] == "damaged" and cause in rows[cause]["error"]
    assert (rows["sound"]["status"], rows["sweep"]["status"]) == ("succeeded", "damaged")
    assert rows[f"{TRIAL}0.1"]["metrics"]
    assert "step 60 is gone." in t2tflow("runs", tmp_path).stdout


def test_a_run_is_running_only_while_its_lock_is_held(copies, tmp_path):
    (run,) = copies("run")
    set_result(run, status="running")
    with RunDir(run).locked():
        assert listed(tmp_path)["run"]["status"] == "running"
    assert "killed" in listed(tmp_path)["run"]["error"]


def test_runs_are_listed_once_and_previous_runs_only_on_request(copies, tmp_path):
    run, _ = copies("a/run", "a/run/nested")
    (tmp_path / "a" / "latest").symlink_to(run)
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    shutil.copytree(FIXTURES / "tf1_run" / "model", tmp_path / "plain")
    (restarted,) = copies("restarted")
    aside = move_run_aside(RunDir(restarted))
    shutil.copytree(aside / "t2tflow", restarted / "t2tflow", dirs_exist_ok=True)
    rows = listed(tmp_path)
    assert list(rows) == ["a/run", "a/run/nested", "plain", "restarted"]
    assert (rows["plain"]["status"], rows["plain"]["global_step"]) == ("not_adopted", 400)
    assert len(as_json("runs", tmp_path / "a", tmp_path / "a" / "run")) == 4
    assert str(aside) in t2tflow("runs", tmp_path).stderr
    assert listed(restarted / "previous")[aside.name]["status"] == "succeeded"


def test_empty_directory_lists_no_runs_and_a_missing_one_is_an_error(tmp_path):
    assert as_json("runs", tmp_path) == []
    assert "does not exist" in t2tflow("runs", tmp_path / "none", status=2).stderr


def test_csv_keeps_text_from_becoming_a_formula(copies, tmp_path):
    for run, flag in zip(copies("a", "b"), ("=1+1", "größer"), strict=True):
        flags = {"flags": {"note": flag}}
        edit(run / "t2tflow/settings.json", lambda s, flags=flags: s["recipe"].update(flags))
    text = t2tflow("runs", tmp_path, "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [row["t2t_flag.note"] for row in rows] == ["'=1+1", "größer"]
    assert (
        float(rows[0]["neg_log_perplexity"])
        == listed(tmp_path)["a"]["metrics"]["neg_log_perplexity"]
    )


def test_a_bucket_gives_the_same_rows(stored, any_bucket):
    def facts(root):
        keys = ("status", "global_step", "metrics", "settings")
        return {name: [row[key] for key in keys] for name, row in listed(root).items()}

    copy_tree(stored / "sweep", any_bucket / "week" / "sweep")
    in_bucket = facts(any_bucket / "week" / "sweep")
    assert in_bucket == facts(stored / "sweep") and len(listed(any_bucket)) == 2


def test_listing_runs_loads_neither_tensorflow_nor_prefect(stored):
    script = (
        "import sys; from t2tflow import _cli; _cli.run_command(_cli.parse, sys.argv[1:]);"
        "print({'tensorflow', 'prefect', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, "runs", stored]
    printed = subprocess.check_output(command, text=True, timeout=100)
    assert "translator" in printed and printed.endswith("set()\n")


def test_html_page_renders_in_chromium_and_highlights_a_selected_run(stored, copies, tmp_path):
    odd = "<img src=x onerror=alert(1)>"
    _, broken = copies(odd, "broken")
    (broken / "t2tflow/status.json").write_text("")
    file, places = tmp_path / "runs.html", (stored / "sweep", tmp_path)
    file.write_text("mine")
    assert "Give another path" in t2tflow("runs", *places, f"--html={file}", status=2).stderr
    file.unlink()
    for _ in range(2):
        t2tflow("runs", *places, f"--html={file}")
    with opened(file) as page:
        assert {"Training loss", "Evaluation: accuracy"} <= set(chart_titles(page))
        rows = page.locator(".runs tr[id]")
        assert rows.count() == 4 and rows.filter(has_text=odd).count() == 1
        assert rows.filter(has_text="broken").locator(".badge").inner_text() == "damaged"
        curves = page.locator("svg[aria-label='Training loss'] g[id*='-run-']")

        def bright():
            return curves.evaluate_all("all => all.filter(g => getComputedStyle(g).opacity == 1)")

        assert len(bright()) == 4
        rows.filter(has_text="sweep").first.locator("input").check()
        assert len(bright()) == 1


def test_html_page_keeps_tasks_apart_and_sorts_by_a_heading(tmp_path):
    stored = FORMAT_2.unpack(tmp_path / "stored", as_if_made_there=True)
    shutil.copytree(stored / "translator", stored / "again")
    places = [stored / name for name in ("classifier", "translator", "again", "child", "sweep")]
    listed = json.loads(t2tflow("runs", *places, "--json", f"--html={tmp_path}/runs.html").stdout)
    with opened(tmp_path / "runs.html") as page:
        sections = {
            section.locator("h2").inner_text(): section for section in page.locator("section").all()
        }
        assert "Validation accuracy of tokens" not in chart_titles(sections["classify"])
        assert sections["classify"].locator("th", has_text="BLEU").count() == 0
        rows = sections["translate"].locator("tr[id]").all()

        def sorted_by(heading):
            sections["translate"].locator("th", has_text=heading).click()
            shown = sorted(rows, key=lambda row: row.bounding_box()["y"])
            return [row.locator("label").inner_text() for row in shown]

        by_bleu, by_name = sorted_by("BLEU"), sorted_by("run")
    bleu = {run["output_dir"]: run["metrics"].get("bleu", -1) for run in listed}
    scores = [bleu[str(stored / name)] for name in by_bleu]
    assert scores == sorted(scores, reverse=True)
    assert by_name == sorted(by_name) != by_bleu
