"""A real embedding model, its index, and the three ways to search it."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from browser import opened
from helpers import as_json, t2tflow
from made_up_search import DOCUMENTS, QUERIES, TRAINING
from saving import as_csv, saved

from benchmarks.harness import wait_for
from benchmarks.http_server import served
from t2tflow import flows, tasks
from t2tflow._records import lock
from t2tflow._storage import parse_location
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.serving import Predictor

SEARCH = "/v1/models/model:search"
MARKUP = "<img src=x onerror=alert(1)>"


def train(home, seed):
    return flows.pipeline(
        task="embed",
        train_data=str(saved(home / "pairs.csv", as_csv([("query", "document"), *TRAINING]))),
        data_dir=str(home / "data"),
        output_dir=str(home / f"out-{seed}"),
        hparams="hidden_size=64,num_buckets=4096",
        train_steps=60,
        seed=seed,
    )


def index(model, texts, directory, home):
    collection = saved(home / "texts.csv", as_csv([("id", "document"), *enumerate(texts)]))
    return as_json("index", model, "--input", collection, "--output", directory)["index"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, warm_start, shared_api):
    return train(tmp_path_factory.mktemp("embedder"), seed=1)


@pytest.fixture(scope="module")
def indexed(trained, tmp_path_factory):
    """An index whose first row is blank, and whose last row is markup."""
    home = tmp_path_factory.mktemp("indexed")
    index(trained.export_dir, ["", *DOCUMENTS, MARKUP], home / "index", home)
    return home / "index"


def test_a_model_learns_what_keywords_cannot_find(trained):
    assert trained.metrics["mrr"] > 0.9 and trained.metrics["recall_at_10"] > 0.95
    with opened(trained.report) as page:
        assert page.locator(".figures dt").first.inner_text() == "MRR"
        assert "BM25" in page.locator("#baselines").inner_text()


def test_all_interfaces_give_the_exact_neighbours_with_their_rows(trained, indexed):
    model = Predictor(trained.export_dir)
    texts = [*DOCUMENTS, MARKUP]
    similarities = model.embed(QUERIES[:5]) @ model.embed(texts, side="document").T
    hits = Predictor(indexed).search([*QUERIES[:5], " "], k=3)
    assert hits.pop() == []
    for found, scores in zip(hits, similarities, strict=True):
        best = np.argsort(-scores)[:3]
        assert [(hit.row, hit.text) for hit in found] == [(n + 1, texts[n]) for n in best]
        assert [hit.score for hit in found] == pytest.approx(scores[best], abs=1e-5)

    expected = [[hit._asdict() for hit in found] for found in hits]
    with served(indexed) as server:
        response = server.client.post(SEARCH, json={"instances": QUERIES[:5], "k": 3})
        assert response.json() == {"predictions": expected}
        for body in ({"k": 0}, {"k": "3"}, {"n_best": 2}, {"side": "document"}):
            assert server.client.post(SEARCH, json={"instances": ["a"], **body}).status_code == 400
        with opened(server.url) as page:
            page.get_by_label("Query").fill(MARKUP)
            assert page.title() == "Search"
            assert page.locator("#scores b").first.inner_text() == f"{trained.metrics['mrr']:.4g}"
            page.get_by_role("button", name="Search").click()
            assert page.locator("tbody td").first.inner_text() == MARKUP
            assert page.locator("tbody tr").count() == 10

    printed = t2tflow("search", indexed, "-k", 3, stdin="\n".join(QUERIES[:5])).stdout
    assert [json.loads(line)["hits"] for line in printed.splitlines()] == expected


def test_only_new_texts_are_embedded_and_old_versions_are_deleted(trained, indexed, tmp_path):
    directory = shutil.copytree(indexed, tmp_path / "index")
    changed = [QUERIES[0], *reversed(DOCUMENTS[10:]), QUERIES[0]]
    for texts, embedded, version in [(changed, 1, "2"), (changed, 0, "2"), (changed[1:5], 0, "3")]:
        result = index(trained.export_dir, texts, directory, tmp_path)
        assert result == {
            "path": f"{directory}/{version}",
            "rows": len(texts),
            "embedded": embedded,
        }
        hits = Predictor(directory).search(texts, k=1)
        assert [hit.row for (hit,) in hits] == list(map(texts.index, texts))
    assert sorted(entry.name for entry in directory.iterdir()) == ["2", "3", "t2tflow"]


def test_a_run_that_waited_for_the_index_uses_the_model_that_is_newest_by_then(
    trained, tmp_path, monkeypatch
):
    models = tmp_path / "models"
    shutil.copytree(trained.export_dir, models / "1")
    wait_for_lock = lock.wait_for_lock

    def replace_the_model_and_lock(*arguments):
        (models / "1").rename(models / "2")
        return wait_for_lock(*arguments)

    collection = saved(tmp_path / "texts.txt", "\n".join(DOCUMENTS))
    with tasks.open_run(Params(output_dir=tmp_path / "out"), stages=["index"]) as run:
        monkeypatch.setattr(lock, "wait_for_lock", replace_the_model_and_lock)
        assert tasks.index(run, models, collection, tmp_path / "index").rows == len(DOCUMENTS)


def test_a_collection_that_has_shrunk_gets_a_warning(trained, indexed, tmp_path):
    directory = shutil.copytree(indexed, tmp_path / "index")
    collection = saved(tmp_path / "texts.txt", "\n".join(DOCUMENTS[:3]))
    result = as_json("index", trained.export_dir, "--input", collection, "--output", directory)
    assert ["check that the collection is whole" in text for text in result["warnings"]] == [True]


def test_indexing_again_replaces_a_version_whose_record_is_damaged(trained, indexed, tmp_path):
    directory = shutil.copytree(indexed, tmp_path / "index")
    (directory / "1" / "index" / "index.json").write_text("{")
    collection = saved(tmp_path / "texts.txt", "\n".join(DOCUMENTS))
    result = as_json("index", trained.export_dir, "--input", collection, "--output", directory)
    assert result["index"]["path"] == str(directory / "2")


def test_dry_runs_show_the_job_that_embeds_the_collection(tmp_path):
    pairs = saved(tmp_path / "pairs.csv", as_csv([("query", "document"), *TRAINING]))
    cluster = ("--backend=job", "--image=example/t2tflow:1", "--num-workers=1", "--dry-run")
    by_hand = as_json("index", "models", "--input", pairs, "--output=gs://team/index", *cluster)
    scheduled = as_json(
        *("retrain", "--task=embed", "--train-data", pairs, "--collection", pairs),
        *("--data-dir=gs://team/data", "--output-dir=gs://team/out", "--index-dir=gs://team/index"),
        *cluster,
    )
    for result in (by_hand, scheduled):
        assert [job["stage"] for job in result["jobs"]].count("predict") == 1
        assert "gs://team/" in json.dumps(result["jobs"][-1])


@pytest.mark.parametrize("file", ["vectors.npy", "texts.bin", "index.json"])
def test_a_damaged_index_is_refused(indexed, tmp_path, file):
    directory = shutil.copytree(indexed, tmp_path / "index")
    (directory / "1" / "index" / file).write_bytes(b"{}")
    with pytest.raises(InputError):
        Predictor(directory)


def test_a_model_that_cannot_be_searched_or_indexed_says_why(trained, exported, tmp_path):
    with pytest.raises(InputError, match="without an index"):
        Predictor(trained.export_dir).search(["a"])
    given = ("--input", saved(tmp_path / "a.txt", "a\n"), "--output")
    refused = t2tflow("index", exported.export, *given, tmp_path / "index", status=2)
    assert "--task embed" in refused.stderr
    run = Path(trained.export_dir).parents[1]
    assert "of its own" in t2tflow("index", run, *given, run, status=2).stderr


@pytest.mark.slow
def test_an_index_in_a_bucket_is_refreshed_and_searched(trained, any_bucket, tmp_path):
    directory = any_bucket / "index"
    for count in (20, 25, 30):
        result = index(trained.export_dir, DOCUMENTS[:count], directory, tmp_path)
    assert result["embedded"] == 5 and not (parse_location(f"{directory}/1")).exists()
    assert Predictor(str(directory)).search([QUERIES[29]])[0][0].row == 29


@pytest.mark.slow
def test_the_server_switches_the_model_and_its_index_together(trained, indexed, tmp_path):
    directory = shutil.copytree(indexed, tmp_path / "index")
    other = train(tmp_path, seed=2)
    stop = threading.Event()
    with served(directory) as server, ThreadPoolExecutor() as pool:

        def keep_searching():
            """Return the rows at which a text has found itself, which only its own model does."""
            rows = set()
            while True:
                is_last = stop.is_set()
                response = server.client.post(SEARCH, json={"instances": [DOCUMENTS[0]]})
                best = response.raise_for_status().json()["predictions"][0][0]
                assert best["score"] == pytest.approx(1, abs=1e-4)
                rows.add(best["row"])
                if is_last:
                    return rows

        clients = [pool.submit(keep_searching) for _ in range(2)]
        try:
            assert index(other.export_dir, DOCUMENTS, directory, tmp_path)["embedded"] == 100
            wait_for(lambda: server.version() == 2)
        finally:
            stop.set()
        assert [client.result() for client in clients] == [{1, 0}] * 2

    shutil.rmtree(directory / "2" / "index")
    shutil.copytree(directory / "1" / "index", directory / "2" / "index")
    with pytest.raises(InputError, match="another model"):
        Predictor(directory / "2")
