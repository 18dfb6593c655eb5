"""Speed and memory of t2tflow against the original stack, which is T2T on TensorFlow 1.15.

`OriginalStack` and `T2TFlowStack` do the same work with each stack's commands. A `Comparison`
runs both and adds their figures to the `Scoreboard`, which checks the medians against targets.
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TypeVar

from benchmarks.cli import Command, add_corpus_argument
from benchmarks.harness import ROOT, T2TFLOW, USR_DIRS, prepare_work_dir, read_status
from benchmarks.measuring import (
    STEP_PATTERN,
    Measurement,
    StepLog,
    master_log,
    measure,
    print_header,
    print_row,
)
from benchmarks.multi30k import RECIPE, TEST_SPLIT, data_options, read_bytes

PARTS = ("datagen", "pipeline", "lstm", "decoding", "quick", "growth")
STEPS = 100
LOG_EVERY = 10
LSTM = ("--model=lstm_seq2seq", "--hparams-set=lstm_seq2seq", "--hparams=batch_size=1024")
LSTM_STEPS = 25
LSTM_LOG_EVERY = 5
LSTM_LOG_LINES = LSTM_STEPS // LSTM_LOG_EVERY + 1
EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"
CORPUS_COPIES = 10
# The two vocabularies differ in rare words. Times compare only if their sizes are this close.
MAX_VOCABULARY_RATIO = 1.05

A = TypeVar("A")
B = TypeVar("B")


@dataclass(frozen=True)
class Target:
    """A requirement on a figure that is computed from the baseline's value and t2tflow's."""

    text: str = ""
    is_met: Callable[[float], bool] = lambda _figure: True
    figure: Callable[[float, float], float] = lambda baseline, ours: ours / baseline


def faster(min_speedup: float, goal: float | None = None) -> Target:
    """Require a speedup over the baseline. A higher `goal` is shown, but not enforced."""
    text = f"at least {min_speedup:g}"
    if goal:
        text += f", goal {goal:g}"
    return Target(text, lambda ratio: ratio >= min_speedup, lambda baseline, ours: baseline / ours)


def at_least(limit: float) -> Target:
    """Require at least `limit` times the baseline's value."""
    return Target(f"at least {limit:g}", lambda ratio: ratio >= limit)


def at_most(limit: float) -> Target:
    """Require at most `limit` times the baseline's value."""
    return Target(f"at most {limit:g}", lambda ratio: ratio <= limit)


def below(limit: float) -> Target:
    """Require less than `limit` times the baseline's value."""
    return Target(f"below {limit:g}", lambda ratio: ratio < limit)


def later_by_at_most(seconds: float) -> Target:
    """Require at most so many seconds more than the baseline takes."""
    text = f"a difference of at most {seconds:g}"
    return Target(text, lambda delay: delay <= seconds, lambda baseline, ours: ours - baseline)


class Scoreboard:
    """Collects pairs of measurements by name, and checks their medians against targets."""

    def __init__(self) -> None:
        self._targets: dict[str, Target] = {}
        self._pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(self, name: str, baseline: float, ours: float, target: Target | None = None) -> None:
        """Record and print one pair of measurements."""
        self._targets[name] = target or Target()
        self._pairs[name].append((baseline, ours))
        print(f"{name}: {baseline:.4g} and {ours:.4g}", flush=True)

    def report(self) -> bool:
        """Print a Markdown table, and return whether every target is met."""
        print()
        print_header("work", "baseline", "t2tflow", "median ratio", "spread", "target", "met")
        all_met = True
        for name, pairs in self._pairs.items():
            target = self._targets[name]
            figures = [target.figure(*pair) for pair in pairs]
            is_met = target.is_met(median(figures))
            all_met &= is_met
            verdict = "yes" if is_met else "NO"
            print_row(
                name,
                *(f"{median(side):.4g}" for side in zip(*pairs, strict=True)),
                f"{median(figures):.2f}",
                f"{min(figures):.2f} to {max(figures):.2f}",
                target.text,
                verdict if target.text else "",
            )
        return all_met


def t2t_flags(options: tuple[str, ...]) -> list[str]:
    """Return the t2tflow options that describe the model, as T2T's flags."""
    pairs = (option[2:].replace("hparams-set", "hparams_set").partition("=") for option in options)
    shared = ("model", "hparams_set", "hparams")
    return [f"--{name}={value}" for name, _, value in pairs if name in shared]


