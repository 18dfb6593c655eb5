"""Shows where a model goes wrong: a classifier's counts and worst mistakes, and a table of all."""

import base64
import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from t2tflow._config.outputs import split_labels
from t2tflow._config.statistics import Confusion, Mistake
from t2tflow._data.examples import EvalExample
from t2tflow._data.readers.images import encode_png, read_image
from t2tflow._diagnostics.spreadsheet import escape_cell
from t2tflow._evaluation.scorer import Scored
from t2tflow._inference.predictions import BLANK_CANDIDATE, Candidate
from t2tflow._runtime.features import MAX_SHOWN_CHARACTERS

_NUM_WORST_MISTAKES = 12
_THUMBNAIL_PIXELS = 64
# An Excel cell holds 32,767 UTF-16 code units, and the rest would spill into new rows.
_MAX_CELL_CHARACTERS = 16_000
_LABEL_HEADER = "input,label,answer,right,probability"
_HEADERS = {
    "text": "input,reference,answer",
    "label": _LABEL_HEADER,
    "labels": _LABEL_HEADER,
    "vector": "input,reference,answer,rank",
}


def build_confusion(scored: Scored) -> Confusion:
    """Return a classifier's counts for each label, with its most confident wrong predictions."""
    pairs = list(zip(scored.examples, scored.predictions, strict=True))
    wrong = [pair for pair in pairs if pair[0].reference != pair[1].text]
    wrong.sort(key=lambda pair: -(_probability(pair[1]) or 0))
    worst = [_make_mistake(*pair) for pair in wrong[:_NUM_WORST_MISTAKES]]

    if scored.gives == "labels":
        true, predicted, right = Counter[str](), Counter[str](), Counter[str]()
        for example, prediction in pairs:
            wanted, given = set(split_labels(example.reference)), set(split_labels(prediction.text))
            true.update(wanted)
            predicted.update(given)
            right.update(wanted & given)
        by_label = {k: (true[k], predicted[k], right[k]) for k in sorted(true | predicted)}
        return Confusion(counts={}, label_counts=by_label, examples=len(pairs), worst=worst)

    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for example, prediction in pairs:
        counts[example.reference][prediction.text] += 1
    return Confusion(counts={label: dict(counts[label]) for label in sorted(counts)}, worst=worst)


def _probability(prediction: Candidate) -> float | None:
    """Return a prediction's probability, or None if its input was blank or it has no score."""
    if prediction is BLANK_CANDIDATE or math.isnan(prediction.score):
        return None
    return math.exp(prediction.score)


def _make_mistake(example: EvalExample, prediction: Candidate) -> Mistake:
    """Return the stored form of a wrong prediction, with a thumbnail if the input is an image."""
    thumbnail = None
    if isinstance(example.input, bytes):
        image = read_image(io.BytesIO(example.input), _THUMBNAIL_PIXELS)
        thumbnail = base64.b64encode(encode_png(image)).decode()
    return Mistake(
        inputs=example.display[:MAX_SHOWN_CHARACTERS],
        answer=prediction.text,
        reference=example.reference,
        probability=_probability(prediction),
        picture=thumbnail,
    )


def write_predictions_csv(file: Path, scored: Scored) -> None:
    """Write a row for each example, with the wrong predictions first.

    Within the wrong and the correct ones, a classifier's most confident predictions come first. An
    embedding model's rows go from the worst rank to the best.
    """
    rows = [row for _, row in sorted(_table_rows(scored), key=lambda entry: entry[0])]
    # Without the byte order mark, Excel reads the file in the local code page.
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as table:
        table.write(f"{_HEADERS[scored.gives]}\r\n")
        csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


def _table_rows(scored: Scored) -> Iterator[tuple[tuple[float, float], list[str | float | None]]]:
    """Yield each example's row of the table, after the key that it is sorted by."""
    for index, example in enumerate(scored.examples):
        prediction = scored.predictions[index]
        texts = (example.display, example.reference, prediction.text)
        cells = [_spreadsheet_cell(text) for text in texts]
        is_right = prediction.text == example.reference
        if scored.gives == "text":
            yield (is_right, 0), [*cells]
        elif scored.gives == "vector":
            yield (-scored.ranks[index], 0), [*cells, int(scored.ranks[index])]
        else:
            probability = _probability(prediction)
            shown = None if probability is None else round(probability, 4)
            yield (is_right, -(probability or 0)), [*cells, "yes" if is_right else "no", shown]


def _spreadsheet_cell(text: str) -> str:
    """Truncate `text` to fit a cell, and escape it so that a spreadsheet treats it as text."""
    if len(text) > _MAX_CELL_CHARACTERS:
        text = text[:_MAX_CELL_CHARACTERS] + "…"
    return escape_cell(text)
