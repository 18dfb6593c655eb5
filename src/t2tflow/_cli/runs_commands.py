"""`runs`: a table of the runs below some directories.

`clean`: what can go, and its removal.
"""

import argparse
import json
import shlex
import sys

from rich.filesize import decimal

from t2tflow._cli.printing import aligned, print_line
from t2tflow._reports.runs_table import RunsTable, runs_table
from t2tflow._run import cleaning as survey
from t2tflow._storage import locate


def runs(arguments: argparse.Namespace) -> int:
    roots = list(map(locate, arguments.directories))
    if arguments.html:
        # Imported here, since matplotlib takes longer than all the rest.
        from t2tflow._reports import runs_page

        runs_page.check_place(file := locate(arguments.html))
    table = runs_table(roots, arguments.sort)
    if arguments.html:
        order = ["--sort", arguments.sort] * bool(arguments.sort)
        words = ["t2tflow", "runs", *map(str, roots), *order, "--html", str(file)]
        runs_page.write_page(table, file, shlex.join(words))
    if arguments.json:
        print(json.dumps([row.model_dump(mode="json") for row in table.rows], indent=2))
    elif arguments.csv:
        # Excel takes a file without the mark for one in the local code page.
        text = table.as_csv()
        sys.stdout.buffer.write(text.encode("utf-8" if text.isascii() else "utf-8-sig", "replace"))
    elif table.rows:
        print(_for_people(table))
    sys.stdout.flush()
    if not table.rows:
        print_line(f"There is no run in or below {', '.join(map(str, roots))}.")
    for note in table.notes:
        print_line(note, warning=True)
    if arguments.html:
        print_line(f"The page is {file}")
    return 0


def _for_people(table: RunsTable) -> str:
    metrics, settings = table.metrics, table.settings
    lines = [["run", "status", "step", *metrics, *(s.removeprefix("hparams.") for s in settings)]]
    for row in table.rows:
        step = "" if row.global_step is None else str(row.global_step)
        scores = (
            f"{row.metrics[name]:.4g}{'*' * (name in row.partial)}" if name in row.metrics else ""
            for name in metrics
        )
        values = (table.shown(row.settings.get(name)) for name in settings)
        lines.append([row.name, row.status, step, *scores, *values])
    causes = [(row.name, row.error.partition("\n")[0]) for row in table.rows if row.error]
    return "\n\n".join(aligned(part) for part in (lines, causes) if part)


def clean(arguments: argparse.Namespace) -> int:
    cleaning = survey.clean(
        list(map(locate, arguments.directories)),
        remove=arguments.yes,
        keep=arguments.keep,
        forgets_missing=arguments.forget_missing,
    )
    if arguments.json:
        print(cleaning.model_dump_json(indent=2), flush=True)
    elif cleaning.items:
        rows = [(decimal(waste.bytes), waste.path, waste.what) for waste in cleaning.items]
        print(aligned(rows), flush=True)
    for text in cleaning.left_alone:
        print_line(text)
    for text in cleaning.failed:
        print_line(text, warning=True)
    size = decimal(cleaning.bytes)
    if not cleaning.items:
        print_line("Nothing can go.")
    else:
        print_line(f"Removed {size}." if arguments.yes else f"{size} can go. --yes removes it.")
    return 1 if cleaning.failed else 0
