"""Which of T2T's models and tests run on the original stack, and which on t2tflow."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, Self

from benchmarks.catalogue_cases import CASES, Case
from benchmarks.cli import Command
from benchmarks.harness import ROOT, STANDALONE, USR_DIRS, prepare_work_dir
from benchmarks.measuring import table_row
from benchmarks.standalone.catalogue_worker import variables_in

PAGE = ROOT / "docs" / "reference" / "catalogue.md"
# The benchmark replaces everything after this line of the page.
PAGE_MARKER = "<!-- measured -->"
# Of the models and tests that pass on the original stack, this share has to pass on t2tflow.
MIN_PASSING_SHARE = 0.95
REQUEST_TIMEOUT_SECONDS = 900
USR_DIR = str(USR_DIRS / "catalogue_problems")
TRAINABLE_CASES = {model: case for model, case in CASES.items() if case.problem}
# The test modules of video, speech, reinforcement learning and Mesh TensorFlow.
SKIPPED_TEST_MODULES = re.compile(r"\.(rl|envs)\.|video|mtf_|gym_|audio|common_voice")
OUTCOME_LABELS = {"passed": "yes", "failed": "no", "": "not tried"}
WHY_NOT_TRIED = {
    "video": "only a base class",
    "reinforcement learning": "needs Gym, and is trained by T2T's RL scripts",
    "Mesh TensorFlow": "needs Mesh TensorFlow",
}


class Outcome(NamedTuple):
    """Whether a test or a model's training step passed, and if not, why."""

    name: str
    outcome: str
    cause: str
    variables: Sequence[str] = ()
    """The names and shapes in a model's checkpoint."""


def read_outcomes(file: Path) -> list[Outcome]:
    """Return the outcomes in a JSON Lines file."""
    return [Outcome(**json.loads(line)) for line in file.read_text().splitlines()]


