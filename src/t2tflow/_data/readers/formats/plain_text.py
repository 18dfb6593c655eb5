"""Plain lines of text: one file, or two that are aligned line by line.

fastText's lines: a text, with words such as `__label__spam` in it.

`source ||| target`, as word aligners and cdec take their corpora.
"""

import re
from collections.abc import Iterator

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.columns import SIDES
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.segments import (
    is_marked_up,
    lines_of,
    refuse_if_out_of_step,
    segments_of,
)
from t2tflow._data.readers.structure import doubts_about, has_a_record_a_line, refuse_if_structured
from t2tflow._data.readers.table import Row, Table
from t2tflow.errors import InputError


def read_plain_text(file: InputFile, own: OwnData) -> Table:
    remedy = "If that is meant, give --separator none. If it is a table, give its --separator."
    doubts = [] if own.separator == "none" else doubts_about(file, remedy)
    return Table(file.path, [""], lambda: lines_of(file), doubts=file.doubts + doubts)


def read_marked_up(file: InputFile, own: OwnData) -> Table | None:
    """Before its tabs or commas can make it a table, other structured text ends here."""
    if is_marked_up(file):
        return Table(file.path, [""], lambda: segments_of(file), doubts=file.doubts)
    if not own.separator and not (own.kind and not own.kind.takes):
        refuse_if_structured(file, "To learn from it as it is, give --separator none.")
    return None


def read_aligned(inputs: InputFile, targets: InputFile, own: OwnData) -> Table:
    def rows() -> Iterator[Row]:
        for left, right in zip(segments_of(inputs), segments_of(targets), strict=False):
            fault = "is out of step with its target" * (left.aside != right.aside)
            yield Row(left.number, (*left.cells, *right.cells), fault, "" if fault else left.aside)

    doubts = []
    for file in (inputs, targets):
        if not is_marked_up(file):
            if not own.task and not has_a_record_a_line(file):
                refuse_if_structured(file, "To pair its lines as they are, give --task.")
            doubts += doubts_about(file, "Aligned files hold just a text on each line.")
    refuse_if_out_of_step(inputs, targets)
    counts = _count(inputs), _count(targets)
    if counts[0] != counts[1]:
        unit = "segments" if is_marked_up(inputs) or is_marked_up(targets) else "lines"
        raise InputError(
            f"{inputs.path} has {counts[0]} {unit}, and {targets.path} has {counts[1]}.",
            "Each line of one must be answered by the same line of the other. "
            "Blank lines at the end do not count.",
        )
    return Table(inputs.path, ["", ""], rows, doubts=inputs.doubts + targets.doubts + doubts)


def _count(file: InputFile) -> int:
    if not is_marked_up(file):
        return file.count_lines()
    return max((n for n, row in enumerate(segments_of(file), 1) if row.cells[0].strip()), default=0)


# fastText's own scripts leave a comma after the label.
_LABEL = re.compile(r"(?<!\S)__label__(\S+?)(?:\s*,)?(?:\s+|$)")
_AS_A_CELL = re.compile(r"(?m)\t|__label__[^\s,;]+[,;]\S")


def read_fasttext(file: InputFile, own: OwnData) -> Table | None:
    first = file.first_lines
    if own.separator or 2 * sum(bool(_LABEL.search(line)) for line in first) <= len(first):
        return None
    if file.suffix in (".csv", ".tsv") and _AS_A_CELL.search(file.opening):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            labels = sorted(set(_LABEL.findall(line)))
            fault = f"has {len(labels)} labels, where a classifier learns one" * (len(labels) > 1)
            yield Row(number, (_LABEL.sub("", line), "".join(labels)), fault)

    return Table(file.path, ["text", "label"], rows, doubts=file.doubts)


def read_triple_bars(file: InputFile, own: OwnData) -> Table | None:
    first = file.first_lines
    pairs = sum(" ||| " in line and line.count("|||") == 1 and "\t" not in line for line in first)
    if own.separator or file.suffix == ".csv" or 2 * pairs <= len(first):
        return None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            cells = line.split("|||", 2)
            yield Row(number, cells, "has more cells than columns" * (len(cells) > 2))

    return Table(file.path, SIDES, rows, doubts=file.doubts)
