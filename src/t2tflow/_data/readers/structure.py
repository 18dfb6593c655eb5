"""Detects structured text that no format reader accepted, before it is read as plain lines."""

import re
from collections import Counter
from contextlib import suppress

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.json_records import JSON_DECODER
from t2tflow.errors import InputError

# Prose never begins like these formats, so a file that does is rejected.
_OPENING_PATTERNS = {
    "XML or HTML": r"(?i)\s*<(\?xml\s|!doctype\s|html[\s>]|\w[^<>]*>(\s*\n\s*<\w|(<\w.*?>){9}))",
    "subtitles": r"\s*(WEBVTT|\[Script Info\]|\d+\s*\n[\d:,.]+ --> )",
    "a gettext catalogue": r'(\s*#.*\n)*+\s*msg(id|ctxt) "',
    "JSON": r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:',
    "RTF": r"\{\\rtf",
    "ARFF": r"(?i)(\s*%.*\n)*+\s*@relation\s",
    "CoNLL": r"(#.*\n)*+1(-\d+)?(\t[^\t\n]+){9}\n|-DOCSTART-",
    "M2 corrections": r"S .*\nA -?\d+ -?\d+\|\|\|",
    "a Git LFS pointer": r"version https://git-lfs\.",
}
# Prose may look like these, so a file that mostly has such lines only gets a warning.
_LINE_PATTERNS = {
    "markup": r"</?\w.*>",
    "records in brackets": r"[{[(].*[\"':,].*[}\])][,;]?|[][{}],?",
    "keys and values": r"""(- )?("[^"]*"|[\w.-]+)(\s*=.*|:(\s.*)?)""",
    "fastText's labels": r"(.*\s)?__label__.*",
    "a table": r".*(\t|\|\|\||\s\|\s).*|\|.*\||[^\s,;]*([,;][^\s,;]*){2,}",
    "SQL": r"(?i)insert into .*",
}
# A field that looks like a label code, such as `1`, `B-PER`, `DESC:def` or `[spam]`.
_LABEL_CODE = re.compile(r"[-+]?\d+[:,;]?|O|[A-Z]+([-_][A-Z]+)+|\w+:\w+|\[\w+\]")
_RECORD = re.compile(r"[{[].*[}\]]|<(\w+)\b.*</\1>")
_MIN_MATCHING_LINES = 2
# This many lines must have the same number of separators to suggest a table.
_MIN_TABLE_LINES = 5
_SAMPLED_LINE_CHARACTERS = 2000


def _has_text_after_json(line: str) -> bool:
    """Return True if other text follows the line's JSON value, which is then only a row's cell."""
    with suppress(ValueError, RecursionError):
        rest = line[JSON_DECODER.raw_decode(line)[1] :]
        return not re.match(r"[ ,]*([{[]|\s*$)", rest)
    # The cell need not be valid JSON.
    return bool(re.search(r"[}\]] *\t\s*\w", line))


def starts_like_json(file: InputFile) -> bool:
    """Return True if the file starts with JSON, and not with a table whose first cell is JSON."""
    match = re.match(_OPENING_PATTERNS["JSON"], file.opening_text)
    return bool(match) and not _has_text_after_json(file.first_lines[0])


def has_one_record_per_line(file: InputFile) -> bool:
    """Return True if most of the first lines each hold a whole JSON or XML record.

    Such a file can be one side of aligned text, unlike a document that spans several lines.
    """
    lines = file.first_lines
    return sum(bool(_RECORD.fullmatch(line)) for line in lines) > max(1, len(lines) / 2)


def _detect_from_opening(file: InputFile) -> str | None:
    """Return a description of the structured format that the file's start matches, or None."""
    return next(
        (
            description
            for description, start in _OPENING_PATTERNS.items()
            if re.match(start, file.opening_text)
        ),
        None,
    )


def _detect_from_lines(file: InputFile) -> str | None:
    """Return a description of the structure that most of the first lines share, or None."""
    stripped = (line.strip() for line in file.opening_text.split("\n")[:300])
    lines = [
        line[:_SAMPLED_LINE_CHARACTERS]
        for line in stripped
        if line and not line.startswith(("#", "/*", "//"))
    ]
    for description, pattern in _LINE_PATTERNS.items():
        matches = sum(bool(re.fullmatch(pattern, line)) for line in lines)
        if matches >= max(_MIN_MATCHING_LINES, len(lines) / 2):
            return description

    for separator in (r",(?! )", r";", r"\|"):
        counts = Counter(len(re.findall(separator, line)) for line in lines)
        consistent_lines = max(
            (frequency for count, frequency in counts.items() if count), default=0
        )
        if consistent_lines >= max(_MIN_TABLE_LINES, 0.9 * len(lines)):
            return "a table"

    # A label is a first or last field that has one of a few values in nearly every line.
    for pattern in (r"^(\S+)\s", r"\s(\S+)$", r"[^\s,],([\w-]+)$", r"^([\w-]+),\S"):
        fields = Counter(found[1] for line in lines if (found := re.search(pattern, line)))
        is_distinctive = "," in pattern or all(map(_LABEL_CODE.fullmatch, fields))
        if (
            is_distinctive
            and 1 < len(fields) <= len(lines) / 4
            and fields.total() >= 0.9 * len(lines)
        ):
            return "texts with labels"
    return None


def reject_structured_text(file: InputFile, remedy: str) -> None:
    """Raise `InputError` if the file starts like a structured format that cannot be read."""
    description = _detect_from_opening(file)
    if description and (description != "JSON" or starts_like_json(file)):
        raise InputError(
            f"{file.path} holds {description}, of a kind that cannot be read as examples here.",
            f"Convert it to plain text, CSV, JSON Lines, TMX or XLIFF. {remedy}",
        )


def structure_warnings(file: InputFile, remedy: str) -> list[str]:
    """Return a warning if a file that is read as plain lines looks structured, or else none."""
    description = _detect_from_opening(file) or _detect_from_lines(file)
    if not description:
        return []
    return [f"{file.path.name} looks like {description}, and is read as plain lines. {remedy}"]
