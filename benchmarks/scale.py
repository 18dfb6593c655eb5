"""How t2tflow scales: datagen of a large corpus, and the network traffic between trainers."""

import functools
import json
import re
import subprocess
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.cli import Command, add_corpus_and_work_arguments, add_work_argument
from benchmarks.harness import (
    COPIER_MODEL,
    T2TFLOW,
    Background,
    prepare_work_dir,
    read_status,
    replica_name,
    run_t2tflow,
)
from benchmarks.measuring import (
    STEP_PATTERN,
    Measurement,
    StepLog,
    master_log,
    measure,
    print_header,
    print_row,
)
from benchmarks.multi30k import data_options

SYLLABLES = [
    consonant + ending
    for consonant in "bdfghklmnprstvwz"
    for ending in ("a", "e", "i", "o", "u", "ei", "an", "er")
]
# Word ranks follow an unbounded Zipf distribution, so new words keep appearing.
ZIPF_EXPONENT = 1.4
MEAN_SENTENCE_WORDS = 25
LINES_PER_CHUNK = 20_000

MIN_SPEEDUP_OF_TWO_WORKERS = 1.6
# How much longer ten times the corpus may take.
MAX_TIME_RATIO = 12
MAX_GIGABYTES = 2
# How much longer the first training step may take than on Multi30k, with start-up.
MAX_START_RATIO = 2

# The model has enough weights that the signals between trainers count for little.
TRAFFIC_HPARAMS = "--hparams=hidden_size=1024,nap=0.3"
FIRST_COUNTED_STEP = 5
LAST_COUNTED_STEP = 45


@functools.lru_cache(1 << 18)
def word_of_rank(rank: int) -> str:
    """Return the synthetic word with a given frequency rank."""
    rest, last = divmod(rank, len(SYLLABLES))
    return SYLLABLES[last] + (word_of_rank(rest - 1) if rest else "")


def write_corpus(stem: Path, pairs: int) -> list[str]:
    """Write a corpus whose targets are its inputs backwards, and return the options to read it."""
    rng = np.random.default_rng(0)
    with stem.with_suffix(".a").open("w") as inputs, stem.with_suffix(".b").open("w") as targets:
        for start in range(0, pairs, LINES_PER_CHUNK):
            lengths = 1 + rng.negative_binomial(4, 4 / (3 + MEAN_SENTENCE_WORDS), LINES_PER_CHUNK)
            ends = lengths[: pairs - start].cumsum().tolist()
            # The distribution is shifted, so that no single word makes up a third of the text.
            ranks = (8 * (rng.random(ends[-1]) ** (-1 / (ZIPF_EXPONENT - 1)) - 1)).clip(0, 1e15)
            words = list(map(word_of_rank, ranks.astype(int).tolist()))
            spans = zip([0, *ends], ends, strict=False)
            lines = [" ".join(words[begin:end]) for begin, end in spans]
            inputs.writelines(f"{line}.\n" for line in lines)
            targets.writelines(f"{line[::-1]}.\n" for line in lines)
    return [f"--train-data={stem}.a", f"--train-targets={stem}.b", "--vocab-size=32768"]


def measure_datagen(output: Path, options: Sequence[str], workers: int) -> Measurement:
    """Run datagen, and print and return what it took."""
    command = [*T2TFLOW, "datagen", "--json", *options, f"--datagen-workers={workers}"]
    taken = measure(command, output, totals=False)
    count = sum(json.loads(output.read_text())["data"]["examples"].values())
    print_row(f"{count:,}", workers, f"{taken.seconds:.0f} s", f"{taken.largest_gigabytes:.2f} GB")
    return taken


def seconds_for_one_step(work: Path, name: str, options: Sequence[str]) -> float:
    """Return the time of `t2tflow train` for one step, with start-up."""
    output_dir = work / f"{name}-model"
    command = [*T2TFLOW, "train", *options, f"--output-dir={output_dir}", "--train-steps=1"]
    steps = StepLog(master_log(output_dir), r"^batch 1 of this replica", 1)
    return measure(command, work / f"{name}-train.out", steps=steps).seconds


def add_large_corpus_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--pairs", type=int, default=4_500_000, help="sentence pairs to generate")


