"""Reads line-based text formats.

These are plain lines, two files that are aligned line by line, fastText's lines with labels such as
`__label__spam`, and the `source ||| target` lines of word aligners and cdec.
"""

import re
from collections.abc import Iterator

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.columns import SIDE_NAMES
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.segments import (
    check_segment_ids_match,
    is_marked_up,
    iter_line_rows,
    iter_segments,
)
from t2tflow._data.readers.structure import (
    has_one_record_per_line,
    reject_structured_text,
    structure_warnings,
)
from t2tflow._data.readers.table import Row, Table
from t2tflow.errors import InputError

# fastText's own scripts leave a comma after the label.
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+?)(?:\s*,)?(?:\s+|$)")
_LABEL_IN_TABLE_CELL = re.compile(r"(?m)\t|__label__[^\s,;]+[,;]\S")


def read_plain_text(file: InputFile, user_data: UserData) -> Table:
    """Return any file as a table with one unnamed column, and warn if it looks structured."""
    remedy = "If that is meant, give --separator none. If it is a table, give its --separator."
    warnings = [] if user_data.separator == "none" else structure_warnings(file, remedy)
    return Table(file.path, [""], lambda: iter_line_rows(file), warnings=file.warnings + warnings)


def read_markup(file: InputFile, user_data: UserData) -> Table | None:
    """Return a WMT or IWSLT file as a table, or None for a file of another format.

    Other structured text raises `InputError` here, before its tabs or commas can make it pass for a
    table.
    """
    if is_marked_up(file):
        return Table(file.path, [""], lambda: iter_segments(file), warnings=file.warnings)
    if not user_data.separator and not (
        user_data.no_code_task and not user_data.no_code_task.takes
    ):
        reject_structured_text(file, "To learn from it as it is, give --separator none.")
    return None


def read_aligned(inputs: InputFile, targets: InputFile, user_data: UserData) -> Table:
    """Return a two-column table that pairs each line or segment of one file with the other's.

    Raises `InputError` if the files differ in length or in their segment ids.
    """

    def rows() -> Iterator[Row]:
        for left, right in zip(iter_segments(inputs), iter_segments(targets), strict=False):
            cells = (*left.cells, *right.cells)
            if left.ignore_reason == right.ignore_reason:
                yield Row(left.number, cells, "", left.ignore_reason)
            else:
                yield Row(left.number, cells, "is out of step with its target")

    warnings = []
    for file in (inputs, targets):
        if not is_marked_up(file):
            if not user_data.task and not has_one_record_per_line(file):
                reject_structured_text(file, "To pair its lines as they are, give --task.")
            warnings += structure_warnings(file, "Aligned files hold just a text on each line.")
    check_segment_ids_match(inputs, targets)
    counts = _count_segments(inputs), _count_segments(targets)
    if counts[0] != counts[1]:
        unit = "segments" if is_marked_up(inputs) or is_marked_up(targets) else "lines"
        raise InputError(
            f"{inputs.path} has {counts[0]} {unit}, and {targets.path} has {counts[1]}.",
            "Each line of one must correspond to the same line of the other. "
            "Blank lines at the end do not count.",
        )
    return Table(
        inputs.path, ["", ""], rows, warnings=inputs.warnings + targets.warnings + warnings
    )


def _count_segments(file: InputFile) -> int:
    """Return the number of lines or segments in the file, without blank ones at its end."""
    if not is_marked_up(file):
        return file.count_lines()
    return max(
        (n for n, row in enumerate(iter_segments(file), 1) if row.cells[0].strip()), default=0
    )


def read_fasttext(file: InputFile, user_data: UserData) -> Table | None:
    """Return a file of fastText lines as a table, or None for a file of another format."""
    first = file.first_lines
    if user_data.separator or 2 * sum(bool(_FASTTEXT_LABEL.search(line)) for line in first) <= len(
        first
    ):
        return None
    if file.suffix in (".csv", ".tsv") and _LABEL_IN_TABLE_CELL.search(file.opening_text):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            labels = sorted(set(_FASTTEXT_LABEL.findall(line)))
            skip_reason = ""
            if len(labels) > 1:
                skip_reason = f"has {len(labels)} labels, where a classifier learns one"
            yield Row(number, (_FASTTEXT_LABEL.sub("", line), "".join(labels)), skip_reason)

    return Table(file.path, ["text", "label"], rows, warnings=file.warnings)


def read_triple_bars(file: InputFile, user_data: UserData) -> Table | None:
    """Return a file of `source ||| target` lines as a table, or None for another format."""
    first = file.first_lines
    pairs = sum(" ||| " in line and line.count("|||") == 1 and "\t" not in line for line in first)
    if user_data.separator or file.suffix == ".csv" or 2 * pairs <= len(first):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            cells = line.split("|||", 2)
            yield Row(number, cells, "has more cells than columns" if len(cells) > 2 else "")

    return Table(file.path, SIDE_NAMES, rows, warnings=file.warnings)
