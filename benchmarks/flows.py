"""What the flows that make several models gain over a single run, on Multi30k."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sacrebleu

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.fine_tuning import score
from benchmarks.harness import prepare_work_dir, run_json
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import TEST_SPLIT, file_options, read_pairs, small_corpus_options
from t2tflow._config.durations import parse_duration
from t2tflow._records.exports import find_export

MIN_BACK_TRANSLATION_GAIN = 2.0
MAX_STUDENT_LOSS = 1.5
MIN_STUDENT_SPEEDUP = 2.0
_SHAPE = ("hidden_size", "filter_size", "num_encoder_layers", "num_decoder_layers")


class Outcome(NamedTuple):
    """The result of the run that a command exported, its test BLEU, and the command's time."""

    result: dict[str, Any]
    bleu: float
    seconds: float


class Comparison:
    """Runs commands in the work directory, and prints a row with the scores of each."""

    def __init__(self, arguments: Namespace) -> None:
        self.corpus: Path = arguments.corpus
        self.work = prepare_work_dir(arguments.work)
        self._seed = arguments.seed
        print_header("model", "steps", "time", "validation BLEU", "test BLEU")

    def test_bleu(self, model: object) -> float:
        """Return the BLEU of a run or an export on the test set."""
        return score(sacrebleu.corpus_bleu, model, read_pairs(self.corpus, TEST_SPLIT))

    def train(self, name: str, subcommand: str, options: Sequence[str]) -> Outcome:
        """Run `subcommand` from the raw files, with the directory `name`, and score its export."""
        directory = self.work / name
        places = (f"--data-dir={directory}/data", f"--output-dir={directory}/model")
        began = time.monotonic()
        result = run_json(subcommand, *options, *places, f"--seed={self._seed}")
        seconds = time.monotonic() - began
        result = result.get("best", result)
        bleu = self.test_bleu(result["export_dir"])
        scores = (f"{result['metrics']['bleu']:.2f}", f"{bleu:.2f}")
        print_row(name, f"{result['global_step']:,}", f"{seconds:.0f} s", *scores)
        return Outcome(result, bleu, seconds)


def add_seed_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--seed", type=int, default=1)


def add_budget_arguments(parser: ArgumentParser) -> None:
    add_seed_arguments(parser)
    parser.add_argument("--budget", default="30m", help="the flow's --time-budget")


def run_sweep(arguments: Namespace) -> bool:
    """Sweep the first 5,000 pairs with no search space given, against a run with no option."""
    comparison = Comparison(arguments)
    data = small_corpus_options(comparison.corpus, comparison.work)
    winner = comparison.train("sweep", "sweep", [*data, f"--time-budget={arguments.budget}"])
    default = comparison.train("defaults", "run", data)
    print(f"\nThe winner is {winner.result['name']}.")
    return winner.seconds <= parse_duration(arguments.budget) and winner.bleu >= default.bleu


def run_back_translation(arguments: Namespace) -> bool:
    """Back-translate `monolingual.de.gz` with the first 5,000 pairs, against those pairs alone.

    Both commands get the same time budget. Other options go to `t2tflow back-translate`.
    """
    comparison = Comparison(arguments)
    data = small_corpus_options(comparison.corpus, comparison.work)
    options = [*data, f"--time-budget={arguments.budget}"]
    text = f"--monolingual={comparison.corpus / 'monolingual.de.gz'}"
    mixed = comparison.train(
        "back-translation", "back-translate", [*options, text, *arguments.t2tflow_options]
    )
    alone = comparison.train("pairs-alone", "run", options)
    return mixed.bleu - alone.bleu >= MIN_BACK_TRANSLATION_GAIN


def add_distillation_arguments(parser: ArgumentParser) -> None:
    add_seed_arguments(parser)
    parser.add_argument("teacher", type=Path, help="a run on all of Multi30k")


def run_distillation(arguments: Namespace) -> bool:
    """Distil a translator, and train a model of the student's shape without it for as many steps.

    Other options go to `t2tflow distill`.
    """
    comparison = Comparison(arguments)
    data = file_options(comparison.corpus / "train", comparison.corpus / "val")
    teacher_bleu = comparison.test_bleu(arguments.teacher)
    print_row("teacher", "", "", "", f"{teacher_bleu:.2f}")
    student = comparison.train(
        "student", "distill", [*data, f"--teacher={arguments.teacher}", *arguments.t2tflow_options]
    )

    manifest = find_export(Path(student.result["export_dir"]))[1]
    shape = ",".join(f"{name}={manifest.hparams[name]}" for name in _SHAPE)
    like_student = (
        f"--hparams={shape}",
        f"--decode-hparams=beam_size={manifest.decode_hparams['beam_size']}",
        f"--train-steps={student.result['global_step']}",
    )
    untaught = comparison.train("no-teacher", "run", [*data, *like_student])

    figures = student.result["comparison"]
    own, teachers = (figures[side]["inputs_per_second"] for side in ("model", "other"))
    print(
        f"\nThe student translates {own:,.0f} sentences a second, and the teacher {teachers:,.0f}."
    )
    is_good = teacher_bleu - student.bleu <= MAX_STUDENT_LOSS and student.bleu > untaught.bleu
    return is_good and own >= MIN_STUDENT_SPEEDUP * teachers


SWEEP = Command(add_budget_arguments, run_sweep)
BACK_TRANSLATION = Command(add_budget_arguments, run_back_translation, forwards_options=True)
DISTILLATION = Command(add_distillation_arguments, run_distillation, forwards_options=True)
