"""Reads YAML and TOML settings files, and merges them with the other parameters.

Values in a file are read as text, as they are on the command line. Later files override earlier
ones, and explicit parameters override all files. This module also builds the JSON Schema that
editors use to check a settings file.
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
from pydantic.fields import FieldInfo

from t2tflow._config.hparams import merge_hparams
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import (
    ParamGroup,
    PathsParam,
    as_list,
    field_types,
    option_for,
    resolve_field_paths,
)
from t2tflow._config.params.sweep import RetentionParams, RetrainingOptions, SweepOptions
from t2tflow._config.params.synthetic import BackTranslationOptions, DistillationOptions
from t2tflow._diagnostics.explanations import translate_os_errors, unknown_name_error
from t2tflow._storage import Location, parse_location
from t2tflow.errors import InputError

STANDARD_INPUT = "-"
SCHEMA_KEY = "$schema"
_FORMAT_HINT = "Write a line of `name: value` for each setting, or `name = value` in a .toml file."
_MAX_FILE_BYTES = 1 << 20
# Maps the parameters that only some flows have to the commands that take them.
COMMANDS_BY_PARAMETER = {
    **dict.fromkeys(SweepOptions.model_fields, "`t2tflow sweep`"),
    **dict.fromkeys(RetrainingOptions.model_fields, "`t2tflow retrain` or `schedule`"),
    **dict.fromkeys(RetentionParams.model_fields, "`t2tflow retrain`, `schedule` or `sweep`"),
    **dict.fromkeys(BackTranslationOptions.model_fields, "`t2tflow back-translate`"),
    **dict.fromkeys(DistillationOptions.model_fields, "`t2tflow distill`"),
}
# These options can be given only on the command line.
_COMMAND_LINE_ONLY = ("config", "json", "dry_run", "cron", "interval", "timezone", "runs")
# The JSON Schema of a single value.
_SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}

Model = TypeVar("Model", bound=BaseModel)


class SettingsFile(NamedTuple):
    """A parsed settings file."""

    name: str
    folder: Location
    """The directory that relative paths in the file are resolved against."""
    entries: dict[str, Any]


@translate_os_errors()
def read_settings(name: str) -> SettingsFile:
    """Read and parse the settings file at the path `name`, or standard input for "-".

    Raises:
        InputError: If the file is missing, empty, too large or malformed.
    """
    content, folder = _read_content(name)
    name = "standard input" if name == STANDARD_INPUT else name
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{name} is too large for a file of settings.", "Check --config.")

    parse = _parse_toml if name.lower().endswith(".toml") else _parse_yaml
    try:
        entries = _scalars_to_text(parse(content, name))
    except RecursionError:
        raise InputError(f"{name} has an anchor inside itself.", "Write the anchor out.") from None
    if not isinstance(entries, dict | None):
        raise InputError(f"{name} does not map setting names to values.", _FORMAT_HINT)
    if not content.strip():
        raise InputError(f"{name} is empty.", "Check the command that should have written it.")
    return SettingsFile(name, folder, entries or {})


def _read_content(name: str) -> tuple[bytes, Location]:
    """Return a settings file's bytes, and the directory that its paths are relative to."""
    if name == STANDARD_INPUT:
        return sys.stdin.buffer.read(_MAX_FILE_BYTES + 1), Path.cwd()
    file = parse_location(name)
    if file.is_dir():
        raise InputError(
            f"--config {file} is a directory.", "Give a file. `t2tflow config RUN` prints a run's."
        )
    if not file.exists():
        raise InputError(f"--config {file} does not exist.", "Check the path.")
    if not isinstance(file, Path):
        return file.read_bytes(), file.parent
    # A pipe, such as <(t2tflow config out), has no parent directory.
    folder = file.parent.resolve() if file.is_file() else Path.cwd()
    with file.open("rb") as stream:
        return stream.read(_MAX_FILE_BYTES + 1), folder


def _scalars_to_text(value: object) -> Any:
    """Return parsed YAML or TOML with every key and scalar, except None, converted to text."""
    if isinstance(value, dict):
        return {str(key): _scalars_to_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_scalars_to_text(item) for item in value]
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def _encoding_error(name: str) -> InputError:
    """Return the error for a settings file that is not UTF-8."""
    return InputError(f"{name} is not text in UTF-8.", "Save it in that encoding.")


def _parse_toml(content: bytes, name: str) -> object:
    """Parse `content` as TOML. Raise an InputError that cites the file `name` if it is invalid."""
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise _encoding_error(name) from None
    except tomllib.TOMLDecodeError as error:
        remedy = """Write each setting once, with text in quotes: task = "classify"."""
        raise InputError(f"{name} is not valid TOML: {error}.", remedy) from None