class Worker:
    """A process of `standalone/catalogue_worker.py`, on either stack."""

    def __init__(self, python: Path, work: Path) -> None:
        self._work = work
        work.mkdir(parents=True, exist_ok=True)
        self._process = subprocess.Popen(
            [python, STANDALONE / "catalogue_worker.py"],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONHASHSEED": "0", "PYTHONPATH": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._process.communicate(timeout=REQUEST_TIMEOUT_SECONDS)

    def submit(self, name: str, **request: Any) -> list[Outcome]:
        """Return a request's outcomes. If the work directory has them, they are reused."""
        record = self._work / f"{name}.jsonl"
        partial = self._work / f"{name}.partial"
        if record.exists():
            return read_outcomes(record)
        assert self._process.stdin and self._process.stdout
        partial.write_text("")
        with tempfile.TemporaryDirectory() as scratch:
            request |= {"name": name, "results": str(partial), "scratch": scratch}
            request |= {"log": str(self._work / f"{name}.log"), "seconds": REQUEST_TIMEOUT_SECONDS}
            print(json.dumps(request), file=self._process.stdin, flush=True)
            ending = next(line for line in self._process.stdout if line.startswith("ended"))
        if status := int(ending.split()[1]):
            with partial.open("a") as file:
                crash = Outcome(name, "failed", f"ended by signal {status & 127}")
                print(json.dumps(crash._asdict()), file=file)
        return read_outcomes(partial.replace(record))


def run_t2t_tests(python: Path, work: Path, skip: list[str]) -> list[Outcome]:
    """Run the test files in T2T's wheel under `python`, except the tests named in `skip`."""
    files = metadata.files("tensor2tensor") or ()
    names = (".".join(file.with_suffix("").parts) for file in files if file.match("*_test.py"))
    modules = sorted(name for name in names if not SKIPPED_TEST_MODULES.search(name))
    with Worker(python, work) as worker:
        return [
            outcome
            for module in modules
            for outcome in worker.submit(module, module=module, skip=skip)
        ]


def training_settings(model: str, case: Case) -> dict[str, Any]:
    """Return the settings for one step of a model, under the names that both stacks use."""
    names = {"problem": case.problem, "model": model, "hparams_set": case.hparams_set}
    return names | {"hparams": case.hparams, "t2t_usr_dir": USR_DIR, "train_steps": 1}


def train_on_original(python: Path, work: Path) -> dict[str, Outcome]:
    """Train one step of each text and image model with `t2t-trainer`."""
    outcomes = {}
    with Worker(python, work) as worker:
        for model, case in TRAINABLE_CASES.items():
            if case.field == "video":
                continue
            flags = [f"--{name}={value}" for name, value in training_settings(model, case).items()]
            flags += ["--generate_data", "--schedule=train", "--worker_gpu=0"]
            flags += [f"--{name}_dir={name}" for name in ("data", "tmp", "output")]
            outcomes[model] = worker.submit(model, flags=flags)[-1]
    return outcomes


def train_on_t2tflow(work: Path) -> dict[str, Outcome]:
    """Train one step of each model with the `train` flow, unless its outcome is stored."""
    work.mkdir(parents=True, exist_ok=True)
    for model, case in TRAINABLE_CASES.items():
        if not (record := work / f"{model}.jsonl").exists():
            record.write_text(json.dumps(train_one_step(model, case, work)._asdict()))
    return {model: read_outcomes(work / f"{model}.jsonl")[0] for model in TRAINABLE_CASES}


def train_one_step(model: str, case: Case, work: Path) -> Outcome:
    # Prefect reads its settings as it is imported, which has to be after going offline.
    """Generate a model's data and train it for one step, with t2tflow's flows."""
    from t2tflow import flows
    from t2tflow.errors import T2TFlowError

    data = work / "data" / case.problem
    output = work / model
    shutil.rmtree(output, ignore_errors=True)
    try:
        flows.datagen(problem=case.problem, t2t_usr_dir=USR_DIR, data_dir=str(data))
        result = flows.train(
            **training_settings(model, case), data_dir=str(data), output_dir=str(output)
        )
    except T2TFlowError as error:
        return Outcome(model, "failed", error.cause)
    variables = variables_in(str(output))
    shutil.rmtree(output)
    return Outcome(model, "passed" if result.global_step == 1 else "failed", "", variables)


def summarize_cause(cause: str) -> str:
    """Shorten an error message to a table cell."""
    if missing := re.search(r"needs (\S+), which t2tflow", cause):
        return f"needs `{missing[1]}`"
    noise = r"^train: master-0 failed: |[\w.]+\.(?=\w+Error)|(?<!\w)/\S+/|[|`]"
    return f"`{textwrap.shorten(re.sub(noise, '', cause), 130, placeholder=' …')}`"


def remark_on(original: Outcome | None, ours: Outcome) -> str:
    """Return why a model failed or how its variables differ, or "" if there is nothing to say."""
    if ours.outcome != "passed":
        return summarize_cause(ours.cause)
    if original is None:
        return ""
    if original.outcome != "passed":
        return f"there: {summarize_cause(original.cause)}"
    different = sorted(set(original.variables) ^ set(ours.variables))
    return f"{len(different)} variables differ, such as `{different[0]}`" if different else ""


def models_table(
    on_original: dict[str, Outcome], on_t2tflow: dict[str, Outcome]
) -> tuple[list[str], float]:
    """Return the table's lines, and the share of the original's models that pass on t2tflow."""
    rows = []
    expected = passed = identical = 0
    for model, case in CASES.items():
        if model not in on_t2tflow:
            reason = WHY_NOT_TRIED[case.field]
            rows.append(table_row(f"`{model}`", case.field, "not tried", "no", reason))
            continue
        original = on_original.get(model)
        ours = on_t2tflow[model]
        labels = [OUTCOME_LABELS[found.outcome if found else ""] for found in (original, ours)]
        rows.append(table_row(f"`{model}`", case.field, *labels, remark_on(original, ours)))
        if original and original.outcome == "passed":
            expected += 1
            if ours.outcome == "passed":
                passed += 1
                if set(original.variables) == set(ours.variables):
                    identical += 1
    head = [
        f"Of the {expected} text and image models that train a step on the original stack, "
        f"**{passed} do so here**, and {identical} save variables of the same names and shapes.",
        "",
        "| model | field | original | t2tflow | remark |",
        "| --- | --- | --- | --- | --- |",
    ]
    return head + rows, passed / expected


def tests_table(on_original: list[Outcome], on_t2tflow: list[Outcome]) -> tuple[list[str], float]:
    """Return the table's lines, and the share of the original's tests that t2tflow passes."""
    expected = [test.name for test in on_original if test.outcome == "passed"]
    found = {test.name: test for test in on_t2tflow}
    failed = [name for name in expected if name not in found or found[name].outcome != "passed"]
    counts = Counter(test.outcome for test in on_original)
    lines = [
        f"On the original stack {counts['passed']} tests pass, and {counts['failed']} fail. "
        f"Of those that pass, **{len(expected) - len(failed)} pass here**.",
    ]
    if failed:
        lines += ["", "| fails here | why |", "| --- | --- |"]
    for name in failed:
        module = name.rsplit(".", 2)[0]
        cause = (found.get(name) or found.get(module) or Outcome(name, "", "not run")).cause
        short_name = f"{module.rpartition('.')[2]}.{name.rpartition('.')[2]}"
        lines.append(table_row(f"`{short_name}`", summarize_cause(cause)))
    return lines, 1 - len(failed) / len(expected)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, help="the original stack's environment")
    parser.add_argument("work", type=Path, help="the directory that keeps the results")


def run(arguments: Namespace) -> bool:
    """Train one step of each of T2T's models, and run T2T's own tests, on both stacks.

    It writes the tables of docs/reference/catalogue.md. A result in the work directory is not
    measured again, so a run can be continued, and deleting a result's file repeats just that one.
    """
    python = arguments.reference.resolve() / "bin" / "python"
    work = prepare_work_dir(arguments.work)

    def run_tests() -> tuple[list[Outcome], list[Outcome]]:
        on_original = run_t2t_tests(python, work / "original" / "tests", skip=[])
        skip = [test.name for test in on_original if test.outcome != "passed"]
        return on_original, run_t2t_tests(Path(sys.executable), work / "here" / "tests", skip)

    with ThreadPoolExecutor(1) as pool:
        testing = pool.submit(run_tests)
        on_original = train_on_original(python, work / "original" / "steps")
        models, models_share = models_table(on_original, train_on_t2tflow(work / "here" / "steps"))
        tests, tests_share = tests_table(*testing.result())
    tables = "\n".join(["## Models", "", *models, "", "## T2T's own tests", "", *tests])
    introduction = PAGE.read_text().partition(PAGE_MARKER)[0]
    PAGE.write_text(f"{introduction}{PAGE_MARKER}\n\n{tables}\n")
    print(f"models {models_share:.1%}, tests {tests_share:.1%}")
    return min(models_share, tests_share) >= MIN_PASSING_SHARE


CATALOGUE = Command(add_arguments, run)
