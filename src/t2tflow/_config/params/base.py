"""The base class, field types and path handling that all groups of parameters share."""

import os
import posixpath
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from t2tflow._config.durations import format_duration, parse_duration
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._storage import PREFIXES, BucketPath, Location, parse_location
from t2tflow.errors import InputError


class _ParamsError(InputError, ValidationError):
    """A validation error that can be caught as an InputError or as pydantic's ValidationError.

    Its message refers to command-line options, and omits values that may be secret.
    """

    def __init__(self, *_details: object) -> None:
        """Ignore the arguments that pydantic passes. `cause` and `remedy` are set afterwards."""

    def __repr__(self) -> str:
        return f"InputError({str(self)!r})"

    def __reduce__(self) -> tuple[type[InputError], tuple[str, str]]:
        return InputError, (self.cause, self.remedy)


@contextmanager
def _as_input_error(model: type[BaseModel]) -> Iterator[None]:
    """Re-raise a ValidationError of `model` in the block as a `_ParamsError`."""
    try:
        yield
    except ValidationError as error:
        details: Any = error.errors()
        params_error = _ParamsError.from_exception_data(error.title, details)
        explained = _explain_validation_error(error, model)
        params_error.cause = explained.cause
        params_error.remedy = explained.remedy
        raise params_error from None


def _explain_validation_error(error: ValidationError, model: type[BaseModel]) -> InputError:
    """Return an InputError with one line for each invalid option in `error`."""
    problems = []
    for item in error.errors():
        name = str(item["loc"][0]) if item["loc"] else ""
        if item["type"] == "extra_forbidden" and len(item["loc"]) == 1:
            return unknown_name_error("parameter", name, model.model_fields)
        reason = item["msg"].removeprefix("Value error, ").rstrip(".") + "."
        # An environment variable's value may be a secret, and so may part of MLflow's address.
        values = item["input"] if isinstance(item["input"], list) else [item["input"]]
        shown = "" if name in ("env", "mlflow") else "".join(f" {value!r}" for value in values)
        problems.append(f"{option_for(name)}{shown}: {reason}" if name else reason)
    return InputError("\n".join(problems))


class ParamGroup(BaseModel):
    """An immutable group of parameters, whose validation errors are InputErrors.

    The attribute docstrings of a subclass are the help of its command-line options.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the values in `update`. Unlike pydantic's method, validate them."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | dict(update)) if update else super().model_copy(deep=deep)

    # Hidden from type checkers, which take the signature from the fields.
    if not TYPE_CHECKING:

        def __init__(self, /, **values):
            with _as_input_error(type(self)):
                super().__init__(**values)

        # Without this mark, pydantic would route all validation through the custom `__init__`.
        __init__.__pydantic_base_init__ = True

        @classmethod
        def model_validate(cls, *values, **options):
            with _as_input_error(cls):
                return super().model_validate(*values, **options)

        @classmethod
        def model_validate_json(cls, *values, **options):
            with _as_input_error(cls):
                return super().model_validate_json(*values, **options)


def option_for(parameter: str) -> str:
    """Return the command-line option for a parameter, such as --data-dir for data_dir."""
    return "--" + parameter.replace("_", "-")


def _validate_name(value: object) -> object:
    """Return `value`, or raise ValueError if it is a blank or unprintable string."""
    if isinstance(value, str) and not value.strip():
        raise ValueError("it is empty")
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("it holds a character that cannot be printed")
    return value


def _validate_path(value: object) -> object:
    """Return a path as text, or raise ValueError unless it is local or in a supported bucket."""
    value = _validate_name(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if isinstance(value, str) and not value.startswith(PREFIXES):
        # `pathlib.Path` turns gs:// into gs:/.
        prefix = value[:3].lower() + "//"
        if prefix in PREFIXES:
            raise ValueError(f"write a bucket's address as text, starting with {prefix}")
        if "://" in value:
            raise ValueError(
                "only local paths, gs:// and s3:// are supported; copy the files to one"
            )
    return value


def _validate_paths(value: object) -> object:
    """Validate one path or several. A list of one becomes that path, and an empty list None."""
    if not isinstance(value, list | tuple):
        return _validate_path(value)
    paths = [_validate_path(item) for item in value]
    if len(paths) == 1:
        return paths[0]
    return paths or None


def _normalize_duration(value: object) -> str:
    """Return a length of time in its usual form, such as 1h30m, or raise ValueError."""
    return format_duration(parse_duration(str(value)))


def _wrap_string_in_list(value: object) -> object:
    """Return a string as a list of one item, and any other value unchanged."""
    return [value] if isinstance(value, str) else value


def _parse_pairs(value: object) -> object:
    """Convert NAME=VALUE, or a list of such strings, to a dict. Leave other values unchanged."""
    items = _wrap_string_in_list(value)
    if not isinstance(items, list):
        return value
    if not all(isinstance(item, str) and "=" in item for item in items):
        raise ValueError("write each as NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def resolve_relative_path(folder: Location, path: str) -> str:
    """Return `path` resolved against `folder`, unless it is blank, absolute or a URL.

    A path that starts with ~ is also left as it is, since a worker may have another home directory.
    """
    if not path.strip() or path.startswith(("/", "~", *PREFIXES)) or re.match(r"\w\w+:/", path):
        return path
    if isinstance(folder, BucketPath):
        return str(folder.with_key(posixpath.normpath(f"/{folder.key}/{path}").lstrip("/")))
    return str(parse_location(folder / path))


def _resolve_if_folder(folder: Location, text: str) -> str:
    """Resolve `text` against `folder` if it is a relative folder, and not a model's name."""
    path = resolve_relative_path(folder, text)
    if text.startswith(".") or (path != text and parse_location(path).is_dir()):
        return path
    return text


