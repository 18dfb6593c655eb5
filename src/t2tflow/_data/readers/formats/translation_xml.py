"""Reads XML translation formats, a segment at a time.

These are XLIFF 1 and 2 with the dialects of translation tools, TMX translation memories, TBX term
bases (2008 and 2019), Qt Linguist's .ts files, and WMT's test sets since 2021, which hold sources
and references together. Each `read_*` function returns None for a file of another format.
"""

import functools
from collections.abc import Callable, Iterator

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.columns import SIDE_NAMES
from t2tflow._data.readers.formats import review_status
from t2tflow._data.readers.inline_codes import Element, extract_text, local_name
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import UNCONFIRMED, UNFINISHED, UNTRANSLATED, Row, Table
from t2tflow._data.readers.xml_records import (
    XML_LANG,
    TranslationUnit,
    bilingual_column_names,
    build_translation_table,
    has_root_or_suffix,
    iter_elements,
    root_name,
)

_NOT_FOR_TRANSLATION = "marked as not to be translated"
_QT_IGNORE_REASONS = {
    "unfinished": UNFINISHED,
    "obsolete": "marked as obsolete",
    "vanished": "marked as obsolete",
}


_TextReader = Callable[[Element | None], str]


def _text_reader(user_data: UserData) -> _TextReader:
    """Return the function that gives a segment's text, with its inline codes if they are wanted."""
    return functools.partial(extract_text, with_codes=user_data.keeps_inline_codes)


def read_xliff(file: InputFile, user_data: UserData) -> Table | None:
    """Return an XLIFF file as a table, or None for a file of another format."""
    if not has_root_or_suffix(file, "xliff", "xlf", "sdlxliff", "mqxliff", "mxliff"):
        return None
    text_of = _text_reader(user_data)
    return build_translation_table(file, lambda: _iter_xliff_units(file, text_of), user_data)


def _inherited_attribute(element: Element, *attributes: str) -> str | None:
    """Return the first of the attributes that is set on the element or its nearest ancestor."""
    nodes = (element, *element.iterancestors())
    return next((value for node in nodes for name in attributes if (value := node.get(name))), None)


