"""Writing predictions into a table preserves the table's existing content."""

import csv
import datetime
import io
import json
import re
import zipfile

import openpyxl
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.detection import open_prediction_inputs
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.writers import writer_for
from t2tflow._data.writers.extended import ExtendedTable
from t2tflow._diagnostics.spreadsheet import escape_formula
from t2tflow.errors import InputError


def opened(path, trained_on=None, **options):
    file = InputFile(path)
    return file, open_prediction_inputs(file, UserData(train_data=[path], **options), trained_on)


def with_predictions(source, name, predict=str.upper, **options):
    file, inputs = opened(source, **options)
    table = inputs.table
    rows = (
        (row, [predict(text) if (text := inputs.input_text(row)) else None]) for row in table.rows()
    )
    with (target := source.with_name(name)).open("wb") as out:
        writer_for(name, table)(ExtendedTable(file, table, {"answer": str}, rows), out)
    return target


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufffe\uffff"), max_size=8)


@pytest.mark.parametrize("name", ["o.xlsx", "o.parquet", "o.jsonl", "o.json.xz"])
@settings(max_examples=12)
@given(st.lists(TEXTS | st.sampled_from(["=1+1", "007", "_x0041_", "#N/A", "\r"]), min_size=1))
def test_any_text_round_trips_through_each_output_format(tmp_path_factory, name, notes):
    source = tmp_path_factory.mktemp("table") / "in.jsonl"
    records = [{"text": f"row {n}", "note": note} for n, note in enumerate(notes)]
    source.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    table = opened(with_predictions(source, name), input_column="text")[1].table
    assert list(table.columns) == ["text", "note", "answer"]
    wanted = [[r["text"], r["note"], r["text"].upper()] for r in records]
    assert [list(row.cells) for row in table.rows()] == wanted


def test_csv_keeps_its_separator_numbers_and_line_breaks_and_escapes_formulas(tmp_path):
    source = tmp_path / "in.csv"
    source.write_bytes(
        'text;price\n"grün\nund; blau";-1,5\n=cmd();007\n\nrot;-2+3\n'.encode("utf-16")
    )
    written = with_predictions(source, "out.csv").read_bytes()
    assert written.startswith(b"\xef\xbb\xbf")
    assert list(csv.reader(io.StringIO(written.decode("utf-8-sig")), delimiter=";")) == [
        ["text", "price", "answer"],
        ["grün\nund; blau", "-1,5", "GRÜN\nUND; BLAU"],
        ["'=cmd()", "007", "'=CMD()"],
        ["", "", ""],
        ["rot", "-2+3", "ROT"],
    ]


@given(st.text("=+-@'1.e \ta", max_size=5))
def test_formula_escaping_is_idempotent(cell):
    escaped = escape_formula(cell)
    assert escape_formula(escaped) == escaped and escaped in (cell, f"'{cell}")
    assert escaped.lstrip()[:1] not in ("=", "@")


def test_unquoted_tsv_stays_unquoted_and_gains_no_header(tmp_path):
    source = tmp_path / "in.tsv"
    source.write_text('"Stop," he said to her.\t1\nA 5" nail is here.\t2\n')
    written = with_predictions(source, "out.tsv", lambda text: "a\tb", header_line=0)
    assert written.read_text("utf-8-sig") == source.read_text().replace("\n", "\ta b\n")


