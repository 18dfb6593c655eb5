"""Notices structured text that no format has taken, before it is read as plain lines."""

import re
from collections import Counter
from contextlib import suppress

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.json_records import DECODER
from t2tflow.errors import InputError

# Prose does not begin like these, so they are refused.
_OPENINGS = {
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
_LINES = {
    "markup": r"</?\w.*>",
    "records in brackets": r"[{[(].*[\"':,].*[}\])][,;]?|[][{}],?",
    "keys and values": r"""(- )?("[^"]*"|[\w.-]+)(\s*=.*|:(\s.*)?)""",
    "fastText's labels": r"(.*\s)?__label__.*",
    "a table": r".*(\t|\|\|\||\s\|\s).*|\|.*\||[^\s,;]*([,;][^\s,;]*){2,}",
    "SQL": r"(?i)insert into .*",
}
_CODE = re.compile(r"[-+]?\d+[:,;]?|O|[A-Z]+([-_][A-Z]+)+|\w+:\w+|\[\w+\]")
_RECORD = re.compile(r"[{[].*[}\]]|<(\w+)\b.*</\1>")
_FEWEST_LINES, _FEWEST_EVEN_LINES, _LONGEST = 2, 5, 2000


def _goes_on_after_json(line: str) -> bool:
    """Then the value is only the first cell of a row."""
    with suppress(ValueError, RecursionError):
        rest = line[DECODER.raw_decode(line)[1] :]
        return not re.match(r"[ ,]*([{[]|\s*$)", rest)
    # The cell need not be valid JSON.
    return bool(re.search(r"[}\]] *\t\s*\w", line))


def opens_as_json(file: InputFile) -> bool:
    starts_so = re.match(_OPENINGS["JSON"], file.opening)
    return bool(starts_so) and not _goes_on_after_json(file.first_lines[0])


def has_a_record_a_line(file: InputFile) -> bool:
    """Such lines can be one side of aligned text, which the lines of a document cannot."""
    lines = file.first_lines
    return sum(bool(_RECORD.fullmatch(line)) for line in lines) > max(1, len(lines) / 2)


def _by_opening(file: InputFile) -> str | None:
    return next((what for what, start in _OPENINGS.items() if re.match(start, file.opening)), None)


def _by_lines(file: InputFile) -> str | None:
    stripped = (line.strip() for line in file.opening.split("\n")[:300])
    lines = [
        line[:_LONGEST] for line in stripped if line and not line.startswith(("#", "/*", "//"))
    ]
    for what, shape in _LINES.items():
        if sum(bool(re.fullmatch(shape, line)) for line in lines) >= max(
            _FEWEST_LINES, len(lines) / 2
        ):
            return what
    for mark in (r",(?! )", r";", r"\|"):
        counts = Counter(len(re.findall(mark, line)) for line in lines)
        usual = max(number for count, number in (*counts.items(), (1, 0)) if count)
        if usual >= max(_FEWEST_EVEN_LINES, 0.9 * len(lines)):
            return "a table"
    # Where a field may be a label, the same few values stand in it in nearly every line.
    for pattern in (r"^(\S+)\s", r"\s(\S+)$", r"[^\s,],([\w-]+)$", r"^([\w-]+),\S"):
        fields = Counter(found[1] for line in lines if (found := re.search(pattern, line)))
        is_set_off = "," in pattern or all(map(_CODE.fullmatch, fields))
        if is_set_off and 1 < len(fields) <= len(lines) / 4 and fields.total() >= 0.9 * len(lines):
            return "texts with labels"
    return None


def refuse_if_structured(file: InputFile, remedy: str) -> None:
    what = _by_opening(file)
    if what and (what != "JSON" or opens_as_json(file)):
        raise InputError(
            f"{file.path} holds {what}, of a kind that cannot be read as examples here.",
            f"Convert it to plain text, CSV, JSON Lines, TMX or XLIFF. {remedy}",
        )


def doubts_about(file: InputFile, remedy: str) -> list[str]:
    what = _by_opening(file) or _by_lines(file)
    return [f"{file.path.name} looks like {what}, and is read as plain lines. {remedy}"] * bool(
        what
    )
