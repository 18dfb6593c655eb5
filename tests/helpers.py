"""Helpers that run the CLI, get predictions and inspect output directories."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from benchmarks.harness import STANDALONE, T2TFLOW
from t2tflow import _cli
from t2tflow.serving import Predictor

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
COPIER = {
    "t2t_usr_dir": str(FIXTURES / "odd_cases"),
    "problem": "letters",
    "model": "copier",
    "hparams_set": "copier_small",
    "seed": 1,
}


def options(values):
    """Convert a dict to command-line options. A list repeats its option, and True is a flag."""
    pairs = ((k, item) for k, v in values.items() for item in (v if isinstance(v, list) else [v]))
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in pairs]


def t2tflow(*words, stdin="", env=None, status=0):
    """Run the CLI, and check its exit status and that it printed no traceback.

    To save import time, the command runs in this process unless it needs its own.
    """
    words, env = list(map(str, words)), env or {}
    needs_process = words[0] in ("predict", "search", "serve") or any(
        n.startswith("PREFECT_") for n in env
    )
    with mock.patch.dict(os.environ, env) if env else nullcontext():
        done = _in_a_process(words, stdin) if needs_process else in_this_process(words)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def _in_a_process(words, stdin):
    given = stdin.encode(errors="surrogateescape")
    done = subprocess.run([*T2TFLOW, *words], input=given, capture_output=True, timeout=400)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def in_this_process(words):
    """Run the CLI in this process, capture its output, and restore the signal handlers."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as err:
        try:
            with redirect_stdout(out), redirect_stderr(err):
                status = _cli.run_command(_cli.parse, words)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        out.seek(0), err.seek(0)
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


def as_json(*words, **keywords):
    """Run the CLI with `--json`, and return the parsed output."""
    return json.loads(t2tflow(*words, "--json", **keywords).stdout)


def predict(export_dir, lines, **options):
    """Return the predictions for `lines` from the Python API."""
    return Predictor(str(export_dir), **options).predict(lines)


def predict_by_command(export_dir, lines):
    """Return the predictions for `lines` from `t2tflow predict`."""
    predictions = t2tflow(
        "predict", export_dir, stdin="".join(f"{line}\n" for line in lines)
    ).stdout
    return predictions.split("\n")[:-1]


def from_serving_text(export_dir, *batches):
    """Return each batch's `serving_text` predictions, from a process without t2tflow."""
    done = subprocess.run(
        [sys.executable, "-I", STANDALONE / "serving_text_client.py", export_dir],
        input=json.dumps(batches),
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "ref variable" not in done.stderr
    return json.loads(done.stdout)


def stages(result):
    """Return the status of each stage of a result, by stage name."""
    return {name: stage.status for name, stage in result.stages.items()}


def contents(directory):
    """Return the bytes of every file under `directory`, by relative path."""
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def steps_of(output_dir):
    """Return the steps of the checkpoints in `output_dir`, in ascending order."""
    return sorted(int(path.stem.split("-")[1]) for path in Path(output_dir).glob("*.index"))
