"""What `predict` does alike for lines and for tables: the model, its answers, and their file.

What `predict` and `serve` may do to their process, where `Predictor` is only a guest.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from t2tflow._cli.printing import print_line
from t2tflow._config.cores import core_count
from t2tflow._inference.codec import RefusalError
from t2tflow._inference.engines.base import Threads
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Candidate, as_json, cut_notice
from t2tflow._storage import BucketPath, Location
from t2tflow._storage.files import replacing
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError


def load_options(arguments: argparse.Namespace) -> LoadOptions:
    count = core_count() if arguments.threads is None else arguments.threads
    return LoadOptions(
        arguments.engine,
        arguments.beam_size,
        Threads(count),
        trust_code=arguments.trust_code,
    )


def prepare_process() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


# JSON may hold these as they are, and some readers end a line at them.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_MOST_NAMED = 5


class Answerer:
    def __init__(self, export: Location, options: LoadOptions, arguments: argparse.Namespace):
        prepare_process()
        self._arguments, self._cut, self._count = arguments, 0, 0
        self.model = load_model(export, options)
        interface = self.model.codec.interface
        if interface.takes == "image":
            from t2tflow._data.readers.images import take_over_pillow

            take_over_pillow()
        if arguments.probability and not interface.gives_labels:
            raise InputError("--probability applies to a model that gives labels.", "Leave it out.")
        gives_all = interface.returns_beams or (interface.gives_labels and arguments.json)
        self.n_best = (None if gives_all else 1) if arguments.n_best is None else arguments.n_best
        self.model.widths(self.n_best)
        self.with_scores = self.model.codec.writes_scores and not interface.gives_labels

    def answer(self, questions: Sequence[str]) -> list[list[Candidate] | RefusalError]:
        scored = self._arguments.json or self._arguments.probability or self.with_scores
        return self.model.answer(questions, self.n_best, scored=scored)

    def note(self, found: Sequence[Candidate], place: str) -> None:
        self._count += 1
        self._cut += found[0].cut
        if found[0].cut and self._cut <= _MOST_NAMED:
            print_line(cut_notice(f"The answer to {place}"), warning=True)

    def sum_up(self) -> None:
        if self._cut > _MOST_NAMED:
            text = f"In all, {self._cut:,} of {self._count:,} did so. --json marks each."
            print_line(text, warning=True)

    def line(self, found: Sequence[Candidate]) -> bytes:
        return f"{self._line(found)}\n".encode()

    def _line(self, found: Sequence[Candidate]) -> str:
        if self._arguments.json:
            line = {"answer": found[0].text, "candidates": list(map(as_json, found))}
            cut = {"cut": True} if found[0].cut else {}
            return json.dumps(line | cut, ensure_ascii=False).translate(_LINE_ENDS)
        if self._arguments.probability and found[0].text:
            return "\t".join(f"{text}\t{math.exp(score):.4f}" for text, score in found)
        # An empty line gets an empty one.
        if self.with_scores and list(found) != [("", 0.0)]:
            return "\t".join(f"{text}\t{score:.2f}" for text, score in found)
        return "\t".join(text for text, _ in found)


@contextmanager
def opened_for_answers(path: Location | None) -> Iterator[IO[bytes]]:
    """A file is replaced only once it is complete."""
    if path is None:
        yield sys.stdout.buffer
    elif isinstance(path, BucketPath):
        with scratch_directory() as scratch:
            with (scratch / "answers").open("wb") as file:
                yield file
            copy_file(scratch / "answers", path)
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        target = path.resolve()
        if not target.parent.is_dir():
            raise InputError(f"The folder of --output {path} does not exist.", "Create it.")
        with replacing(target) as file:
            yield file


def protect_input(descriptor: int, source: Location | None, output: Location | None) -> None:
    is_file = isinstance(output, Path) and output.is_file()
    is_same = is_file and os.path.samestat(Path(str(output)).stat(), os.fstat(descriptor))
    if is_same or (isinstance(output, BucketPath) and output == source):
        raise InputError(f"--output {output} is the input, which would be lost.", "Name another.")
