"""Shared code of the XML translation formats.

It streams a file's elements, and turns translation units into a table with a column for each
language.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.columns import SIDE_NAMES, match_language, normalize_language
from t2tflow._data.readers.inline_codes import Element
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.limits import MAX_LANGUAGES
from t2tflow._data.readers.table import OTHER_LANGUAGES, UNTRANSLATED, Row, Table
from t2tflow.errors import InputError

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_ROOT = re.compile(
    r"(?s)(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^[>]*(?:\[.*?\]\s*)?>)*+<(?:\w+:)?([\w.-]+)[\s/>]"
)
_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>")
_SAMPLED_UNITS = 1000
_REPEATED_LANGUAGE = "with a further translation into the same language"


def root_name(file: InputFile) -> str:
    """Return the lowercase name of the file's root element, or "" if it does not start as XML."""
    found = _ROOT.match(file.opening_text)
    return found[1].lower() if found else ""


def has_root_or_suffix(file: InputFile, *names: str) -> bool:
    """Return True if the root element has one of the names.

    If damage at the start of the file hides the root, the file's suffix is compared instead.
    """
    by_suffix = file.suffix[1:] if file.opening_text.strip() else ""
    return (root_name(file) or by_suffix) in names


def iter_elements(file: InputFile, *names: str) -> Iterator[Element]:
    """Yield each complete element that has one of the names, without loading the whole file.

    An element and everything before it are discarded when the next one is requested. Raises
    `InputError` if the XML is malformed.
    """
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
            # The text is decoded already, and editors often leave a wrong encoding declaration.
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
            "Fix that line, or export the file again. Entities must be defined in the file, "
            "and may grow it fivefold. Elements may nest 256 deep.",
        ) from None


class TranslationUnit(NamedTuple):
    """One text and its translations."""

    line: int
    texts: list[tuple[str, str]]
    """Pairs of a language code and the text in that language."""
    ignore_reason: str = ""
    source: str = ""
    """The source language, in formats where it need not come first."""


def bilingual_column_names(source: str | None, target: str | None) -> tuple[str, str]:
    """Return the two column names: the languages, or generic names if missing or identical."""
    is_distinct = normalize_language(source or "") != normalize_language(target or "")
    return source or SIDE_NAMES[0], target if target and is_distinct else SIDE_NAMES[1]


def _detect_languages(
    file: InputFile, units: Iterator[TranslationUnit], wanted: list[str]
) -> dict[str, str]:
    """Return the file's language codes by their normalized form, with the source first.

    Units are read in batches until at least two languages, and all `wanted` ones, have been seen.
    """
    found: dict[str, str] = {}
    source = ""
    while batch := list(itertools.islice(units, _SAMPLED_UNITS)):
        source = source or batch[0].source
        for language, _ in (text for unit in batch for text in unit.texts):
            found.setdefault(normalize_language(language), language)
        if len(found) > MAX_LANGUAGES:
            raise InputError(
                f"{file.path} has over {MAX_LANGUAGES:,} languages.", "Export just two of them."
            )
        if len(found) > 1 and all(match_language(name, list(found)) for name in wanted):
            break
    first = [list(found)[index] for index in match_language(source, list(found))[:1]]
    return {key: found[key] for key in (*first, *found)}


def build_translation_table(
    file: InputFile, units: Callable[[], Iterator[TranslationUnit]], user_data: UserData
) -> Table:
    """Return a table with a column for each language and a row for each translation unit."""
    wanted = [
        n for n in (user_data.input_column, user_data.target_column) if n and not n.isdecimal()
    ]
    languages = _detect_languages(file, units(), wanted)

    keys = list(languages)

    @functools.lru_cache(MAX_LANGUAGES)
    def column_for(key: str) -> str | None:
        """Return the column for a language code that the sampled units lacked, or None."""
        indices = [] if key in SIDE_NAMES else match_language(key, keys)
        return keys[indices[0]] if len(indices) == 1 else None

    warned_columns: set[str] = set()

    def to_cells(texts: dict[str, str], line: int) -> list[str]:
        """Return a unit's texts in column order, and warn when a language variant is merged."""
        cells = {key: texts.get(key, "") for key in keys}
        for key in (key for key in texts if key not in cells):
            if (column := column_for(key)) and not cells[column]:
                cells[column] = texts[key]
                if column not in warned_columns:
                    warned_columns.add(column)
                    file.warnings.append(
                        f"From line {line:,} of {file.path.name}, the language {key} is read as "
                        f"{languages[column]}. If they differ, save each in a file of its own."
                    )
        return list(cells.values())

    def rows() -> Iterator[Row]:
        for line, texts, ignore_reason, _ in units():
            filled = [
                (normalize_language(language), text) for language, text in texts if text.strip()
            ]
            # Reversed, so that the first text in each language wins.
            first = dict(reversed(filled))
            cells = to_cells(first, line)
            if len(first) == 1:
                yield Row(line, cells, ignore_reason=UNTRANSLATED)
            elif first and not (ignore_reason or any(cells)):
                yield Row(line, cells, ignore_reason=OTHER_LANGUAGES)
            elif first or (ignore_reason and not texts):
                yield Row(line, cells, ignore_reason=ignore_reason)
            for _ in range(len(filled) - len(first)):
                yield Row(line, (), ignore_reason=_REPEATED_LANGUAGE)

    names = list(languages.values())
    known = ["" if name in SIDE_NAMES else name for name in names]
    return Table(file.path, names, rows, warnings=file.warnings, languages=known)
