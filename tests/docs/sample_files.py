"""Small stand-ins for the files and directories that the docs' examples name."""

import json
import shutil
from pathlib import Path

import dates
import openpyxl
import tickets
from helpers import FIXTURES
from stand_ins import publisher

_PAIRS = dates.make_pairs(60)
_SOURCES = "".join(f"{source}\n" for source, _ in _PAIRS)
_TARGETS = "".join(f"{target}\n" for _, target in _PAIRS)
_LABELLED = "text,label\n" + "".join(f'"{t}",{label}\n' for t, label in publisher.labelled(300))
_TICKETS = "text,team\n" + "".join(
    f'"{t}",{p.team}\n' for t, p in tickets.make_tickets(240, seed=0)
)
_PARALLEL = "source\ttarget\n" + "".join(f"{source}\t{target}\n" for source, target in _PAIRS)
_SETTINGS = "train_data: train.en\ntrain_targets: train.de\ndata_dir: data\noutput_dir: new\n"
_CATALOGUE = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n' + "".join(
    f'msgid "{source}"\nmsgstr "{target}"\n\n' for source, target in dict(_PAIRS).items()
)
_KEY = {"type": "service_account", "client_email": "nobody@example.com", "private_key": "none"}


def _translation_memory(*languages):
    """Return a TMX file whose first language has the sources, and all others the targets."""
    units = []
    for source, target in _PAIRS:
        texts = dict.fromkeys(languages, target) | {languages[0]: source}
        variants = [f'<tuv xml:lang="{k}"><seg>{text}</seg></tuv>' for k, text in texts.items()]
        units.append(f"<tu>{''.join(variants)}</tu>")
    header = f'<header srclang="{languages[0]}"/>'
    return f'<tmx version="1.4">{header}<body>{"".join(units)}</body></tmx>'


TEXT_FILES = {
    **dict.fromkeys(("train.en", "val.en", "test.en", "wmt.en", "inputs.txt"), _SOURCES),
    **dict.fromkeys(("train.de", "val.de", "test.de", "test2.de", "wmt.de"), _TARGETS),
    **dict.fromkeys(("january.csv", "validation.csv"), _TICKETS),
    "terms.csv": "dog,Hund\n",
    **dict.fromkeys(("reviews.csv", "data/reviews.csv", "test.csv"), _LABELLED),
    **dict.fromkeys(("manuals.tsv", "manuals-test.tsv", "general.tsv"), _PARALLEL),
    **dict.fromkeys(("manuals.tmx", "news.tmx", "test.tmx"), _translation_memory("en", "de")),
    "memory.tmx": _translation_memory("en", "de", "fr"),
    "LC_MESSAGES/messages.po": _CATALOGUE,
    "FILE": _SETTINGS,
    "team.yaml": "seed: 1\n",
    "key.json": json.dumps(_KEY),
}
WORKBOOKS = {
    "manuals.xlsx": [("source", "target"), *_PAIRS],
    "reviews.xlsx": [("text",), *((source,) for source, _ in _PAIRS)],
}
# From a directory in the docs to the one in the format 2 fixture that stands in for it.
STORED_RUNS = {
    **dict.fromkeys(("out", "first", "general", "runs/second", "RUN", "COPY", "DIR"), "translator"),
    **dict.fromkeys(("second", "other"), "child"),
    "runs": "series",
    "sweep": "sweep",
    "serving": "serving",
    "reviews": "serving",
}
FIXTURE_DIRECTORIES = {
    "my_code": FIXTURES / "usr_dir",
    "old_model": FIXTURES / "tf1_run" / "model",
    "old_data": FIXTURES / "tf1_run" / "data",
}


def write_text_files():
    """Write all the text files into the working directory."""
    for name, text in TEXT_FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def create_named(names, stored, *, wants_classifier=False, only_exports=False):
    """Create the workbooks and directories among `names` in the working directory.

    `stored` is the unpacked format 2 fixture. `out` is a translator, unless `wants_classifier`.
    With `only_exports`, every model is the translator's export, without its run.
    """
    runs = STORED_RUNS | ({"out": "classifier"} if wants_classifier else {})
    for name in names:
        if Path(name).exists():
            continue
        if name in WORKBOOKS:
            workbook = openpyxl.Workbook()
            for row in WORKBOOKS[name]:
                workbook.active.append(row)
            workbook.save(name)
        elif name in FIXTURE_DIRECTORIES:
            shutil.copytree(FIXTURE_DIRECTORIES[name], name)
        elif name in runs and only_exports:
            (export,) = stored.glob("translator/export/*")
            shutil.copytree(export, name)
        elif name in runs:
            shutil.copytree(stored / runs[name], name)
        elif name == "experiments":
            shutil.copytree(stored / "translator", "experiments/first")
