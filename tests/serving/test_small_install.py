"""Tests for the serving-only wheel, in an environment with only the packages in its lock file."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

from benchmarks.http_server import served
from t2tflow._records.exports import CTRANSLATE2, SCORING_GRAPH, Checksums, Conversion
from t2tflow._storage.files import copy_tree

PROJECT = ROOT / "packaging" / "serving"
LOCK = (ROOT / "requirements-serving.lock").read_text().splitlines()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Install the wheel in a venv that symlinks its dependencies, so nothing is downloaded."""
    home = tmp_path_factory.mktemp("small")
    venv.create(home / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home / "env"}))
    for pin in map(Requirement, LOCK):
        if pin.marker is None or pin.marker.evaluate():
            library = metadata.distribution(pin.name)
            for name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (site / name).exists():
                    (site / name).symlink_to(library.locate_file(name))
    source = shutil.copytree(PROJECT, home / "source", ignore=shutil.ignore_patterns("build"))
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    options = ["--no-build-isolation", "--ignore-installed", f"--target={site}"]
    subprocess.run([*pip, *options, source], check=True, capture_output=True, timeout=200)
    return [str(home / "env/bin/python"), "-I", "-m", "t2tflow"]


def run(*command, stdin=""):
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=100, check=False
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_serving_lock_file_and_version_match_the_full_package():
    def pins(lines):
        return {line.partition(" ")[0] for line in lines}

    assert pins(LOCK) <= pins((ROOT / "requirements.lock").read_text().splitlines())
    small, full = (
        tomllib.loads((p / "pyproject.toml").read_text())["project"] for p in (PROJECT, ROOT)
    )
    assert small["version"] == full["version"]
    assert set(small["dependencies"]) <= set(full["dependencies"])
    assert {Requirement(d).name for d in small["dependencies"]} <= {
        Requirement(p).name for p in LOCK
    }


def test_inference_works_without_tensorflow_t2t_or_prefect(exported, small, any_bucket):
    script = """
from importlib.util import find_spec
from t2tflow.serving import Predictor
print([name for name in ("tensorflow", "tensor2tensor", "prefect") if find_spec(name)])
"""
    assert run(*small[:2], "-c", script).stdout == "[]\n"
    done = run(*small, "predict", exported.run, stdin="\n".join(exported.questions))
    assert done.stdout.splitlines() == exported.answers
    copy_tree(exported.export, any_bucket / "7")
    with served(any_bucket, program=small) as server:
        assert server.predict(exported.questions).json() == {"predictions": exported.answers}
        assert server.version() == 7 and "<form" in server.client.get("/").text


def test_features_that_need_the_full_install_say_so(exported, small, tmp_path):
    old = exported.copy(tmp_path / "old")
    for record in (Conversion, Checksums):
        (old / record.file_name).unlink()
    (old / SCORING_GRAPH).unlink()
    shutil.rmtree(old / CTRANSLATE2)
    table = ("predict", exported.run, f"--output={tmp_path / 'answers.csv'}")
    for words in (
        ("predict", old),
        ("predict", exported.run, "--engine=tensorflow"),
        table,
        ("run",),
    ):
        done = run(*small, *words)
        assert done.returncode == 2 and "`make install`" in done.stderr
