"""Training speed against the same Transformer in PyTorch."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import STANDALONE, T2TFLOW, USR_DIRS, prepare_work_dir, run_t2tflow
from benchmarks.measuring import STEP_PATTERN, StepLog, master_log, measure, print_header, print_row

# The first and the last step that are timed, for each hparams set.
TIMED_STEPS = {"transformer_tiny": (8, 58), "transformer_base": (3, 9)}
MIN_SPEEDUP = 1


def useful_work(batches: Path, hparams: Path, first: int, last: int) -> tuple[int, float]:
    """Return the timed steps' target tokens and dense-layer FLOPs, both without padding."""
    *arrays, vocab_size = np.load(batches).values()
    timed = slice(first + 1, last + 1)
    input_tokens = int(sum(map(np.count_nonzero, arrays[0::2][timed])))
    target_tokens = int(sum(map(np.count_nonzero, arrays[1::2][timed])))
    shape = json.loads(hparams.read_text())
    width = shape["hidden_size"]
    # The keys and values of the decoder's cross-attention count towards the input tokens.
    layer_weights = 6 * width**2 + 2 * width * shape["filter_size"]
    in_layers = (input_tokens + target_tokens) * shape["num_hidden_layers"] * layer_weights
    in_softmax = target_tokens * width * vocab_size
    return target_tokens, 6.0 * (in_layers + in_softmax)


def matmul_rate(python: Path | str, library: str) -> float:
    """Return the FLOP/s that large matrix products reach in `torch` or `tensorflow`."""
    command = [python, STANDALONE / "matmul_rate.py", library]
    return float(subprocess.check_output(command, env={"TF_ENABLE_ONEDNN_OPTS": "1", **os.environ}))


def compare(hparams_set: str, python: Path, work: Path, repetitions: int, peak_rate: float) -> bool:
    """Print the row of one model size, and return whether t2tflow is at least as fast."""
    first, last = TIMED_STEPS[hparams_set]
    batches = work / "batches.npz"
    options = [
        f"--t2t-usr-dir={USR_DIRS / 'replayed'}",
        "--problem=replayed",
        f"--data-dir={work}/data",
        "--model=transformer",
        f"--hparams-set={hparams_set}",
        "--hparams=batch_size=2048",
    ]
    run_t2tflow("datagen", *options)
    hparams = work / f"{hparams_set}-0" / "hparams.json"

    def time_steps(command: list[object], log: Path) -> float:
        steps = StepLog(log, STEP_PATTERN, 1, max_lines=last + 1)
        reached = measure(command, work / f"{hparams_set}.out", steps=steps).steps
        return reached[last] - reached[first]

    pairs = []
    for repetition in range(repetitions):
        output_dir = work / f"{hparams_set}-{repetition}"
        logging = (f"--output-dir={output_dir}", "--t2t-flag=log_step_count_steps=1")
        ours = time_steps([*T2TFLOW, "train", *options, *logging], master_log(output_dir))
        log = work / f"{output_dir.name}-pytorch.log"
        script = STANDALONE / "torch_transformer.py"
        theirs = time_steps([python, script, batches, hparams, log], log)
        pairs.append((ours, theirs))
    tokens, flops = useful_work(batches, hparams, first, last)
    medians = [median(side) for side in zip(*pairs, strict=True)]
    rates = [f"{tokens / seconds:,.0f} ({flops / seconds / peak_rate:.0%})" for seconds in medians]
    speedups = [theirs / ours for ours, theirs in pairs]
    spread = f"{min(speedups):.2f} to {max(speedups):.2f}"
    print_row(hparams_set, *rates, f"{median(speedups):.2f}", spread)
    return median(speedups) >= MIN_SPEEDUP


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("python", type=Path, help="a Python that has torch and numpy")
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--turns", type=int, default=3, help="runs of each framework")
    parser.add_argument("--only", nargs="+", choices=TIMED_STEPS, default=list(TIMED_STEPS))


def run(arguments: Namespace) -> bool:
    """Train the same Transformers on the same batches, alternately with t2tflow and PyTorch."""
    work = prepare_work_dir(arguments.work)
    os.environ |= {"CORPUS": str(arguments.corpus.resolve()), "BATCHES": f"{work}/batches.npz"}
    rates = matmul_rate(sys.executable, "tensorflow"), matmul_rate(arguments.python, "torch")
    print("Products reach {:.3g} FLOP/s in TensorFlow, and {:.3g} in PyTorch.".format(*rates))
    print_header("model", "t2tflow", "PyTorch", "times as fast", "spread")
    passed = [
        compare(hparams_set, arguments.python, work, arguments.turns, max(rates))
        for hparams_set in arguments.only
    ]
    return all(passed)


PYTORCH = Command(add_arguments, run)
