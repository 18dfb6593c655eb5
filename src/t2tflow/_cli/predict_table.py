"""`predict` on a table: it is written back with the answers in new columns."""

import argparse
import itertools
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from t2tflow._cli.file_options import reading_options
from t2tflow._cli.predicting import Answerer, opened_for_answers
from t2tflow._cli.printing import print_line, progress_bar
from t2tflow._data.readers.detection import Questions, naming_addresses, questions_in
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row, name_key
from t2tflow._data.readers.tally import Tally
from t2tflow._data.writers import writer_for
from t2tflow._data.writers.extended import Extended, Value
from t2tflow._inference.codec import RefusalError
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.model import Candidate
from t2tflow._records.resolver import columns_trained_on
from t2tflow._storage import Location
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import stage_file, with_addresses
from t2tflow.errors import InputError

_ROWS_AT_ONCE = 1000
_NO_ANSWER = [Candidate("", 0.0)]


def predict_table(
    export: Location,
    options: LoadOptions,
    arguments: argparse.Namespace,
    source: Location | None,
    output: Location | None,
) -> None:
    with ExitStack() as stack:
        stack.enter_context(naming_addresses())
        path = _as_a_file(source, stack)
        own = reading_options(arguments, [path])
        file = InputFile(path, own.encoding)
        questions = questions_in(file, own, columns_trained_on(export).get("input_column"))
        wants_lines = arguments.json or output is None or output.name.lower().endswith(".txt")
        write = None if wants_lines or not output else writer_for(output.name, questions.table)
        tally = questions.tally()
        tally.check(own.max_skipped)
        if len(questions.table.columns) > 1:
            print_line(f"Answering the column {questions.column.name!r}.")
        answerer, notes = Answerer(export, options, arguments), list[str]()
        new = _NewColumns(answerer, arguments, questions.table.columns)
        with opened_for_answers(output) as target, progress_bar("answering", tally.kept) as advance:
            answered = _answered(questions, answerer, tally, advance)
            if write:
                rows = ((row, new.values(found)) for row, found in answered)
                write(Extended(file, questions.table, new.kinds, rows, notes), target)
            else:
                target.writelines(answerer.line(found or _NO_ANSWER) for _, found in answered)
            tally.check(own.max_skipped)
    answerer.sum_up()
    for warning in (*tally.warnings(), *notes):
        print_line(with_addresses(warning), warning=True)
    if write:
        print_line(f"Wrote {tally.kept:,} answers to {output}, as {next(iter(new.kinds))!r}.")


def _as_a_file(source: Location | None, stack: ExitStack) -> Path:
    """A table is read more than once, which a pipe cannot be."""
    if source and source.is_file():
        return stage_file(source)
    copy = stack.enter_context(scratch_directory()) / (source.name if source else "standard input")
    pipe = stack.enter_context(stage_file(source).open("rb")) if source else sys.stdin.buffer
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _answered(
    questions: Questions, answerer: Answerer, tally: Tally, advance: Callable[[int], None]
) -> Iterator[tuple[Row, list[Candidate]]]:
    rows = questions.table.rows()
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        texts = list(map(questions.in_row, batch))
        for row, text, outcome in zip(batch, texts, answerer.answer(texts), strict=True):
            if isinstance(outcome, RefusalError):
                tally.kept -= 1
                tally.skip(f"{questions.place_of(row)} {outcome.predicate.removesuffix('.')}")
            elif text:
                answerer.note(outcome, questions.place_of(row))
            yield row, outcome if text and isinstance(outcome, list) else []
        advance(sum(map(bool, texts)))


class _NewColumns:
    def __init__(self, answerer: Answerer, arguments: argparse.Namespace, old: Sequence[str]):
        self._figure = "probability" if arguments.probability else "score" * answerer.with_scores
        self._count = answerer.model.widths(answerer.n_best)[1]
        if isinstance(labels := answerer.model.codec.encoders["targets"], LabelEncoder):
            self._count = min(self._count, len(labels.labels))
        # A nested field is read as `outer.inner`, and takes the name `outer` too.
        taken = {name_key(part) for name in old for part in (name, name.partition(".")[0])}
        if given := arguments.answer_column:
            self.kinds = self._named(given, f"{given}_")
            if clashes := [name for name in self.kinds if name_key(name) in taken]:
                raise InputError(
                    f"The table has a column {clashes[0]!r} already.",
                    "Give another --answer-column.",
                )
            return
        prefixes = itertools.chain(["", "model_"], (f"model_{n}_" for n in itertools.count(2)))
        choices = (self._named(f"{prefix}answer", prefix) for prefix in prefixes)
        self.kinds = next(kinds for kinds in choices if taken.isdisjoint(map(name_key, kinds)))

    def _named(self, answer: str, prefix: str) -> dict[str, type[str | float]]:
        kinds: dict[str, type[str | float]] = {}
        for rank in ("", *(f"_{number}" for number in range(2, self._count + 1))):
            kinds[answer + rank] = str
            if self._figure:
                kinds[prefix + self._figure + rank] = float
        return kinds

    def values(self, found: Sequence[Candidate]) -> list[Value]:
        values: list[Value] = []
        for text, score in found[: self._count]:
            figure = math.exp(score) if self._figure == "probability" else score
            values += [text, round(figure, 4)] if self._figure else [text]
        return values + [None] * (len(self.kinds) - len(values))
