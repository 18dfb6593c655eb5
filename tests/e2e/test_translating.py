"""Tests of a really trained translator on real text, through every interface."""

import json

import pytest
from browser import opened
from helpers import as_json, from_serving_text, t2tflow
from saving import as_csv, saved
from toy_language import make_pairs

from benchmarks.http_server import served
from t2tflow import flows
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._records.text_profile import TextProfile
from t2tflow.errors import InputError
from t2tflow.serving import PredictionWarning, Predictor

HPARAMS = (
    "hidden_size=48,filter_size=96,num_heads=4,num_hidden_layers=1,batch_size=768,"
    "symbol_modality_num_shards=1,batch_shuffle_size=16,layer_prepostprocess_dropout=0.0,"
    "attention_dropout=0.0,relu_dropout=0.0,learning_rate_warmup_steps=80,"
    "learning_rate_constant=0.4"
)
REAL_TEXT = {
    " The dog sees hats.  One bird likes boats.\r\n\nEvery farmer paints chairs.\n": (
        " Der hund sieht hüte.  Ein vogel mag boote.\r\n\nJeder bauer malt stühle.\n"
    ),
    "THE RED DOG SEES HATS.": "DER ROTE HUND SIEHT HÜTE.",
    "The Red Dog Sees Hats.": "Der Rote Hund Sieht Hüte.",
    "The {animal} sees hats. 🐕": "Der {animal} sieht hüte. 🐕",
    "The red <b>dog</b> sees hats.": "Der rote <b>hund</b> sieht hüte.",
}
RUSSIAN = "Собака бежит."


def options(folder, pairs):
    return {
        "train_data": str(saved(folder / "pairs.csv", as_csv([("source", "target"), *pairs]))),
        "data_dir": str(folder / "data"),
        "output_dir": str(folder / "out"),
        "eval_steps": 2,
        "seed": 1,
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    given = options(tmp_path_factory.mktemp("translator"), make_pairs(6000))
    return flows.pipeline(
        **given, hparams=HPARAMS, vocab_size=512, train_steps=500, deterministic=True
    )


@pytest.fixture
def glossary(tmp_path):
    return saved(tmp_path / "terms.csv", "English,German\ndog,Köter\n")


@pytest.mark.parametrize("engine", ["ctranslate2", "tensorflow"])
def test_each_engine_translates_real_text(run, glossary, engine):
    best = [each[0] for each in Predictor(run.export_dir, engine).candidates(list(REAL_TEXT), 1)]
    assert [(each.text, each.warnings) for each in best] == [(t, []) for t in REAL_TEXT.values()]
    with_terms = Predictor(run.export_dir, engine, glossary=glossary)
    assert with_terms.predict(["The red dog sees hats."]) == ["Der rote Köter sieht hüte."]


def test_every_interface_gives_the_warnings(run, glossary):
    with pytest.warns(PredictionWarning, match="Prediction 2 kept words as they were"):
        Predictor(run.export_dir).predict(["The dog sees hats.", RUSSIAN])

    lines = f"The dog sees hats.\r\n{RUSSIAN}\n"
    done = t2tflow("predict", run.export_dir, "--json", f"--glossary={glossary}", stdin=lines)
    fine, flagged = map(json.loads, done.stdout.splitlines())
    assert fine["answer"] == "Der Köter sieht hüte." and "warnings" not in fine
    assert "does not know their letters" in flagged["warnings"][0] and "line 2" in done.stderr

    with served(run.export_dir, f"--glossary={glossary}") as server:
        response = server.predict(["The dog sees hats. " * 500, RUSSIAN]).json()
        assert response["predictions"] == ["Der Köter sieht hüte. " * 500, RUSSIAN]
        assert response["warnings"] == [[], flagged["warnings"]]
        assert server.metric('t2tflow_prediction_warnings_total{kind="unknown_script"}') == 1
        assert server.predict(["The dog sees hats. " * 5000]).status_code == 400


def test_a_message_keeps_its_line_break_but_a_spreadsheets_cell_loses_stray_spaces(run, tmp_path):
    catalogue = saved(tmp_path / "de.po", 'msgid "The dog sees hats.\\n"\nmsgstr ""\n')
    table = saved(tmp_path / "a.csv", "id,source\n1,The dog sees hats. \n")
    answers = [as_json("predict", run.export_dir, f"--input={each}") for each in (catalogue, table)]
    assert [each["answer"] for each in answers] == [
        "Der hund sieht hüte.\n",
        "Der hund sieht hüte.",
    ]


def test_raw_inputs_get_what_tf_serving_gives(run, glossary):
    texts = list(REAL_TEXT)
    raw = [
        c[0].text for c in Predictor(run.export_dir, "tensorflow", raw=True).candidates(texts, 1)
    ]
    assert from_serving_text(run.export_dir, texts) == [raw]
    assert set(raw).isdisjoint(REAL_TEXT.values())
    with pytest.raises(InputError, match="cannot be applied to raw"):
        Predictor(run.export_dir, raw=True, glossary=glossary)


@pytest.mark.slow
def test_the_report_shows_how_the_model_does_on_real_text(run):
    with opened(run.report) as page:
        rows = [row.locator("td").all_inner_texts() for row in page.locator("#real-text tr").all()]
    assert [row[0].split()[0] for row in rows[1:]] == ["five", "in", "with", "with"]
    assert rows[1][2] == rows[1][3] and rows[3][4] == rows[4][4] == "100.0%"


@pytest.mark.slow
def test_a_child_handles_real_text_like_its_parent(run, tmp_path):
    given = options(tmp_path, make_pairs(6400)[6000:])
    child = flows.pipeline(**given, init_from=run.export_dir, train_steps=5)
    assert Predictor(child.export_dir).predict(list(REAL_TEXT)) == list(REAL_TEXT.values())
    assert child.parent.new_data.parent["bleu"] > 90


@pytest.mark.slow
def test_a_run_without_markers_or_a_profile_gains_the_rest_on_export(tmp_path, monkeypatch):
    earlier = TRANSLATE.defaults.model_copy(update={"teaches_spans": False})
    monkeypatch.setitem(vars(TRANSLATE), "defaults", earlier)
    given = options(tmp_path, make_pairs(3000))
    flows.datagen(**{name: given[name] for name in ("train_data", "data_dir")}, vocab_size=512)
    (tmp_path / "data" / TextProfile.file_name).unlink()
    (record,) = (tmp_path / "data/t2tflow/datasets").iterdir()
    stored = json.loads(record.read_text())
    del stored["files"][TextProfile.file_name]
    record.write_text(json.dumps(stored))
    flows.train(**given, hparams=HPARAMS, vocab_size=512, train_steps=250)
    monkeypatch.undo()

    exported = as_json("export", f"--output-dir={given['output_dir']}")["export_dir"]
    best = [each[0] for each in Predictor(exported).candidates(list(REAL_TEXT), 1)]
    assert [each.text for each in best[:3]] == list(REAL_TEXT.values())[:3]
    assert best[4].text == "Der rote <b>hund</b> sieht hüte."
    assert "{animal}" in best[3].text and "put back by rule" in best[3].warnings[0]