@dataclass(frozen=True)
class OriginalStack:
    """Measures T2T's own commands, from the environment `reference`."""

    reference: Path
    corpus: Path
    work: Path

    @property
    def vocabulary(self) -> Path:
        return self.work / "data" / "vocab.captions"

    def _run(self, name: str, tool: str, *flags: str, steps: StepLog | None = None) -> Measurement:
        command = (
            self.reference / "bin" / tool,
            f"--t2t_usr_dir={USR_DIRS / 'multi30k_problem'}",
            "--problem=captions",
            f"--data_dir={self.work}/data",
            f"--tmp_dir={self.work}/tmp",
            *flags,
        )
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment["CORPUS"] = str(self.corpus)
        return measure(command, self.work / f"{name}.out", environment=environment, steps=steps)

    def _train(
        self, name: str, *flags: str, every: int, max_lines: int | None = None
    ) -> Measurement:
        return self._run(
            name,
            "t2t-trainer",
            *flags,
            f"--output_dir={self.work / name}",
            f"--train_steps={STEPS}",
            f"--local_eval_frequency={STEPS}",
            f"--log_step_count_steps={every}",
            "--eval_steps=100",
            "--random_seed=1",
            steps=StepLog(self.work / f"{name}.log", "^INFO:tensorflow:loss = ", every, max_lines),
        )

    def datagen(self) -> Measurement:
        return self._run("datagen", "t2t-datagen")

    def train(self) -> Measurement:
        return self._train("model", *t2t_flags(RECIPE), every=LOG_EVERY)

    def export(self) -> Measurement:
        flags = (*t2t_flags(RECIPE), f"--output_dir={self.work}/model")
        return self._run("export", "t2t-exporter", *flags)

    def train_lstm(self) -> Measurement:
        return self._train("lstm", *t2t_flags(LSTM), every=LSTM_LOG_EVERY, max_lines=LSTM_LOG_LINES)

    def decode(self, checkpoint: str, inputs: Path, output: Path) -> Measurement:
        (decode_hparams,) = (option for option in RECIPE if option.startswith("--decode-hparams"))
        return self._run(
            "decode",
            "t2t-decoder",
            *t2t_flags(RECIPE),
            decode_hparams.replace("decode-", "decode_"),
            f"--output_dir={self.work}/decoding",
            f"--checkpoint_path={checkpoint}",
            f"--decode_from_file={inputs}",
            f"--decode_to_file={output}",
        )


@dataclass(frozen=True)
class T2TFlowStack:
    """Measures t2tflow's commands."""

    corpus: Path
    work: Path

    @property
    def vocabulary(self) -> Path:
        (found,) = (self.work / "data").rglob("vocab.*")
        return found

    @property
    def model(self) -> Path:
        return self.work / "model"

    def _data_options(self, data_dir_name: str) -> tuple[str, ...]:
        return data_options(self.corpus, self.work / data_dir_name)

    def datagen(self) -> Measurement:
        command = (*T2TFLOW, "datagen", "--vocab-size=8192", *self._data_options("data"))
        return measure(command, self.work / "datagen.out")

    def run_command(self) -> tuple[str, ...]:
        """Return the command for the whole pipeline, which has a data directory of its own."""
        return (
            *(*T2TFLOW, "run", "--json", "--no-bleu", *RECIPE, *self._data_options("run-data")),
            f"--output-dir={self.model}",
            f"--train-steps={STEPS}",
            f"--t2t-flag=log_step_count_steps={LOG_EVERY}",
        )

    def run(self) -> Measurement:
        steps = StepLog(master_log(self.model), STEP_PATTERN, LOG_EVERY)
        return measure(self.run_command(), self.work / "run.out", steps=steps)

    def train_lstm(self) -> Measurement:
        command = (
            *(*T2TFLOW, "run", "--seed=1", *LSTM, *self._data_options("data")),
            f"--output-dir={self.work}/lstm",
            f"--t2t-flag=log_step_count_steps={LSTM_LOG_EVERY}",
        )
        log = master_log(self.work / "lstm")
        steps = StepLog(log, STEP_PATTERN, LSTM_LOG_EVERY, LSTM_LOG_LINES)
        return measure(command, self.work / "lstm.out", steps=steps)

    def decode(self, export: str, inputs: Path, output: Path) -> Measurement:
        # The translations have to equal T2T's. The inference benchmark measures the fast engine.
        return measure((*T2TFLOW, "predict", export, "--engine=tensorflow"), output, stdin=inputs)


