"""Reads and writes lengths of time, such as the `20m` of `--time-budget`."""

import re

_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(h|hours?|hrs?|m|min(?:ute)?s?|s|sec(?:ond)?s?)\s*")


def parse_duration(text: str) -> int:
    """Return the whole seconds in a text such as `90s`, `20m`, `1.5h` or `1h30m`.

    Raises:
        ValueError: The text has no unit, is malformed, or comes to less than a second.
    """
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        raise ValueError("write a number with the unit s, m or h, such as 90s, 20m or 1h30m")
    parts = _PART.findall(text)
    seconds = round(sum(float(number) * _SECONDS_PER_UNIT[unit[0]] for number, unit in parts))
    if seconds < 1:
        raise ValueError("give at least 1s")
    return seconds


def format_duration(seconds: float) -> str:
    """Return a length of time as `parse_duration` reads it, such as `1h30m`."""
    remaining = max(1, round(seconds))
    parts = []
    for unit, size in _SECONDS_PER_UNIT.items():
        count, remaining = divmod(remaining, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts)


def describe_duration(seconds: float) -> str:
    """Return a rough length of time in words, such as "25 minutes"."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} seconds"
    if seconds < 90 * 60:
        return f"{round(seconds / 60)} minutes"
    if seconds < 48 * 3600:
        return f"{round(seconds / 3600, 1):g} hours"
    return f"{round(seconds / 86400):,} days"
