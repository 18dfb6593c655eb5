"""Whether local runs survive killed and frozen replicas, and a machine whose cores are all busy."""

import itertools
import os
import random
import re
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import (
    COPIER_MODEL,
    Background,
    prepare_work_dir,
    read_status,
    replica_in,
    run_t2tflow,
)
from benchmarks.measuring import print_header, table_row
from t2tflow._config.cores import core_count

FAULT_COUNT = 20
TRAIN_STEPS = 400
CHECKPOINT_STEPS = 50
SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
REPLICAS = ("master-0", "worker-0", "ps-0", "evaluator-0")
MODES = {
    "async": ("--num-workers=1", "--num-ps=1"),
    "sync": ("--num-workers=1", "--num-ps=1", "--sync"),
    "all-reduce": ("--num-workers=2", "--all-reduce"),
}
MOMENTS = ("start-up", "mid-run", "checkpoint")

PIPELINE_SCRIPT = """
import sys
from t2tflow.flows import pipeline

pairs = (word.removeprefix("--").split("=") for word in sys.argv[1:])
options = {name.replace("-", "_"): value for name, value in pairs}
print(pipeline(**options, train_steps=5, eval_steps=1, no_export=True, no_bleu=True).status)
"""
TRANSFORMER_MODEL = (
    "--problem=algorithmic_reverse_binary40_test",
    "--model=transformer",
    "--hparams-set=transformer_tiny",
    "--hparams=batch_size=256,hidden_size=32,filter_size=64,batch_shuffle_size=8",
)
KILLED_AFTER_STEP = 60
ALL_REDUCE_STEPS = 150
# On the busy machine, a run takes ten times as long as on an idle one.
DEADLINE_SECONDS = 1200


@dataclass(frozen=True)
class Fault:
    """A signal that one replica gets during a run."""

    kind: str
    replica: str
    moment: str
    step: int
    mode: str


def global_step(output_dir: Path) -> int:
    """Return the step that a run has reached."""
    return read_status(output_dir)["global_step"] or 0


