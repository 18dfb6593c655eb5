"""`predict`: answers lines as they arrive, or hands a table on.

The lines of a file, a pipe or a terminal, as they arrive.
"""

import argparse
import importlib.util
import io
import os
import re
import select
import sys
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import PurePath
from typing import IO, Any

from t2tflow._cli.file_options import TABLE_OPTIONS
from t2tflow._cli.predicting import Answerer, load_options, opened_for_answers, protect_input
from t2tflow._cli.printing import progress_bar
from t2tflow._data.readers.limits import MOST_CHARACTERS, too_long
from t2tflow._inference.codec import RefusalError
from t2tflow._records.resolver import resolve_model
from t2tflow._storage import Location, locate
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

_WINDOW_BYTES = 1 << 18
# Without a byte-order mark, it is valid UTF-8 with a NUL beside each letter.
_UTF_16 = re.compile(rb"(?s)\0?[^\0]\0[^\0]\0")


def windows(descriptor: int) -> Iterator[list[str]]:
    """The lines that have arrived so far: many from a file, and one at a time from a person."""
    pending, number, ended = bytearray(), 1, False
    while not ended:
        while chunk := os.read(descriptor, _WINDOW_BYTES):
            pending += chunk
            if len(pending) > 4 * MOST_CHARACTERS:
                raise too_long(f"Line {number + pending.count(10):,}")
            more_is_ready = select.select([descriptor], [], [], 0)[0]
            if b"\n" in chunk and (len(pending) >= _WINDOW_BYTES or not more_is_ready):
                break
        ended = not chunk
        cut = len(pending) if ended else pending.rindex(b"\n") + 1
        complete, pending = pending[:cut], pending[cut:]
        lines: list[str] = []
        if number == 1 and b"\n" not in complete:
            # Excel for the Mac ends its lines so.
            complete = complete.replace(b"\r", b"\n")
        for line in io.BytesIO(complete):
            try:
                if _UTF_16.match(line):
                    raise UnicodeError
                lines.append(line.decode("utf-8-sig"))
            except UnicodeError:
                yield lines
                raise InputError(
                    f"Line {number + len(lines)} is not UTF-8 text.", "Convert it to UTF-8."
                ) from None
        number += len(lines)
        yield lines


_GRIDS = {".csv", ".tsv", ".tab", ".psv", ".xlsx", ".xlsm", ".xls", ".parquet"}
_RECORDS = {".json", ".jsonl", ".ndjson"}
_OTHER_TABLES = {".po", ".pot", ".mo", ".tmx", ".xlf", ".xliff", ".tbx", ".ts", ".xml", ".sgm"}
_PACKED = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip"}
_TABLE_LIBRARIES = ("babel", "chardet", "lxml", "openpyxl", "pyarrow")
# With a bar to move, and still enough lines to sort into batches of one length.
_LINES_AT_ONCE = 2000


def predict(arguments: argparse.Namespace) -> int:
    options = load_options(arguments)
    export = resolve_model(locate(arguments.model))
    source, output = (
        None if name in (None, "-") else locate(name)
        for name in (arguments.input, arguments.output)
    )
    with ExitStack() as files:
        file = files.enter_context(stage_file(source).open("rb")) if source else sys.stdin.buffer
        protect_input(file.fileno(), source, output)
        if _concerns_a_table(arguments, source, output):
            _require_readers()
            from t2tflow._cli.predict_table import predict_table

            predict_table(export, options, arguments, source, output)
            return 0
        answerer = Answerer(export, options, arguments)
        total = _count_lines(file) if source and output and file.seekable() else 0
        answers = files.enter_context(opened_for_answers(output))
        _answer_lines(answerer, file.fileno(), answers, total)
    answerer.sum_up()
    return 0


def _suffixes(place: Location | None) -> set[str]:
    """The last one, and the one before it if that is a compressor's."""
    suffixes = PurePath(place.name.lower()).suffixes if place else []
    return set(suffixes[-2:] if set(suffixes[-1:]) & _PACKED else suffixes[-1:])


def _concerns_a_table(
    arguments: argparse.Namespace, source: Location | None, output: Location | None
) -> bool:
    """By names and options alone: a line with commas or tabs in it is still one line."""
    if arguments.json and _suffixes(output) & _GRIDS:
        raise InputError(
            f"--json writes JSON Lines, and --output {output} is named as a table.",
            "Leave --json out. --n-best and --probability add columns.",
        )
    is_told = any(vars(arguments)[name] is not None for name in (*TABLE_OPTIONS, "answer_column"))
    reads_one = _suffixes(source) & (_GRIDS | _RECORDS | _OTHER_TABLES | _PACKED)
    writes_one = not arguments.json and _suffixes(output) & (_GRIDS | _RECORDS)
    return bool(is_told or reads_one or writes_one)


def _require_readers() -> None:
    if missing := [name for name in _TABLE_LIBRARIES if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"Tables and compressed files need the full install, with {', '.join(missing)}.",
            "`make install` gives that. This one answers plain lines, from and to .txt files too.",
        )


def _count_lines(file: IO[bytes]) -> int:
    count, last = 0, b"\n"
    while chunk := file.read(1 << 20):
        count, last = count + chunk.count(b"\n"), chunk[-1:]
    file.seek(0)
    return count + (last != b"\n")


def _answer_lines(answerer: Answerer, descriptor: int, output: IO[bytes], total: int) -> None:
    number = 0
    bar: Any = progress_bar("answering", total) if total else nullcontext(lambda _count: None)
    with bar as advance:
        for window in windows(descriptor):
            size = _LINES_AT_ONCE if total else max(len(window), 1)
            for lines in (window[start : start + size] for start in range(0, len(window), size)):
                for outcome in answerer.answer(lines):
                    number += 1
                    if isinstance(outcome, RefusalError):
                        output.flush()
                        raise outcome.about(f"Line {number}")
                    output.write(answerer.line(outcome))
                    answerer.note(outcome, f"line {number}")
                output.flush()
                advance(len(lines))
