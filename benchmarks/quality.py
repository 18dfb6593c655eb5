"""The score that a translator's default settings reach, and the time that they take for it."""

import itertools
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import sacrebleu

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import prepare_work_dir, run_json
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import TEST_SPLIT, data_options, read_pairs
from benchmarks.real_text import translate
from t2tflow._config.durations import parse_duration
from t2tflow.serving import Predictor

SMALL_CORPUS_PAIRS = 5000
# Release 0.1.0's default run takes this long on the machine of docs/benchmarks.md.
BUDGET = "398s"
BUDGET_TOLERANCE = 0.1
MAX_DEFAULT_SECONDS = 30 * 60
CLUSTER_STEPS = 1300
MAX_CLUSTER_BLEU_LOSS = 0.5
MIN_BLEU = {"budget": 35, "default": 37, "small": 23}


class Outcome(NamedTuple):
    """The mean test BLEU of some runs, and the seconds that each of them took."""

    bleu: float
    seconds: list[float]


class Trainer:
    """Trains with each seed, and prints a row for each run."""

    def __init__(self, arguments: Namespace) -> None:
        self.corpus: Path = arguments.corpus
        self.budget: str = arguments.budget
        self.work = prepare_work_dir(arguments.work)
        self._seeds: Sequence[int] = arguments.seeds

    def train(self, name: str, *options: object) -> Outcome:
        """Run the pipeline on Multi30k from its raw files, with `options` over the usual ones."""
        sources, references = zip(*read_pairs(self.corpus, TEST_SPLIT), strict=True)
        scores, durations = [], []
        for seed in self._seeds:
            directory = self.work / f"{name}-{seed}"
            given = {
                str(option).partition("=")[0]: option
                for option in itertools.chain(
                    data_options(self.corpus, directory / "data"), options
                )
            }
            began = time.monotonic()
            result = run_json(
                "run", *given.values(), f"--seed={seed}", f"--output-dir={directory}/model"
            )
            durations.append(time.monotonic() - began)
            translations = translate(Predictor(result["export_dir"]), sources)
            scores.append(sacrebleu.corpus_bleu(translations, [references]).score)
            figures = (f"{result['metrics']['bleu']:.2f}", f"{scores[-1]:.2f}")
            print_row(name, seed, f"{result['global_step']:,}", f"{durations[-1]:.0f}", *figures)
            sys.stdout.flush()
        return Outcome(fmean(scores), durations)


def within_budget(trainer: Trainer) -> bool:
    outcome = trainer.train("budget", f"--time-budget={trainer.budget}")
    errors = (abs(seconds / parse_duration(trainer.budget) - 1) for seconds in outcome.seconds)
    return outcome.bleu >= MIN_BLEU["budget"] and max(errors) <= BUDGET_TOLERANCE


def with_no_option(trainer: Trainer) -> bool:
    outcome = trainer.train("default")
    return outcome.bleu >= MIN_BLEU["default"] and max(outcome.seconds) <= MAX_DEFAULT_SECONDS


def on_a_small_corpus(trainer: Trainer) -> bool:
    pairs = read_pairs(trainer.corpus, "train")[:SMALL_CORPUS_PAIRS]
    files = [trainer.work / "small.en", trainer.work / "small.de"]
    for file, lines in zip(files, zip(*pairs, strict=True), strict=True):
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    outcome = trainer.train("small", f"--train-data={files[0]}", f"--train-targets={files[1]}")
    return outcome.bleu >= MIN_BLEU["small"]


def with_two_trainers(trainer: Trainer) -> bool:
    one = trainer.train("one trainer", f"--train-steps={CLUSTER_STEPS}")
    two = trainer.train("two trainers", f"--train-steps={CLUSTER_STEPS}", "--num-workers=1")
    return one.bleu - two.bleu <= MAX_CLUSTER_BLEU_LOSS


CASES: dict[str, Callable[[Trainer], bool]] = {
    "budget": within_budget,
    "default": with_no_option,
    "small": on_a_small_corpus,
    "trainers": with_two_trainers,
}


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--budget", default=BUDGET, help="the --time-budget of the case `budget`")


def run(arguments: Namespace) -> bool:
    """Train translators with the default settings, and score each on Multi30k's test set.

    The cases are a time budget, no option at all, the first 5,000 pairs, and two trainers.
    """
    trainer = Trainer(arguments)
    print_header("case", "seed", "steps", "seconds", "validation BLEU", "test BLEU")
    passed = [CASES[name](trainer) for name in arguments.only]
    return all(passed)


QUALITY = Command(add_arguments, run)
