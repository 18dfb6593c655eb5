"""A user's file, as every format gets it: its first bytes, its suffix and its lines of text.

A file's bytes, whether it is plain or compressed. Its content says which, and not its name.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePath
from typing import IO, Any

from backports import zstd

from t2tflow._data.readers.limits import (
    MOST_CHARACTERS,
    check_unpacked_size,
    most_unpacked_bytes,
    too_long,
)
from t2tflow._storage.listing import is_litter
from t2tflow.errors import InputError, T2TFlowError

ZIP = b"PK\x03\x04"
_PACKED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip")
# Each pattern reaches as far as a byte that no text has.
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY(?s:....)[\0-\6]|\x17rE)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstd.ZstdError)


class _Bounded(io.RawIOBase):
    def __init__(self, path: Path, unpacked: IO[bytes]) -> None:
        self._path, self._unpacked = path, unpacked
        self._size, self._most = 0, most_unpacked_bytes(path)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unpacked.read(len(buffer))
        self._size += len(data)
        check_unpacked_size(self._path, self._size, self._most)
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Only a plain file can be sought in. A workbook counts as plain, though it is a zip."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            head = file.read(16)
            file.seek(0)
            if head.startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(file))
                member = _only_member(path, archive)
                inner = member and archive.open(member)
                file.seek(0)
            else:
                found = (opener for magic, opener in _OPENERS.items() if re.match(magic, head))
                inner = next(found, lambda _file: None)(file)
            yield io.BufferedReader(_Bounded(path, stack.enter_context(inner))) if inner else file
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or cut short: {error}.", "Copy it again.") from None
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{path} cannot be read: {cause}.", "Check the file.") from None


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo | None:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return None
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(map(is_litter, PurePath(member.filename).parts))
    ]
    is_plain = all(not member.flag_bits & 1 and member.compress_type != 9 for member in members)
    if len(members) != 1 or not is_plain:
        fault = f"holds {len(members):,} files" if is_plain else "is encrypted, or packed unusually"
        raise InputError(f"The archive {path} {fault}.", "Unpack it, and give what is inside.")
    return members[0]


def inner_suffix(path: Path) -> str:
    """`.csv` for `a.CSV.gz`."""
    name = PurePath(path.name.lower())
    if name.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if member := _only_member(path, archive):
                return PurePath(member.filename.lower()).suffix
    return (name.with_suffix("") if name.suffix in _PACKED_SUFFIXES else name).suffix


def first_bytes(path: Path, count: int = 4096) -> bytes:
    with unpacked(path) as file:
        return file.read(count)


def seekable(path: Path) -> IO[bytes]:
    """For the binary formats. It closes with the last table that reads from it."""
    with unpacked(path) as file:
        if file.seekable():
            return path.open("rb")
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy


@contextmanager
def reading_as(kind: str, path: Path) -> Iterator[None]:
    """The libraries for binary formats raise errors of every kind."""
    try:
        yield
    except T2TFlowError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {error}",
            "Save it again, as CSV or as .xlsx without a password.",
        ) from None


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