def draw_faults(seed: int, *, all_reduce: bool) -> list[Fault]:
    """Draw five of the six cases for each role, so that each meets both kinds and every moment."""
    rng = random.Random(seed)
    faults = []
    for replica in REPLICAS:
        # All-reduce has no parameter server, so a second worker takes its place.
        victim = "worker-1" if all_reduce and replica == "ps-0" else replica
        cases = rng.sample(list(itertools.product(SIGNALS, MOMENTS)), FAULT_COUNT // len(REPLICAS))
        for kind, moment in sorted(cases):
            step = rng.randrange(CHECKPOINT_STEPS + 10, TRAIN_STEPS // 2 - CHECKPOINT_STEPS)
            mode = "sync" if rng.random() < 0.5 else "async"
            faults.append(Fault(kind, victim, moment, step, "all-reduce" if all_reduce else mode))
    return faults


def inject(fault: Fault, run: Background, output_dir: Path) -> None:
    """Wait for the fault's moment, and send its signal."""
    pid = run.until(lambda: replica_in(read_status(output_dir), fault.replica)["pid"])
    if fault.moment != "start-up":
        run.until(lambda: global_step(output_dir) >= fault.step)
    if fault.moment == "checkpoint":
        half_written = output_dir / "t2tflow" / "tmp" / "checkpoints"

        def is_writing() -> bool:
            try:
                return any(half_written.iterdir())
            except FileNotFoundError:
                return False

        run.until(is_writing, pause=0.0005)
    os.kill(pid, SIGNALS[fault.kind])


def steps_lost(run: Background, output_dir: Path) -> int:
    """Follow the run to its end, and return the most steps that a resumption had to redo."""
    highest = lost = resumptions = 0
    while run.process.poll() is None:
        resumed = re.findall(r"from the checkpoint at step (\d+)", run.stderr)
        if len(resumed) > resumptions:
            lost = max(lost, highest - int(resumed[-1]))
            resumptions = len(resumed)
        highest = max(highest, global_step(output_dir))
        time.sleep(0.1)
    return lost


def try_fault(options: list[str], work: Path, number: int, fault: Fault) -> tuple[bool, str]:
    """Run with one fault, and return whether the run recovered, and its row of the table."""
    output_dir = work / f"run-{number}"
    options = [*options, f"--output-dir={output_dir}", *MODES[fault.mode]]
    if fault.replica == "evaluator-0":
        options.append("--evaluator")
    with Background("run", "--json", *options) as run:
        inject(fault, run, output_dir)
        lost = steps_lost(run, output_dir)
        status = read_status(output_dir)
        processes_left = len(run.processes())
    # The status lags by up to a second, so the trainers' own counts are taken as well.
    batches = [replica["steps"] for replica in status["replicas"]]
    computed = sum(batches) if fault.mode == "async" else max(batches)
    lost = max(lost, computed - status["global_step"])
    restarts = replica_in(status, fault.replica)["restarts"]
    exported = status["status"] == "succeeded" and Path(status["export_dir"]).is_dir()
    recovered = exported and restarts >= 1 and lost <= CHECKPOINT_STEPS and processes_left == 0
    outcome = (restarts, lost, "verified" if exported else "none", processes_left)
    return recovered, table_row(fault.replica, fault.kind, fault.moment, fault.mode, *outcome)


def report_recoveries(results: Iterable[tuple[bool, str]]) -> bool:
    """Print each run's row as it ends, and return whether all runs recovered."""
    verdicts = []
    for recovered, row in results:
        print(row, flush=True)
        verdicts.append(recovered)
    print(f"\n{sum(verdicts)} of {len(verdicts)} runs recovered.")
    return bool(verdicts) and all(verdicts)


def add_faults_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--seed", type=int, default=1, help="selects the faults")
    parser.add_argument("--at-once", type=int, default=1, help="runs side by side")
    parser.add_argument("--all-reduce", action="store_true", help="instead of a parameter server")


def run_faults(arguments: Namespace) -> bool:
    """Inject 20 seeded faults into cluster runs, one in each, and print how the runs recovered."""
    work = prepare_work_dir(arguments.work)
    options = [*COPIER_MODEL, "--hparams=nap=0.1", f"--data-dir={work}/data"]
    run_t2tflow("datagen", *options)
    options += ["--eval-steps=1", f"--train-steps={TRAIN_STEPS}"]
    options += [f"--checkpoint-steps={CHECKPOINT_STEPS}", "--freeze-timeout=15"]
    outcome_titles = ("restarts", "steps lost", "export", "processes left")
    print_header("replica", "fault", "moment", "updates", *outcome_titles)
    faults = draw_faults(arguments.seed, all_reduce=arguments.all_reduce)
    with ThreadPoolExecutor(arguments.at_once) as pool:
        results = pool.map(partial(try_fault, options, work), itertools.count(), faults)
        return report_recoveries(results)


def run_script(work: Path, number: int) -> str | None:
    """Call the pipeline from a script, and return why that failed, or None."""
    directories = (f"--data-dir={work}/data", f"--output-dir={work}/script-{number}")
    program = (sys.executable, str(work / "script.py"))
    with Background(*COPIER_MODEL, *directories, program=program) as run:
        exit_status = run.process.wait(DEADLINE_SECONDS)
        if exit_status == 0 and run.stdout == "succeeded\n":
            return None
        return f"{exit_status}: {run.stderr}"


def lose_a_worker(model: Sequence[str], work: Path, number: int) -> str | None:
    """Kill a worker of an all-reduce run, and return why the run failed, or None."""
    output_dir = work / f"all-reduce-{number}"
    options = [*MODES["all-reduce"], f"--checkpoint-steps={CHECKPOINT_STEPS}"]
    options += [f"--train-steps={ALL_REDUCE_STEPS}", "--no-export", "--no-bleu", "--eval-steps=1"]
    options += [f"--data-dir={work}/data", f"--output-dir={output_dir}"]
    with Background("run", *model, *options) as run:
        run.until(lambda: global_step(output_dir) > KILLED_AFTER_STEP, seconds=DEADLINE_SECONDS)
        os.kill(replica_in(read_status(output_dir), "worker-0")["pid"], signal.SIGKILL)
        exit_status = run.process.wait(DEADLINE_SECONDS)
        status = read_status(output_dir)
        has_finished = exit_status == 0 and status["global_step"] == ALL_REDUCE_STEPS
        has_restarted = replica_in(status, "worker-0")["restarts"] > 0
        return None if has_finished and has_restarted else f"{exit_status}: {run.stderr}"


def add_busy_machine_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--scripts", type=int, default=100, help="runs from a Python script")
    parser.add_argument("--all-reduce", type=int, default=20, help="runs that lose a worker")
    parser.add_argument(
        "--transformer", action="store_true", help="train one in those, which takes far longer"
    )
    parser.add_argument("--at-once", type=int, default=4, help="runs side by side")
    parser.add_argument(
        "--spinners", type=int, default=core_count(), help="processes that only spin"
    )


def run_busy_machine(arguments: Namespace) -> bool:
    """Repeat valid runs while other processes keep every core busy. All of them have to succeed.

    One kind is a Python script that calls the pipeline without a Prefect server. The other is an
    all-reduce run that loses a worker.
    """
    work = prepare_work_dir(arguments.work)
    (work / "script.py").write_text(PIPELINE_SCRIPT)
    # Without its pause in each step, the small model would end before the worker is killed.
    all_reduce_model: Sequence[str] = (*COPIER_MODEL, "--hparams=nap=0.1")
    if arguments.transformer:
        all_reduce_model = TRANSFORMER_MODEL
    kinds = {
        "from a script": (partial(run_script, work), arguments.scripts),
        "that lost a worker": (
            partial(lose_a_worker, all_reduce_model, work),
            arguments.all_reduce,
        ),
    }
    for model in (COPIER_MODEL, all_reduce_model):
        run_t2tflow("datagen", *model, f"--data-dir={work}/data")

    all_succeeded = True
    with ExitStack() as stack, ThreadPoolExecutor(arguments.at_once) as pool:
        for _ in range(arguments.spinners):
            stack.enter_context(Background("-c", "while True: pass", program=[sys.executable]))
        for kind, (try_run, count) in kinds.items():
            succeeded = 0
            for failure in pool.map(try_run, range(count)):
                if failure is None:
                    succeeded += 1
                else:
                    print(failure, file=sys.stderr, flush=True)
            load = f"at a load average of {os.getloadavg()[1]:.1f}"
            print(f"{succeeded} of {count} runs {kind} succeeded, {load}.", flush=True)
            all_succeeded &= succeeded == count
    return all_succeeded


FAULTS = Command(add_faults_arguments, run_faults)
BUSY_MACHINE = Command(add_busy_machine_arguments, run_busy_machine)
