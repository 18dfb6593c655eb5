"""Trains the same Transformers on the same batches with t2tflow and with PyTorch, in turns."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import numpy as np
from harness import T2TFLOW, go_offline
from stopwatch import StepLog, measure

PEER = Path(__file__).resolve().parent / "peer"
# The first and the last step that are timed.
SIZES = {"transformer_tiny": (8, 58), "transformer_base": (3, 9)}
_STEP_LINE = r"^batch \d+ of this replica"


def useful_work(batches: Path, hparams: Path, first: int, last: int) -> tuple[int, float]:
    """The real target tokens, and the operations of the dense layers on real tokens."""
    *arrays, vocabulary = np.load(batches).values()
    read, written = (
        int(sum(map(np.count_nonzero, arrays[side::2][first + 1 : last + 1]))) for side in (0, 1)
    )
    shape = json.loads(hparams.read_text())
    width, inner, layers = (shape[k] for k in ("hidden_size", "filter_size", "num_hidden_layers"))
    # The keys and values of the decoder's attention are the inputs'.
    in_a_layer = 6 * width**2 + 2 * width * inner
    return written, 6.0 * ((read + written) * layers * in_a_layer + written * width * vocabulary)


def product_rate(python: Path | str, library: str) -> float:
    command = [python, PEER / "product_rate.py", library]
    return float(subprocess.check_output(command, env={"TF_ENABLE_ONEDNN_OPTS": "1", **os.environ}))


def compare(size: str, python: Path, work: Path, turns: int, rate: float) -> bool:
    (first, last), batches = SIZES[size], work / "batches.npz"
    options = [f"--t2t-usr-dir={PEER}/replayed", "--problem=replayed", f"--data-dir={work}/data"]
    options += ("--model=transformer", f"--hparams-set={size}", "--hparams=batch_size=2048")
    subprocess.run([*T2TFLOW, "datagen", *options], check=True, capture_output=True)
    hparams = work / f"{size}-0" / "hparams.json"

    def seconds(command: list[object], log: Path) -> float:
        steps = StepLog(log, _STEP_LINE, 1, enough=last + 1)
        reached = measure(command, work / f"{size}.out", steps=steps).steps
        return reached[last] - reached[first]

    pairs = []
    for turn in range(turns):
        out, log = work / f"{size}-{turn}", work / f"{size}-{turn}-peer.log"
        words = ("train", *options, f"--output-dir={out}", "--t2t-flag=log_step_count_steps=1")
        ours = seconds([*T2TFLOW, *words], out / "logs" / "train-master-0.log")
        theirs = seconds([python, PEER / "torch_transformer.py", batches, hparams, log], log)
        pairs.append((ours, theirs))
    tokens, operations = useful_work(batches, hparams, first, last)
    sides = [median(side) for side in zip(*pairs, strict=True)]
    cells = [f"{tokens / taken:,.0f} ({operations / taken / rate:.0%})" for taken in sides]
    ratios = sorted(theirs / ours for ours, theirs in pairs)
    spread = f"{median(ratios):.2f} | {ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"| {size} | {' | '.join(cells)} | {spread} |", flush=True)
    return median(ratios) >= 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="of an environment with torch and numpy")
    parser.add_argument("corpus", type=Path, help="Multi30k")
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    work, python = arguments.work.resolve(), arguments.python
    go_offline(work / "prefect")
    os.environ |= {"CORPUS": str(arguments.corpus.resolve()), "BATCHES": f"{work}/batches.npz"}
    rates = product_rate(sys.executable, "tensorflow"), product_rate(python, "torch")
    print("Products reach {:.3g} FLOP/s in TensorFlow, and {:.3g} in PyTorch.".format(*rates))
    rate = max(rates)
    print("| model | t2tflow | PyTorch | times as fast | spread |")
    passed = [compare(size, python, work, arguments.turns, rate) for size in arguments.only]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
