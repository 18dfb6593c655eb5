"""Model loading and prediction output for `predict`, shared by plain lines and tables.

`serve` and `score` also use the load options and the process set-up.
"""

import argparse
import json
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from t2tflow._cli.printing import print_line
from t2tflow._config.cores import core_count
from t2tflow._config.outputs import split_labels
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.loading import LoadOptions, load_glossary, load_model
from t2tflow._inference.predictions import (
    BLANK_CANDIDATE,
    Candidate,
    Flag,
    candidate_to_json,
    flags_of,
    flags_to_json,
)
from t2tflow._storage import BucketPath, Location
from t2tflow._storage.files import open_atomically
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError

# JSON allows these characters unescaped, but some readers treat them as line breaks.
_LINE_BREAK_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
# Further predictions with the same warning are only counted.
_MAX_WARNINGS_OF_A_KIND = 5
_LOG_LEVEL_VARIABLE = "TF_CPP_MIN_LOG_LEVEL"
_FATAL_ONLY = "3"


def load_options(arguments: argparse.Namespace) -> LoadOptions:
    """Return the options for loading a model, with one thread per core by default."""
    threads = core_count() if arguments.threads is None else arguments.threads
    return LoadOptions(
        getattr(arguments, "engine", "auto"),
        getattr(arguments, "beam_size", None),
        ThreadOptions(threads),
        trust_code=arguments.trust_code,
        raw=getattr(arguments, "raw", False),
        glossary=load_glossary(getattr(arguments, "glossary", None)),
        features=dict(map(parse_feature, getattr(arguments, "feature", ()))),
        side=getattr(arguments, "side", "query"),
        quiet=os.environ.get(_LOG_LEVEL_VARIABLE, _FATAL_ONLY) == _FATAL_ONLY,
    )


def parse_feature(option: str) -> tuple[str, str]:
    """Return the name and the value in one `--feature`."""
    name, separator, value = option.partition("=")
    if not separator:
        raise InputError(f"--feature {option} has no value.", "Write it as NAME=VALUE.")
    return name, value


def prepare_process() -> None:
    """Hide the GPUs from this process and quiet TensorFlow's logging.

    Only commands may do this. `Predictor` runs in the user's process, and must not change it.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault(_LOG_LEVEL_VARIABLE, _FATAL_ONLY)


class PredictionRunner:
    """A loaded model that predicts and formats its output as the options of `predict` ask."""

    def __init__(self, export: Location, options: LoadOptions, arguments: argparse.Namespace):
        prepare_process()
        self._arguments = arguments
        self._flag_counts = Counter[Flag]()
        self._prediction_count = 0
        self.model = load_model(export, options)
        interface = self.model.codec.interface
        if interface.takes == "image":
            from t2tflow._data.readers.images import configure_pillow

            configure_pillow()
        if arguments.probability and not interface.gives_labels:
            raise InputError("--probability applies to a model that gives labels.", "Leave it out.")

        self.gives_label_set = interface.gives_label_sets and arguments.n_best is None
        """Whether each prediction is all the labels that apply, and not the likeliest few."""
        gives_all = interface.returns_beams or (interface.gives_labels and arguments.json)
        gives_all = gives_all or (self.gives_label_set and arguments.probability)
        self.n_best: int | None = arguments.n_best
        if self.n_best is None and not gives_all:
            self.n_best = 1

        self.model.beam_and_result_count(self.n_best)
        self.with_scores = self.model.codec.writes_scores and interface.gives == "text"

    def predict(self, inputs: Sequence[str]) -> list[list[Candidate] | InvalidInputError]:
        """Return each input's candidates, best first, or the error for a rejected input."""
        scored = self._arguments.json or self._arguments.probability or self.with_scores
        return self.model.predict(inputs, self.n_best, scored=scored)

    def record_prediction(self, candidates: Sequence[Candidate], position: str) -> None:
        """Count a prediction, and print its warnings. `position` names its line or row."""
        self._prediction_count += 1
        for flag in flags_of(candidates[0]):
            self._flag_counts[flag] += 1
            if self._flag_counts[flag] <= _MAX_WARNINGS_OF_A_KIND:
                print_line(flag.describe(f"The prediction for {position}"), warning=True)

    def print_warning_summary(self) -> None:
        """Print how many predictions have a warning that was too frequent to print each time."""
        for flag, count in self._flag_counts.items():
            if count > _MAX_WARNINGS_OF_A_KIND:
                subject = f"In all, {count:,} of {self._prediction_count:,} predictions"
                print_line(f"{flag.describe(subject)} --json marks each.", warning=True)

    def encode_line(self, candidates: Sequence[Candidate]) -> bytes:
        """Return the output line for one input's candidates, as UTF-8 with a newline."""
        # The translation of a table's cell may have several lines.
        line = re.sub(r"[\r\n]+", " ", self._format_line(candidates))
        return f"{line}\n".encode()

    def shown_candidates(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the candidates to write out. Of a set of labels, these are its members."""
        ranking = self.model.ranking(candidates)
        if not (self.gives_label_set and candidates):
            return ranking
        return ranking[: len(split_labels(candidates[0].text))]

    def _to_record(self, candidates: Sequence[Candidate]) -> dict[str, object]:
        """Return what `--json` prints for one input."""
        best, interface = candidates[0], self.model.codec.interface
        record = {"answer": self.model.to_json(best)}
        if interface.gives_label_sets:
            record = {"answer": best.text, "labels": record["answer"]}
        if not interface.gives_vectors:
            record["candidates"] = list(map(candidate_to_json, self.model.ranking(candidates)))
        return record | flags_to_json(best)

    def _format_line(self, candidates: Sequence[Candidate]) -> str:
        """Return one input's candidates as JSON or as tab-separated text."""
        if self._arguments.json:
            return json_line(self._to_record(candidates))
        if self.gives_label_set and not self._arguments.probability:
            return candidates[0].text
        candidates = self.shown_candidates(candidates) or [BLANK_CANDIDATE]
        if len(candidates) > 1 or self.with_scores:
            # A tab separates the fields, and a translation keeps those of its input.
            candidates = [Candidate(text.replace("\t", " "), score) for text, score in candidates]
        if self._arguments.probability and candidates[0].text:
            return "\t".join(f"{text}\t{math.exp(score):.4f}" for text, score in candidates)
        # An empty input line gets an empty output line, with no score.
        if self.with_scores and list(candidates) != [("", 0.0)]:
            return "\t".join(f"{text}\t{score:.2f}" for text, score in candidates)
        return "\t".join(text for text, _ in candidates)


def json_line(record: object) -> str:
    """Return `record` as JSON that every reader takes for one line."""
    return json.dumps(record, ensure_ascii=False).translate(_LINE_BREAK_ESCAPES)


@contextmanager
def open_output(path: Location | None) -> Iterator[IO[bytes]]:
    """Open `path` for writing predictions, or yield standard output if it is None.

    A regular file or a bucket object is replaced only once the new content is complete.
    """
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
        with open_atomically(target) as file:
            yield file


def check_output_is_not_input(
    descriptor: int, source: Location | None, output: Location | None
) -> None:
    """Raise `InputError` if writing `output` would overwrite the input file."""
    is_file = isinstance(output, Path) and output.is_file()
    is_same = is_file and os.path.samestat(Path(str(output)).stat(), os.fstat(descriptor))
    if is_same or (isinstance(output, BucketPath) and output == source):
        raise InputError(
            f"--output {output} is the input, which would be lost.", "Give another path."
        )
