"""Tests of how back-translation and distillation are planned, and of what they refuse."""

import ast
import inspect

import pytest
from helpers import t2tflow
from saving import as_csv, saved
from toy_language import make_pairs

from t2tflow import flows, params, results, tasks
from t2tflow._config.no_code_tasks.generation import student_hparams
from t2tflow._config.recipe import UserData
from t2tflow._data.sides import resembled_side
from t2tflow._records.run_dir import RunDir
from t2tflow._run.planning.chains import plan_chain, plan_final_run, plan_helper_run
from t2tflow._run.planning.plan import STAGES
from t2tflow.params import BackTranslateParams


@pytest.fixture
def given(tmp_path):
    pairs = as_csv([("source", "target"), *make_pairs(60)])
    return {
        "train_data": saved(tmp_path / "pairs.csv", pairs),
        "monolingual": saved(tmp_path / "text.de", "Ein hund.\n"),
        "data_dir": tmp_path / "data",
        "output_dir": tmp_path / "out",
    }


@pytest.mark.parametrize("flow", [flows.back_translate, flows.distill, flows.retrain])
def test_the_flows_that_users_copy_fit_a_screen_and_use_public_names_alone(flow):
    body = inspect.unwrap(flow.fn)
    (function,) = ast.parse(inspect.getsource(body)).body
    code = [node for statement in function.body for node in ast.walk(statement)]
    public = {*tasks.__all__, *params.__all__, *results.__all__}

    assert len(inspect.getsource(body).splitlines()) <= 25
    assert {n.id for n in code if isinstance(n, ast.Name)} & body.__globals__.keys() <= public
    assert not [n.attr for n in code if isinstance(n, ast.Attribute) and n.attr.startswith("_")]


def test_a_helper_run_has_a_share_of_the_budget_and_is_never_served(given, tmp_path):
    extra = {"time_budget": "10m", "serving_dir": tmp_path / "serving", "quantize": "int8"}
    chain = plan_chain(BackTranslateParams(**given, **extra))
    helper = plan_helper_run(chain, RunDir(tmp_path / "out/reverse"), STAGES, {"reverse": True})

    assert (helper.recipe.time_budget, helper.recipe.own_data.reverse) == ("3m", True)
    assert "gate" not in helper.stages and helper.params.quantize is None
    final = plan_final_run(chain, {})
    assert "gate" in final.stages and final.recipe.time_budget == "10m"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"monolingual": None}, "--monolingual is missing"),
        ({"monolingual": "nowhere.de"}, "nowhere.de does not exist"),
        ({"monolingual": "empty.de"}, "empty.de"),
        ({"monolingual": "text.en"}, "text.en is in the language of the inputs"),
        ({"time_budget": "2m"}, "too short to train two models"),
        ({"task": "classify"}, "trains a translator, but the data suits classify"),
        ({"train_data": None, "problem": "image_mnist"}, "--problem does not apply"),
        ({"teacher": "out"}, "Use `t2tflow distill`"),
    ],
)
@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_back_translation_refuses_before_anything_is_written(
    given, tmp_path, monkeypatch, changes, message, dry_run
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.de").write_text("")
    (tmp_path / "text.en").write_text("\n".join(source for source, _ in make_pairs(90)[60:]))
    words = [f"--{name}={value}" for name, value in (given | changes).items() if value]
    assert message in t2tflow("back-translate", *words, *dry_run, status=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("teacher", "width", "encoder_layers"),
    [
        ({"hidden_size": 128, "num_hidden_layers": 2, "num_encoder_layers": 0}, 128, 2),
        ({"hidden_size": 512, "num_hidden_layers": 6}, 256, 6),
        ({"hidden_size": 600, "num_hidden_layers": 2, "num_encoder_layers": 4}, 288, 4),
        ({"hidden_size": 48, "num_hidden_layers": 1}, 48, 1),
    ],
)
def test_a_student_is_half_as_wide_and_has_one_decoder_layer(teacher, width, encoder_layers):
    assert student_hparams(teacher) == {
        "hidden_size": width,
        "filter_size": 4 * width,
        "num_encoder_layers": encoder_layers,
        "num_decoder_layers": 1,
    }


def test_a_students_filter_is_no_larger_than_its_teachers():
    assert student_hparams({"hidden_size": 48, "filter_size": 96})["filter_size"] == 96


def test_a_text_resembles_a_side_only_where_the_sides_differ_in_language():
    pairs = make_pairs(400)
    sources, targets = zip(*pairs[300:], strict=True)
    assert resembled_side(sources, pairs[:300]) == "inputs"
    assert resembled_side(targets, pairs[:300]) == "targets"
    assert resembled_side(sources + targets, pairs[:300]) is None
    assert resembled_side(sources, [(text, text.upper()) for text, _ in pairs]) is None
    assert resembled_side([], pairs) is resembled_side(sources, []) is None


def test_synthetic_pairs_get_their_share_of_what_is_not_replayed(tmp_path):
    data = UserData(
        train_data=[tmp_path] * 2,
        train_weights=[3, 1],
        synthetic_data=[tmp_path],
        synthetic_share=0.75,
        replay=0.5,
    )
    assert data.corpus_weights(replays=False) == [3, 1, 12]
    assert data.corpus_weights(replays=True) == [3, 1, 12, 16]
