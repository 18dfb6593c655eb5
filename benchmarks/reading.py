"""The cost of reading each supported file format, and a writer of sample files for each."""

import csv
import functools
import gzip
import json
import random
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet
import xlsxwriter
import xlwt  # type: ignore[import-untyped]

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import T2TFLOW, prepare_work_dir
from benchmarks.measuring import print_header, print_row

Rows = list[tuple[str, str]]

ROW_COUNTS = (30_000, 300_000)
# An .xls sheet ends at 65,536 rows.
XLS_ROW_COUNTS = (6_500, 65_000)
# How much more ten times the rows may take.
MAX_TIME_RATIO = 12
MAX_MEMORY_RATIO = 2
HEADER = ("text", "label")
# A child starts with its parent's peak memory, so a small process has to be the parent.
PRINT_USAGE_SCRIPT = (
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


@functools.cache
def random_rows(count: int) -> Rows:
    """Return seeded rows of 15 random words and a label."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghé", k=rng.randint(2, 9))) for _ in range(5000)]
    return [(" ".join(rng.choices(words, k=15)), rng.choice("abc")) for _ in range(count)]


def write_delimited(path: Path, rows: Rows) -> None:
    open_file = gzip.open if path.suffix == ".gz" else open
    dialect = "excel-tab" if path.suffix == ".tsv" else "excel"
    with open_file(path, "wt", newline="") as file:
        csv.writer(file, dialect).writerows([HEADER, *rows])


def write_json_lines(path: Path, rows: Rows) -> None:
    records = (json.dumps({"text": text, "label": label}) for text, label in rows)
    path.write_text("".join(f"{record}\n" for record in records))


def write_aligned(path: Path, rows: Rows) -> None:
    """Write the texts to `path`, and the labels to a `.targets` file beside it."""
    for side, file in enumerate((path, path.with_suffix(".targets"))):
        file.write_text("".join(f"{row[side]}\n" for row in rows))


def write_parquet(path: Path, rows: Rows) -> None:
    columns = dict(zip(HEADER, zip(*rows, strict=True), strict=True))
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def write_xlsx(path: Path, rows: Rows) -> None:
    """Write a workbook with a table of shared strings, as Excel does."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate((HEADER, *rows)):
            sheet.write_row(number, 0, row)


def write_xls(path: Path, rows: Rows) -> None:
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, row in enumerate((HEADER, *rows)):
        for column, cell in enumerate(row):
            sheet.write(number, column, cell)
    book.save(path)


def template_writer(whole: str, row: str, between: str = "\n") -> Callable[[Path, Rows], None]:
    """Return a writer that fills in two templates.

    In `row`, TEXT and LABEL stand for the cells. In `whole`, ROWS stands for all rows.
    """

    def write(path: Path, rows: Rows) -> None:
        body = between.join(
            row.replace("TEXT", text).replace("LABEL", label) for text, label in rows
        )
        path.write_text(whole.replace("ROWS", body))

    return write


write_po = template_writer(
    'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\nROWS',
    'msgid "TEXT"\nmsgstr "LABEL"\n',
)


def write_mo(path: Path, rows: Rows) -> None:
    """Write a compiled gettext catalogue, which takes GNU gettext's `msgfmt`."""
    source = path.with_suffix(".po")
    write_po(source, rows)
    subprocess.run(["msgfmt", "-o", path, source], check=True)


JSON_RECORD = '{"text": "TEXT", "label": "LABEL"}'
WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    "txt": write_aligned,
    **dict.fromkeys(("csv", "csv.gz", "tsv"), write_delimited),
    "jsonl": write_json_lines,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
    "xls": write_xls,
    "json": template_writer("[ROWS]", JSON_RECORD, ","),
    "wrapped.json": template_writer('{"data": [ROWS]}', JSON_RECORD, ","),
    "chat.jsonl": template_writer(
        "ROWS",
        '{"messages": [{"role": "user", "content": "TEXT"}, '
        '{"role": "assistant", "content": "LABEL"}]}',
    ),
    "fasttext": template_writer("ROWS", "__label__LABEL TEXT"),
    "bars": template_writer("ROWS", "TEXT ||| LABEL"),
    "sgm": template_writer("<srcset>\nROWS\n</srcset>", "<seg>TEXT</seg>"),
    "po": write_po,
    "mo": write_mo,
    "tmx": template_writer(
        "<tmx><body>ROWS</body></tmx>",
        '<tu><tuv xml:lang="en"><seg>TEXT</seg></tuv>'
        '<tuv xml:lang="de"><seg>LABEL</seg></tuv></tu>',
        "",
    ),
    "xliff": template_writer(
        "<xliff><file><body>ROWS</body></file></xliff>",
        "<group><trans-unit><source>TEXT</source><target>LABEL</target></trans-unit></group>",
    ),
    "tbx": template_writer(
        "<martif><text><body>ROWS</body></text></martif>",
        '<termEntry><langSet xml:lang="en"><term>TEXT</term></langSet>'
        '<langSet xml:lang="de"><term>LABEL</term></langSet></termEntry>',
    ),
    "ts": template_writer(
        "<TS><context>ROWS</context></TS>",
        "<message><source>TEXT</source><translation>LABEL</translation></message>",
    ),
    "wmt.xml": template_writer(
        "<dataset>ROWS</dataset>",
        '<doc><src lang="en"><seg id="1">TEXT</seg></src>'
        '<ref lang="de"><seg id="1">LABEL</seg></ref></doc>',
    ),
}


def measure_reading(suffix: str, count: int, work: Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of reading `count` rows in one format."""
    file = work / f"{count}.{suffix}"
    if not file.exists():
        WRITERS[suffix](file, random_rows(count))
    targets = [f"--train-targets={file.with_suffix('.targets')}"] if suffix == "txt" else []
    command = (*T2TFLOW, "preview", "--limit=0", f"--train-data={file}", *targets)
    printed = subprocess.run(
        [sys.executable, "-c", PRINT_USAGE_SCRIPT, *command], capture_output=True, check=True
    )
    *examples, used = printed.stdout.splitlines()
    assert len(examples) == count
    seconds, kilobytes = map(float, used.split())
    return seconds, kilobytes / 1000


def add_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=list(WRITERS))


def run(arguments: Namespace) -> bool:
    """Measure how the CPU time and memory of `t2tflow preview --limit 0` grow with the rows."""
    work = prepare_work_dir(arguments.work)
    print_header("format", "small file", "large file", "times as long", "times the memory")
    all_met = True
    for suffix in arguments.only:
        small_count, large_count = XLS_ROW_COUNTS if suffix == "xls" else ROW_COUNTS
        small_seconds, small_megabytes = measure_reading(suffix, small_count, work)
        large_seconds, large_megabytes = measure_reading(suffix, large_count, work)
        time_ratio = large_seconds / small_seconds
        memory_ratio = large_megabytes / small_megabytes
        print_row(
            suffix,
            f"{small_seconds:.1f} s, {small_megabytes:.0f} MB",
            f"{large_seconds:.1f} s, {large_megabytes:.0f} MB",
            f"{time_ratio:.1f}",
            f"{memory_ratio:.2f}",
        )
        all_met &= time_ratio <= MAX_TIME_RATIO and memory_ratio < MAX_MEMORY_RATIO
    return all_met


READING = Command(add_arguments, run)