def test_a_faulty_row_keeps_its_cells(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text('id,text\n1,fine\n2,too,many\n3,"odd"x"\n4,fine\n')
    rows = with_predictions(source, "out.csv").read_text("utf-8-sig").splitlines()
    assert rows[2:4] == ["2,too,,many", '3,"""odd""x""",']


def test_a_workbook_keeps_its_other_sheets_types_and_styles(tmp_path):
    book, day = openpyxl.Workbook(), datetime.datetime(2020, 2, 3)
    sheet = book.active
    for row in (["A title"], [], ["id", "text", "day"], [1.5, "one", day], [2, "two", day]):
        sheet.append(row)
    sheet["B4"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("notes")["A1"] = "mine"
    book.save(tmp_path / "in.xlsx")
    again = openpyxl.load_workbook(with_predictions(tmp_path / "in.xlsx", "out.xlsx", "={}".format))
    assert list(again.active.values)[2:4] == [
        ("id", "text", "day", "answer"),
        (1.5, "one", day, "=one"),
    ]
    assert again.active["D4"].data_type == "s" and again.active["B4"].font.bold
    assert (again.active["A1"].value, again["notes"]["A1"].value) == ("A title", "mine")


@pytest.mark.parametrize("label", ["-1", "+1", "0", "0.5", "-0.25", "123456789012"])
def test_a_prediction_that_is_a_plain_number_stays_a_number(tmp_path, label):
    (tmp_path / "in.csv").write_text("text,n\nsome words,-1\n")
    written = with_predictions(tmp_path / "in.csv", "out.csv", lambda text: label)
    assert written.read_text("utf-8-sig").splitlines()[1] == f"some words,-1,{label}"


@pytest.mark.parametrize(
    ("cell", "is_kept"),
    [
        *((cell, True) for cell in ("@anna thanks(really)", "- see Fig.(2)", "+1(555)010", "-")),
        *((cell, False) for cell in ("=A1", "@SUM(1)", "-2+3+cmd|' /C calc'!A0", "+HYPERLINK(1)")),
    ],
)
def test_csv_cell_is_escaped_only_if_it_would_run_as_a_formula(tmp_path, cell, is_kept):
    (tmp_path / "in.csv").write_text(f"text,note\nsome words,{cell}\n")
    written = with_predictions(
        tmp_path / "in.csv", "out.csv", input_column="text", separator=","
    ).read_text()
    assert written.splitlines()[1].split(",")[1] == (cell if is_kept else f"'{cell}")


def test_new_workbook_stores_numbers_only_where_the_conversion_is_lossless(tmp_path):
    cells = {"-1": -1, "2.5": 2.5, "007": "007", "1.50": "1.50", "4" * 16: "4" * 16}
    (tmp_path / "in.csv").write_text("text,n\n" + "".join(f"some words,{n}\n" for n in cells))
    sheet = openpyxl.load_workbook(with_predictions(tmp_path / "in.csv", "out.xlsx")).active
    assert [cell.value for cell in sheet["B"][1:]] == list(cells.values())


def test_formulas_without_a_stored_value_are_kept_or_else_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["text", "n", "twice"], ["one", 1, "=B2*2"], ["two", 2, "=B3*2"]):
        book.active.append(row)
    book.save(tmp_path / "in.xlsx")
    again = openpyxl.load_workbook(with_predictions(tmp_path / "in.xlsx", "out.xlsx"))
    assert list(again.active.values)[1:] == [("one", 1, "=B2*2", "ONE"), ("two", 2, "=B3*2", "TWO")]
    with pytest.raises(InputError, match=r"cell C2 .* no stored value"):
        with_predictions(tmp_path / "in.xlsx", "out.csv")


def test_a_workbook_keeps_every_part_with_its_values_merges_and_charts(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "in.xlsx") as book:
        sheet, chart = book.add_worksheet("data"), book.add_chart({"type": "bar"})
        sheet.write_row("A1", ["text", "n"])
        sheet.write("A2", "one")
        sheet.write_formula("B2", "=20+1", value=21)
        sheet.merge_range("A3:A4", "two")
        # A row that has nothing but the merged cell would count as empty.
        sheet.write("B4", 2)
        for blank in ("C2", "F2"):
            sheet.write_blank(blank, None, book.add_format({"bold": True}))
        chart.add_series({"values": "=data!B2:B2"})
        sheet.insert_chart("H2", chart)
    written = with_predictions(tmp_path / "in.xlsx", "out.xlsx", header_line=1)
    with zipfile.ZipFile(tmp_path / "in.xlsx") as before, zipfile.ZipFile(written) as after:
        changed = [part for part in before.namelist() if before.read(part) != after.read(part)]
        cells = re.findall(r' r="([A-Z])2"', after.read(changed[0]).decode())
    assert (changed, cells) == (["xl/worksheets/sheet1.xml"], [*"ABCF"])
    values, formulas = (openpyxl.load_workbook(written, data_only=d).active for d in (True, False))
    assert (values["B2"].value, formulas["B2"].value) == (21, "=20+1")
    assert [cell.value for cell in values["C"]] == ["answer", "ONE", "TWO", "TWO"]


def test_text_over_the_excel_cell_limit_is_rejected(tmp_path):
    (tmp_path / "in.csv").write_text("text\none\n")
    with pytest.raises(InputError, match="32,767"):
        with_predictions(tmp_path / "in.csv", "out.xlsx", lambda text: "x" * 40_000)


def test_parquet_keeps_its_types(tmp_path):
    columns = {"text": ["a", None], "n": [1, 2], "tags": [["x", "y"], []], "in": [{"k": 1.5}] * 2}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "in.parquet")
    written = pyarrow.parquet.read_table(with_predictions(tmp_path / "in.parquet", "out"))
    assert written.to_pydict() == columns | {"answer": ["A", None]}


def test_json_keeps_its_numbers_nesting_and_faulty_lines(tmp_path):
    lines = ['{"text": "a", "n": 1.50, "in": {"tags": [1, null]}}', "{broken", '{"text": "b"}']
    (tmp_path / "in.jsonl").write_text("\n\n".join(lines))
    assert with_predictions(tmp_path / "in.jsonl", "out.jsonl").read_text().splitlines() == [
        f'{lines[0][:-1]}, "answer": "A"}}',
        "{broken",
        '{"text": "b", "answer": "B"}',
    ]


def test_training_input_column_is_preferred_over_an_inferred_one(tmp_path):
    (source := tmp_path / "in.csv").write_text("text,Beschreibung\nfirst one,erste\nnext,zweite\n")
    names = [opened(source, known)[1].column.name for known in ("beschreibung", "other", None)]
    assert names == ["Beschreibung", "text", "text"]
