"""Times `t2tflow runs` over 200 runs against `from prefect import flow`, in turns."""

import argparse
import json
import math
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from harness import T2TFLOW, go_offline

from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.training import Curve, Point

STORED = Path(__file__).parents[1] / "tests/fixtures/format_1/runs.tar.xz"
RUNS, TURNS, POINTS = 200, 3, 1000


def make_runs(work: Path) -> Path:
    """Copies of a real run, each with its own settings, scores and a curve of the longest kind."""
    with tarfile.open(STORED) as archive:
        archive.extractall(work / "stored", filter="data")
    home, chance = work / "runs", random.Random(1)
    for number in range(RUNS):
        place = home / f"day-{number // 30}" / f"run-{number}"
        run = RunDir(shutil.copytree(work / "stored/translator", place, dirs_exist_ok=True))
        settings, status, rate = run.read(Settings), run.read(Status), chance.uniform(0.1, 1)
        assert settings and status
        changes = {"seed": number, "hparams": f"learning_rate_constant={rate:.2f}"}
        settings.recipe = settings.recipe.model_copy(update=changes)
        settings.description.hparams["learning_rate_constant"] = round(rate, 2)
        status.result.metrics["bleu"] = 30 * rate
        losses = (1 + 4 * math.exp(-rate * n / 150) + chance.gauss(0, 0.1) for n in range(POINTS))
        curve = Curve(points=[Point(n, loss, 3.0 + rate) for n, loss in enumerate(losses)])
        for record in (settings, status, curve):
            run.write(record)
    return home


def timed(command: list[str]) -> tuple[float, float, bytes]:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, before = time.perf_counter(), used()
    printed = subprocess.check_output(command, timeout=300)
    return time.perf_counter() - began, used() - before, printed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work.resolve()
    go_offline(work / "prefect")
    table = [*T2TFLOW, "runs", str(make_runs(work)), "--sort=bleu", "--json"]
    commands = {
        "import": [sys.executable, "-c", "from prefect import flow"],
        "table": table,
        "page": [*table, f"--html={work / 'runs.html'}"],
    }
    turns = [{name: timed(words) for name, words in commands.items()} for _ in range(TURNS)]
    assert [row["status"] for row in json.loads(turns[0]["table"][2])] == ["succeeded"] * RUNS
    walls = {name: statistics.median(turn[name][0] for turn in turns) for name in commands}
    for name, wall in walls.items():
        cpu = statistics.median(turn[name][1] for turn in turns)
        print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU, {wall / walls['import']:.2f} times")
    return int(walls["table"] >= 2 * walls["import"])


if __name__ == "__main__":
    sys.exit(main())
