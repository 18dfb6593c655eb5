"""The score that a translator's default settings reach, and the time that they take for it."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import sacrebleu

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import ROOT, prepare_work_dir, run_json
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import (
    TEST_SPLIT,
    USEFUL_BLEU,
    file_options,
    read_pairs,
    small_corpus_options,
)
from benchmarks.real_text import HELD_OUT_MESSAGES, Pairs, read_messages, translate, write_messages
from t2tflow._config.durations import parse_duration
from t2tflow.serving import Predictor

# The T2T recipe of the benchmark `multi30k` takes this long on two cores of a Zen 5.
BUDGET = "284s"
# That run has its first checkpoint of 30 BLEU after 60% of its time. The target is a third less.
MAX_SHARE_TO_USEFUL_BLEU = 0.4
# This share of that run's time has room for so much training, and for the later stages.
QUICK_SHARE = 0.53
BUDGET_TOLERANCE = 0.1
MAX_DEFAULT_SECONDS = 30 * 60
CLUSTER_STEPS = 1300
MAX_CLUSTER_BLEU_LOSS = 0.5
PUBLISHED_SETTINGS = ROOT / "examples" / "multi30k.yaml"
PUBLISHED_BLEU = 41.02
# For the messages, this is what 1,500 steps of that recipe score with markers.
MIN_BLEU = {"budget": 35, "default": 37, "small": 23, "messages": 35.36}


class Corpus(NamedTuple):
    """The options that give a run its data, and how the run's export is tested."""

    options: Sequence[str]
    test_pairs: Pairs
    tokenizer: str = "13a"


class Outcome(NamedTuple):
    """The mean test BLEU of some runs, and the seconds that each of them took."""

    bleu: float
    seconds: list[float]
    seconds_to_checkpoint: list[float]

    def kept_to(self, budget_seconds: float) -> bool:
        """Return True if every run took about as long as its budget."""
        return all(abs(each / budget_seconds - 1) <= BUDGET_TOLERANCE for each in self.seconds)


class Trainer:
    """Trains with each seed, and prints a row for each run."""

    def __init__(self, arguments: Namespace) -> None:
        self.folder: Path = arguments.corpus
        self.budget_seconds = parse_duration(arguments.budget)
        self.work = prepare_work_dir(arguments.work)
        self._seeds: Sequence[int] = arguments.seeds

    def multi30k(self, variant: str = "") -> Corpus:
        """Return Multi30k's files whose names end with `variant`."""
        options = file_options(self.folder / f"train{variant}", self.folder / f"val{variant}")
        return Corpus(options, read_pairs(self.folder, TEST_SPLIT + variant))

    def train(self, name: str, corpus: Corpus, *options: str) -> Outcome:
        """Run the pipeline from the raw files of `corpus`, and score each export."""
        sources, references = zip(*corpus.test_pairs, strict=True)
        metric = sacrebleu.BLEU(tokenize=corpus.tokenizer, force=True)
        scores, durations, to_checkpoint = [], [], []
        for seed in self._seeds:
            directory = self.work / f"{name}-{seed}"
            places = (f"--data-dir={directory}/data", f"--output-dir={directory}/model")
            began = time.time()
            result = run_json("run", *corpus.options, *options, *places, f"--seed={seed}")
            durations.append(time.time() - began)
            checkpoint = directory / "model" / f"model.ckpt-{result['global_step']}.index"
            to_checkpoint.append(checkpoint.stat().st_mtime - began)
            translations = translate(Predictor(result["export_dir"]), sources)
            scores.append(metric.corpus_score(translations, [references]).score)
            figures = (f"{result['metrics']['bleu']:.2f}", f"{scores[-1]:.2f}")
            times = (f"{to_checkpoint[-1]:.0f}", f"{durations[-1]:.0f}")
            print_row(name, seed, f"{result['global_step']:,}", *times, *figures)
            sys.stdout.flush()
        return Outcome(fmean(scores), durations, to_checkpoint)


def within_budget(trainer: Trainer) -> bool:
    seconds = trainer.budget_seconds
    outcome = trainer.train("budget", trainer.multi30k(), f"--time-budget={seconds}s")
    return outcome.bleu >= MIN_BLEU["budget"] and outcome.kept_to(seconds)


def within_short_budget(trainer: Trainer) -> bool:
    seconds = round(QUICK_SHARE * trainer.budget_seconds)
    outcome = trainer.train("quick", trainer.multi30k(), f"--time-budget={seconds}s")
    share = fmean(outcome.seconds_to_checkpoint) / trainer.budget_seconds
    is_useful_in_time = outcome.bleu >= USEFUL_BLEU and share <= MAX_SHARE_TO_USEFUL_BLEU
    return is_useful_in_time and outcome.kept_to(seconds)


def with_no_option(trainer: Trainer) -> bool:
    outcome = trainer.train("default", trainer.multi30k())
    return outcome.bleu >= MIN_BLEU["default"] and max(outcome.seconds) <= MAX_DEFAULT_SECONDS


def on_a_small_corpus(trainer: Trainer) -> bool:
    options = small_corpus_options(trainer.folder, trainer.work)
    outcome = trainer.train("small", trainer.multi30k()._replace(options=options))
    return outcome.bleu >= MIN_BLEU["small"]


def on_messages(trainer: Trainer) -> bool:
    pairs = read_messages()
    options = write_messages(pairs[HELD_OUT_MESSAGES:], trainer.work)
    corpus = Corpus(options, pairs[:HELD_OUT_MESSAGES])
    return trainer.train("messages", corpus).bleu > MIN_BLEU["messages"]


def with_published_settings(trainer: Trainer) -> bool:
    corpus = trainer.multi30k(".lc.tok")._replace(tokenizer="none")
    outcome = trainer.train("published", corpus, f"--config={PUBLISHED_SETTINGS}")
    return outcome.bleu >= PUBLISHED_BLEU - 1


def with_two_trainers(trainer: Trainer) -> bool:
    corpus = trainer.multi30k()
    one = trainer.train("one trainer", corpus, f"--train-steps={CLUSTER_STEPS}")
    two = trainer.train("two trainers", corpus, f"--train-steps={CLUSTER_STEPS}", "--num-workers=1")
    return one.bleu - two.bleu <= MAX_CLUSTER_BLEU_LOSS


CASES: dict[str, Callable[[Trainer], bool]] = {
    "budget": within_budget,
    "quick": within_short_budget,
    "default": with_no_option,
    "small": on_a_small_corpus,
    "messages": on_messages,
    "published": with_published_settings,
    "trainers": with_two_trainers,
}


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--budget", default=BUDGET, help="the time of the multi30k benchmark's run")


def run(arguments: Namespace) -> bool:
    """Train translators with the default settings, and score each on a test set.

    The cases on Multi30k are two time budgets, no option at all, the first 5,000 pairs, a published
    model's settings, and two trainers. The case `messages` trains on this machine's catalogues.
    """
    trainer = Trainer(arguments)
    times = ("seconds to the last checkpoint", "seconds in all")
    print_header("case", "seed", "steps", *times, "validation BLEU", "test BLEU")
    passed = [CASES[name](trainer) for name in arguments.only]
    return all(passed)


QUALITY = Command(add_arguments, run)
