"""Datagen of a made-up corpus of WMT's size, with one worker and with two, and training's start."""

import argparse
import functools
import json
import sys
from pathlib import Path

import numpy as np
from harness import T2TFLOW, go_offline
from multi30k import data_options
from stopwatch import Measurement, StepLog, measure

_SYLLABLES = [
    c + v for c in "bdfghklmnprstvwz" for v in ("a", "e", "i", "o", "u", "ei", "an", "er")
]
# The ranks of words follow Zipf's law without an end, so new ones keep coming.
_EXPONENT, _MEAN_WORDS, _LINES_AT_ONCE = 1.4, 25, 20_000


@functools.lru_cache(1 << 18)
def _spelt(rank: int) -> str:
    rest, last = divmod(rank, len(_SYLLABLES))
    return _SYLLABLES[last] + (_spelt(rest - 1) if rest else "")


def write_corpus(stem: Path, pairs: int) -> list[str]:
    """Each word has one translation, which the other side spells backwards."""
    random = np.random.default_rng(0)
    with stem.with_suffix(".a").open("w") as inputs, stem.with_suffix(".b").open("w") as targets:
        for start in range(0, pairs, _LINES_AT_ONCE):
            lengths = 1 + random.negative_binomial(4, 4 / (3 + _MEAN_WORDS), _LINES_AT_ONCE)
            ends = lengths[: pairs - start].cumsum().tolist()
            # Shifted, so that no one word makes up a third of the text.
            ranks = (8 * (random.random(ends[-1]) ** (-1 / (_EXPONENT - 1)) - 1)).clip(0, 1e15)
            words = list(map(_spelt, ranks.astype(int).tolist()))
            lines = [" ".join(words[a:b]) for a, b in zip([0, *ends], ends, strict=False)]
            inputs.writelines(f"{line}.\n" for line in lines)
            targets.writelines(f"{line[::-1]}.\n" for line in lines)
    return [f"--train-data={stem}.a", f"--train-targets={stem}.b", "--vocab-size=32768"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="Multi30k")
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--pairs", type=int, default=4_500_000)
    arguments = parser.parse_args()
    work, pairs = arguments.work.resolve(), arguments.pairs
    go_offline(work / "prefect")
    print("| pairs | workers | time | largest process |")

    def datagen(name: str, options: list[str], workers: int) -> Measurement:
        words = ("datagen", "--json", *options, f"--datagen-workers={workers}")
        taken = measure([*T2TFLOW, *words], result := work / f"{name}.json", totals=False)
        count = sum(json.loads(result.read_text())["data"]["examples"].values())
        figures = f"{taken.seconds:.0f} s | {taken.largest_gigabytes:.2f} GB"
        print(f"| {count:,} | {workers} | {figures} |", flush=True)
        return taken

    def start_of_training(name: str, options: list[str]) -> float:
        out = work / f"{name}-model"
        words = ("train", *options, f"--output-dir={out}", "--train-steps=1")
        steps = StepLog(out / "logs" / "train-master-0.log", r"^batch 1 of this replica", 1)
        return measure([*T2TFLOW, *words], work / f"{name}-train.out", steps=steps).seconds

    whole, tenth = write_corpus(work / "whole", pairs), write_corpus(work / "tenth", pairs // 10)
    small = datagen("tenth", [*tenth, f"--data-dir={work}/tenth"], 2)
    two = datagen("two", large := [*whole, f"--data-dir={work}/two"], 2)
    one = datagen("one", [*whole, f"--data-dir={work}/one"], 1)
    datagen("multi30k", usual := [*data_options(arguments.corpus, work / "multi30k")], 1)
    starts = start_of_training("large", large), start_of_training("multi30k", usual)
    print("One step with start-up takes {:.0f} s, and {:.0f} s on Multi30k.".format(*starts))
    marks = (
        one.seconds >= 1.6 * two.seconds,
        two.seconds <= 12 * small.seconds,
        max(one.largest_gigabytes, two.largest_gigabytes) < 2,
        starts[0] <= 2 * starts[1],
    )
    return 0 if all(marks) else 1


if __name__ == "__main__":
    sys.exit(main())
