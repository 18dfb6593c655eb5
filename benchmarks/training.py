"""What two training options cost or save on Multi30k: `--deterministic`, and halving in sweeps."""

import hashlib
import json
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import T2TFLOW, prepare_work_dir, run_json
from benchmarks.measuring import measure, print_header, print_row
from benchmarks.multi30k import RECIPE, data_options

SWEEP_OPTIONS = (
    *(option for option in RECIPE if not option.startswith("--hparams=")),
    "--grid=learning_rate_constant=0.2,0.4,0.8",
    "--grid=num_hidden_layers=1,2",
    "--hparams=batch_size=1024,learning_rate_warmup_steps=100",
    "--train-steps=480",
    "--no-bleu",
)
# Halving may take this share of the full sweep's steps, and its winner may rank so low there.
MAX_STEP_SHARE = 0.5
MAX_WINNER_RANK = 2


def add_deterministic_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--steps", type=int, default=300, help="training steps of each run")
    parser.add_argument("--turns", type=int, default=2, help="runs of each kind")


def run_deterministic(arguments: Namespace) -> bool:
    """Train the Multi30k recipe alternately with and without `--deterministic`.

    It fails if the weights of two deterministic runs differ, or those of two ordinary runs do not.
    """
    work = prepare_work_dir(arguments.work)
    steps = arguments.steps
    options = (*RECIPE, *data_options(arguments.corpus, work / "data"), f"--train-steps={steps}")
    measure([*T2TFLOW, "datagen", *options], work / "datagen.out")
    digests: dict[bool, set[str]] = {False: set(), True: set()}
    for repetition in range(arguments.turns):
        for is_on in (True, False) if repetition % 2 else (False, True):
            output_dir = work / f"{repetition}-{is_on}"
            result = work / f"{output_dir.name}.json"
            command = [*T2TFLOW, "train", "--json", *options, f"--output-dir={output_dir}"]
            measure([*command, f"--deterministic={is_on}"], result)
            weights = (output_dir / f"model.ckpt-{steps}.data-00000-of-00001").read_bytes()
            digest = hashlib.sha256(weights).hexdigest()[:12]
            digests[is_on].add(digest)
            rate = json.loads(result.read_text())["steps_per_second"]
            print(json.dumps({"deterministic": is_on, "steps_per_second": rate, "weights": digest}))
    return len(digests[True]) <= 1 and len(digests[False]) >= arguments.turns


def sweep(corpus: Path, work: Path, name: str, *options: str) -> tuple[list[dict[str, Any]], int]:
    """Run and print a sweep, and return its trials, best first, and their total steps."""
    directories = (*data_options(corpus, work / "data"), f"--output-dir={work / name}")
    began = time.monotonic()
    trials = run_json("sweep", *SWEEP_OPTIONS, *directories, *options)["trials"]
    steps = sum(replica["steps"] for trial in trials for replica in trial["replicas"])
    print(f"\n{name}: {steps:,} steps in {time.monotonic() - began:.0f} s")
    print_header("hparams", "steps", "score")
    for trial in trials:
        print_row(trial["hparams"], trial["global_step"], f"{trial['score']:.3f}")
    return trials, steps


def run_halving(arguments: Namespace) -> bool:
    """Sweep six trials on Multi30k with halving and without, and compare steps and winners."""
    work = prepare_work_dir(arguments.work)
    halving_trials, halving_steps = sweep(arguments.corpus, work, "halving")
    full_trials, full_steps = sweep(arguments.corpus, work, "full", "--no-halving")
    rank = [trial["name"] for trial in full_trials].index(halving_trials[0]["name"]) + 1
    share = halving_steps / full_steps
    print(f"\nHalving took {share:.0%} of the steps. Its winner is number {rank} of six.")
    return share <= MAX_STEP_SHARE and rank <= MAX_WINNER_RANK


DETERMINISTIC = Command(add_deterministic_arguments, run_deterministic)
HALVING = Command(add_corpus_and_work_arguments, run_halving)
