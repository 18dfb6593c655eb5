"""Training that starts from a trained model: fine-tuning on a new domain, and warm retraining."""

import hashlib
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, NamedTuple

import sacrebleu

from benchmarks.cli import Command, add_corpus_argument, add_work_argument
from benchmarks.harness import prepare_work_dir, run_json, run_t2tflow, write_csv
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import TEST_SPLIT, read_pairs
from t2tflow.serving import Predictor

Pairs = list[tuple[str, str]]

HEADER = ("source", "target")
TRAINING_MESSAGES = 2000
HELD_OUT_MESSAGES = 300
# Messages are kept if they are about as long as a caption.
MIN_WORDS = 3
MAX_WORDS = 25
MIN_CHRF = 30
MAX_BLEU_LOSS = 3
# The steps of the Multi30k recipe, and the share of them that a warm start may take.
SCRATCH_STEPS = 1500
MAX_WARM_STEP_SHARE = 0.25


class Scores(NamedTuple):
    """A model's chrF on the new domain and BLEU on the old one, and its training steps."""

    chrf: float
    bleu: float
    steps: int | None


def read_messages(catalogues: list[Path]) -> Pairs:
    """Return the distinct one-line messages of a caption's length, shuffled by a hash."""
    columns = ("--input-column=1", "--target-column=2")
    preview = run_t2tflow("preview", "--limit=0", *columns, "--train-data", *catalogues)
    pairs = {
        " ".join(row["inputs"].split()): " ".join(row["targets"].split())
        for row in map(json.loads, preview.splitlines())
        if "\n" not in row["inputs"] and MIN_WORDS <= len(row["inputs"].split()) <= MAX_WORDS
    }
    return sorted(pairs.items(), key=lambda pair: hashlib.sha256(pair[0].encode()).digest())


def score(metric: Any, model: object, pairs: Pairs) -> float:
    """Return a model's score on `pairs`, by one of sacrebleu's corpus metrics."""
    translations = Predictor(str(model)).predict([english for english, _ in pairs])
    return float(metric(translations, [[german for _, german in pairs]]).score)


def add_fine_tuning_arguments(parser: ArgumentParser) -> None:
    add_corpus_argument(parser)
    parser.add_argument("parent", type=Path, help="a run on Multi30k, with its data directory")
    add_work_argument(parser)
    parser.add_argument("catalogues", type=Path, nargs="+", help="German .mo files")


def run_fine_tuning(arguments: Namespace) -> bool:
    """Fine-tune the Multi30k model on Debian's German messages, with replay and without."""
    work = prepare_work_dir(arguments.work)
    pairs = read_messages(arguments.catalogues)
    needed = HELD_OUT_MESSAGES + TRAINING_MESSAGES
    assert len(pairs) >= needed, f"there are only {len(pairs)} messages"
    held_out = pairs[:HELD_OUT_MESSAGES]
    test = read_pairs(arguments.corpus, TEST_SPLIT)
    messages = write_csv(work / "messages.csv", HEADER, pairs[HELD_OUT_MESSAGES:needed])
    evaluation = write_csv(work / "held-out.csv", HEADER, held_out)
    print_header("model", "steps", "chrF on messages", "BLEU on Multi30k")

    def report(name: str, model: object, steps: int | None) -> Scores:
        chrf = score(sacrebleu.corpus_chrf, model, held_out)
        bleu = score(sacrebleu.corpus_bleu, model, test)
        print_row(name, "" if steps is None else steps, f"{chrf:.1f}", f"{bleu:.1f}")
        return Scores(chrf, bleu, steps)

    def train(name: str, *options: object) -> Scores:
        directories = (f"--data-dir={work}/data", f"--output-dir={work}/{name}")
        shared = ("--seed=1", "--no-bleu", f"--eval-data={evaluation}", *directories)
        result = run_json("run", *shared, *options)
        return report(name, result["export_dir"], result["global_step"])

    init_from = f"--init-from={arguments.parent}"
    parent = report("parent", arguments.parent, None)
    tuned = train("fine-tuned", init_from, f"--train-data={messages}")
    train("without replay", init_from, f"--train-data={messages}", "--replay=0")
    return tuned.chrf >= MIN_CHRF and parent.bleu - tuned.bleu <= MAX_BLEU_LOSS


def add_warm_start_arguments(parser: ArgumentParser) -> None:
    add_corpus_argument(parser)
    parser.add_argument("scratch", type=Path, help="the run that the multi30k benchmark made")
    add_work_argument(parser)


def run_warm_start(arguments: Namespace) -> bool:
    """Retrain on a tenth more of Multi30k with `--warm-start`, against a run from scratch."""
    work = prepare_work_dir(arguments.work)
    pairs = read_pairs(arguments.corpus, "train")
    test = read_pairs(arguments.corpus, TEST_SPLIT)
    evaluation = write_csv(work / "val.csv", HEADER, read_pairs(arguments.corpus, "val"))
    print_header("model", "pairs", "steps", "BLEU")

    def report(name: str, model: object, pair_count: int, steps: int) -> float:
        bleu = score(sacrebleu.corpus_bleu, model, test)
        print_row(name, f"{pair_count:,}", f"{steps:,}", f"{bleu:.2f}")
        return bleu

    def retrain(name: str, rows: Pairs) -> tuple[float, int]:
        training = write_csv(work / "train.csv", HEADER, rows)
        data = (f"--train-data={training}", f"--eval-data={evaluation}")
        directories = (f"--data-dir={work}/data", f"--output-dir={work}/runs")
        result = run_json("retrain", "--warm-start", "--seed=1", "--no-bleu", *data, *directories)
        steps = result["global_step"]
        return report(name, result["export_dir"], len(rows), steps), steps

    retrain("the first run", [pair for number, pair in enumerate(pairs) if number % 11 != 0])
    warm_bleu, warm_steps = retrain("the warm start", pairs)
    scratch_bleu = report("from scratch", arguments.scratch, len(pairs), SCRATCH_STEPS)
    return warm_bleu >= scratch_bleu and warm_steps <= MAX_WARM_STEP_SHARE * SCRATCH_STEPS


FINE_TUNING = Command(add_fine_tuning_arguments, run_fine_tuning)
WARM_START = Command(add_warm_start_arguments, run_warm_start)
