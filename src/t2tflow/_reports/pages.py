"""Fills the templates. Every value is escaped, and a page loads and runs nothing."""

from datetime import UTC, datetime, timedelta

import jinja2
from markupsafe import Markup
from pydantic import JsonValue

from t2tflow._config.metrics import part_in_words, parts_in_words
from t2tflow._diagnostics.redaction import without_examples
from t2tflow._records.sharing import PRIVATE_PART


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def _setting(value: JsonValue) -> str:
    """Return a parameter's value as text, with the items of a list or a mapping after commas."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _private(part: str, substitute: str = "") -> Markup:
    """Mark a part that shows the user's examples, so that a shared copy can leave it out."""
    return Markup(PRIVATE_PART).format(part, substitute)


def _message(text: str) -> str:
    redacted = without_examples(text)
    return text if redacted == text else _private(text, redacted)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("t2tflow._reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": _number, "duration": _duration, "setting": _setting}
_templates.filters |= {"private": _private, "message": _message}
_templates.filters |= {"part": part_in_words, "parts": parts_in_words}


def render(template: str, **values: object) -> str:
    page = _templates.get_template(template).render(written=datetime.now(UTC), **values)
    return page.encode(errors="replace").decode()