def run_large_corpus(arguments: Namespace) -> bool:
    """Time datagen of a corpus of WMT's size with one worker and two, and the start of training."""
    work = prepare_work_dir(arguments.work)
    print_header("pairs", "workers", "time", "largest process")
    whole = write_corpus(work / "whole", arguments.pairs)
    tenth = write_corpus(work / "tenth", arguments.pairs // 10)
    large_options = [*whole, f"--data-dir={work}/two"]
    multi30k_options = data_options(arguments.corpus, work / "multi30k")

    small = measure_datagen(work / "tenth.json", [*tenth, f"--data-dir={work}/tenth"], workers=2)
    two = measure_datagen(work / "two.json", large_options, workers=2)
    one = measure_datagen(work / "one.json", [*whole, f"--data-dir={work}/one"], workers=1)
    measure_datagen(work / "multi30k.json", multi30k_options, workers=1)
    large_start = seconds_for_one_step(work, "large", large_options)
    small_start = seconds_for_one_step(work, "multi30k", multi30k_options)
    print(f"One step with start-up takes {large_start:.0f} s, and {small_start:.0f} s on Multi30k.")
    return (
        one.seconds >= MIN_SPEEDUP_OF_TWO_WORKERS * two.seconds
        and two.seconds <= MAX_TIME_RATIO * small.seconds
        and max(one.largest_gigabytes, two.largest_gigabytes) < MAX_GIGABYTES
        and large_start <= MAX_START_RATIO * small_start
    )


def bytes_by_process() -> Counter[int]:
    """Return the bytes that each process has sent and received over its open TCP connections."""
    transferred = Counter[int]()
    for line in subprocess.check_output(["ss", "-tinpHO"], text=True).splitlines():
        if owner := re.search(r"pid=(\d+)", line):
            counts = re.findall(r"bytes_(?:sent|received):(\d+)", line)
            transferred[int(owner[1])] += sum(map(int, counts))
    return transferred


def max_bytes_per_step(mode: str, options: list[str], output_dir: Path) -> float:
    """Train on four trainers, and return the bytes that the busiest process moves in a step."""
    steps = StepLog(master_log(output_dir), STEP_PATTERN, 1)

    def step_if_reached(step: int) -> int | None:
        count = steps.count()
        return count if count >= step else None

    cluster = ("--num-workers=3", mode, "--t2t-flag=log_step_count_steps=1", "--train-steps=1000")
    with Background("train", *options, f"--output-dir={output_dir}", *cluster) as run:
        first = run.until(lambda: step_if_reached(FIRST_COUNTED_STEP), pause=0.005)
        before = bytes_by_process()
        last = run.until(lambda: step_if_reached(LAST_COUNTED_STEP), pause=0.005)
        transferred = bytes_by_process() - before
        replicas = read_status(output_dir)["replicas"]
    per_step = {replica_name(each): transferred[each["pid"]] / (last - first) for each in replicas}
    sizes = ", ".join(f"{name} {size / 1e6:.1f} MB" for name, size in per_step.items())
    print(mode, sizes, flush=True)
    return max(per_step.values())


def run_traffic(arguments: Namespace) -> bool:
    """Count the bytes that each of four synchronous trainers moves in a step. It needs `ss`."""
    work = prepare_work_dir(arguments.work)
    options = [*COPIER_MODEL, TRAFFIC_HPARAMS, f"--data-dir={work}/data"]
    run_t2tflow("datagen", *options)
    sync = max_bytes_per_step("--sync", options, work / "sync")
    all_reduce = max_bytes_per_step("--all-reduce", options, work / "all-reduce")
    # A checkpoint also holds Adam's two moments.
    weights = next((work / "sync").glob("model.ckpt-0.data-*")).stat().st_size / 3
    print(f"The weights are {weights / 1e6:.2f} MB. The busiest process moves {sync / weights:.2f}")
    print(f"times that with --sync, and {all_reduce / weights:.2f} times with --all-reduce.")
    return all_reduce <= sync / 2


LARGE_CORPUS = Command(add_large_corpus_arguments, run_large_corpus)
TRAFFIC = Command(add_work_argument, run_traffic)
