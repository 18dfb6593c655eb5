"""gettext's .po files. Babel parses them, a batch of entries at a time.

gettext's compiled .mo files, a message at a time.

The libraries load all of one at once, and leave out the messages with a macro such as `<PRIu64>`.

The messages of a gettext catalogue, as source or compiled, as pairs of texts.
"""

import gettext
import itertools
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.columns import SIDES
from t2tflow._data.readers.input_file import InputFile, known_encoding, seekable
from t2tflow._data.readers.limits import (
    MOST_CHARACTERS,
    check_unpacked_size,
    most_unpacked_bytes,
    too_long,
)
from t2tflow._data.readers.table import UNFINISHED, UNTRANSLATED, Row, Table
from t2tflow.errors import InputError

# In every language, this many are plainly several: no singular, and no dual.
_SEVERAL = 5


class Entry(NamedTuple):
    number: int
    sources: Sequence[str]
    """The message, and its plural if it has one."""
    forms: Sequence[str]
    is_fuzzy: bool = False


def _field(header: str, name: str) -> str:
    found = re.search(rf"(?im)^{name}:[ \t]*(.*)", header)
    return found[1].strip() if found else ""


def _forms_for_one_and_several(header: str) -> tuple[int, int]:
    """The first form is not always the singular: in Arabic it is that for none."""
    plurals = _field(header, "Plural-Forms")
    if re.search(r"nplurals\s*=\s*1\b", plurals):
        return 0, 0
    if rule := re.search(r"plural\s*=([^;]+)", plurals):
        with suppress(ValueError, ArithmeticError):
            form_for = gettext.c2py(rule[1].strip())
            return form_for(1), form_for(_SEVERAL)
    return 0, 1


def catalogue_table(file: InputFile, entries: Callable[[], Iterator[Entry]], unit: str) -> Table:
    first = next(entries(), None)
    header = first.forms[0] if first and not first.sources[0] else ""
    places = _forms_for_one_and_several(header)

    def rows() -> Iterator[Row]:
        for number, sources, forms, is_fuzzy in entries():
            for source, place in zip(sources, places if sources[1:] else (0,), strict=False):
                # No other form can stand in for one that is missing.
                target = forms[place] if place < len(forms) else ""
                if source.strip():
                    aside = UNTRANSLATED if not target.strip() else UNFINISHED * is_fuzzy
                    yield Row(number, (source, target), aside=aside)

    # By gettext's convention, programs speak English.
    languages = (_field(header, "X-Source-Language") or "en", _field(header, "Language"))
    return Table(file.path, SIDES, rows, unit, file.doubts, languages=languages)


_BATCH_LINES = 500
_FIRST_ENTRY = re.compile(r'(?:[ \t]*(?:#.*)?\n)*+[ \t]*msg(?:id|ctxt)[ \t]*"')
_STATEMENT = re.compile(r'(msgctxt|msgid|msgid_plural|msgstr(?:\[\d\])?|)\s*("(?:[^"\\]|\\.)*+")')


def read_po(file: InputFile, _own: OwnData) -> Table | None:
    if file.suffix not in (".po", ".pot") and not _FIRST_ENTRY.match(file.opening):
        return None
    return catalogue_table(file, lambda: _entries(file), "line")


def _malformed(file: InputFile, number: int) -> InputError:
    return InputError(
        f"Line {number:,} of {file.path} is cut short, or out of place in a gettext catalogue.",
        "Mend it. `msgfmt --check` says more.",
    )


def _may_follow(keyword: str, last: str) -> bool:
    return last == "msgid" if keyword == "msgstr" else last == "msgid_plural" or "[" in last


def _batches(file: InputFile) -> Iterator[tuple[int, list[str]]]:
    """Whole entries, with the number of lines before them. Of comments, only flags matter."""
    batch: list[str] = []
    before, size, last = 0, 0, ""
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        keyword, kept = "", ""
        if line.startswith(("#,", "#~ msg")):
            # An obsolete entry has to take its flags with it.
            keyword, kept = "msgstr" if line.startswith("#~ msgstr") else "#", line
        elif statement := _STATEMENT.fullmatch(line):
            keyword, kept = statement[1], " ".join(statement.groups())
        elif line and not line.startswith("#"):
            # Babel would take the last character of an open string for its quotation mark.
            raise _malformed(file, number)
        # Babel would drop a translation that has no message, or give it to the next.
        if keyword.startswith("msgstr") and line[0] != "#" and not _may_follow(keyword, last):
            raise _malformed(file, number)
        is_between = last.startswith("msgstr") and keyword in ("#", "msgctxt", "msgid")
        if is_between and len(batch) >= _BATCH_LINES:
            yield before, batch
            batch, before, size = [], number - 1, 0
        last = keyword or last
        batch.append(kept)
        if (size := size + len(kept)) > MOST_CHARACTERS:
            raise too_long(f"The entry at line {number:,} of {file.path}")
    yield before, batch


