"""The quality of embedding models, and the speed, recall and memory of their indexes."""

import gzip
import json
import random
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import Background, prepare_work_dir, run_json, write_csv
from benchmarks.measuring import print_header, print_row
from benchmarks.pretrained import MINILM

PUBLISHED_MRR = 0.358
MAX_STEP_0_DIFFERENCE = 0.005
MIN_TRAINED_MRR = 0.38
MAX_TRAINING_SECONDS = 15 * 60

MAX_SEARCH_MILLISECONDS = 20
MIN_RECALL = 0.95
MAX_MEMORY_GROWTH = 1.1
NUM_QUERIES = 200
ROWS_PER_BLOCK = 50_000

MODELS = {
    "from scratch": (),
    # One step that changes no weight gives an export of the encoder as it was published.
    "pretrained, at step 0": (
        f"--pretrained={MINILM}",
        "--train-steps=1",
        "--hparams=learning_rate_constant=1e-12",
    ),
    "pretrained": (f"--pretrained={MINILM}",),
}


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the records in a gzipped file of JSON lines."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def rank_scores(similarities: np.ndarray) -> tuple[float, float]:
    """Return the MRR and the recall at 10. Row n's document is column n, and ties count against."""
    ranks = (similarities >= similarities.diagonal()[:, None]).sum(axis=1)
    return float(np.mean(1 / ranks)), float(np.mean(ranks <= 10))


def bm25_matrix(queries: list[str], documents: list[str]) -> np.ndarray:
    """Return the score of each document for each query, by the BM25 that a run shows."""
    from t2tflow._data.examples import make_example
    from t2tflow._evaluation.ranking import bm25_similarities, distinct_documents

    examples = [make_example(q, d, q.encode()) for q, d in zip(queries, documents, strict=True)]
    columns = {document: n for n, document in enumerate(distinct_documents(examples))}
    score_documents = bm25_similarities(examples)
    scores = np.array([score_documents(row) for row in range(len(queries))])
    return scores[:, [columns[document] for document in documents]]


def add_quality_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="has {train,test}.jsonl.gz, with query and code")
    add_work_argument(parser)


def run_quality(arguments: Namespace) -> bool:
    """Train `--task embed` on questions and their code, and rank all test code for each question.

    The ranks are computed here, from the exports' vectors. Other options go to `t2tflow run`.
    """
    work = prepare_work_dir(arguments.work)
    from t2tflow.serving import Predictor

    test = read_json_lines(arguments.data / "test.jsonl.gz")
    queries, documents = ([row[field] for row in test] for field in ("query", "code"))
    print_header("model", "MRR", "recall at 10", "time")
    print_row("BM25", *(f"{x:.3f}" for x in rank_scores(bm25_matrix(queries, documents))), "")

    mrr, seconds = {}, {}
    for number, (name, options) in enumerate(MODELS.items()):
        began = time.monotonic()
        result = run_json(
            "run",
            "--task=embed",
            f"--train-data={arguments.data / 'train.jsonl.gz'}",
            f"--data-dir={work}/data-{number}",
            f"--output-dir={work}/out-{number}",
            *options,
            *arguments.t2tflow_options,
        )
        seconds[name] = time.monotonic() - began
        model = Predictor(result["export_dir"])
        similarities = model.embed(queries) @ model.embed(documents, side="document").T
        mrr[name], recall = rank_scores(similarities)
        print_row(name, f"{mrr[name]:.3f}", f"{recall:.3f}", f"{seconds[name]:.0f} s")
    return (
        abs(mrr["pretrained, at step 0"] - PUBLISHED_MRR) <= MAX_STEP_0_DIFFERENCE
        and mrr["pretrained"] > MIN_TRAINED_MRR
        and seconds["pretrained"] <= MAX_TRAINING_SECONDS
    )


def write_vectors(path: Path, count: int, width: int, num_topics: int) -> np.ndarray:
    """Write made-up unit vectors, and return them as a mapped file.

    Each is Gaussian noise, plus the centre of one of `num_topics` topics, if there are any.
    """
    from t2tflow._inference.search import normalize

    draw = np.random.default_rng(0)
    centres = draw.standard_normal((max(num_topics, 1), width), np.float32) * bool(num_topics)
    vectors = np.lib.format.open_memmap(path, "w+", np.float32, (count, width))
    for start in range(0, count, ROWS_PER_BLOCK):
        block = vectors[start : start + ROWS_PER_BLOCK]
        noise = draw.standard_normal(block.shape, np.float32)
        block[:] = normalize(noise + centres[draw.integers(len(centres), size=len(block))])
    vectors.flush()
    return np.asarray(np.load(path, mmap_mode="r"))


