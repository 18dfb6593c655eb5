"""The table of an evaluation's answers, for a spreadsheet."""

import csv
from collections.abc import Sequence
from pathlib import Path

from t2tflow._diagnostics.spreadsheet import as_text
from t2tflow._inference.model import Candidate
from t2tflow._metrics.identity import EvalExample
from t2tflow._runtime.evaluation.confusion import probability_of

# A cell of Excel's holds 32,767 units of UTF-16, and the rest would spill into new rows.
_CELL_CHARACTERS = 16_000


def _cell(text: str) -> str:
    return as_text(text[:_CELL_CHARACTERS] + "…" * (len(text) > _CELL_CHARACTERS))


def write_answers(
    file: Path, items: Sequence[EvalExample], answers: Sequence[Candidate], *, gives_labels: bool
) -> None:
    """The wrong answers come first, and of those the ones that a classifier was surest of."""
    rows: list[list[str | float | None]] = []
    for item, answer in sorted(
        zip(items, answers, strict=True),
        key=lambda pair: (
            pair[1].text == pair[0].reference,
            -(probability_of(pair[1]) or 0) if gives_labels else 0,
        ),
    ):
        rows.append([*map(_cell, (item.display, item.reference, answer.text))])
        if gives_labels:
            probability = probability_of(answer)
            is_right = "yes" if answer.text == item.reference else "no"
            rows[-1] += [is_right, probability and round(probability, 4)]
    header = "input,label,answer,right,probability" if gives_labels else "input,reference,answer"
    # Excel takes a file without the mark for one in the local code page.
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as table:
        table.write(f"{header}\r\n")
        csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
