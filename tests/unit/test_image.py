"""Tests for `t2tflow image`, with fake builders that record their calls, and for the lock files."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from t2tflow import _cli

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
BUILDER = """#!{python} -IS
import json, os, sys

words = [os.path.basename(sys.argv[0]), *sys.argv[1:]]
secrets = (word.removeprefix("--secret=id=").split(",src=") for word in words if "--secret" in word)
wheels = (word.split("=")[2] for word in words if word.startswith("--build-context=wheels="))
seen = {{name: open(path).read() for name, path in secrets}}
seen |= {{"wheels": os.listdir(path) for path in wheels}}
print(json.dumps([words, seen]), file=open("calls", "a"), flush=True)
sys.exit({status})
"""


class Machine:
    def __init__(self, folder, capfd):
        self.folder, self._capfd = folder, capfd

    def install(self, *names, status=0):
        for name in names:
            (self.folder / name).write_text(BUILDER.format(python=sys.executable, status=status))
            (self.folder / name).chmod(0o755)

    def image(self, options=""):
        """Run `t2tflow image`, and return its exit status and combined output."""
        words = ["image", "--image=registry.test/t:1", *shlex.split(options)]
        return _cli.run_command(_cli.parse, words), "".join(self._capfd.readouterr())

    def calls(self):
        file = self.folder / "calls"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


@pytest.fixture
def machine(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    return Machine(tmp_path, capfd)


@pytest.mark.parametrize(
    ("installed", "option", "chosen", "pull"),
    [
        ("buildah podman docker", "", "docker", "--pull"),
        ("buildah podman", "", "podman", "--pull=always"),
        ("buildah", "", "buildah", "--pull=always"),
        ("buildah docker", "--builder buildah", "buildah", "--pull=always"),
    ],
)
def test_any_of_three_builders_builds_and_pushes(machine, installed, option, chosen, pull):
    machine.install(*installed.split())
    assert machine.image(f"{option} --push --no-cache") == (0, "registry.test/t:1\n")
    (build, _), (push, _) = machine.calls()
    assert build[:2] == [chosen, "build"] and build[-1] == str(ROOT)
    assert {"--tag=registry.test/t:1", "--target=cpu", "--no-cache", pull} < set(build)
    assert push == [chosen, "push", "registry.test/t:1"]


def test_a_base_image_is_passed_on_and_never_pulled_by_force(machine):
    machine.install("docker")
    machine.image("--base-image localhost/mine:1 --no-cache")
    ((build, _),) = machine.calls()
    assert "--build-arg=BASE_IMAGE=localhost/mine:1" in build and "--pull" not in build
    stages = set(re.findall(r"^FROM .* AS (\S+)$", DOCKERFILE, re.MULTILINE))
    starts = set(re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE))
    assert starts - stages == {"scratch", "${BASE_IMAGE}"}


def test_tensorflow_wheel_can_be_a_local_file_or_a_url(machine):
    machine.install("podman")
    wheel = machine.folder / "tensorflow-2.22.0-cp311-none-any.whl"
    wheel.touch()
    machine.image(f"--gpu --tensorflow-wheel {wheel}")
    machine.image("--tensorflow-wheel https://host.test/t.whl")
    (first, seen), (second, _) = machine.calls()
    assert "--target=gpu" in first and seen == {"wheels": [wheel.name]}
    assert "--build-arg=TENSORFLOW_WHEEL_URL=https://host.test/t.whl" in second


def test_pip_settings_are_passed_to_the_build_only_as_secrets(machine, monkeypatch):
    machine.install("buildah")
    (machine.folder / "ca.pem").write_text("certificates")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@index.test/simple")
    monkeypatch.setenv("PIP_CERT", "ca.pem")
    monkeypatch.setenv("PIP_FIND_LINKS", "/only/on/this/machine")
    printed = machine.image()[1] + machine.image("--dry-run")[1]
    ((build, seen),) = machine.calls()
    assert seen["pip.pem"] == "certificates" and seen["pip.conf"].splitlines() == [
        "[global]",
        "index-url = https://me:hunter2@index.test/simple",
        "cert = /run/secrets/pip.pem",
    ]
    assert "--secret=id=pip.conf" in printed and "hunter2" not in printed + str(build)
    assert not Path(next(word for word in build if "pip.conf" in word).split("=")[-1]).exists()
    steps = re.findall(r"^RUN (?:.*\\\n)*.*", DOCKERFILE, re.MULTILINE)
    for step in (step for step in steps if not step.endswith("environment")):
        assert all(f"--mount=type=secret,id={name} " in step for name in seen), step


@pytest.mark.parametrize(
    ("installed", "options", "message"),
    [
        ("", "", "None of docker, podman and buildah"),
        ("docker", "--builder podman", "podman is not on the PATH"),
        ("docker", "--builder kaniko", "buildah"),
        ("docker", "--base-image me:hunter2@registry.test/base", "not the name of an image"),
        ("docker", "--base-image ''", "not the name of an image"),
        ("docker", "--tensorflow-wheel https://me:hunter2@host.test/t.whl", "credentials"),
        ("docker", "--source .", "is not one"),
    ],
)
def test_invalid_options_are_rejected_before_building(machine, installed, options, message):
    machine.install(*installed.split())
    status, printed = machine.image(options)
    assert status == 2 and message in printed and "hunter2" not in printed
    assert not machine.calls()


def test_a_failed_build_pushes_nothing_and_names_another_builder(machine):
    machine.install("docker", "buildah", status=1)
    status, printed = machine.image("--push")
    assert status == 1 and "give --builder buildah" in printed and len(machine.calls()) == 1


def test_a_dry_run_needs_no_builder(machine):
    status, printed = machine.image("--dry-run")
    assert status == 0 and printed.startswith("docker build")


def pins(lock):
    return set((ROOT / lock).read_text().splitlines())


def versions(lock):
    return {Requirement(line).name: line.partition("==")[2].split()[0] for line in pins(lock)}


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def test_image_lock_file_pins_tested_versions_and_excludes_dev_tools():
    image, everything = (
        {p.split()[0] for p in pins(f"requirements{n}.lock")} for n in ("-image", "")
    )
    assert image < everything
    extras = PROJECT["project"]["optional-dependencies"]
    needed = PROJECT["project"]["dependencies"] + extras["s3"] + extras["mlflow"]
    assert names(needed) <= names(image)
    # TensorFlow depends on setuptools, and Prefect on griffe and jsonschema.
    shared = names(PROJECT["dependency-groups"]["dev"]) & names(image)
    assert shared == {"griffe", "jsonschema", "setuptools"}
    assert "botocore" in versions("requirements-serving.lock")
    assert not {"mlflow", "pandas"} & names(everything)
    assert "requirements-image.lock" in DOCKERFILE and "requirements.lock" not in DOCKERFILE


def test_image_lock_file_includes_all_transitive_dependencies():
    """The lock file is installed with --no-deps, so pip would not notice a missing package."""
    locked = [Requirement(line) for line in pins("requirements-image.lock")]
    here = {pin.name for pin in locked if not pin.marker or pin.marker.evaluate()}
    # T2T's own dependency list is overridden in pyproject.toml.
    for name in here - {"tensor2tensor"}:
        wanted = map(Requirement, metadata.requires(name) or ())
        needed = (str(r) for r in wanted if not r.marker or r.marker.evaluate({"extra": ""}))
        assert names(needed) <= here, name


def test_the_pinned_cudnn_covers_the_gpus_that_tensorflow_is_built_for():
    # `tf.sysconfig.get_build_info` does not list the compute capabilities.
    tensorflow = metadata.distribution("tensorflow")
    header = tensorflow.locate_file("tensorflow/include/third_party/gpus/cuda/cuda_config.h")
    listed = re.search(r"TF_CUDA_COMPUTE_CAPABILITIES (.+)", header.read_text())[1]
    built_for = [int(number) for number in listed.split(",")]
    locked = versions("requirements-cuda.lock")
    # NVIDIA's support matrix: cuDNN needs compute capability 5.0 up to 9.10, and 7.5 after that.
    assert min(built_for) >= (50 if Version(locked["nvidia-cudnn-cu12"]) < Version("9.11") else 75)
    for wanted in map(Requirement, tensorflow.requires):
        if wanted.name.startswith("nvidia-"):
            assert locked[wanted.name] in wanted.specifier
    page = (ROOT / "docs" / "reference" / "image.md").read_text()
    assert all(re.search(rf"^\| [^|]*{n / 10}", page, re.MULTILINE) for n in built_for)


def test_make_lock_keeps_the_cudnn_pin_and_the_extra():
    recipe = subprocess.check_output(["make", "--dry-run", "lock"], cwd=ROOT, text=True, timeout=60)
    *python, cuda, _of_mlflow = re.findall(r".*uv pip compile.*", recipe.replace("\\\n", ""))
    assert len(python) == 3 and all(
        re.search("--extra s3|--all-extras", command) for command in python
    )
    allowed = Requirement(re.search(r"'(nvidia-cudnn.*?)'", cuda)[1]).specifier
    assert versions("requirements-cuda.lock")["nvidia-cudnn-cu12"] in allowed
    assert "9.11.0.98" not in allowed
