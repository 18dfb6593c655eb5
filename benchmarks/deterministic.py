"""What `--deterministic` costs on Multi30k, and whether it repeats the weights."""

import hashlib
import json
from argparse import ArgumentParser, Namespace

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import T2TFLOW, prepare_work_dir
from benchmarks.measuring import measure
from benchmarks.multi30k import RECIPE, data_options


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--steps", type=int, default=300, help="training steps of each run")
    parser.add_argument("--turns", type=int, default=2, help="runs of each kind")


def run(arguments: Namespace) -> bool:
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


DETERMINISTIC = Command(add_arguments, run)