def _sentence_markers(element: Element | None) -> dict[str, Element]:
    """Return the sentence markers inside an XLIFF 1 element, by their id."""
    marks = () if element is None else element.iter("{*}mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _xliff1_segments(unit: Element, text_of: _TextReader) -> Iterator[tuple[int, str, str, str]]:
    """Yield (line, source, target, reason to ignore it) for each segment of an XLIFF 1 unit."""
    target = unit.find("{*}target")
    # Tools that split a paragraph into sentences mark each on both sides.
    sources, targets = _sentence_markers(unit.find("{*}seg-source")), _sentence_markers(target)
    if sources and targets:
        for key, source in sources.items():
            texts = text_of(source), text_of(targets.get(key))
            yield source.sourceline, *texts, review_status.xliff1_ignore_reason(unit, key)
    elif unit.get("restype") != "x-gettext-domain-header":
        texts = text_of(unit.find("{*}source")), text_of(target)
        yield unit.sourceline, *texts, review_status.xliff1_ignore_reason(unit)


def _xliff2_segments(unit: Element, text_of: _TextReader) -> Iterator[tuple[int, str, str, str]]:
    """Yield (line, source, target, reason to ignore it) for each segment of an XLIFF 2 unit."""
    for segment in unit.iterchildren("{*}segment"):
        source, target = (text_of(segment.find(f"{{*}}{side}")) for side in SIDE_NAMES)
        reason = review_status.xliff2_ignore_reason(segment, is_copy=source == target)
        yield segment.sourceline, source, target, reason


def _iter_xliff_units(file: InputFile, text_of: _TextReader) -> Iterator[TranslationUnit]:
    for unit in iter_elements(file, "trans-unit", "unit"):
        languages = bilingual_column_names(
            _inherited_attribute(unit, "source-language", "srcLang"),
            _inherited_attribute(unit, "target-language", "trgLang") or _target_language(unit),
        )
        is_untranslatable = _inherited_attribute(unit, "translate") == "no"
        iter_unit_segments = _xliff2_segments if local_name(unit) == "unit" else _xliff1_segments
        for line, *texts, reason in iter_unit_segments(unit, text_of):
            ignore_reason = _NOT_FOR_TRANSLATION if is_untranslatable else reason
            yield TranslationUnit(line, list(zip(languages, texts, strict=True)), ignore_reason)


def _target_language(unit: Element) -> str | None:
    """Return the `xml:lang` of an XLIFF unit's target element, or None."""
    target = unit.find("{*}target")
    return None if target is None else target.get(XML_LANG)


def read_tmx(file: InputFile, user_data: UserData) -> Table | None:
    """Return a TMX translation memory as a table, or None for a file of another format."""
    if not has_root_or_suffix(file, "tmx"):
        return None
    text_of = _text_reader(user_data)
    return build_translation_table(file, lambda: _iter_tmx_units(file, text_of), user_data)


def _iter_tmx_units(file: InputFile, text_of: _TextReader) -> Iterator[TranslationUnit]:
    source = ""
    for element in iter_elements(file, "header", "tu"):
        if local_name(element) == "header":
            source = element.get("srclang", "").replace("*all*", "")
            continue
        # Before version 1.3 the attribute was `lang`.
        texts = [
            (tuv.get(XML_LANG) or tuv.get("lang") or "und", text_of(tuv.find("{*}seg")))
            for tuv in element.iterchildren("{*}tuv")
        ]
        reason = review_status.tmx_ignore_reason(element)
        yield TranslationUnit(
            element.sourceline, texts, reason, source or element.get("srclang", "")
        )


def read_tbx(file: InputFile, user_data: UserData) -> Table | None:
    """Return a TBX term base as a table, or None for a file of another format."""
    is_tbx = has_root_or_suffix(file, "martif", "tbx")
    return (
        build_translation_table(file, lambda: _iter_tbx_units(file), user_data) if is_tbx else None
    )


def _iter_tbx_units(file: InputFile) -> Iterator[TranslationUnit]:
    for entry in iter_elements(file, "termEntry", "conceptEntry"):
        terms = [
            ((section.get(XML_LANG, "und"), extract_text(term)), term)
            for section in entry.iterchildren("{*}langSet", "{*}langSec")
            for term in section.iter("{*}term")
        ]
        texts = [text for text, term in terms if not review_status.is_deprecated_term(term)]
        source = entry.getroottree().getroot().get(XML_LANG, "")
        yield TranslationUnit(entry.sourceline, texts, source=source)
        for _ in range(len(terms) - len(texts)):
            yield TranslationUnit(entry.sourceline, [], UNCONFIRMED)


def read_qt_linguist(file: InputFile, _user_data: UserData) -> Table | None:
    """Return a Qt Linguist .ts file as a table, or None for a file of another format."""
    if root_name(file) != "ts":
        return None
    first = next(iter_elements(file, "message"), None)
    root = {} if first is None else first.getroottree().getroot()
    languages = (root.get("sourcelanguage") or "en", root.get("language", ""))
    return Table(
        file.path,
        SIDE_NAMES,
        lambda: _iter_qt_rows(file),
        warnings=file.warnings,
        languages=languages,
    )


def _first_form(element: Element | None) -> Element | None:
    """Return the first plural form or length variant of a Qt translation, or the element itself."""
    forms = () if element is None else element.iterchildren("numerusform", "lengthvariant")
    return next(map(_first_form, forms), element)


def _iter_qt_rows(file: InputFile) -> Iterator[Row]:
    """Yield a row for each message of a Qt Linguist file."""
    for message in iter_elements(file, "message"):
        translation = message.find("translation")
        texts = extract_text(message.find("source")), extract_text(_first_form(translation))
        if not texts[1].strip():
            yield Row(message.sourceline, texts, ignore_reason=UNTRANSLATED)
        else:
            yield Row(
                message.sourceline,
                texts,
                ignore_reason=_QT_IGNORE_REASONS.get(translation.get("type"), ""),
            )


def read_wmt(file: InputFile, user_data: UserData) -> Table | None:
    """Return a WMT XML test set as a table, or None for a file of another format."""
    if root_name(file) != "dataset" or "<src " not in file.opening_text:
        return None
    return build_translation_table(file, lambda: _iter_wmt_units(file), user_data)


def _iter_wmt_units(file: InputFile) -> Iterator[TranslationUnit]:
    """Yield each source segment of a WMT test set together with its references."""
    for document in iter_elements(file, "doc"):
        units: dict[str, TranslationUnit] = {}
        # Systems' outputs, in `hyp`, are not references.
        for side in (*document.iterchildren("src"), *document.iterchildren("ref")):
            for segment in side.iter("seg"):
                unit = units.setdefault(segment.get("id"), TranslationUnit(segment.sourceline, []))
                unit.texts.append((side.get("lang", "und"), extract_text(segment)))
        yield from units.values()
