"""The cost of keeping a run's output directory in a bucket."""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

from benchmarks.cli import Command, add_corpus_argument
from benchmarks.harness import STANDALONE, prepare_work_dir, run_json, wait_for
from benchmarks.multi30k import RECIPE, data_options
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._storage import parse_location

TRAINING_OPTIONS = ("--train-steps=210", "--checkpoint-steps=100")
FILE_MEBIBYTES = (32, 256)
MAX_SLOWDOWN = 0.05
# How much more memory the transfer of the larger file may take.
MAX_MEMORY_RATIO = 1.25


def transfer_peak_mebibytes(work: Path, size: int) -> float:
    """Return the peak memory of uploading and downloading a file of `size` MiB."""
    with (work / "large").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(size))
    script = str(STANDALONE / "bucket_round_trip.py")
    return float(subprocess.check_output([sys.executable, script, file.name, f"gs://bench/{size}"]))


def measure_costs(corpus: Path, work: Path, pairs: int) -> bool:
    """Print the slowdown of training and a transfer's memory, and return whether both are low."""
    options = (*RECIPE, *TRAINING_OPTIONS, *data_options(corpus, work / "data"))
    run_json("datagen", *options)
    slowdowns = []
    for pair in range(pairs):
        local = f"{work}/{pair}"
        bucket = f"gs://bench/{pair}"
        order = (bucket, local) if pair % 2 else (local, bucket)
        rates = {
            output_dir: run_json("train", f"--output-dir={output_dir}", *options)[
                "steps_per_second"
            ]
            for output_dir in order
        }
        slowdowns.append(1 - float(rates[bucket] / rates[local]))
        print(f"steps a second: {rates}, a cost of {slowdowns[-1]:.1%}", flush=True)
    print(f"The median cost is {median(slowdowns):.1%}.")
    small, large = (transfer_peak_mebibytes(work, size) for size in FILE_MEBIBYTES)
    print(f"Transferring files of {FILE_MEBIBYTES} MiB takes {small:.0f} and {large:.0f} MiB.")
    return median(slowdowns) < MAX_SLOWDOWN and large < MAX_MEMORY_RATIO * small


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_argument(parser)
    parser.add_argument("--pairs", type=int, default=3, help="pairs of a local and a bucket run")


def run(arguments: Namespace) -> bool:
    """Measure the training rate with an output directory in a bucket, and a transfer's memory.

    The bucket is the GCS emulator, in a process of its own, which competes for the same cores.
    """
    with tempfile.TemporaryDirectory() as directory, reserved_ports(1) as (port,):
        work = prepare_work_dir(Path(directory))
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "gcp_storage_emulator", "start", "-H", "127.0.0.1"]
        command += [f"--port={port}", "--default-bucket=bench", "--quiet"]
        with subprocess.Popen(command, cwd=work) as emulator:
            try:
                wait_for(lambda: not parse_location("gs://bench").is_dir())
                return measure_costs(arguments.corpus.absolute(), work, arguments.pairs)
            finally:
                emulator.kill()


BUCKETS = Command(add_arguments, run)
