"""What a bucket costs: training's rate with an output directory there, and a transfer's memory.

The bucket is the emulator, in a process of its own, which competes for the same cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from harness import T2TFLOW, go_offline, wait_for
from multi30k import RECIPE, data_options

from t2tflow._backends.local.backend import reserved_ports
from t2tflow._storage import locate

_TRAINING = ("--train-steps=210", "--checkpoint-steps=100")
_MEGABYTES = (32, 256)
_THERE_AND_BACK = """
import resource, sys
from t2tflow._storage import locate, staging, transfer
file, blob = map(locate, sys.argv[1:])
transfer.copy_file(file, blob)
assert staging.stage_file(blob).stat().st_size == file.stat().st_size
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
_MOST_COST, _MOST_GROWTH = 0.05, 1.25


def _peak_megabytes(work: Path, size: int) -> float:
    with (work / "large").open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(size))
    command = [sys.executable, "-c", _THERE_AND_BACK, file.name, f"gs://bench/{size}"]
    return float(subprocess.check_output(command))


def _t2tflow(corpus: Path, work: Path, *words: str) -> dict[str, Any]:
    options = (*RECIPE, *_TRAINING, *data_options(corpus, work / "data"))
    return dict(json.loads(subprocess.check_output([*T2TFLOW, *words, "--json", *options])))


def _rate(corpus: Path, work: Path, output_dir: str) -> float:
    return float(_t2tflow(corpus, work, "train", f"--output-dir={output_dir}")["steps_per_second"])


def _measure(corpus: Path, work: Path, pairs: int) -> bool:
    _t2tflow(corpus, work, "datagen")
    costs = []
    for pair in range(pairs):
        places = [f"{work}/{pair}", f"gs://bench/{pair}"]
        rates = {place: _rate(corpus, work, place) for place in places[:: -1 if pair % 2 else 1]}
        costs.append(1 - rates[places[1]] / rates[places[0]])
        print(f"steps a second: {rates}, a cost of {costs[-1]:.1%}", flush=True)
    print(f"The median cost is {median(costs):.1%}.")
    small, large = (_peak_megabytes(work, size) for size in _MEGABYTES)
    print(f"Files of {_MEGABYTES} MiB go up and down in {small:.0f} and {large:.0f} MiB of memory.")
    return median(costs) < _MOST_COST and large < _MOST_GROWTH * small


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds {train,val}.{en,de}.gz")
    parser.add_argument("--pairs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, reserved_ports(1) as (port,):
        go_offline(Path(work, "prefect"))
        os.environ["STORAGE_EMULATOR_HOST"] = f"http://127.0.0.1:{port}"
        start = ("start", "-H", "127.0.0.1", f"--port={port}", "--default-bucket=bench", "--quiet")
        with subprocess.Popen(
            [sys.executable, "-m", "gcp_storage_emulator", *start], cwd=work
        ) as emulator:
            try:
                wait_for(lambda: not locate("gs://bench").is_dir())
                return (
                    0 if _measure(arguments.corpus.absolute(), Path(work), arguments.pairs) else 1
                )
            finally:
                emulator.kill()


if __name__ == "__main__":
    sys.exit(main())