def _parse_yaml(content: bytes, name: str) -> object:
    """Parse `content` as YAML. Raise an InputError that cites the file `name` if it is invalid."""
    # Imported here, so that it does not slow down commands without a settings file.
    import yaml

    try:
        return yaml.load(content, _yaml_loader())
    except yaml.MarkedYAMLError as error:
        # The whole message would quote the file, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = (
            f"{_FORMAT_HINT} "
            "Indent with spaces, and quote a value that starts with * or holds ': '."
        )
        raise InputError(f"{name} is not valid YAML{line}: {error.problem}.", remedy) from None
    except yaml.YAMLError:
        raise _encoding_error(name) from None
    except ValueError as error:
        raise InputError(
            f"{name} has a value that does not fit its tag: {error}.", _FORMAT_HINT
        ) from None


@functools.cache
def _yaml_loader() -> Any:
    """Return a YAML loader class that keeps scalars as text, and rejects duplicate keys."""
    import yaml

    class Loader(yaml.SafeLoader):
        # YAML would read the language `no` as false, the column 010 as 8, and 1:30 as 90.
        yaml_implicit_resolvers = {
            start: [
                (tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))
            ]
            for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        }

        def compose_mapping_node(self, anchor: Any) -> Any:
            node = super().compose_mapping_node(anchor)
            names = [key.value for key, _ in node.value]
            for position, (key, _) in enumerate(node.value):
                if key.value in names[:position]:
                    problem = f"{key.value} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            return node

    return Loader


class SettingsFileParams(ParamGroup):
    """Adds `config`, whose settings files supply values for the other parameters."""

    config: PathsParam = None
    """A YAML or TOML file of these settings. Later files, and then options, override it."""

    @model_validator(mode="before")
    @classmethod
    def _load_settings_files(cls, given: Any) -> Any:
        """Replace `config` with the settings in its files, so that each is read only once."""
        if not isinstance(given, dict) or not given.get("config"):
            return given
        params = load_params(cls, given)
        return {name: getattr(params, name) for name in params.model_fields_set}


class _ConfigParam(ParamGroup):
    """Validates `config` on its own, before its files are read."""

    config: PathsParam = None


def takes_pairs(name: str) -> bool:
    """Return True if a parameter is written as NAME=VALUE pairs, though its type is no dict."""
    return name.endswith("hparams") or name in ("t2t_flag", "grid", "search")


def load_params(
    model: type[Model], given: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
) -> Model:
    """Build `model` from `defaults`, the files in `given["config"]`, and `given`, in that order.

    A null in a file removes the earlier value. A validation error says which file set the value.
    """
    values = dict(defaults or {})
    # Maps each parameter that a file has set to the name of that file.
    origins: dict[str, str] = {}
    file_names = as_list(_ConfigParam(config=given.get("config") or None).config)
    for file in map(read_settings, file_names):
        for name, value in _parameter_values(file, model).items():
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


def _parameter_values(file: SettingsFile, model: type[BaseModel]) -> dict[str, Any]:
    """Return a file's entries as values for `model`'s parameters, with paths resolved.

    Raises:
        InputError: If an entry is no parameter of `model`, or is repeated.
    """
    values: dict[str, Any] = {}
    for key, value in file.entries.items():
        name = key.lstrip("-").replace("-", "_")
        if key == SCHEMA_KEY:
            continue
        if name not in model.model_fields or name == "config":
            raise _unknown_setting_error(name, value, file, model)
        if name in values:
            raise InputError(f"{file.name} has {name} twice, in two spellings.", "Keep one.")
        field = model.model_fields[name]
        if takes_pairs(name):
            value = _to_option_form(name, value, file)
        if isinstance(value, str) and list in field_types(field) and str not in field_types(field):
            value = [value]
        values[name] = resolve_field_paths(file.folder, field, value)
    return values


def _unknown_setting_error(
    name: str, value: object, file: SettingsFile, model: type[BaseModel]
) -> InputError:
    """Return the error for a file's entry `name`, which is not a parameter of `model`."""
    prefix = f"{file.name} has {name}, which"
    if name in COMMANDS_BY_PARAMETER:
        return InputError(f"{prefix} does not apply here.", f"Use {COMMANDS_BY_PARAMETER[name]}.")
    if name in _COMMAND_LINE_ONLY:
        return InputError(
            f"{prefix} is not a setting.", f"Give {option_for(name)} on the command line."
        )
    advice = t2t_flags.replacement_advice(name)
    if advice or name in t2t_flags.PASS_THROUGH_FLAGS:
        return InputError(f"{prefix} is a flag of t2t-trainer.", advice or "Put it under t2t_flag.")
    is_section = isinstance(value, dict) and any(key in model.model_fields for key in value)
    hint = "There are no sections: put each setting at the top." if is_section else ""
    remedy = unknown_name_error("setting", name, model.model_fields, hint).remedy
    return InputError(
        f"{file.name} has {name!r}, and there is no setting of that name.",
        remedy or "`t2tflow run --help-all` lists them. An hparam goes under hparams.",
    )


