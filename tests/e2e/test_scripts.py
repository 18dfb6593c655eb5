"""Tests of unsegmented text and long outputs, from user data to every prediction API."""

import json
from pathlib import Path

import pytest
from helpers import from_serving_text
from saving import as_csv, saved
from unspaced import sentences

from t2tflow import flows
from t2tflow._records.exports import find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor

ENGINES = ("ctranslate2", "tensorflow")
SMALL = {
    "hparams": "hidden_size=32,filter_size=64,num_hidden_layers=1,batch_size=384,"
    "symbol_modality_num_shards=1,learning_rate_warmup_steps=50,learning_rate_constant=0.4",
    "seed": 1,
}


@pytest.fixture
def places(tmp_path, out):
    return {"data_dir": str(tmp_path / "data"), "output_dir": str(out)}


@pytest.mark.slow
def test_a_translator_learns_chinese_and_outputs_far_longer_than_inputs(tmp_path, places, out):
    long = " ".join(f"w{n}" for n in range(110))
    pairs = list(zip(sentences("English"), sentences("Chinese"), strict=True))
    rows = [("source", "target"), *pairs[:850], *((f"count {n}", long) for n in range(40))]
    given = SMALL | {"train_data": str(saved(tmp_path / "a.csv", as_csv(rows)))}
    test = str(saved(tmp_path / "test.csv", as_csv([rows[0], *pairs[850:]])))
    result = flows.pipeline(**places, **given, eval_data=test, train_steps=400)
    assert result.metrics["bleu"] > 90 and "|tok:zh|" in result.signatures["bleu"]
    assert result.signatures["bleu"] in Path(result.report).read_text() and not result.warnings
    assert find_export(out)[1].decode_hparams["extra_length"] == 135
    inputs = ["count 7", *(english for english, _ in pairs[850:855])]
    fast, slow = ([c[0] for c in Predictor(out, e).candidates(inputs, 1)] for e in ENGINES)
    texts = [found.text for found in fast]
    assert texts[0] == long and not any(found.cut for found in fast + slow)
    assert from_serving_text(result.export_dir, inputs) == [texts] == [[c.text for c in slow]]

    # Rewrite the stored evaluation as the first release would have written it.
    record = out / "t2tflow" / "evaluate.json"
    stored = json.loads(record.read_text())
    stored["format_version"] = 1
    stored["scores"] |= {"signatures": {}, "metrics": {"bleu": 0}}
    record.write_text(json.dumps(stored))
    assert flows.evaluate(**places).metrics["bleu"] == result.metrics["bleu"]

    other = str(saved(tmp_path / "b.csv", as_csv(rows[:300])))
    child = places | {"output_dir": str(tmp_path / "child"), "train_data": other}
    for parent in (out, result.checkpoint, f"{result.export_dir}/variables/variables"):
        with pytest.raises(InputError, match="was trained with another vocabulary"):
            flows.pipeline(**SMALL, **child, t2t_flag=[f"warm_start_from={parent}"])


def test_a_language_model_continues_a_japanese_prompt_mid_clause(tmp_path, places, out):
    lines = [text for text in sentences("Japanese") if "ゆっくり歩" in text or "静かに眠" in text]
    file = str(saved(tmp_path / "a.txt", "\n".join(lines)))
    result = flows.pipeline(**places, **SMALL, train_data=file, train_steps=150)
    prompts, rests = ["犬は庭でゆっ", "パンダは木の下で静かに眠"], ["くり歩きます。", "ります。"]
    for engine in ENGINES:
        model = Predictor(out, engine)
        assert model.predict(prompts) == rests and min(model.score(prompts, rests)) > -2
    assert from_serving_text(result.export_dir, prompts) == [rests]


def test_a_classifier_learns_from_unsegmented_chinese(tmp_path, places):
    labels = ("asleep" if "sleeps" in text else "awake" for text in sentences("English"))
    rows = [("text", "label"), *zip(sentences("Chinese"), labels, strict=True)]
    file = str(saved(tmp_path / "a.csv", as_csv(rows)))
    result = flows.pipeline(**places, train_data=file, train_steps=100, no_export=True)
    assert result.metrics["macro_f1"] > 0.98