@dataclass(frozen=True)
class HoldsPath:
    """Marks a type whose text is or contains a path, which may be relative to a settings file."""

    resolve: Callable[[Location, str], str] = resolve_relative_path
    """Resolves the path in a value against a folder, and returns the new value."""


_IS_PATH = HoldsPath()
Name = Annotated[str, BeforeValidator(_validate_name)]
Duration = Annotated[str, BeforeValidator(_normalize_duration)]
PathParam = Annotated[str, BeforeValidator(_validate_path), _IS_PATH]
PathsParam = Annotated[str | list[str] | None, BeforeValidator(_validate_paths), _IS_PATH]
NameOrFolder = Annotated[str, BeforeValidator(_validate_path), HoldsPath(_resolve_if_folder)]
OneOrMore = BeforeValidator(_wrap_string_in_list)
Pairs = Annotated[dict[str, str], BeforeValidator(_parse_pairs)]


def as_list(given: str | list[str] | None) -> list[str]:
    """Return a parameter that takes one string or several as a list, which is empty for None."""
    return [given] if isinstance(given, str) else given or []


def field_types(field: FieldInfo) -> set[object]:
    """Return the types that a field accepts, such as `int` or `list`, without type arguments."""

    def base_types(annotation: object) -> set[object]:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated:
            return base_types(parts[0])
        if origin in (typing.Union, types.UnionType):
            return set().union(*map(base_types, parts))
        return {origin or annotation}

    return base_types(field.annotation)


def walk_annotation(annotation: object) -> Iterator[object]:
    """Yield a type annotation and, recursively, all its type arguments and metadata."""
    yield annotation
    for part in typing.get_args(annotation):
        yield from walk_annotation(part)


def path_marker(field: FieldInfo) -> HoldsPath | None:
    """Return the `HoldsPath` marker of a field, or None if the field holds no path."""
    parts = (*field.metadata, *walk_annotation(field.annotation))
    return next((part for part in parts if isinstance(part, HoldsPath)), None)


def resolve_field_paths(folder: Location, field: FieldInfo, value: Any) -> Any:
    """Return the `value` of `field` with its relative paths resolved against `folder`."""
    if isinstance(value, list):
        return [resolve_field_paths(folder, field, item) for item in value]
    marker = path_marker(field)
    return marker.resolve(folder, value) if marker and isinstance(value, str) else value


def non_default_values(group: ParamGroup) -> dict[str, Any]:
    """Return the parameters that differ from their defaults, as JSON values.

    Relative paths are resolved, so that the result means the same in any working directory.
    """
    fields = type(group).model_fields
    cwd = parse_location(".")
    values = group.model_dump(mode="json", exclude_defaults=True)
    return {name: resolve_field_paths(cwd, fields[name], value) for name, value in values.items()}


def path_parameters(group: ParamGroup) -> dict[str, list[str]]:
    """Map each parameter that is set, and that consists only of paths, to those paths."""
    fields = type(group).model_fields
    return {k: as_list(value) for k, value in group if value and path_marker(fields[k]) == _IS_PATH}