@dataclass
class Comparison:
    """Runs each part once on each stack. A part first runs the parts whose results it needs."""

    original: OriginalStack
    t2tflow: T2TFlowStack
    trained: Path
    board: Scoreboard
    t2tflow_first: bool
    _datagen: tuple[Measurement, Measurement] | None = None

    def _run_both(self, baseline: Callable[[], A], ours: Callable[[], B]) -> tuple[A, B]:
        """Call both in this comparison's order, and return the baseline's result first."""
        if self.t2tflow_first:
            our_result = ours()
            return baseline(), our_result
        return baseline(), ours()

    def datagen(self) -> tuple[Measurement, Measurement]:
        """Compare datagen, unless that has been done, and return both measurements."""
        if self._datagen is None:
            self._datagen = self._run_both(self.original.datagen, self.t2tflow.datagen)
            theirs, ours = self._datagen
            vocabularies = (self.original.vocabulary, self.t2tflow.vocabulary)
            sizes = [file.read_bytes().count(b"\n") for file in vocabularies]
            if max(sizes) > MAX_VOCABULARY_RATIO * min(sizes):
                raise RuntimeError(f"The two vocabularies have {sizes} subwords.")
            self.board.add("datagen, s", theirs.seconds, ours.seconds, faster(3, goal=5))
            self.board.add("datagen, GB in all", theirs.total_gigabytes, ours.total_gigabytes)
        return self._datagen

    def pipeline(self) -> None:
        """Compare the training rate, its memory, and the time from raw files to an export."""
        datagen, _ = self.datagen()
        theirs, ours = self._run_both(
            lambda: (self.original.train(), self.original.export()), self.t2tflow.run
        )
        train, export = theirs
        add = self.board.add
        span = LOG_EVERY, STEPS - LOG_EVERY
        step_seconds = train.seconds_per_step(*span), ours.seconds_per_step(*span)
        add("training, s a step", *step_seconds, faster(1.5, goal=1.8))
        total = datagen.seconds + train.seconds + export.seconds
        add("from raw files to an export, s", total, ours.seconds, faster(2, goal=3))
        largest = train.largest_gigabytes, ours.largest_gigabytes
        add("training, GB in the largest process", *largest, at_most(1.5))
        add("training, GB in all", train.total_gigabytes, ours.total_gigabytes, at_most(1.5))

    def lstm(self) -> None:
        """Compare the training rate of an LSTM."""
        self.datagen()
        theirs, ours = self._run_both(self.original.train_lstm, self.t2tflow.train_lstm)
        span = LSTM_LOG_EVERY, LSTM_STEPS
        step_seconds = theirs.seconds_per_step(*span), ours.seconds_per_step(*span)
        self.board.add("training an LSTM, s a step", *step_seconds, faster(1))

    def decoding(self) -> None:
        """Compare the time and the translations of decoding the test set from one checkpoint."""
        status = read_status(self.trained / "model")
        if not self.original.vocabulary.exists():
            self.original.vocabulary.parent.mkdir(parents=True)
            vocabulary = next(Path(status["data_dir"]).glob("vocab.*"))
            shutil.copyfile(vocabulary, self.original.vocabulary)
        inputs = self.t2tflow.work / "test.en"
        inputs.write_bytes(read_bytes(self.t2tflow.corpus, TEST_SPLIT, "en"))
        their_output = self.original.work / "test.de"
        our_output = self.t2tflow.work / "test.de"
        theirs, ours = self._run_both(
            lambda: self.original.decode(status["checkpoint"], inputs, their_output),
            lambda: self.t2tflow.decode(status["export_dir"], inputs, our_output),
        )
        add = self.board.add
        add("decoding, s", theirs.seconds, ours.seconds, faster(1.5, goal=3))
        add("decoding, GB in all", theirs.total_gigabytes, ours.total_gigabytes)
        expected = their_output.read_bytes().splitlines()
        actual = our_output.read_bytes().splitlines()
        equal = sum(one == other for one, other in zip(expected, actual, strict=True))
        add("decoding, translations equal to the original's", len(expected), equal, at_least(0.99))

    def quick(self) -> None:
        """Compare commands that have no work to do with the start-up time of Prefect."""
        if not self.t2tflow.model.exists():
            self.t2tflow.run()
        output = self.t2tflow.work / "quick.out"
        run_command = self.t2tflow.run_command()

        def timer(*command: object, status: int = 0) -> Callable[[], float]:
            return lambda: measure(command, output, status=status).seconds

        import_prefect = timer(sys.executable, "-c", "from prefect import flow")
        misspelt = ("--model=transfromer", f"--output-dir={self.t2tflow.work}/none")
        timers = {
            "--help": timer(*T2TFLOW, "--help"),
            "--dry-run": timer(*(word for word in run_command if word != "--json"), "--dry-run"),
            "status": timer(*T2TFLOW, "status", self.t2tflow.model),
            "a misspelt name": timer(*run_command, *misspelt, status=2),
        }
        for name, time_command in timers.items():
            times = self._run_both(import_prefect, time_command)
            self.board.add(f"{name} against importing Prefect, s", *times, below(1))

        def time_reused_run() -> float:
            seconds = measure(run_command, output).seconds
            stages = json.loads(output.read_text())["stages"]
            if any(stage["status"] != "reused" for stage in stages.values()):
                raise RuntimeError(f"The run had work to do: {stages}")
            return seconds

        times = self._run_both(timer(sys.executable, "-c", EMPTY_FLOW), time_reused_run)
        self.board.add("nothing to do against an empty flow, s", *times, later_by_at_most(1))

    def growth(self) -> None:
        """Compare t2tflow's datagen of ten times the corpus with its datagen of the corpus."""
        work = self.t2tflow.work
        enlarge_corpus(self.t2tflow.corpus, work / "corpus")
        small = self._datagen[1] if self._datagen else self.t2tflow.datagen()
        large = replace(self.t2tflow, corpus=work / "corpus", work=work / "large").datagen()
        name = "datagen of ten times the corpus against the corpus"
        self.board.add(f"{name}, s", small.seconds, large.seconds, at_most(12))
        self.board.add(f"{name}, GB in all", small.total_gigabytes, large.total_gigabytes, below(2))