def measure_search(work: Path, count: int, width: int, num_topics: int) -> bool:
    """Print the row of one set of vectors, and return whether the search meets its targets."""
    from t2tflow._inference.search import Neighbours

    made_up = write_vectors(work / "vectors.npy", count + NUM_QUERIES, width, num_topics)
    vectors, queries = made_up[:count], np.array(made_up[count:])
    began = time.monotonic()
    neighbours = Neighbours.build(vectors)
    neighbours.tune()
    build_seconds = time.monotonic() - began

    found, milliseconds = [], []
    for query in queries:
        began = time.monotonic()
        found.append(neighbours.search(query, 10)[0])
        milliseconds.append(1000 * (time.monotonic() - began))
    exact = [np.argpartition(scores, -10)[-10:] for scores in queries @ vectors.T]
    recall = float(np.mean([np.isin(*pair) for pair in zip(exact, found, strict=True)]))
    median, slow = np.percentile(milliseconds, [50, 95])
    name = f"{width} dimensions, " + (f"{num_topics:,} topics" if num_topics else "pure noise")
    print_row(name, f"{build_seconds:.0f} s", f"{median:.1f} ms", f"{slow:.1f} ms", f"{recall:.3f}")
    (work / "vectors.npy").unlink()
    return bool(median < MAX_SEARCH_MILLISECONDS and recall >= MIN_RECALL)


def made_up_texts(count: int) -> list[str]:
    """Return texts of twelve words each, from a vocabulary of 5,000 made-up words."""
    draw = random.Random(0)
    words = ["".join(draw.choices("aeioubdgklmnprst", k=6)) for _ in range(5000)]
    return [" ".join(draw.choices(words, k=12)) for _ in range(count)]


def measure_indexing(model: Path, work: Path, count: int) -> float:
    """Print the row of one collection, and return the peak memory of `t2tflow index` in MB.

    That is the sum over its processes, without mapped files, which the kernel can drop.
    """
    collection = work / f"collection-{count}.txt"
    collection.write_text("".join(f"{text}\n" for text in made_up_texts(count)))
    began, peak = time.monotonic(), 0
    options = (f"--input={collection}", f"--output={work}/index-{count}", "--json")
    with Background("index", model, *options) as command:
        while command.process.poll() is None and time.monotonic() < began + 3600:
            with suppress(psutil.Error):
                sizes = [process.memory_info() for process in command.processes()]
                peak = max(peak, sum(size.rss - size.shared for size in sizes))
            time.sleep(0.5)
        command.result()
    print_row(f"{count:,}", f"{time.monotonic() - began:.0f} s", f"{peak / 1e6:.0f} MB")
    return peak / 1e6


def add_index_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--vectors", type=int, default=1_000_000, help="how many are searched")
    parser.add_argument("--width", type=int, default=384, help="their dimensions")
    parser.add_argument(
        "--texts", type=int, nargs="*", default=[30_000, 300_000], help="the collections' sizes"
    )


def run_index(arguments: Namespace) -> bool:
    """Search made-up vectors, and measure the memory of `t2tflow index` on made-up texts."""
    work = prepare_work_dir(arguments.work)
    print_header("vectors", "build", "median search", "95th percentile", "share of the top ten")
    passed = [measure_search(work, arguments.vectors, arguments.width, n) for n in (0, 1000)]
    if not arguments.texts:
        return all(passed)

    pairs = [(" ".join(text.split()[:3]), text) for text in made_up_texts(1000)]
    data = write_csv(work / "pairs.csv", ("query", "document"), pairs)
    directories = (f"--data-dir={work}/data", f"--output-dir={work}/out")
    run_json("run", "--task=embed", f"--train-data={data}", "--train-steps=20", *directories)
    print_header("texts", "time", "peak memory")
    peaks = [measure_indexing(work / "out", work, count) for count in arguments.texts]
    return all(passed) and max(peaks) <= MAX_MEMORY_GROWTH * min(peaks)


SEARCH = Command(add_quality_arguments, run_quality, forwards_options=True)
INDEX = Command(add_index_arguments, run_index)
