"""Writes docs/parameters.md and the schema from `Params`. A test fails while either is stale."""

from pathlib import Path

from pydantic.fields import FieldInfo

from t2tflow._cli.options import format_field_help
from t2tflow._config.params.base import field_types, option_for
from t2tflow._config.params.settings_files import settings_json_schema
from t2tflow._config.params.topics import capitalized, topic_by_parameter
from t2tflow.params import _AllParams

PAGE = Path(__file__).parents[1] / "docs" / "parameters.md"
SCHEMA = PAGE.with_name("settings.schema.json")
MARKER = "<!-- scripts/parameters_page.py writes the rest of this page. -->\n"


def _type_name(field: FieldInfo) -> str:
    names = {
        bool: "switch",
        int: "integer",
        float: "number",
        list: "repeatable",
        dict: "repeatable",
    }
    return next((name for kind, name in names.items() if kind in field_types(field)), "text")


def tables() -> str:
    lines: list[str] = []
    topics = topic_by_parameter(_AllParams)
    for name, field in _AllParams.model_fields.items():
        if (heading := f"## {capitalized(topics[name])}") not in lines:
            lines += ["", heading, ""]
            lines += ["| option | type | meaning |", "| --- | --- | --- |"]
        lines.append(f"| `{option_for(name)}` | {_type_name(field)} | {format_field_help(field)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARKER)[0] + MARKER + tables())
    SCHEMA.write_text(settings_json_schema(_AllParams))
