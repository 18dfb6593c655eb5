"""XLIFF 1 and 2, and the dialects of translation tools, a segment at a time.

Translation memories in TMX.

Term bases in TBX, of 2008 and of 2019.

Qt Linguist's .ts files.

The XML of WMT's test sets since 2021, which holds sources and references together.
"""

from collections.abc import Iterator

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.columns import SIDES
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import UNFINISHED, UNTRANSLATED, Row, Table
from t2tflow._data.readers.xml_records import (
    XML_LANG,
    Element,
    Unit,
    bilingual,
    elements,
    is_of_kind,
    name_of,
    root_name,
    table_of_units,
    text_of,
)

# In these states the target is a copy of the source, or the translation of an older one.
_UNFINISHED_STATES = {"new", "needs-translation", "needs-adaptation", "needs-l10n"}
_NOT_FOR_TRANSLATION = "marked as not to be translated"


def read_xliff(file: InputFile, own: OwnData) -> Table | None:
    is_xliff = is_of_kind(file, "xliff", "xlf", "sdlxliff", "mqxliff", "mxliff")
    return table_of_units(file, lambda: _units_xliff(file), own) if is_xliff else None


def _inherited(element: Element, *attributes: str) -> str | None:
    nodes = (element, *element.iterancestors())
    return next((value for node in nodes for name in attributes if (value := node.get(name))), None)


def _segments(element: Element | None) -> dict[str, Element]:
    marks = () if element is None else element.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _of_version_1(unit: Element) -> Iterator[tuple[int, str, str, bool]]:
    target = unit.find("{*}target")
    is_open = target is not None and target.get("state") in _UNFINISHED_STATES
    # Tools that cut a paragraph into sentences mark each on both sides.
    sources, targets = _segments(unit.find("{*}seg-source")), _segments(target)
    if sources and targets:
        for key, source in sources.items():
            yield source.sourceline, text_of(source), text_of(targets.get(key)), is_open
    elif unit.get("restype") != "x-gettext-domain-header":
        yield unit.sourceline, text_of(unit.find("{*}source")), text_of(target), is_open


def _of_version_2(unit: Element) -> Iterator[tuple[int, str, str, bool]]:
    for segment in unit.iterchildren("{*}segment"):
        source, target = text_of(segment.find("{*}source")), text_of(segment.find("{*}target"))
        # Many tools never change the state, so it alone says nothing.
        yield (
            segment.sourceline,
            source,
            target,
            source == target and segment.get("state") == "initial",
        )


def _units_xliff(file: InputFile) -> Iterator[Unit]:
    for unit in elements(file, "trans-unit", "unit"):
        languages = bilingual(
            _inherited(unit, "source-language", "srcLang"),
            _inherited(unit, "target-language", "trgLang") or _language_of_target(unit),
        )
        is_fixed = _inherited(unit, "translate") == "no"
        segments = _of_version_2 if name_of(unit) == "unit" else _of_version_1
        for line, *texts, is_open in segments(unit):
            aside = _NOT_FOR_TRANSLATION if is_fixed else UNFINISHED * is_open
            yield Unit(line, list(zip(languages, texts, strict=True)), aside)


def _language_of_target(unit: Element) -> str | None:
    target = unit.find("{*}target")
    return None if target is None else target.get(XML_LANG)


def read_tmx(file: InputFile, own: OwnData) -> Table | None:
    return table_of_units(file, lambda: _units_tmx(file), own) if is_of_kind(file, "tmx") else None


def _units_tmx(file: InputFile) -> Iterator[Unit]:
    source = ""
    for element in elements(file, "header", "tu"):
        if name_of(element) == "header":
            source = element.get("srclang", "").replace("*all*", "")
            continue
        # Before version 1.3 the attribute was `lang`.
        texts = [
            (tuv.get(XML_LANG) or tuv.get("lang") or "und", text_of(tuv.find("{*}seg")))
            for tuv in element.iterchildren("{*}tuv")
        ]
        yield Unit(element.sourceline, texts, source=source or element.get("srclang", ""))


def read_tbx(file: InputFile, own: OwnData) -> Table | None:
    is_tbx = is_of_kind(file, "martif", "tbx")
    return table_of_units(file, lambda: _units_tbx(file), own) if is_tbx else None


def _units_tbx(file: InputFile) -> Iterator[Unit]:
    for entry in elements(file, "termEntry", "conceptEntry"):
        texts = [
            (section.get(XML_LANG, "und"), text_of(term))
            for section in entry.iterchildren("{*}langSet", "{*}langSec")
            for term in section.iter("{*}term")
        ]
        source = entry.getroottree().getroot().get(XML_LANG, "")
        yield Unit(entry.sourceline, texts, source=source)


_ASIDES = {"unfinished": UNFINISHED} | dict.fromkeys(("obsolete", "vanished"), "marked as obsolete")


def read_qt_linguist(file: InputFile, _own: OwnData) -> Table | None:
    if root_name(file) != "ts":
        return None
    first = next(elements(file, "message"), None)
    root = {} if first is None else first.getroottree().getroot()
    languages = (root.get("sourcelanguage") or "en", root.get("language", ""))
    return Table(file.path, SIDES, lambda: _rows(file), doubts=file.doubts, languages=languages)


def _first_form(element: Element | None) -> Element | None:
    """Of plural forms, and of shorter wordings for small screens."""
    forms = () if element is None else element.iterchildren("numerusform", "lengthvariant")
    return next(map(_first_form, forms), element)


def _rows(file: InputFile) -> Iterator[Row]:
    for message in elements(file, "message"):
        translation = message.find("translation")
        texts = text_of(message.find("source")), text_of(_first_form(translation))
        if not texts[1].strip():
            yield Row(message.sourceline, texts, aside=UNTRANSLATED)
        else:
            yield Row(message.sourceline, texts, aside=_ASIDES.get(translation.get("type"), ""))


def read_wmt(file: InputFile, own: OwnData) -> Table | None:
    if root_name(file) != "dataset" or "<src " not in file.opening:
        return None
    return table_of_units(file, lambda: _units_wmt(file), own)


def _units_wmt(file: InputFile) -> Iterator[Unit]:
    for document in elements(file, "doc"):
        units: dict[str, Unit] = {}
        # Systems' outputs, in `hyp`, are no references.
        for side in (*document.iterchildren("src"), *document.iterchildren("ref")):
            for segment in side.iter("seg"):
                unit = units.setdefault(segment.get("id"), Unit(segment.sourceline, []))
                unit.texts.append((side.get("lang", "und"), text_of(segment)))
        yield from units.values()
