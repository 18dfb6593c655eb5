"""Tests of models whose output is a vector or a number, and of extra input features."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from browser import opened
from helpers import FIXTURES, t2tflow
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.http_server import served
from t2tflow import flows
from t2tflow._inference.engines.saved_graphs import SavedGraphs
from t2tflow._inference.engines.tensorflow_engine import serialize_features
from t2tflow._inference.predictions import format_vector
from t2tflow._records.exports import MANIFEST, write_checksums
from t2tflow._records.run_dir import ExportDone, RunDir
from t2tflow._storage import files_under
from t2tflow._storage.digests import fingerprint_files
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.serving import Predictor
from t2tflow.tasks import open_run, predict

TEXTS = ["one", "two", "a much longer text than the others", "", "six"]


def train(home, problem, model):
    return flows.pipeline(
        t2t_usr_dir=str(FIXTURES / "own_ways"),
        problem=problem,
        model=model,
        hparams_set="pooled_small",
        data_dir=str(home / "data"),
        output_dir=str(home / "out"),
        train_steps=2,
        eval_steps=1,
    )


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    return train(tmp_path_factory.mktemp("towers"), "numerals_with_sides", "two_towers")


def from_graph(export, texts, side):
    """Return what the export's own graph gives for one batch, which it pads."""
    graph = SavedGraphs(Path(export), 0, trust_code=False).load_serving()
    ids = [[*(byte + 2 for byte in text.encode()), 1] for text in texts]
    examples = [serialize_features({"inputs": each, "is_document": [side]}) for each in ids]
    return graph(("outputs",), {"input": examples})["outputs"]


@pytest.fixture(scope="module")
def alone(towers):
    """Hold, for each side, the vector that each text gets in a batch of its own."""
    return [
        np.vstack([from_graph(towers.export_dir, [text], side) for text in TEXTS])
        for side in (0, 1)
    ]


def is_close(found, expected):
    return np.shape(found) == expected.shape and np.allclose(found, expected, atol=1e-6)


def test_a_predictor_gives_each_text_its_own_vector_from_either_encoder(towers, alone):
    assert not towers.warnings and not is_close(*alone)
    assert not is_close(from_graph(towers.export_dir, TEXTS, 0), alone[0])

    queries = Predictor(towers.output_dir)
    documents = queries.with_features({"is_document": np.int64(1)})
    assert is_close(documents.embed(TEXTS), alone[1]) and is_close(queries.embed(TEXTS), alone[0])
    assert queries.embed(TEXTS).dtype == np.float32 and not len(queries.embed([]))


def test_the_command_prints_the_same_vectors_as_json_arrays(towers, alone):
    stdin = "".join(f"{text}\n" for text in TEXTS)
    plain = t2tflow("predict", towers.output_dir, stdin=stdin).stdout.splitlines()
    assert is_close(list(map(json.loads, plain)), alone[0])
    words = ["predict", towers.output_dir, "--json", "--feature", "is_document=1"]
    records = map(json.loads, t2tflow(*words, stdin=stdin).stdout.splitlines())
    assert is_close([record["answer"] for record in records], alone[1])


def test_the_server_keeps_the_features_of_concurrent_requests_apart(towers, alone):
    with served(towers.output_dir, "--feature=is_document=1") as server:

        def ask(side):
            return server.predict(TEXTS, features={"is_document": side}).json()["predictions"]

        sides = [0, 1] * 20
        with ThreadPoolExecutor(10) as pool:
            assert all(map(is_close, pool.map(ask, sides), (alone[side] for side in sides)))
        assert is_close(server.predict(TEXTS).json()["predictions"], alone[1])
        assert server.predict(TEXTS, features={"is_document": [0, 1]}).status_code == 400
        assert server.predict(TEXTS, n_best=2).status_code == 400

        status = server.client.get("/v1/models/model").json()
        assert status["gives"] == "vector"
        assert status["features"] == {"is_document": {"dtype": "int64", "count": 1}}
        with opened(server.url) as page:
            page.get_by_label("is_document").fill("0")
            page.get_by_label("Input").fill(TEXTS[0])
            page.get_by_role("button").click()
            shown = json.loads(f"[{page.locator('#predictions td').first.inner_text()}]")
        assert shown == pytest.approx(alone[0][0], rel=1e-3)


def test_the_predict_task_keeps_the_vectors_of_each_side(towers, alone, tmp_path):
    (file := tmp_path / "texts").write_text("\n".join(TEXTS))
    params = Params(output_dir=tmp_path / "out")
    with open_run(params, stages=["predict"]) as run:
        for side in (0, 1):
            found = predict(run, towers.export_dir, file, features={"is_document": side})
            lines = Path(found.path).read_text().splitlines()
            assert is_close(list(map(json.loads, lines)), alone[side])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model: model.with_features({"is_documnet": 1}), "Did you mean is_document"),
        (lambda model: model.with_features({"is_document": 0.5}), "one whole number"),
        (lambda model: model.with_features({"is_document": 2**63}), "one whole number"),
        (lambda model: model.with_features({"is_document": "1,0"}), "one whole number"),
        (lambda model: model.with_features({"is_document": None}), "one whole number"),
        (lambda model: model.candidates(["one"], 2), "one vector for each input"),
        (lambda model: model.score(["one"], ["1"]), "gives vectors"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(towers, use, message):
    with pytest.raises(InputError, match=message):
        use(Predictor(towers.export_dir))


def test_a_model_of_text_has_no_vectors_and_no_features(exported):
    with pytest.raises(InputError, match="no vector"):
        Predictor(exported.export).embed(["one"])
    with pytest.raises(InputError, match="takes no features"):
        Predictor(exported.export).with_features({"side": 1})


def test_a_format_2_export_of_vectors_is_replaced_on_request(towers, alone, tmp_path):
    run = RunDir(shutil.copytree(towers.output_dir, tmp_path / "out"))
    (export,) = run.exports.iterdir()
    manifest = json.loads((export / MANIFEST).read_text())
    del manifest["why_no_interface"]
    (export / MANIFEST).write_text(json.dumps(manifest | {"format_version": 2, "interface": None}))
    write_checksums(export)
    files = fingerprint_files(export, files_under(export))
    run.write(run.read(ExportDone).model_copy(update={"files": files}))

    with pytest.raises(InputError, match="`t2tflow export`"):
        Predictor(run.path)
    flows.export(output_dir=str(run.path))
    assert is_close(Predictor(run.path).embed(TEXTS), alone[0])


@pytest.mark.slow
def test_a_regression_gives_one_column_and_needs_no_trust(tmp_path):
    result = train(tmp_path, "lengths", "measuring")
    assert Predictor(result.export_dir).embed(TEXTS).tolist() == [[len(t) + 1] for t in TEXTS]


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_a_vector_survives_being_written_as_text(values):
    assert np.array(json.loads(format_vector(values)), np.float32).tolist() == values
