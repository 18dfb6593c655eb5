"""Reads one YAML or TOML file of settings. Values stay text, as they are on the command line.

Lays files of settings over each other, and the parameters that were given over those.

The JSON Schema of a file of settings, for editors.
"""

import functools
import json
import re
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, model_validator

from t2tflow._config.hparams import joined
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import (
    Group,
    Places,
    as_list,
    kinds_of,
    option_for,
    with_paths_from,
)
from t2tflow._config.params.sweep import Series, Sweeping
from t2tflow._diagnostics.explanations import explaining_os_errors, unknown_name
from t2tflow._storage import Location, locate
from t2tflow.errors import InputError

STANDARD_INPUT = "-"
_FORM = "Write a line of `name: value` for each setting, or `name = value` in a .toml file."
_LARGEST = 1 << 20


class SettingsFile(NamedTuple):
    name: str
    folder: Location
    """What its paths are relative to."""
    entries: dict[str, Any]


@explaining_os_errors()
def read_settings(name: str) -> SettingsFile:
    content, folder = _content(name)
    name = "standard input" if name == STANDARD_INPUT else name
    if len(content) > _LARGEST:
        raise InputError(f"{name} is too large for a file of settings.", "Check --config.")
    try:
        entries = _as_text((_toml if name.lower().endswith(".toml") else _yaml)(content, name))
    except RecursionError:
        raise InputError(f"{name} has an anchor inside itself.", "Write the anchor out.") from None
    if not isinstance(entries, dict | None):
        raise InputError(f"{name} holds no settings by name.", _FORM)
    if not content.strip():
        raise InputError(f"{name} is empty.", "Check the command that was to write it.")
    return SettingsFile(name, folder, entries or {})


def _content(name: str) -> tuple[bytes, Location]:
    if name == STANDARD_INPUT:
        return sys.stdin.buffer.read(_LARGEST + 1), Path.cwd()
    file = locate(name)
    if file.is_dir():
        raise InputError(
            f"--config {file} is a directory.", "Give a file. `t2tflow config RUN` prints a run's."
        )
    if not file.exists():
        raise InputError(f"--config {file} does not exist.", "Check the path.")
    if not isinstance(file, Path):
        return file.read_bytes(), file.parent
    # A pipe, such as <(t2tflow config out), lies in no folder.
    folder = file.parent.resolve() if file.is_file() else Path.cwd()
    with file.open("rb") as stream:
        return stream.read(_LARGEST + 1), folder


def _as_text(value: object) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return None if value is None else str(value).lower() if type(value) is bool else str(value)


def _unreadable(name: str) -> InputError:
    return InputError(f"{name} is not text in UTF-8.", "Save it in that encoding.")


def _toml(content: bytes, name: str) -> object:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise _unreadable(name) from None
    except tomllib.TOMLDecodeError as error:
        remedy = """Write each setting once, with text in quotes: task = "classify"."""
        raise InputError(f"{name} is not valid TOML: {error}.", remedy) from None


def _yaml(content: bytes, name: str) -> object:
    # Imported here, since a command without a file would wait for it.
    import yaml

    try:
        return yaml.load(content, _loader())
    except yaml.MarkedYAMLError as error:
        # The whole message would quote the file, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = f"{_FORM} Indent with spaces, and quote a value that starts with * or holds ': '."
        raise InputError(f"{name} is not valid YAML{line}: {error.problem}.", remedy) from None
    except yaml.YAMLError:
        raise _unreadable(name) from None
    except ValueError as error:
        raise InputError(f"{name} has a value that its tag does not fit: {error}.", _FORM) from None


