"""Plain lines of text: one file, or two that are aligned line by line."""

from collections.abc import Iterator

from t2tflow._readers.input_file import InputFile
from t2tflow._readers.segments import is_marked_up, lines_of, refuse_if_out_of_step, segments_of
from t2tflow._readers.structure import doubts_about, has_a_record_a_line, refuse_if_structured
from t2tflow._readers.table import Row, Table
from t2tflow._spec.recipe import OwnData
from t2tflow.errors import InputError


def read(file: InputFile, own: OwnData) -> Table:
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
