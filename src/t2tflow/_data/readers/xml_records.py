"""An XML file's elements, one at a time, and their text without formatting codes.

From the units of a translation file to a table with a column for each language.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.columns import SIDES, language_key, matching
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.limits import MOST_LANGUAGES
from t2tflow._data.readers.table import OTHER_LANGUAGES, UNTRANSLATED, Row, Table
from t2tflow.errors import InputError

Element = Any
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_ROOT = re.compile(
    r"(?s)(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*(?:\[.*?\]\s*)?>)*+<(?:\w+:)?([\w.-]+)[\s/>]"
)
_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>")
# These hold or stand for the codes of the translated document, such as its HTML tags.
_PAIRED_CODES, _PLACEHOLDERS = {"bpt", "ept", "it", "ut"}, {"ph", "x"}
_GAP = "\0"
# From here on, scripts put no space between words.
_SPACED = "[!-\u0dff\u1e00-\u2e7f]"


def root_name(file: InputFile) -> str:
    found = _ROOT.match(file.opening)
    return found[1].lower() if found else ""


def is_of_kind(file: InputFile, *names: str) -> bool:
    """By its root element. Where a fault at its start hides that, by its suffix."""
    by_suffix = file.suffix[1:] if file.opening.strip() else ""
    return (root_name(file) or by_suffix) in names


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def elements(file: InputFile, *names: str) -> Iterator[Element]:
    """Each is complete, and is dropped with all before it when the next is asked for."""
    from lxml import etree

    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities="internal",
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )
    try:
        for number, chunk in enumerate(file.chunks()):
            # The text is decoded already, and editors leave a declaration that is no longer true.
            text = chunk if number else _DECLARATION.sub(lambda d: "\n" * d[0].count("\n"), chunk)
            parser.feed(text.encode())
            for _, element in parser.read_events():
                yield element
                element.clear(keep_tail=True)
                for node in (element, *element.iterancestors()):
                    while node.getprevious() is not None:
                        del node.getparent()[0]
        parser.close()
    except etree.XMLSyntaxError as error:
        cause = re.sub(
            r",? (use|try|see) (XML_PARSE_HUGE|xmlCtxt\w+)( option|\.)?|\n", "", error.msg
        )
        raise InputError(
            f"{file.path} cannot be read as XML: {cause}.",
            "Mend that line, or export the file again. Entities must be defined in the file, "
            "and may grow it fivefold. Elements may nest 256 deep.",
        ) from None


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if (name := name_of(child)) in _PLACEHOLDERS:
            yield _GAP
        elif name not in _PAIRED_CODES and child.get("mtype") != "x-sdl-deleted":
            yield from _pieces(child)
        yield child.tail or ""


def text_of(element: Element | None) -> str:
    if element is None:
        return ""
    text = "".join(_pieces(element))
    if _GAP in text:
        # A placeholder may be all that parts two words, as a line break does.
        text = re.sub(rf"(?<={_SPACED})\0+(?=\w)(?={_SPACED})| \0[\0 ]* ", " ", text)
    return text.replace(_GAP, "")


_SAMPLED_UNITS = 1000
_REPEATED = "with a further translation into the same language"


class Unit(NamedTuple):
    line: int
    texts: list[tuple[str, str]]
    """Each after its language."""
    aside: str = ""
    source: str = ""
    """The language that was translated from, if it may not be the first."""


def bilingual(source: str | None, target: str | None) -> tuple[str, str]:
    """Names for the two sides, also of a file that omits or repeats a language."""
    is_distinct = language_key(source or "") != language_key(target or "")
    return source or SIDES[0], target if target and is_distinct else SIDES[1]


def _languages(file: InputFile, units: Iterator[Unit], wanted: list[str]) -> dict[str, str]:
    """Those of the first units, and of as many more as it takes to find the wanted ones."""
    found: dict[str, str] = {}
    source = ""
    while batch := list(itertools.islice(units, _SAMPLED_UNITS)):
        source = source or batch[0].source
        for language, _ in (text for unit in batch for text in unit.texts):
            found.setdefault(language_key(language), language)
        if len(found) > MOST_LANGUAGES:
            raise InputError(
                f"{file.path} has over {MOST_LANGUAGES:,} languages.", "Export just two of them."
            )
        if len(found) > 1 and all(matching(name, list(found)) for name in wanted):
            break
    first = [list(found)[place] for place in matching(source, list(found))[:1]]
    return {key: found[key] for key in (*first, *found)}


def table_of_units(file: InputFile, units: Callable[[], Iterator[Unit]], own: OwnData) -> Table:
    wanted = [n for n in (own.input_column, own.target_column) if n and not n.isdecimal()]
    languages = _languages(file, units(), wanted)

    keys = list(languages)

    @functools.lru_cache(MOST_LANGUAGES)
    def column_for(key: str) -> str | None:
        """For a code that the first units did not have."""
        places = [] if key in SIDES else matching(key, keys)
        return keys[places[0]] if len(places) == 1 else None

    noted: set[str] = set()

    def cells_of(texts: dict[str, str], line: int) -> list[str]:
        cells = {key: texts.get(key, "") for key in keys}
        for key in (key for key in texts if key not in cells):
            if (column := column_for(key)) and not cells[column]:
                cells[column] = texts[key]
                if column not in noted:
                    noted.add(column)
                    file.doubts.append(
                        f"From line {line:,} of {file.path.name}, the language {key} is read as "
                        f"{languages[column]}. If they differ, save each in a file of its own."
                    )
        return list(cells.values())

    def rows() -> Iterator[Row]:
        for line, texts, aside, _ in units():
            filled = [(language_key(language), text) for language, text in texts if text.strip()]
            first = dict(reversed(filled))
            cells = cells_of(first, line)
            if filled:
                reason = aside or OTHER_LANGUAGES * (not any(cells))
                yield Row(line, cells, aside=UNTRANSLATED if len(first) < 2 else reason)
            for _ in range(len(filled) - len(first)):
                yield Row(line, (), aside=_REPEATED)

    names = list(languages.values())
    known = ["" if name in SIDES else name for name in names]
    return Table(file.path, names, rows, doubts=file.doubts, languages=known)