def _to_option_form(name: str, value: Any, file: SettingsFile) -> Any:
    """Convert a mapping or list in a file to the NAME=VALUE form that the option `name` takes."""
    if isinstance(value, dict):
        list_format = "{}" if name == "grid" else "[{}]"
        pairs = []
        for key, item in value.items():
            parts = item if isinstance(item, list) else [item]
            if not all(isinstance(part, str) for part in parts):
                raise InputError(
                    f"{file.name} has no plain value for {key} under {name}.",
                    "Give a word or a number, or a list of them.",
                )
            text = item if isinstance(item, str) else list_format.format(",".join(item))
            pairs.append(f"{key}={text}")
        value = pairs

    is_string_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return merge_hparams(*value) if is_string_list and name.endswith("hparams") else value


def merge_values(model: type[BaseModel], name: str, before: Any, value: Any) -> Any:
    """Return the value of the parameter `name` when `value` is given after `before`.

    NAME=VALUE pairs are merged, and the later value of a NAME wins. Any other value is replaced.
    """
    if not before or not value or name not in model.model_fields:
        return value
    if name.endswith("hparams"):
        both_text = isinstance(before, str) and isinstance(value, str)
        return merge_hparams(before, value) if both_text else value
    is_mapping = dict in field_types(model.model_fields[name])
    if not is_mapping and not takes_pairs(name):
        return value
    earlier, later = _pairs_to_dict(before), _pairs_to_dict(value)
    if earlier is None or later is None:
        return value
    merged = earlier | later
    return merged if is_mapping else [f"{key}={item}" for key, item in merged.items()]


def _pairs_to_dict(value: object) -> dict[str, Any] | None:
    """Parse NAME=VALUE pairs into a dict. Return None for a value that validation will reject."""
    if isinstance(value, dict):
        return value
    pairs = value if isinstance(value, list) else [value]
    if not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        return None
    return dict(str(pair).lstrip("-").split("=", 1) for pair in pairs)


def settings_json_schema(model: type[BaseModel]) -> str:
    """Return the JSON Schema of a settings file for `model`, as text."""
    model_schema = model.model_json_schema()
    properties: dict[str, Any] = {SCHEMA_KEY: {"type": "string"}}
    for name, field in model.model_fields.items():
        properties[name] = _setting_schema(name, field, model_schema["properties"][name])
    del properties["config"]

    schema = {
        SCHEMA_KEY: "http://json-schema.org/draft-07/schema#",
        "title": "t2tflow settings",
        "type": "object",
        "additionalProperties": False,
        "$defs": model_schema["$defs"],
    }
    # A line for each setting keeps the file short, and its changes readable.
    lines = ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in properties.items())
    head = "".join(f" {json.dumps(k)}: {json.dumps(v)},\n" for k, v in schema.items())
    return f'{{\n{head} "properties": {{\n{lines}\n }}\n}}\n'


def _setting_schema(name: str, field: FieldInfo, schema: dict[str, Any]) -> dict[str, Any]:
    """Return pydantic's `schema` of one parameter, widened to all forms that a file may use."""
    annotations = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    schema.pop("title", None)

    forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
    forms = [other for form in forms for other in _accepted_forms(form)]
    if takes_pairs(name):
        values = {"anyOf": [_SCALAR_SCHEMA, {"type": "array", "items": _SCALAR_SCHEMA}]}
        forms.append({"type": "object", "additionalProperties": values})
    if (takes_pairs(name) and list not in field_types(field)) or dict in field_types(field):
        forms.append({"type": "array", "items": {"type": "string"}})

    unique = {json.dumps(form): form for form in [*forms, {"type": "null"}]}
    return annotations | {"anyOf": list(unique.values())}


def _accepted_forms(form: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the schemas of all ways to write a value of the schema `form` in a file."""
    if "$ref" in form:
        return [form, {"type": "string"}]
    if form.get("type") == "array":
        items = _accepted_forms(form["items"])
        return [form | {"items": items[0] if len(items) == 1 else {"anyOf": items}}, *items]
    if form.get("type") == "object":
        return [form | {"additionalProperties": _SCALAR_SCHEMA}, {"type": "string"}]
    # A file's values are read as text, so a column may be named 2 or `no`.
    return [_SCALAR_SCHEMA if form == {"type": "string"} else form]
