"""The sentences of a file that holds one language: its lines, or what a shared task has marked.

WMT's SGML, and much of IWSLT's XML, has bare ampersands that no XML parser takes.
"""

import html
import re
from collections.abc import Iterator

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row
from t2tflow._data.readers.xml_records import root_name
from t2tflow.errors import InputError

_SETS = ("srcset", "refset", "tstset", "mteval")
_START, _SEGMENT = re.compile(r"(?i)<seg[\s>]"), re.compile(r"(?i)<seg(?:\s[^>]*)?>(.*?)</seg>")
_TAG = re.compile(r"(?i)<(doc|seg)(\s[^<>]*)?>")
_ID = re.compile(r"""(?i)\s(docid|id)\s*=\s*("[^"]*"|'[^']*'|[^\s"']+)""")
_TALK = re.compile(r"\s*<talkid>([^<]*)")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
_ABOUT_A_TALK = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator)[\s>]"
)


def _is_of_talks(file: InputFile) -> bool:
    """IWSLT's training files, `train.tags.*`."""
    return root_name(file) in ("url", "doc") and "<talkid>" in file.opening


def is_marked_up(file: InputFile) -> bool:
    return root_name(file) in _SETS or _is_of_talks(file)


def lines_of(file: InputFile) -> Iterator[Row]:
    return (Row(number, (line,)) for number, line in enumerate(file.lines(), 1))


def segments_of(file: InputFile) -> Iterator[Row]:
    if root_name(file) in _SETS:
        return _of_a_set(file)
    if not _is_of_talks(file):
        return lines_of(file)
    return (
        row._replace(aside="of a talk's metadata") if _ABOUT_A_TALK.match(row.cells[0]) else row
        for row in lines_of(file)
    )


def _ids(file: InputFile) -> Iterator[tuple[int, dict[str, str]]]:
    """The line of each segment or talk, and the ids that it has."""
    is_of_talks, document = _is_of_talks(file), ""
    for number, line in enumerate(file.lines(), 1):
        if is_of_talks:
            yield from [(number, {"talk": talk[1].strip()})] if (talk := _TALK.match(line)) else []
            continue
        for tag, attributes in _TAG.findall(line):
            ids = {name.lower(): value.strip("\"' ") for name, value in _ID.findall(attributes)}
            if tag.lower() == "doc":
                document = ids.get("docid") or ids.get("id", "")
            else:
                yield number, {"document": document, "segment": ids.get("id", "")}


def refuse_if_out_of_step(inputs: InputFile, targets: InputFile) -> None:
    """An id that only one of the files gives proves nothing."""
    if not (is_marked_up(inputs) and is_marked_up(targets)):
        return
    for (line, ours), (other, theirs) in zip(_ids(inputs), _ids(targets), strict=False):
        shared = [kind for kind in ours if ours[kind] and theirs.get(kind)]
        if any(ours[kind] != theirs[kind] for kind in shared):
            left, right = (", ".join(f"{k} {ids[k]!r}" for k in shared) for ids in (ours, theirs))
            raise InputError(
                f"Line {line:,} of {inputs.path} is {left}, but would be paired with line "
                f"{other:,} of {targets.path}, which is {right}.",
                "Give both files the same documents and segments, in the same order.",
            )


def _of_a_set(file: InputFile) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        texts = _SEGMENT.findall(line) if "</" in line else []
        if len(texts) != len(_START.findall(line)):
            raise InputError(
                f"A segment in line {number:,} of {file.path} does not end in that line.",
                "Put each <seg> on one line, with its </seg>.",
            )
        for text in texts:
            yield Row(number, (_ENTITY.sub(lambda found: html.unescape(found[0]), text),))
