"""The time that `t2tflow runs` takes to list many runs."""

import json
import math
import random
import resource
import shutil
import subprocess
import sys
import tarfile
import time
from argparse import Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import FIXTURES, T2TFLOW, prepare_work_dir
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.training import CurvePoint, LossCurve

STORED_RUNS = FIXTURES / "format_1" / "runs.tar.xz"
RUN_COUNT = 200
REPETITIONS = 3
# This is the longest loss curve that a run stores.
CURVE_POINTS = 1000
# How much longer than importing Prefect the table may take.
MAX_TIME_RATIO = 2


class Timing(NamedTuple):
    """The time that a command took, and what it printed."""

    seconds: float
    cpu_seconds: float
    stdout: bytes


def make_runs(work: Path) -> Path:
    """Copy a real run, each time with other settings, scores and losses, and return the parent."""
    with tarfile.open(STORED_RUNS) as archive:
        archive.extractall(work / "stored", filter="data")
    runs_dir = work / "runs"
    rng = random.Random(1)
    for number in range(RUN_COUNT):
        path = runs_dir / f"day-{number // 30}" / f"run-{number}"
        run_dir = RunDir(shutil.copytree(work / "stored/translator", path, dirs_exist_ok=True))
        settings = run_dir.read(Settings)
        status = run_dir.read(Status)
        assert settings and status
        rate = rng.uniform(0.1, 1)
        changes = {"seed": number, "hparams": f"learning_rate_constant={rate:.2f}"}
        settings.recipe = settings.recipe.model_copy(update=changes)
        settings.description.hparams["learning_rate_constant"] = round(rate, 2)
        status.result.metrics["bleu"] = 30 * rate
        points = [
            CurvePoint(step, 1 + 4 * math.exp(-rate * step / 150) + rng.gauss(0, 0.1), 3.0 + rate)
            for step in range(CURVE_POINTS)
        ]
        for record in (settings, status, LossCurve(points=points)):
            run_dir.write(record)
    return runs_dir


def time_command(command: list[str]) -> Timing:
    """Run a command, and return its wall time, its CPU time and its output."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    began = time.perf_counter()
    cpu_before = cpu_seconds()
    stdout = subprocess.check_output(command, timeout=300)
    return Timing(time.perf_counter() - began, cpu_seconds() - cpu_before, stdout)


def run(arguments: Namespace) -> bool:
    """Time `t2tflow runs` over 200 runs, alternating with `from prefect import flow`."""
    work = prepare_work_dir(arguments.work)
    table = [*T2TFLOW, "runs", str(make_runs(work)), "--sort=bleu", "--json"]
    commands = {
        "import": [sys.executable, "-c", "from prefect import flow"],
        "table": table,
        "page": [*table, f"--html={work / 'runs.html'}"],
    }
    rounds = [
        {name: time_command(command) for name, command in commands.items()}
        for _ in range(REPETITIONS)
    ]
    rows = json.loads(rounds[0]["table"].stdout)
    assert [row["status"] for row in rows] == ["succeeded"] * RUN_COUNT
    seconds = {name: median(timings[name].seconds for timings in rounds) for name in commands}
    for name, wall in seconds.items():
        cpu = median(timings[name].cpu_seconds for timings in rounds)
        print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU, {wall / seconds['import']:.2f} times")
    return seconds["table"] < MAX_TIME_RATIO * seconds["import"]


RUNS_TABLE = Command(add_work_argument, run)
