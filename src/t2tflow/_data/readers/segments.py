"""Reads the sentences of a monolingual file: plain lines, or WMT and IWSLT markup.

The markup is parsed with regular expressions, because WMT's SGML and much of IWSLT's XML have bare
ampersands, which XML parsers reject.
"""

import html
import re
from collections.abc import Iterator

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row
from t2tflow._data.readers.xml_records import root_name
from t2tflow.errors import InputError

_TEST_SET_ROOTS = ("srcset", "refset", "tstset", "mteval")
_SEGMENT_START = re.compile(r"(?i)<seg[\s>]")
_SEGMENT = re.compile(r"(?i)<seg(?:\s[^>]*)?>(.*?)</seg>")
_TAG = re.compile(r"(?i)<(doc|seg)(\s[^<>]*)?>")
_ID = re.compile(r"""(?i)\s(docid|id)\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)""")
_TALK_ID = re.compile(r"\s*<talkid>([^<]*)")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
_TALK_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)[\s>]"
)


def _is_talk_file(file: InputFile) -> bool:
    """Return True for an IWSLT training file (`train.tags.*`), which has talk metadata lines."""
    return root_name(file) in ("url", "doc") and "<talkid>" in file.opening_text


def is_marked_up(file: InputFile) -> bool:
    """Return True if the file is a WMT or IWSLT file with markup around its sentences."""
    return root_name(file) in _TEST_SET_ROOTS or _is_talk_file(file)


def iter_line_rows(file: InputFile) -> Iterator[Row]:
    """Yield each line of the file as a row with one cell."""
    return (Row(number, (line,)) for number, line in enumerate(file.lines(), 1))


def iter_segments(file: InputFile) -> Iterator[Row]:
    """Yield a row for each sentence: each `<seg>` element of a test set, or else each line."""
    if root_name(file) in _TEST_SET_ROOTS:
        return _iter_seg_elements(file)
    if not _is_talk_file(file):
        return iter_line_rows(file)
    return (
        row._replace(ignore_reason="of a talk's metadata")
        if _TALK_METADATA.match(row.cells[0])
        else row
        for row in iter_line_rows(file)
    )


def _iter_ids(file: InputFile) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the ids of each segment or talk."""
    is_talk_file = _is_talk_file(file)
    document = ""
    for number, line in enumerate(file.lines(), 1):
        if is_talk_file:
            if talk := _TALK_ID.match(line):
                yield number, {"talk": talk[1].strip()}
            continue
        for tag, attributes in _TAG.findall(line):
            ids = {name.lower(): value.strip("\"' ") for name, value in _ID.findall(attributes)}
            if tag.lower() == "doc":
                document = ids.get("docid") or ids.get("id", "")
            else:
                yield number, {"document": document, "segment": ids.get("id", "")}


def check_segment_ids_match(inputs: InputFile, targets: InputFile) -> None:
    """Raise `InputError` if two marked-up files would pair segments that have different ids.

    An id that only one of the files gives is not compared.
    """
    if not (is_marked_up(inputs) and is_marked_up(targets)):
        return
    for (line, input_ids), (target_line, target_ids) in zip(
        _iter_ids(inputs), _iter_ids(targets), strict=False
    ):
        shared = [kind for kind in input_ids if input_ids[kind] and target_ids.get(kind)]
        if any(input_ids[kind] != target_ids[kind] for kind in shared):
            left, right = (
                ", ".join(f"{k} {ids[k]!r}" for k in shared) for ids in (input_ids, target_ids)
            )
            raise InputError(
                f"Line {line:,} of {inputs.path} is {left}, but would be paired with line "
                f"{target_line:,} of {targets.path}, which is {right}.",
                "Give both files the same documents and segments, in the same order.",
            )


def _iter_seg_elements(file: InputFile) -> Iterator[Row]:
    """Yield a row for each `<seg>` element. Raise `InputError` if one spans several lines."""
    for number, line in enumerate(file.lines(), 1):
        texts = _SEGMENT.findall(line) if "</" in line else []
        if len(texts) != len(_SEGMENT_START.findall(line)):
            raise InputError(
                f"A segment in line {number:,} of {file.path} does not end in that line.",
                "Put each <seg> on one line, with its </seg>.",
            )
        for text in texts:
            yield Row(number, (_ENTITY.sub(lambda found: html.unescape(found[0]), text),))
