"""Pairs for search: reading and ranking them, a publisher's settings, and nearest neighbours."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import as_csv, read, saved

from t2tflow._data.examples import make_example
from t2tflow._data.pretrained.embedding import read_embedding_settings
from t2tflow._evaluation.bootstrap import estimate
from t2tflow._evaluation.metrics import mrr, recall_at_10
from t2tflow._evaluation.ranking import bm25_similarities, rank_documents
from t2tflow._inference import search
from t2tflow._inference.search import Neighbours, normalize
from t2tflow.errors import InputError

PAIRS = [(f"how do I do thing {n}", f"To do thing {n}, press the button.") for n in range(30)]


def examples(pairs):
    return [make_example(query, document, query.encode()) for query, document in pairs]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (("a", "b"), lambda q, d: (q, d)),
        (("passage", "question"), lambda q, d: (d, q)),
        (("code", "description"), lambda q, d: (d, q)),
        (("query", "document", "label"), lambda q, d: (q, d, int(q[-1]) % 3)),
        (("title", "body", "query"), lambda q, d: (d[:14], d, q)),
        (("anchor", "positive", "negative"), lambda q, d: (q, d, d[::-1])),
    ],
)
def test_the_columns_of_queries_and_documents_are_found(tmp_path, header, row):
    file = saved(tmp_path / "a.csv", as_csv([header, *(row(*pair) for pair in PAIRS)]))
    assert read(file, task="embed") == PAIRS


def test_pairs_that_are_marked_as_no_match_are_not_learnt(tmp_path):
    rows = [(*pair, n % 2) for n, pair in enumerate(PAIRS)]
    file = saved(tmp_path / "a.csv", as_csv([("query", "document", "label"), *rows]))
    assert read(file, task="embed") == PAIRS[1::2]


@given(st.lists(st.lists(st.integers(0, 3), min_size=4, max_size=4), min_size=4, max_size=4))
def test_a_tie_counts_against_the_document(rows):
    scores = np.array(rows, float)
    ranks, _ = rank_documents(examples(PAIRS[:4]), scores.__getitem__)
    assert ranks == [sum(score >= row[n] for score in row) for n, row in enumerate(rows)]


def test_another_document_of_the_same_query_does_not_count_against_it():
    pairs = examples([("a", "x"), ("a", "y"), ("b", "z"), ("c", "z")])
    ranks, first = rank_documents(pairs, lambda _: np.array([3.0, 2.0, 1.0]))
    assert ranks == [1, 1, 3, 3] and first[0].text == "x"


def test_the_metrics_of_some_ranks():
    assert estimate(mrr([1, 2, 10, 20])).value == pytest.approx(1.65 / 4)
    assert estimate(recall_at_10([1, 2, 10, 11])).value == 0.75


def test_bm25_follows_lucenes_formula():
    score = bm25_similarities(
        examples([("Cat? cat", "catCat_dog"), ("猫", "黒猫"), ("", "a b c d")])
    )
    idf = math.log(1 + 2.5 / 1.5)
    assert score(0) == pytest.approx([idf * 2 * 2.2 / (2 + 1.2), 0, 0])
    assert score(1) == pytest.approx([0, idf * 2.2 / (1 + 1.2 * 0.75), 0])


def publish(folder, *modules, pooling=None, config=None):
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{name}"} for name in modules],
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "config_sentence_transformers.json": config or {},
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def test_an_encoder_without_settings_gets_the_normalized_mean(tmp_path):
    found = read_embedding_settings(tmp_path, "a/b")
    assert (found.pooling, found.normalizes, found.prompts) == ("mean", True, {})
    for source in ("intfloat/e5-small-v2@main", "gs://models/multilingual-e5-base/"):
        prompts = read_embedding_settings(tmp_path, source).prompts
        assert prompts == {"query": "query: ", "document": "passage: "}


def test_a_publishers_pooling_prompts_and_similarity_are_followed(tmp_path):
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    config = {"prompts": {"query": "Find: ", "passage": ""}, "similarity_fn_name": "dot"}
    publish(tmp_path, "Transformer", "Pooling", pooling=pooling, config=config)
    found = read_embedding_settings(tmp_path, "a/b")
    assert (found.pooling, found.normalizes, found.similarity) == ("cls", False, "dot")
    assert found.prompts == {"query": "Find: "}


@pytest.mark.parametrize(
    ("modules", "files", "cause"),
    [
        (["Dense"], {}, "type Dense"),
        ([], {"pooling": {"pooling_mode_lasttoken": True}}, "pools by lasttoken"),
        ([], {"pooling": {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
        ([], {"config": {"similarity_fn_name": "manhattan"}}, "manhattan"),
        ([], {"config": [1]}, "cannot be read"),
        (
            [],
            {"pooling": {"include_prompt": False}, "config": {"prompts": {"query": "q"}}},
            "out of the pooling",
        ),
    ],
)
def test_settings_that_would_give_other_vectors_are_refused(tmp_path, modules, files, cause):
    with pytest.raises(InputError, match=cause):
        read_embedding_settings(publish(tmp_path, "Pooling", *modules, **files), "a/b")


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 50))
def test_a_small_index_is_searched_exactly(count, width, k):
    query, *vectors = np.random.default_rng(count).standard_normal((count + 1, width), np.float32)
    positions, scores = Neighbours.build(np.array(vectors)).search(query, k)
    assert positions.tolist() == np.argsort(-(vectors @ query))[:k].tolist()
    assert scores == pytest.approx((vectors @ query)[positions], abs=1e-5)


@pytest.mark.parametrize("width", [7, 64, 255, 768, 1024])
def test_the_codes_of_a_large_index_find_the_nearest_vectors(width, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_MAX_EXACT_VALUES", 0)
    monkeypatch.setattr(search, "_CANDIDATE_COUNTS", (11, 100, 400))
    vectors = normalize(np.random.default_rng(0).standard_normal((3020, width), np.float32))
    vectors, queries = vectors[:3000], vectors[3000:]
    built = Neighbours.build(vectors)
    assert built.tune() >= 0.98
    built.write(tmp_path / "codes")
    stored = Neighbours.read(tmp_path / "codes", vectors, built.candidates)
    found = [np.isin(np.argsort(vectors @ q)[-10:], stored.search(q, 10)[0]) for q in queries]
    assert np.mean(found) >= 0.95
