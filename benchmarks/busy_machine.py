"""Repeats sound runs while other processes keep every core busy, and counts those that succeed.

One kind is a Python script that calls the pipeline without a Prefect server. The other is an
all-reduce run that loses a worker. The status is 1 if any run fails.
"""

import argparse
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from faults import MODEL
from harness import T2TFLOW, Background, go_offline, read_status, replica_in

from t2tflow._config.cores import core_count

SCRIPT = """
import sys
from t2tflow.flows import pipeline

pairs = (word.removeprefix("--").split("=") for word in sys.argv[1:])
options = {name.replace("-", "_"): value for name, value in pairs}
print(pipeline(**options, train_steps=5, eval_steps=1, no_export=True, no_bleu=True).status)
"""
ALL_REDUCE = (
    "--problem=algorithmic_reverse_binary40_test",
    "--model=transformer",
    "--hparams-set=transformer_tiny",
    "--hparams=batch_size=256,hidden_size=32,filter_size=64,batch_shuffle_size=8",
)
KILLED_AFTER_STEP = 60
ALL_REDUCE_STEPS = 150
# Under this load a run takes ten times as long as on an idle machine.
DEADLINE_SECONDS = 1200


def run_script(work: Path, number: int) -> str | None:
    """Return why the run failed, or None."""
    places = (f"--data-dir={work}/data", f"--output-dir={work}/script-{number}")
    with Background(*MODEL, *places, program=(sys.executable, str(work / "script.py"))) as run:
        status = run.process.wait(DEADLINE_SECONDS)
        return None if (status, run.stdout) == (0, "succeeded\n") else f"{status}: {run.stderr}"


def lose_a_worker(work: Path, number: int) -> str | None:
    """Return why the run failed, or None."""
    output = work / f"all-reduce-{number}"
    options = ["--num-workers=2", "--all-reduce", "--checkpoint-steps=50"]
    options += [f"--train-steps={ALL_REDUCE_STEPS}", "--no-export", "--no-bleu", "--eval-steps=1"]
    places = (f"--data-dir={work}/data", f"--output-dir={output}")
    with Background("run", *ALL_REDUCE, *options, *places) as run:
        run.until(
            lambda: (read_status(output)["global_step"] or 0) > KILLED_AFTER_STEP,
            seconds=DEADLINE_SECONDS,
        )
        os.kill(replica_in(read_status(output), "worker-0")["pid"], signal.SIGKILL)
        status, result = run.process.wait(DEADLINE_SECONDS), read_status(output)
        has_finished = status == 0 and result["global_step"] == ALL_REDUCE_STEPS
        has_restarted = replica_in(result, "worker-0")["restarts"] > 0
        return None if has_finished and has_restarted else f"{status}: {run.stderr}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--scripts", type=int, default=100)
    parser.add_argument("--all-reduce", type=int, default=20)
    parser.add_argument("--at-once", type=int, default=4, help="runs side by side")
    parser.add_argument(
        "--spinners", type=int, default=core_count(), help="processes that only spin"
    )
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    go_offline(work / "prefect")
    (work / "script.py").write_text(SCRIPT)
    for problem in (MODEL, ALL_REDUCE):
        subprocess.run([*T2TFLOW, "datagen", *problem, f"--data-dir={work}/data"], check=True)

    failures = 0
    with ExitStack() as stack, ThreadPoolExecutor(arguments.at_once) as pool:
        for _ in range(arguments.spinners):
            stack.enter_context(Background("-c", "while True: pass", program=[sys.executable]))
        for kind, count in ((run_script, arguments.scripts), (lose_a_worker, arguments.all_reduce)):
            causes = []
            for cause in filter(None, pool.map(partial(kind, work), range(count))):
                print(cause, file=sys.stderr, flush=True)
                causes.append(cause)
            load = f"at a load average of {os.getloadavg()[1]:.1f}"
            print(
                f"{kind.__name__}: {count - len(causes)} of {count} succeeded, {load}.", flush=True
            )
            failures += len(causes)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
