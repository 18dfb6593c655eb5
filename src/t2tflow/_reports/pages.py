"""Rendering of the HTML templates.

Every value is escaped, and a page loads no resources and runs no scripts.
"""

from datetime import UTC, datetime, timedelta

import jinja2
from markupsafe import Markup
from pydantic import JsonValue

from t2tflow._config.metrics import (
    describe_baseline,
    describe_coverage,
    describe_gap,
    describe_left_out,
    describe_partial_scores,
    describe_sweep_baseline,
    describe_ties,
)
from t2tflow._config.outputs import display_name
from t2tflow._diagnostics.redaction import redact_examples
from t2tflow._records.model_scores import headline_scores
from t2tflow._records.sharing import PRIVATE_PART


def _format_number(value: float | None) -> str:
    """Format an integer with thousands separators, a float to four digits, and None as blank."""
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def _format_duration(seconds: float) -> str:
    """Format a short duration in seconds, and a longer one as H:MM:SS."""
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def _format_setting(value: JsonValue) -> str:
    """Return a parameter's value as text, with the items of a list or a mapping after commas."""
    if isinstance(value, dict):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _mark_private(part: str, substitute: str = "") -> Markup:
    """Mark a part that shows the user's examples, so that a shared copy can leave it out."""
    return Markup(PRIVATE_PART).format(part, substitute)


def _mark_private_message(text: str) -> str:
    """Return a message, marked with a redacted substitute if it quotes the user's examples."""
    redacted = redact_examples(text)
    return text if redacted == text else _mark_private(text, redacted)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("t2tflow._reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": _format_number,
    "duration": _format_duration,
    "setting": _format_setting,
    "display_name": display_name,
    "headline_scores": headline_scores,
}
_templates.filters |= {"private": _mark_private, "message": _mark_private_message}
_templates.filters |= {"part": describe_coverage, "parts": describe_partial_scores}
_templates.filters |= {
    "baseline": describe_baseline,
    "sweep_baseline": describe_sweep_baseline,
    "left_out": describe_left_out,
    "gap": describe_gap,
    "ties": describe_ties,
}


def render(template: str, **values: object) -> str:
    """Render a template to HTML, replacing any character that UTF-8 cannot encode."""
    page = _templates.get_template(template).render(written=datetime.now(UTC), **values)
    return page.encode(errors="replace").decode()
