"""Escapes CSV cells so that a spreadsheet does not read text as a formula, a number or a date."""

import re

# This includes the full-width signs, which also start a formula in East Asian spreadsheets.
_FORMULA = re.compile(r"['\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONSTANT = re.compile(r"(?i)true|false|#[a-z/]+0?[!?]?")
_NUMBER_OR_DATE_PART = re.compile(
    r"(?i)jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?|[ap]m|[etz]|[\d\s.,:/%$€£¥()+\-年月日]+"
)
# A spreadsheet keeps 15 digits, and drops leading zeros.
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
# After any sign other than =, only a call to a function or a program can do harm.
_CALL = re.compile(r"(?i)^\s*[=\uff1d]|[-+@*/&=(,;\uff0b\uff0d\uff20]\s*[a-z_][\w.]*\(|\|[^|!]*!")
_SIGNED_NUMBER = re.compile(r"\s*([-+]?[$€£¥]?[\d.,]*\d([eE][-+]?\d+)?\s?[%€]?|[-+]?)\s*")
_MAX_VALUE_CHARACTERS = 400


def escape_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate or convert it.

    Removing one leading apostrophe restores the text.
    """
    would_be_converted = _FORMULA.match(text) or _looks_like_a_value(text)
    return f"'{text}" if would_be_converted and not _PLAIN_NUMBER.fullmatch(text) else text


def escape_function_call(cell: str) -> str:
    """Escape a cell that came from a CSV file, only if it starts with = or calls something.

    An @mention, a dash or a phone number is left unchanged.
    """
    return escape_formula(cell) if _CALL.search(cell) else cell


def escape_formula(cell: str) -> str:
    """Escape a cell of the user's own table if a spreadsheet would read it as a formula.

    A number, a date or a cell that starts with an apostrophe is left unchanged.
    """
    is_harmless = cell.startswith("'") or _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if _FORMULA.match(cell) and not is_harmless else cell


def _looks_like_a_value(text: str) -> bool:
    """Return True if a spreadsheet might read `text` as a number, date, boolean or error value."""
    if len(text) > _MAX_VALUE_CHARACTERS:
        return False
    is_numeric = any(map(str.isdecimal, text)) and not _NUMBER_OR_DATE_PART.sub("", text)
    return is_numeric or bool(_CONSTANT.fullmatch(text.strip()))
