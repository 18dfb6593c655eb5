"""Injects 20 seeded faults into cluster runs, one a run, and prints what came of them."""

import argparse
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import T2TFLOW, Background, go_offline, read_status, replica_in

# A tiny model that sleeps through its batches, so that a run lasts long enough and costs little.
MODEL = (
    f"--t2t-usr-dir={Path(__file__).resolve().parents[1]}/tests/fixtures/odd_cases",
    "--problem=letters",
    "--model=copier",
    "--hparams-set=copier_small",
)
_FAULTS, _STEPS, _INTERVAL = 20, 400, 50
_SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
_REPLICAS = ("master-0", "worker-0", "ps-0", "evaluator-0")
_MODES = {
    "async": ("--num-workers=1", "--num-ps=1"),
    "sync": ("--num-workers=1", "--num-ps=1", "--sync"),
    "all-reduce": ("--num-workers=2", "--all-reduce"),
}
_MOMENTS = ("start-up", "mid-run", "checkpoint")


@dataclass(frozen=True)
class Fault:
    kind: str
    replica: str
    moment: str
    step: int
    mode: str


def draw_faults(seed: int, *, all_reduce: bool) -> list[Fault]:
    """Five of the six cases for each role, so that each meets both kinds and every moment."""
    draw, faults = random.Random(seed), []
    for replica in _REPLICAS:
        # Without a server, a second worker takes its place.
        victim = "worker-1" if all_reduce and replica == "ps-0" else replica
        cases = draw.sample(list(itertools.product(_SIGNALS, _MOMENTS)), _FAULTS // len(_REPLICAS))
        for kind, moment in sorted(cases):
            step = draw.randrange(_INTERVAL + 10, _STEPS // 2 - _INTERVAL)
            mode = "sync" if draw.random() < 0.5 else "async"
            faults.append(Fault(kind, victim, moment, step, "all-reduce" if all_reduce else mode))
    return faults


def inject(fault: Fault, run: Background, output: Path) -> None:
    pid = run.until(lambda: replica_in(read_status(output), fault.replica)["pid"])
    if fault.moment != "start-up":
        run.until(lambda: (read_status(output)["global_step"] or 0) >= fault.step)
    if fault.moment == "checkpoint":
        half_written = output / "t2tflow" / "tmp" / "checkpoints"

        def is_writing() -> bool:
            try:
                return any(half_written.iterdir())
            except FileNotFoundError:
                return False

        run.until(is_writing, pause=0.0005)
    os.kill(pid, _SIGNALS[fault.kind])


def steps_lost(run: Background, output: Path) -> int:
    """Follow the run to its end. The most steps that were computed and had to be redone."""
    highest = lost = resumptions = 0
    while run.process.poll() is None:
        resumed = re.findall(r"from the checkpoint at step (\d+)", run.stderr)
        if len(resumed) > resumptions:
            lost, resumptions = max(lost, highest - int(resumed[-1])), len(resumed)
        highest = max(highest, read_status(output)["global_step"] or 0)
        time.sleep(0.1)
    return lost


def try_fault(options: list[str], work: Path, number: int, fault: Fault) -> tuple[bool, str]:
    output = work / f"run-{number}"
    options = [*options, f"--output-dir={output}", *_MODES[fault.mode]]
    options += ["--evaluator"] if fault.replica == "evaluator-0" else []
    with Background("run", "--json", *options) as run:
        inject(fault, run, output)
        lost = steps_lost(run, output)
        status, left = read_status(output), len(run.processes())
    # The status lags by up to a second, so the trainers' own counts are taken as well.
    batches = [replica["steps"] for replica in status["replicas"]]
    lost = max(lost, (sum if fault.mode == "async" else max)(batches) - status["global_step"])
    restarts = replica_in(status, fault.replica)["restarts"]
    exported = status["status"] == "succeeded" and Path(status["export_dir"]).is_dir()
    cells = (
        *(fault.replica, fault.kind, fault.moment, fault.mode),
        *(restarts, lost, "verified" if exported else "none", left),
    )
    passed = exported and restarts >= 1 and lost <= _INTERVAL and not left
    return passed, "| " + " | ".join(map(str, cells)) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=1, help="runs side by side")
    parser.add_argument("--all-reduce", action="store_true", help="in place of a server")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    go_offline(work / "prefect")
    data = [*MODEL, "--hparams=nap=0.1", f"--data-dir={work}/data"]
    subprocess.run([*T2TFLOW, "datagen", *data], check=True, stdout=sys.stderr)
    options = [*data, "--eval-steps=1"]
    options += [f"--train-steps={_STEPS}", f"--checkpoint-steps={_INTERVAL}", "--freeze-timeout=15"]

    print(
        "| replica | fault | moment | updates | restarts | steps lost | export | processes left |"
    )
    print("|" + " --- |" * 8)
    faults, verdicts = draw_faults(arguments.seed, all_reduce=arguments.all_reduce), []
    with ThreadPoolExecutor(arguments.at_once) as pool:
        for passed, row in pool.map(partial(try_fault, options, work), itertools.count(), faults):
            print(row, flush=True)
            verdicts.append(passed)
    print(f"\n{sum(verdicts)} of {len(verdicts)} runs recovered.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
