"""Runs t2tflow and the original stack on the same work, in turns, and prints the median ratios.

It needs Linux and a quiet machine, and exits with 1 if a floor is missed.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import stacks
from harness import T2TFLOW, go_offline, read_status
from scoreboard import Scoreboard, at_least, at_most, below, faster, later_by_at_most
from stopwatch import Measurement, measure

PARTS = ("datagen", "pipeline", "lstm", "decoding", "quick", "growth")
_EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')()"
_GROWTH = 10

A = TypeVar("A")
B = TypeVar("B")


@dataclass
class Pair:
    """One turn of each side at each part. A part first runs those whose results it needs."""

    original: stacks.Original
    ours: stacks.Ours
    trained: Path
    board: Scoreboard
    ours_first: bool
    _datagen: tuple[Measurement, Measurement] | None = None

    def _in_turn(self, baseline: Callable[[], A], ours: Callable[[], B]) -> tuple[A, B]:
        if self.ours_first:
            second = ours()
            return baseline(), second
        return baseline(), ours()

    def datagen(self) -> tuple[Measurement, Measurement]:
        if self._datagen is None:
            theirs, ours = self._datagen = self._in_turn(self.original.datagen, self.ours.datagen)
            # They differ in rare words, and their sizes decide whether the times compare.
            sizes = [s.vocabulary.read_bytes().count(b"\n") for s in (self.original, self.ours)]
            if max(sizes) > 1.05 * min(sizes):
                raise RuntimeError(f"The two vocabularies have {sizes} subwords.")
            self.board.add("datagen, s", theirs.seconds, ours.seconds, faster(3, 5))
            self.board.add("datagen, GB in all", theirs.total_gigabytes, ours.total_gigabytes)
        return self._datagen

    def pipeline(self) -> None:
        datagen, _ = self.datagen()
        theirs, ours = self._in_turn(
            lambda: (self.original.train(), self.original.export()), self.ours.run
        )
        train, export = theirs
        span = stacks.LOG_EVERY, stacks.STEPS - stacks.LOG_EVERY
        add, whole = self.board.add, datagen.seconds + train.seconds + export.seconds
        paces = train.seconds_per_step(*span), ours.seconds_per_step(*span)
        add("training, s a step", *paces, faster(1.5, 1.8))
        add("from raw files to an export, s", whole, ours.seconds, faster(2, 3))
        largest = train.largest_gigabytes, ours.largest_gigabytes
        add("training, GB in the largest process", *largest, at_most(1.5))
        add("training, GB in all", train.total_gigabytes, ours.total_gigabytes, at_most(1.5))

    def lstm(self) -> None:
        self.datagen()
        theirs, ours = self._in_turn(self.original.train_lstm, self.ours.train_lstm)
        span = stacks.LSTM_LOG_EVERY, stacks.LSTM_STEPS
        paces = theirs.seconds_per_step(*span), ours.seconds_per_step(*span)
        self.board.add("training an LSTM, s a step", *paces, faster(1))

    def decoding(self) -> None:
        run, work = read_status(self.trained / "model"), self.ours.work
        if not self.original.vocabulary.exists():
            self.original.vocabulary.parent.mkdir(parents=True)
            shutil.copyfile(next(Path(run["data_dir"]).glob("vocab.*")), self.original.vocabulary)
        questions, answers = work / "test.en", (self.original.work / "test.de", work / "test.de")
        zipped = self.ours.corpus / "test_2016_flickr.en.gz"
        questions.write_bytes(gzip.decompress(zipped.read_bytes()))
        theirs, ours = self._in_turn(
            lambda: self.original.decode(run["checkpoint"], questions, answers[0]),
            lambda: self.ours.decode(run["export_dir"], questions, answers[1]),
        )
        self.board.add("decoding, s", theirs.seconds, ours.seconds, faster(1.5, 3))
        self.board.add("decoding, GB in all", theirs.total_gigabytes, ours.total_gigabytes)
        old, new = (path.read_bytes().splitlines() for path in answers)
        same = sum(one == other for one, other in zip(old, new, strict=True))
        self.board.add("decoding, answers equal to the original's", len(old), same, at_least(0.99))

    def quick(self) -> None:
        if not self.ours.model.exists():
            self.ours.run()
        output, run = self.ours.work / "quick.out", self.ours.run_command()

        def timed(*command: object, status: int = 0) -> Callable[[], float]:
            return lambda: measure(command, output, status=status).seconds

        importing = timed(sys.executable, "-c", "from prefect import flow")
        for name, answer in {
            "--help": timed(*T2TFLOW, "--help"),
            "--dry-run": timed(*(word for word in run if word != "--json"), "--dry-run"),
            "status": timed(*T2TFLOW, "status", self.ours.model),
            "a misspelt name": timed(
                *run, "--model=transfromer", f"--output-dir={self.ours.work}/none", status=2
            ),
        }.items():
            times = self._in_turn(importing, answer)
            self.board.add(f"{name} against importing Prefect, s", *times, below(1))

        def idle_run() -> float:
            seconds, stages = timed(*run)(), json.loads(output.read_text())["stages"]
            if any(stage["status"] != "reused" for stage in stages.values()):
                raise RuntimeError(f"The run had work to do: {stages}")
            return seconds

        times = self._in_turn(timed(sys.executable, "-c", _EMPTY_FLOW), idle_run)
        self.board.add("nothing to do against an empty flow, s", *times, later_by_at_most(1))

    def growth(self) -> None:
        work = self.ours.work
        _enlarge(self.ours.corpus, work / "corpus")
        small = self._datagen[1] if self._datagen else self.ours.datagen()
        large = replace(self.ours, corpus=work / "corpus", work=work / "large").datagen()
        name = "datagen of ten times the corpus against the corpus"
        self.board.add(f"{name}, s", small.seconds, large.seconds, at_most(12))
        self.board.add(f"{name}, GB in all", small.total_gigabytes, large.total_gigabytes, below(2))


def _enlarge(corpus: Path, target: Path) -> None:
    """Each copy of a line marks its longest word, since a larger corpus has more distinct words."""
    target.mkdir()
    for language in ("en", "de"):
        shutil.copyfile(corpus / f"val.{language}.gz", target / f"val.{language}.gz")
        lines = gzip.decompress((corpus / f"train.{language}.gz").read_bytes()).splitlines()
        with gzip.open(target / f"train.{language}.gz", "wb", compresslevel=1) as file:
            for copy in range(_GROWTH):
                for line in lines:
                    word = max(line.split(), key=len, default=b"")
                    file.write(line.replace(word, b"%d%s" % (copy, word), 1) + b"\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="has the original stack's t2t-trainer in bin/")
    parser.add_argument("corpus", type=Path, help="holds {train,val,test_2016_flickr}.{en,de}.gz")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--trained", type=Path, help="multi30k.py's directory, made if missing")
    arguments = parser.parse_args()
    reference, corpus = arguments.reference.absolute(), arguments.corpus.absolute()
    for needed in (reference / "bin" / "t2t-trainer", corpus / "train.en.gz"):
        if not needed.exists():
            parser.error(f"{needed} is missing. Give REFERENCE and CORPUS.")

    # Kept after a failure, for its logs.
    work = Path(tempfile.mkdtemp(prefix="t2tflow-speed-"))
    trained = (arguments.trained or work / "trained").absolute()
    if "decoding" in arguments.parts and not read_status(trained / "model").get("export_dir"):
        script = Path(__file__).with_name("multi30k.py")
        subprocess.run([sys.executable, script, corpus, trained], check=True)
    go_offline(work / "prefect")
    # Away from the checkout's prefect.toml, whose plugins would slow the baselines down.
    os.chdir(work)
    # Prefect makes its database once for each user, so that is not timed.
    measure((sys.executable, "-c", _EMPTY_FLOW), work / "first-use.out")
    board = Scoreboard()
    for number in range(arguments.pairs):
        original = stacks.Original(reference, corpus, work / str(number) / "original")
        ours = stacks.Ours(corpus, work / str(number) / "t2tflow")
        ours.work.mkdir(parents=True)
        pair = Pair(original, ours, trained, board, ours_first=number % 2 == 1)
        for part in sorted(arguments.parts, key=PARTS.index):
            getattr(pair, part)()
    shutil.rmtree(work)
    return 0 if board.report() else 1


if __name__ == "__main__":
    sys.exit(main())