def enlarge_corpus(corpus: Path, destination: Path) -> None:
    """Write a corpus with several copies of each training line.

    Each copy puts its number before the longest word, as a larger corpus has more distinct words.
    """
    destination.mkdir()
    for language in ("en", "de"):
        shutil.copyfile(corpus / f"val.{language}.gz", destination / f"val.{language}.gz")
        lines = read_bytes(corpus, "train", language).splitlines()
        with gzip.open(destination / f"train.{language}.gz", "wb", compresslevel=1) as file:
            for copy in range(CORPUS_COPIES):
                for line in lines:
                    word = max(line.split(), key=len, default=b"")
                    file.write(line.replace(word, b"%d%s" % (copy, word), 1) + b"\n")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", type=Path, help="has the original stack's t2t-trainer in bin/")
    add_corpus_argument(parser)
    parser.add_argument("--pairs", type=int, default=3, help="runs of each stack")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--trained", type=Path, help="the multi30k benchmark's work directory, made if missing"
    )


def run(arguments: Namespace) -> bool:
    """Run t2tflow and the original stack alternately on the same work, and print median ratios.

    It needs Linux and a quiet machine.
    """
    reference = arguments.reference.absolute()
    corpus = arguments.corpus.absolute()
    for needed in (reference / "bin" / "t2t-trainer", corpus / "train.en.gz"):
        if not needed.exists():
            print(f"{needed} is missing. Check the reference and corpus paths.", file=sys.stderr)
            raise SystemExit(2)

    # The directory is kept after a failure, for its logs.
    work = prepare_work_dir(Path(tempfile.mkdtemp(prefix="t2tflow-speed-")))
    trained = (arguments.trained or work / "trained").absolute()
    if "decoding" in arguments.parts and not read_status(trained / "model").get("export_dir"):
        command = [sys.executable, "-m", "benchmarks", "multi30k", corpus, trained]
        subprocess.run(command, cwd=ROOT, check=True)
    # Leave the checkout, whose prefect.toml turns on plugins that would slow the baselines down.
    os.chdir(work)
    # Prefect makes its database once for each user, so that is not timed.
    measure((sys.executable, "-c", EMPTY_FLOW), work / "first-use.out")
    board = Scoreboard()
    for number in range(arguments.pairs):
        original = OriginalStack(reference, corpus, work / str(number) / "original")
        t2tflow = T2TFlowStack(corpus, work / str(number) / "t2tflow")
        t2tflow.work.mkdir(parents=True)
        comparison = Comparison(original, t2tflow, trained, board, t2tflow_first=number % 2 == 1)
        for part in sorted(arguments.parts, key=PARTS.index):
            getattr(comparison, part)()
    shutil.rmtree(work)
    return board.report()


SPEED = Command(add_arguments, run)