class _Messages(list[Any]):
    """In place of Babel's catalogue, which merges equal messages and refuses a bad date."""

    num_plurals = 10

    def __setitem__(self, _key: Any, message: Any) -> None:
        self.append(message)


def _entries(file: InputFile) -> Iterator[Entry]:
    from babel.messages.pofile import PoFileError, PoFileParser

    for before, batch in _batches(file):
        messages: Any = _Messages()
        try:
            PoFileParser(messages, ignore_obsolete=True, abort_invalid=True).parse(batch)
        except PoFileError as error:
            raise _malformed(file, before + error.lineno + 1) from None
        for message in messages:
            sources, forms = message.id, message.string
            if not message.pluralizable:
                sources, forms = [sources], [forms]
            yield Entry(before + message.lineno, sources, forms, message.fuzzy)


_BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}
_LAST_SEGMENT = 0xFFFFFFFF


def read_mo(file: InputFile, own: OwnData) -> Table | None:
    if file.head[:4] not in _BYTE_ORDERS:
        return None
    return catalogue_table(file, _Compiled(file, own.encoding).entries, "message")


class _Compiled:
    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self._path, self._order = file.path, _BYTE_ORDERS[file.head[:4]]
        self._file, self._given = seekable(file.path), encoding

    def _damaged(self) -> InputError:
        return InputError(f"{self._path} is damaged or cut short.", "Copy or compile it again.")

    def _bytes(self, size: int, place: int) -> bytes:
        data = os.pread(self._file.fileno(), min(size, MOST_CHARACTERS), place)
        if len(data) < size:
            raise self._damaged()
        return data

    def _numbers(self, place: int, count: int = 2) -> tuple[int, ...]:
        return struct.unpack(f"{self._order}{count}I", self._bytes(4 * count, place))

    def _with_macros(self, pointer: int, macros: int) -> bytes:
        """Pieces of text take turns with references to the table of macros."""
        (start,) = self._numbers(pointer, 1)
        (place,), text = self._numbers(start, 1), bytearray()
        for size, macro in map(self._numbers, itertools.count(start + 4, 8)):
            text += self._bytes(size, place)
            place += size
            if macro == _LAST_SEGMENT:
                break
            name = self._bytes(*self._numbers(macros + 8 * macro)).rstrip(b"\0")
            text += name if name == b"I" else b"<%b>" % name
            if len(text) > MOST_CHARACTERS:
                raise self._damaged()
        return bytes(text).removesuffix(b"\0")

    def _pairs(self) -> Iterator[list[bytes]]:
        revision, count, *tables = self._numbers(4, 4)
        for n in range(count):
            yield [self._bytes(*self._numbers(table + 8 * n)) for table in tables]
        if revision & 0xFFFF:
            macros, count, *tables = self._numbers(32, 4)
            for n in range(count):
                yield [self._with_macros(table + 4 * n, macros) for table in tables]

    def entries(self) -> Iterator[Entry]:
        encoding, size, most = self._given or "utf-8", 0, most_unpacked_bytes(self._path)
        for number, (source, target) in enumerate(self._pairs(), 1):
            # All messages may point at one long text.
            check_unpacked_size(self._path, size := size + len(source) + len(target), most)
            if not source and (declared := re.search(rb"charset=([\w-]+)", target)):
                encoding = known_encoding(declared[1].decode()) or encoding
            try:
                # The translators' names in the header are often in another encoding.
                texts = [
                    t.decode(encoding, "strict" if source else "replace") for t in (source, target)
                ]
            except UnicodeError:
                raise InputError(
                    f"Message {number:,} of {self._path} is not {encoding} text.",
                    "Name the right charset in its .po file, and compile that again.",
                ) from None
            # A context stands before the message.
            yield Entry(number, texts[0].rpartition("\x04")[2].split("\0"), texts[1].split("\0"))
