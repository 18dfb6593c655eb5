"""A user's file, as every format gets it: its first bytes, its suffix and its lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from t2tflow._readers.limits import MOST_CHARACTERS, too_long
from t2tflow._readers.unpacking import first_bytes, inner_suffix, unpacked
from t2tflow.errors import InputError

_CHUNK_BYTES, _SAMPLE_BYTES, _OPENING_BYTES = 1 << 20, 1 << 15, 1 << 16
_FIRST_LINES = 10
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CANDIDATES = (
    *(*_MARKED, "utf-16-le", "utf-16-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949", "cp950", "mac_roman", "cp850"),
)
# The one common binary format that may consist of printable characters.
_PDF = re.compile(rb"%PDF-\d\.\d\s+(%|\d+ \d+ obj)")
# How XML and gettext name their encoding.
_DECLARED = re.compile(
    rb"""\A\s*<\?xml[^>]*encoding=["']([\w-]+)|^"Content-Type:.*charset=([\w-]+)""", re.MULTILINE
)


def known_encoding(name: str) -> str | None:
    with suppress(LookupError, ValueError):
        b"text".decode(name, "replace")
        return codecs.lookup(name).name
    return None


class InputFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path, self._given = path, encoding
        self.head, self.suffix = first_bytes(path), inner_suffix(path)
        self.doubts: list[str] = []

    def _sample(self) -> bytes:
        """The first lines that are not ASCII, however late they come."""
        sample = bytearray()
        # Read to the end, so that damage or a decompression bomb shows before any row is used.
        with unpacked(self.path) as file:
            while chunk := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
                if len(sample) < _SAMPLE_BYTES and not chunk.isascii():
                    sample += b"".join(x for x in chunk.splitlines(True) if not x.isascii())
        if b"\0" in self.head or self.head.startswith(_BYTE_ORDER_MARKS):
            # UTF-16 cannot be cut into lines as bytes.
            return self.head
        # After a line feed, words such as GIF89a cannot be taken for a magic number.
        return b"\n" + sample

    def _declared(self) -> str | None:
        found = _DECLARED.search(first_bytes(self.path, _OPENING_BYTES))
        name = known_encoding((found[1] or found[2]).decode()) if found else None
        return None if not name or name.startswith(("utf", "ascii")) else name

    @cached_property
    def _encoding(self) -> str:
        """--encoding, or else a declaration, is for a file that does not prove to be Unicode."""
        sample, named = self._sample(), self._given or self._declared()
        if _is_utf_8(sample, strictly=bool(named)) and not _PDF.match(self.head):
            return named if named and sample.isascii() else "utf-8"
        if named and not self._given and not self.head.startswith(_BYTE_ORDER_MARKS):
            return named
        import chardet

        found = chardet.detect(sample, include_encodings=_CANDIDATES)["encoding"]
        if not found or _PDF.match(self.head):
            raise InputError(
                f"{self.path} is not a text file.",
                "Give text, CSV, JSON Lines, Excel, Parquet, a translation file or a folder of "
                "pictures. Unpack an archive first.",
            )
        name = codecs.lookup(found).name
        if self._given and name not in _MARKED:
            return self._given
        if not name.startswith("utf"):
            shown = re.search(r".{0,20}[^\0-\x7f].{0,30}|$", sample.decode(name, "replace"))
            self.doubts.append(
                f"{self.path.name} is not UTF-8, and is read as {name}. It then has "
                f"{shown and shown[0].strip()!r}. If that is wrong, give --encoding."
            )
        return name

    @cached_property
    def _ending(self) -> str:
        head = first_bytes(self.path, _CHUNK_BYTES).decode(self._encoding, errors="replace")
        returns, feeds = head.count("\r") - head.count("\r\n"), head.count("\n")
        return "\r" if returns and feeds < min(2, returns) else "\n"

    @cached_property
    def opening(self) -> str:
        """The first text, for a format to know itself by."""
        text = first_bytes(self.path, _OPENING_BYTES).decode(self._encoding, errors="replace")
        return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))

    @property
    def first_lines(self) -> list[str]:
        """A few that hold anything, without the space around them. The last may be cut."""
        return list(filter(None, map(str.strip, self.opening.split("\n"))))[:_FIRST_LINES]

    def _pieces(self, size: int, ending: str | None, *, by_line: bool) -> Iterator[str]:
        number, piece = 1, ""
        with unpacked(self.path) as binary:
            # Undecodable bytes become surrogates, so that the error can name their line.
            text = io.TextIOWrapper(binary, self._encoding, "surrogateescape", ending)
            read = text.readline if by_line else text.read
            try:
                while piece := read(size):
                    if b"\0" in piece.encode():
                        number += piece.count("\n", 0, piece.index("\0"))
                        raise InputError(
                            f"Line {number:,} of {self.path} holds a NUL, as no text does.",
                            "Remove it, or name the file's --encoding.",
                        )
                    if by_line and len(piece) == size:
                        raise too_long(f"Line {number:,} of {self.path}")
                    number += 1 if by_line else piece.count("\n")
                    # Joined files have a byte-order mark at each seam. DOS ends one with Ctrl-Z.
                    yield piece.removeprefix("\ufeff").removesuffix("\x1a")
            except UnicodeError as error:
                if isinstance(error, UnicodeEncodeError):
                    number += piece.count("\n", 0, error.start)
                raise InputError(
                    f"Line {number:,} of {self.path} is not {self._encoding} text.",
                    "Mend that line, or save all of the file in one --encoding, such as UTF-8.",
                ) from None
            finally:
                text.detach()

    def lines(self, *, any_ending: bool = False) -> Iterator[str]:
        """With their endings. A carriage return is one only in a file that has no line feeds."""
        return self._pieces(MOST_CHARACTERS + 3, None if any_ending else self._ending, by_line=True)

    def count_lines(self) -> int:
        """Up to the last with text: editors leave blank lines at the end of a file."""
        ended, count = 0, 0
        for chunk in self._pieces(_CHUNK_BYTES, self._ending, by_line=False):
            endings = chunk.count(self._ending)
            if text := chunk.replace("\ufeff", " ").rstrip():
                count = ended + endings - chunk.count(self._ending, len(text)) + 1
            ended += endings
        return count

    def chunks(self) -> Iterator[str]:
        """For a format in which all of a large file may be one line."""
        return self._pieces(_OPENING_BYTES, None, by_line=False)


def _is_utf_8(sample: bytes, *, strictly: bool) -> bool:
    """A few bad bytes are damage, whose line is named. A detector would misread all the rest."""
    text = sample.decode(errors="ignore")
    bad, good = len(sample) - len(text.encode()), len(text) - len(text.encode("ascii", "ignore"))
    return b"\0" not in sample and bad <= (0 if strictly else good)
