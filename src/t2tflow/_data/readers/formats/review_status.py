"""Tells from the marks of translation tools whether a translation is fit to learn from.

A translation without any mark is used. Each tool has its own attributes, which it writes instead of
the standard ones or beside them.
"""

import re

from t2tflow._data.readers.inline_codes import Element
from t2tflow._data.readers.table import UNCONFIRMED, UNFINISHED

_TRADOS = "{http://sdl.com/FileTypes/SdlXliff/1.0}"
_MEMOQ_STATUS = "{MQXliff}status"
_PHRASE_CONFIRMED = "{http://www.memsource.com/mxlf/2.0}confirmed"

_TRADOS_CONFIRMED = {"Translated", "ApprovedTranslation", "ApprovedSignOff"}
_MEMOQ_CONFIRMED = re.compile(r".*(Confirmed|Proofread).*")
# In these states the target is a copy of the source, or the translation of an older one.
_UNFINISHED_STATES = {"new", "needs-translation", "needs-adaptation", "needs-l10n"}
_CONFIRMED_STATES = {"translated", "reviewed", "signed-off", "final"}
# This also matches the states that tools define for themselves, such as `x-draft`.
_UNCONFIRMED_STATE = re.compile(r"(?i)initial|needs|reject|draft|fuzzy|unconfirmed|obsolete|delete")
_SUGGESTION = re.compile(r"fuzzy-match|leveraged-mt|.*-suggestion")
# TBX's own values, and those of memoQ and MultiTerm.
_DEPRECATED_TERM = re.compile(r"(?i)deprecated|superseded|obsolete|forbidden|not ?recommended")


def xliff1_ignore_reason(unit: Element, segment_id: str | None = None) -> str:
    """Return why an XLIFF 1 unit, or one of its segments, is not to be used, or else ""."""
    # Trados confirms each sentence by itself. It escapes the space in a split sentence's id.
    for definition in unit.iterfind(f"{_TRADOS}seg-defs/{_TRADOS}seg"):
        ids = {(name or "").replace("_x0020_", " ") for name in (segment_id, definition.get("id"))}
        if (not segment_id or len(ids) == 1) and definition.get("conf") not in _TRADOS_CONFIRMED:
            return UNCONFIRMED
    if not _MEMOQ_CONFIRMED.fullmatch(unit.get(_MEMOQ_STATUS, "Confirmed")):
        return UNCONFIRMED
    if unit.get(_PHRASE_CONFIRMED) in ("0", "false"):
        return UNCONFIRMED

    target = unit.find("{*}target")
    attributes = {} if target is None else target.attrib
    state, qualifier = attributes.get("state", ""), attributes.get("state-qualifier", "")
    if state in _UNFINISHED_STATES:
        return UNFINISHED
    if "reject" in qualifier:
        return UNCONFIRMED
    if state in _CONFIRMED_STATES or unit.get("approved") == "yes":
        return ""
    is_suggestion = _SUGGESTION.fullmatch(qualifier)
    is_unconfirmed = _UNCONFIRMED_STATE.search(state) or unit.get("approved") == "no"
    return UNCONFIRMED if is_suggestion or is_unconfirmed else ""


def xliff2_ignore_reason(segment: Element, *, is_copy: bool) -> str:
    """Return why an XLIFF 2 segment is not to be used, or else "".

    `is_copy` says that its target equals its source.
    """
    state = segment.get("state", "")
    if is_copy and state == "initial":
        return UNFINISHED
    detail = "" if state in ("reviewed", "final") else segment.get("subState", "")
    return UNCONFIRMED if _UNCONFIRMED_STATE.search(f"{state} {detail}") else ""


def tmx_ignore_reason(unit: Element) -> str:
    """Return why a TMX unit is not to be used, or else "". Only Trados exports a status."""
    level = (unit.findtext("{*}prop[@type='x-ConfirmationLevel']") or "").strip()
    # Units that were imported or aligned have the level `Unspecified`.
    return UNCONFIRMED if _UNCONFIRMED_STATE.search(level) else ""


def is_deprecated_term(term: Element) -> bool:
    """Return True if the notes beside a TBX term say that it must not be used."""
    for note in term.getparent().iter("{*}termNote", "{*}descrip"):
        kind, value = note.get("type", "").lower(), (note.text or "").strip()
        if kind == "forbidden" and value.lower() == "true":
            return True
        if re.search("status|authorization", kind) and _DEPRECATED_TERM.search(value):
            return True
    return False
