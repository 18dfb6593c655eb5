"""Lays files of settings over each other, and the parameters that were given over those."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, model_validator

from t2tflow._diagnostics.suggestions import unknown_name
from t2tflow._params import t2t_flags
from t2tflow._params.base import Group, Places, as_list, kinds_of, option_for, with_paths_from
from t2tflow._params.settings_file import SettingsFile, read_settings
from t2tflow._params.sweep import Series, Sweeping
from t2tflow._spec.hparams import joined
from t2tflow.errors import InputError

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