@functools.cache
def _loader() -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        # YAML would read the language `no` as false, the column 010 as 8, and 1:30 as 90.
        yaml_implicit_resolvers = {
            start: [(tag, form) for tag, form in kinds if tag.endswith((":null", ":merge"))]
            for start, kinds in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

        def compose_mapping_node(self, anchor: Any) -> Any:
            node = super().compose_mapping_node(anchor)
            names = [key.value for key, _ in node.value]
            for place, (key, _) in enumerate(node.value):
                if key.value in names[:place]:
                    problem = f"{key.value} comes a second time"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            return node

    return Loader


Model = TypeVar("Model", bound=BaseModel)

SCHEMA_KEY = "$schema"
_OF_OTHER_FLOWS = {
    **dict.fromkeys(Sweeping.model_fields, "`t2tflow sweep`"),
    **dict.fromkeys(Series.model_fields, "`t2tflow retrain`, `schedule` or `sweep`"),
}
_OF_THE_COMMAND = ("config", "json", "dry_run", "cron", "interval", "timezone", "runs")


class FromFiles(Group):
    config: Places = None
    """A YAML or TOML file of these settings. Later files, and then options, overrule it."""

    @model_validator(mode="before")
    @classmethod
    def _take_in_files(cls, given: Any) -> Any:
        """The settings take the place of `config`, so that a file is read only once."""
        if not isinstance(given, dict) or not given.get("config"):
            return given
        params = over_files(cls, given)
        return {name: getattr(params, name) for name in params.model_fields_set}


class _Files(Group):
    config: Places = None


def takes_pairs(name: str) -> bool:
    """Whether it is written NAME=VALUE, though its type is no mapping."""
    return name.endswith("hparams") or name in ("t2t_flag", "grid")


def over_files(
    model: type[Model], given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Model:
    values, origins = dict(defaults or {}), dict[str, Any]()
    for file in map(read_settings, as_list(_Files(config=given.get("config") or None).config)):
        for name, value in _settings_in(file, model).items():
            if value is None:
                values.pop(name, None)
                origins.pop(name, None)
            else:
                values[name] = merge_values(model, name, values.get(name), value)
                origins[name] = file.name
    for name, value in given.items():
        if name != "config" and (value is not None or name not in origins):
            values[name] = merge_values(model, name, values.get(name), value)
            if values[name] is value:
                origins.pop(name, None)
    try:
        return model.model_validate(values)
    except InputError as error:
        named = set(re.findall(r"--[\w-]+", error.cause))
        notes = [f"{k} is set in {file}." for k, file in origins.items() if option_for(k) in named]
        if not notes:
            raise
        raise InputError("\n".join([error.cause, *notes]), error.remedy) from None


def _settings_in(file: SettingsFile, model: type[BaseModel]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in file.entries.items():
        name = key.lstrip("-").replace("-", "_")
        if key == SCHEMA_KEY:
            continue
        if name not in model.model_fields or name == "config":
            raise _unknown(name, value, file, model)
        if name in values:
            raise InputError(f"{file.name} has {name} twice, in two spellings.", "Keep one.")
        field = model.model_fields[name]
        if takes_pairs(name):
            value = _as_pairs(name, value, file)
        if isinstance(value, str) and list in kinds_of(field) and str not in kinds_of(field):
            value = [value]
        values[name] = with_paths_from(file.folder, field, value)
    return values


def _unknown(name: str, value: object, file: SettingsFile, model: type[BaseModel]) -> InputError:
    has = f"{file.name} has {name}, which"
    if name in _OF_OTHER_FLOWS:
        return InputError(f"{has} does not apply here.", f"Use {_OF_OTHER_FLOWS[name]}.")
    if name in _OF_THE_COMMAND:
        return InputError(f"{has} is no setting.", f"Give {option_for(name)} on the command line.")
    advice = t2t_flags.advice_for(name)
    if advice or name in t2t_flags.PASSED_ON:
        return InputError(f"{has} is a flag of t2t-trainer.", advice or "Put it under t2t_flag.")
    is_section = isinstance(value, dict) and any(key in model.model_fields for key in value)
    hint = "There are no sections: put each setting at the top." if is_section else ""
    remedy = unknown_name("setting", name, model.model_fields, hint).remedy
    return InputError(
        f"{file.name} has {name!r}, and there is no setting of that name.",
        remedy or "`t2tflow run --help-all` lists them. An hparam goes under hparams.",
    )


def _as_pairs(name: str, value: Any, file: SettingsFile) -> Any:
    """From a mapping or a list, to the form that the option has."""
    if isinstance(value, dict):
        brackets = "{}" if name == "grid" else "[{}]"
        pairs = []
        for key, item in value.items():
            if not all(isinstance(part, str) for part in (item if type(item) is list else [item])):
                raise InputError(
                    f"{file.name} has no plain value for {key} under {name}.",
                    "Give a word or a number, or a list of them.",
                )
            text = item if isinstance(item, str) else brackets.format(",".join(item))
            pairs.append(f"{key}={text}")
        value = pairs
    is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return joined(*value) if is_texts and name.endswith("hparams") else value


def merge_values(model: type[BaseModel], name: str, before: Any, value: Any) -> Any:
    """What is written NAME=VALUE adds up, and a name's later value counts. The rest is replaced."""
    if not before or not value or name not in model.model_fields:
        return value
    if name.endswith("hparams"):
        both_text = isinstance(before, str) and isinstance(value, str)
        return joined(before, value) if both_text else value
    is_mapping = dict in kinds_of(model.model_fields[name])
    if not is_mapping and not takes_pairs(name):
        return value
    earlier, later = _by_name(before), _by_name(value)
    if earlier is None or later is None:
        return value
    both = earlier | later
    return both if is_mapping else [f"{key}={item}" for key, item in both.items()]


def _by_name(value: object) -> dict[str, Any] | None:
    """None for what the model is going to refuse."""
    if isinstance(value, dict):
        return value
    pairs = value if isinstance(value, list) else [value]
    if not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        return None
    return dict(str(pair).lstrip("-").split("=", 1) for pair in pairs)


_PLAIN = {"type": ["string", "number", "boolean"]}


def schema_text(model: type[BaseModel]) -> str:
    """The model's own schema, with the other forms that a file may write a value in."""
    whole = model.model_json_schema()
    properties: dict[str, Any] = {SCHEMA_KEY: {"type": "string"}}
    for name, field in model.model_fields.items():
        about = whole["properties"][name]
        told = {key: about.pop(key) for key in ("description", "default") if key in about}
        about.pop("title", None)
        forms = [form for form in about.get("anyOf", [about]) if form.get("type") != "null"]
        forms = [other for form in forms for other in _forms_of(form)]
        if takes_pairs(name):
            values = {"anyOf": [_PLAIN, {"type": "array", "items": _PLAIN}]}
            forms += [{"type": "object", "additionalProperties": values}]
        if (takes_pairs(name) and list not in kinds_of(field)) or dict in kinds_of(field):
            forms += [{"type": "array", "items": {"type": "string"}}]
        unique = {json.dumps(form): form for form in [*forms, {"type": "null"}]}
        properties[name] = told | {"anyOf": list(unique.values())}
    del properties["config"]
    schema = {
        SCHEMA_KEY: "http://json-schema.org/draft-07/schema#",
        "title": "t2tflow settings",
        "type": "object",
        "additionalProperties": False,
        "$defs": whole["$defs"],
    }
    # A line for each setting keeps the file short, and its changes readable.
    lines = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in properties.items())
    head = "".join(f" {json.dumps(k)}: {json.dumps(v)},\n" for k, v in schema.items())
    return f'{{\n{head} "properties": {{\n{lines}\n }}\n}}\n'


def _forms_of(form: dict[str, Any]) -> list[dict[str, Any]]:
    if "$ref" in form:
        return [form, {"type": "string"}]
    if form.get("type") == "array":
        items = _forms_of(form["items"])
        return [form | {"items": items[0] if len(items) == 1 else {"anyOf": items}}, *items]
    if form.get("type") == "object":
        return [form | {"additionalProperties": _PLAIN}, {"type": "string"}]
    # A file's values are read as text, so a column may be named 2 or `no`.
    return [_PLAIN if form == {"type": "string"} else form]
