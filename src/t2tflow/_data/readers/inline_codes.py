"""Extracts the text of a segment of an XML translation format, with its inline codes as tags.

An inline code stands for the formatting or a placeholder of the translated document. Where it holds
the document's own tag or placeholder, that is taken. Any other becomes `<g1>…</g1>` or `<x1/>`,
with its number.
"""

import re
from collections.abc import Iterator
from typing import Any

Element = Any

# These hold the two ends of some formatting, in TMX and XLIFF 1.
_PAIRED_CODES = {"bpt", "ept", "it", "ut"}
_PLACEHOLDERS = {"ph", "x"}
# The spelling of each element that has no text to translate.
_SPELLINGS = {
    **dict.fromkeys(("bpt", "bx", "sc"), "<g{}>"),
    **dict.fromkeys(("ept", "ex", "ec"), "</g{}>"),
    **dict.fromkeys(("it", "ut", *_PLACEHOLDERS), "<x{}/>"),
}
# These enclose text.
_CONTAINERS = {"g", "pc", "hi"}
# The attributes that identify a code, the best first. A closing code names its opening one.
_ID_ATTRIBUTES = ("startRef", "rid", "i", "x", "id")
_NATIVE_PLACEHOLDER = re.compile(r"%\S{1,40}|\{\{?[^{}]{1,60}\}\}?|<\w[^<>]{0,200}/>|<br>")
_NATIVE_TAG = re.compile(r"</?([abiu]|em|strong|span|su[bp]|code)( [^<>]{0,500})?>")
# Phrase writes formatting as text, such as `{b>bold<b}`.
_PHRASE_NAMESPACE = "http://www.memsource.com/mxlf/2.0"
_PHRASE_CODE = re.compile(r"\{(\d+|[biu^_]+)>|<(\d+|[biu^_]+)\}")
_PLACEHOLDER_MARK = "\0"
# The characters of scripts that put spaces between words.
_SPACED_SCRIPTS = "[!-\u0dff\u1e00-\u2e7f]"


def local_name(element: Element) -> str:
    """Return the element's tag without its namespace."""
    return str(element.tag).rpartition("}")[2]


def extract_text(element: Element | None, *, with_codes: bool = False) -> str:
    """Return the element's text, or "" for None. Its inline codes are left out unless asked for."""
    if element is None:
        return ""
    text = "".join(_iter_tagged_parts(element) if with_codes else _iter_plain_parts(element))
    if _PHRASE_NAMESPACE in element.nsmap.values():
        text = _PHRASE_CODE.sub(_spell_phrase_code if with_codes else "", text)
    if _PLACEHOLDER_MARK in text:
        # A placeholder may be all that separates two words, as a line break does.
        text = re.sub(
            rf"(?<={_SPACED_SCRIPTS})\0+(?=\w)(?={_SPACED_SCRIPTS})| \0[\0 ]* ", " ", text
        )
    return text.replace(_PLACEHOLDER_MARK, "")


def _is_deleted(element: Element) -> bool:
    """Return True if the element holds text that a tracked change in Trados or memoQ deletes."""
    is_trados_deletion = element.get("mtype") in ("x-sdl-deleted", "x-sdl-feedback-deleted")
    return is_trados_deletion or element.get("{MQXliff}tctype") == "del"


def _iter_plain_parts(element: Element) -> Iterator[str]:
    """Yield the element's text in order, without formatting codes and with placeholders marked."""
    yield element.text or ""
    for child in element:
        if (name := local_name(child)) in _PLACEHOLDERS:
            yield _PLACEHOLDER_MARK
        elif name not in _PAIRED_CODES and not _is_deleted(child):
            yield from _iter_plain_parts(child)
        yield child.tail or ""


def _iter_tagged_parts(element: Element) -> Iterator[str]:
    """Yield the element's text in order, with a tag or a placeholder for each inline code."""
    yield element.text or ""
    for child in element:
        name = local_name(child)
        identifier = next(filter(None, map(child.get, _ID_ATTRIBUTES)), "")
        number = re.sub(r"\W", "", identifier, flags=re.ASCII)[:40]
        if name in _SPELLINGS:
            native = child.text or child.get("equiv-text") or child.get("equiv") or ""
            pattern = _NATIVE_PLACEHOLDER if name in _PLACEHOLDERS else _NATIVE_TAG
            yield native if pattern.fullmatch(native) else _SPELLINGS[name].format(number)
        elif name in _CONTAINERS:
            yield from (f"<g{number}>", *_iter_tagged_parts(child), f"</g{number}>")
        elif not _is_deleted(child):
            yield from _iter_tagged_parts(child)
        yield child.tail or ""


def _spell_phrase_code(code: re.Match[str]) -> str:
    """Return the tag for one of Phrase's codes, in which ^ is superscript and _ subscript."""
    name = (code[1] or code[2]).replace("^", "sup").replace("_", "sub")
    name = f"g{name}" if name.isdecimal() else name
    return f"<{name}>" if code[1] else f"</{name}>"
