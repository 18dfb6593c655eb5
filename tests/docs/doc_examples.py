"""Finds the examples in README.md and under docs/. As a script, it prints them as JSON."""

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "fixtures" / "released_docs" / "examples.json"

_BLOCK = re.compile(r"^ *(```+|~~~+)([^\n]*)\n(.*?)^ *\1 *$", re.DOTALL | re.MULTILINE)
# What a span of code in running text can be. The first pattern that matches decides. Other spans,
# such as the names of files and JSON keys, are not examples.
_INLINE_KINDS = {
    "inline command": re.compile(r"(t2tflow|prefect) .*"),
    "inline options": re.compile(r"(.* )?--[a-z].*"),
    "inline name": re.compile(r"t2tflow\.(errors|flows|params|results|role|serving|tasks)(\.\w+)*"),
    "inline call": re.compile(r"[\w.]+\(.*\)"),
}


class Example(NamedTuple):
    page: str
    kind: str
    """The language of a code block, or one of the kinds of inline code."""
    text: str


def code_blocks(page):
    """Return the code blocks of the file `page`, in order."""
    blocks = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Example(page.name, kind.strip(), textwrap.dedent(code)) for _, kind, code in blocks]


def extract(root):
    """Return the examples in the docs of the checkout at `root`, without repeats within a page."""
    examples = []
    for page in (root / "README.md", *sorted(root.glob("docs/**/*.md"))):
        markdown = page.read_text(encoding="utf-8")
        if "<!-- `make docs` writes this page" in markdown:
            continue
        examples += code_blocks(page)
        prose = _BLOCK.sub("", markdown)
        if prose.count("`") % 2 or "```" in prose:
            raise ValueError(f"{page.name} has a code block or span that is not closed.")
        for span in re.findall(r"`([^`]+)`", prose):
            text = " ".join(span.split())
            kinds = [kind for kind, pattern in _INLINE_KINDS.items() if pattern.fullmatch(text)]
            if kinds:
                examples.append(Example(page.name, kinds[0], text))
    return list(dict.fromkeys(examples))


def current():
    """Return the examples in this checkout's docs."""
    return extract(ROOT)


def released():
    """Return the examples in the docs of the last release."""
    return [Example(*row) for row in json.loads(RELEASED.read_text(encoding="utf-8"))]


if __name__ == "__main__":
    rows = ",\n".join(json.dumps(example) for example in extract(Path(sys.argv[1])))
    print(f"[\n{rows}\n]")
