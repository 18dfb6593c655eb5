"""The `predict` command.

Plain lines from a file, a pipe or a terminal are predicted as they arrive. Tables are handled by
`predict_table`.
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
from typing import IO, Any

from t2tflow._cli.file_options import TABLE_OPTIONS
from t2tflow._cli.predicting import (
    PredictionRunner,
    check_output_is_not_input,
    load_options,
    open_output,
)
from t2tflow._cli.printing import progress_bar
from t2tflow._data.readers.limits import MAX_CHARACTERS, too_long_error
from t2tflow._data.readers.suffixes import (
    COMPRESSED_SUFFIXES,
    GRID_SUFFIXES,
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    format_suffixes,
)
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.model import CHUNK_SIZE
from t2tflow._records.resolver import resolve_model
from t2tflow._storage import Location, parse_location
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

_TABLE_LIBRARIES = ("babel", "chardet", "lxml", "openpyxl", "pyarrow")

_READ_BYTES = 1 << 18
# UTF-16 without a byte-order mark decodes as valid UTF-8, with a NUL beside each letter.
_UTF_16 = re.compile(rb"(?s)\0?[^\0]\0[^\0]\0")


def read_line_batches(descriptor: int) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far: many from a file, one at a time from a terminal.

    Raises `InputError` for a line that is too long or is not UTF-8.
    """
    pending = bytearray()
    line_number = 1
    at_eof = False
    while not at_eof:
        while chunk := os.read(descriptor, _READ_BYTES):
            pending += chunk
            if len(pending) > 4 * MAX_CHARACTERS:
                raise too_long_error(f"Line {line_number + pending.count(10):,}")
            more_is_ready = select.select([descriptor], [], [], 0)[0]
            if b"\n" in chunk and (len(pending) >= _READ_BYTES or not more_is_ready):
                break
        at_eof = not chunk
        end = len(pending) if at_eof else pending.rindex(b"\n") + 1
        complete, pending = pending[:end], pending[end:]
        lines: list[str] = []
        if line_number == 1 and b"\n" not in complete:
            # Excel for the Mac ends its lines with a carriage return alone.
            complete = complete.replace(b"\r", b"\n")
        for line in io.BytesIO(complete):
            try:
                if _UTF_16.match(line):
                    raise UnicodeError
                lines.append(line.decode("utf-8-sig"))
            except UnicodeError:
                yield lines
                raise InputError(
                    f"Line {line_number + len(lines)} is not UTF-8 text.", "Convert it to UTF-8."
                ) from None
        line_number += len(lines)
        yield lines


def predict(arguments: argparse.Namespace) -> int:
    """Run `t2tflow predict` on plain lines or on a table, and return the exit status."""
    options = load_options(arguments)
    export = resolve_model(parse_location(arguments.model))
    source, output = (
        None if name in (None, "-") else parse_location(name)
        for name in (arguments.input, arguments.output)
    )
    with ExitStack() as files:
        file = files.enter_context(stage_file(source).open("rb")) if source else sys.stdin.buffer
        check_output_is_not_input(file.fileno(), source, output)
        if _is_table_mode(arguments, source, output):
            _require_table_libraries()
            from t2tflow._cli.predict_table import predict_table

            predict_table(export, options, arguments, source, output)
            return 0
        runner = PredictionRunner(export, options, arguments)
        total = _count_lines(file) if source and output and file.seekable() else 0
        output_file = files.enter_context(open_output(output))
        _predict_lines(runner, file.fileno(), output_file, total)

    runner.print_warning_summary()
    return 0


def _is_table_mode(
    arguments: argparse.Namespace, source: Location | None, output: Location | None
) -> bool:
    """Return True if the input or the output is a table.

    Only file names and options decide this, because a line with commas or tabs in it is still one
    input. Raises `InputError` if `--json` conflicts with the output's name.
    """
    if arguments.json and format_suffixes(output) & GRID_SUFFIXES:
        raise InputError(
            f"--json writes JSON Lines, and --output {output} is named as a table.",
            "Leave --json out. --n-best and --probability add columns.",
        )

    has_table_option = any(
        vars(arguments)[name] is not None for name in (*TABLE_OPTIONS, "answer_column")
    )
    reads_table = format_suffixes(source) & (TABLE_SUFFIXES | COMPRESSED_SUFFIXES)
    writes_table = not arguments.json and format_suffixes(output) & (GRID_SUFFIXES | JSON_SUFFIXES)
    return bool(has_table_option or reads_table or writes_table)


def _require_table_libraries() -> None:
    """Raise `InputError` if a library that is needed to read tables is not installed."""
    if missing := [name for name in _TABLE_LIBRARIES if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"Tables and compressed files need the full install, with {', '.join(missing)}.",
            "`make install` provides it. This install handles plain lines, including .txt files.",
        )


def _count_lines(file: IO[bytes]) -> int:
    """Return the number of lines in a seekable file, and rewind it."""
    count = 0
    last = b"\n"
    while chunk := file.read(1 << 20):
        count, last = count + chunk.count(b"\n"), chunk[-1:]
    file.seek(0)
    return count if last == b"\n" else count + 1


def _predict_lines(
    runner: PredictionRunner, descriptor: int, output: IO[bytes], total: int
) -> None:
    """Predict each line from `descriptor` and write the results, stopping at a rejected input.

    `total` is the number of lines for the progress bar, or 0 to show no progress.
    """
    line_number = 0
    bar: Any = progress_bar("predicting", total) if total else nullcontext(lambda _count: None)
    with bar as advance:
        for batch in read_line_batches(descriptor):
            size = CHUNK_SIZE if total else max(len(batch), 1)
            for lines in (batch[start : start + size] for start in range(0, len(batch), size)):
                for outcome in runner.predict([line.rstrip("\r\n") for line in lines]):
                    line_number += 1
                    if isinstance(outcome, InvalidInputError):
                        output.flush()
                        raise outcome.to_input_error(f"Line {line_number}")
                    output.write(runner.encode_line(outcome))
                    runner.record_prediction(outcome, f"line {line_number}")
                output.flush()
                advance(len(lines))
