"""Keeps a text in a CSV file from becoming a formula, a number or a date in a spreadsheet."""

import re

# With the full-width signs, which spreadsheets in East Asia take for formulas too.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONSTANT = re.compile(r"(?i)true|false|#[a-z/]+0?[!?]?")
_PART_OF_A_VALUE = re.compile(
    r"(?i)jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|[ap]m|[etz]|[\d\s.,:/%$€£¥()+\-年月日]+"
)
# A spreadsheet keeps 15 digits, and drops leading zeros.
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
# After any other sign than =, only a call of a function or of a program can do harm.
_CALL = re.compile(r"(?i)^\s*[=\uff1d]|[-+@*/&=(,;\uff0b\uff0d\uff20]\s*[a-z_][\w.]*\(|\|[^|!]*!")
_SIGNED_NUMBER = re.compile(r"\s*([-+]?[$€£¥]?[\d.,]*\d([eE][-+]?\d+)?\s?[%€]?|[-+]?)\s*")
_LONGEST_VALUE = 400


def as_text(text: str) -> str:
    """With an apostrophe in front, where needed. Dropping a first apostrophe undoes it."""
    is_at_risk = _FORMULA.match(text) or _looks_like_a_value(text)
    return f"'{text}" if is_at_risk and not _PLAIN_NUMBER.fullmatch(text) else text


def without_call(cell: str) -> str:
    """For a cell that was in a CSV file already. A mention, a dash or a phone number stays."""
    return without_formula(cell) if _CALL.search(cell) else cell


def without_formula(cell: str) -> str:
    """For a cell of the user's own table. A number, a date or an apostrophe stays as it is."""
    is_harmless = cell.startswith("'") or _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if _FORMULA.match(cell) and not is_harmless else cell


def _looks_like_a_value(text: str) -> bool:
    if len(text) > _LONGEST_VALUE:
        return False
    is_numeric = any(map(str.isdecimal, text)) and not _PART_OF_A_VALUE.sub("", text)
    return is_numeric or bool(_CONSTANT.fullmatch(text.strip()))
