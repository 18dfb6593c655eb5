"""Tests for the classification report and the predictions table stored beside it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.statistics import Confusion
from t2tflow._diagnostics.spreadsheet import escape_cell
from t2tflow._records.run_dir import PREDICTIONS, RunDir
from t2tflow._reports.run_page import build_classification_report
from t2tflow._storage.files import write_atomically

_labels = st.integers(0, 40).map(str)
_rows = st.dictionaries(_labels, st.integers(1, 9), min_size=1, max_size=5)


@given(st.dictionaries(_labels, _rows, min_size=1, max_size=30))
def test_confusion_matrix_matches_the_counts_and_worst_classes_come_first(counts):
    classes = build_classification_report(Confusion(counts=counts, worst=[]), None)
    for row in classes.matrix:
        predicted = counts.get(row.label, {})
        assert sum(row.counts) == sum(predicted.values())
        assert row.counts[row.diagonal_index] == predicted.get(row.label, 0)
    f1 = [score.f1 for score in classes.scores]
    assert f1 == sorted(f1) and len(f1) == classes.class_count
    wrong = [
        n for label, row in counts.items() for prediction, n in row.items() if prediction != label
    ]
    assert [pair.times for pair in classes.pairs] == sorted(wrong, reverse=True)[:15]
    assert all(counts[pair.label][pair.prediction] == pair.times for pair in classes.pairs)
    assert classes.mistakes == sum(wrong)


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", " @SUM(A1)", "+49 30 1", "-1-1", "\t=1", "\uff1d1", "'tis", "TRUE", "#N/A"),
        *("007", "1,0", "1e5", "3/4", "2027-01-03", "March 3", "12:30 pm", "5%", "1" * 16),
    ],
)
def test_cells_that_a_spreadsheet_would_reinterpret_are_escaped(text):
    assert escape_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text", ["", "0", "42", "-1", "1.0", "May", "a=b", "room 101", "Süd", "#1 fan", "3 cats"]
)
def test_ordinary_cells_are_not_escaped(text):
    assert escape_cell(text) == text


@given(st.text())
def test_cell_escaping_is_reversible(text):
    assert escape_cell(text).removeprefix("'") == text
    if escape_cell(text).lstrip().startswith(("=", "+", "-", "@")):
        assert re.fullmatch(r"[-+][0-9.]+", text)


@pytest.mark.parametrize("place", ["tmp_path", "bucket"])
def test_predictions_file_is_updated_without_overwriting_user_edits(place, request):
    run = RunDir(request.getfixturevalue(place))
    staged, beside = run.staging / PREDICTIONS, run.path / PREDICTIONS

    def evaluate(text):
        write_atomically(staged, text)
        run.store_predictions(staged)
        assert run.predictions_file().read_text() == text
        return run.predictions_file()

    assert evaluate("first") == evaluate("second") == beside and beside in run.pages()
    staged.unlink()
    run.store_predictions(staged)
    assert run.predictions_file() is None and not beside.exists()
    evaluate("third")
    write_atomically(beside, "third, with notes")
    assert evaluate("fourth") == run.records / PREDICTIONS
    assert beside.read_text() == "third, with notes" and beside not in run.pages()
