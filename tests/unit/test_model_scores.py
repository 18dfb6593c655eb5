"""The scores that the server shows are those of the very model that it serves."""

import shutil

import pytest
from releases import FORMAT_2

from t2tflow._records.model_scores import find_scores
from t2tflow._records.resolver import find_origin_export, find_promotion, resolve_model
from t2tflow._records.run_dir import RunDir, Status


@pytest.fixture
def stored(tmp_path):
    return FORMAT_2.unpack(tmp_path, as_if_made_there=True)


def values(export):
    return {score.metric: score.value for score in find_scores(export)}


def test_an_export_has_its_runs_scores_and_another_export_of_that_run_has_none(stored):
    export = resolve_model(stored / "translator")
    metrics = RunDir(stored / "translator").read(Status).result.metrics
    assert values(export) == {"BLEU": metrics["bleu"], "chrF": metrics["chrf"]}
    assert values(shutil.copytree(export, export.with_name("1"))) == {}
    assert values(shutil.copytree(export, stored / "copy")) == {}


def test_a_served_model_has_its_runs_scores_or_else_the_gates(stored):
    served = resolve_model(stored / "serving")
    origin = find_origin_export(served)
    assert values(served) == values(origin) != {}

    shutil.rmtree(origin.parents[1])
    ((metric, value),) = values(served).items()
    assert "at the gate" in metric and value == find_promotion(served).gate.score
