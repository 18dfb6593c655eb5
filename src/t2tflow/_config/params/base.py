"""What all groups of parameters share."""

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

from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._storage import PREFIXES, BucketPath, Location, locate
from t2tflow.errors import InputError


class _ParamsError(InputError, ValidationError):
    """Either kind catches it. Its text speaks of options, and leaves out what may be secret."""

    def __init__(self, *_details: object) -> None:
        """Pydantic makes it from its own details, and `cause` and `remedy` are set afterwards."""

    def __repr__(self) -> str:
        return f"InputError({str(self)!r})"

    def __reduce__(self) -> tuple[type[InputError], tuple[str, str]]:
        return InputError, (self.cause, self.remedy)


@contextmanager
def _as_input_error(model: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        details: Any = error.errors()
        both, plain = _ParamsError.from_exception_data(error.title, details), _explain(error, model)
        both.cause, both.remedy = plain.cause, plain.remedy
        raise both from None


def _explain(error: ValidationError, model: type[BaseModel]) -> InputError:
    problems = []
    for item in error.errors():
        name = str(item["loc"][0]) if item["loc"] else ""
        if item["type"] == "extra_forbidden" and len(item["loc"]) == 1:
            return unknown_name("parameter", name, model.model_fields)
        reason = item["msg"].removeprefix("Value error, ").rstrip(".") + "."
        # A variable's value may be a secret, and so may part of an address.
        shown = "" if name in ("env", "mlflow") else f" {item['input']!r}"
        problems.append(f"{option_for(name)}{shown}: {reason}" if name else reason)
    return InputError("\n".join(problems))


class Group(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's, it checks the changes."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | dict(update)) if update else super().model_copy(deep=deep)

    # Hidden from type checkers, which take the signature from the fields.
    if not TYPE_CHECKING:

        def __init__(self, /, **values):
            with _as_input_error(type(self)):
                super().__init__(**values)

        # Validation is not to go through it, as it would with a model's own.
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
    return "--" + parameter.replace("_", "-")


def _names_something(value: object) -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("it is empty")
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("it holds a character that cannot be printed")
    return value


def _is_a_place(value: object) -> object:
    value = _names_something(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if isinstance(value, str) and not value.startswith(PREFIXES):
        # `pathlib.Path` makes gs:/ of gs://.
        if (start := value[:3].lower() + "//") in PREFIXES:
            raise ValueError(f"write a bucket's address as text, starting with {start}")
        if "://" in value:
            raise ValueError(
                "only local paths, gs:// and s3:// are supported; copy the files to one"
            )
    return value


def _are_places(value: object) -> object:
    if not isinstance(value, list | tuple):
        return _is_a_place(value)
    places = list(map(_is_a_place, value))
    return places[0] if len(places) == 1 else places or None


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_mapping(value: object) -> object:
    """A mapping may be given as NAME=VALUE, or as a list of those."""
    items = _listed(value)
    if not isinstance(items, list):
        return value
    if not all(isinstance(item, str) and "=" in item for item in items):
        raise ValueError("write each as NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def path_from(folder: Location, path: str) -> str:
    """A path from the home directory stays, since a worker may have another."""
    if not path.strip() or path.startswith(("/", "~", *PREFIXES)) or re.match(r"\w\w+:/", path):
        return path
    if isinstance(folder, BucketPath):
        return str(folder.with_key(posixpath.normpath(f"/{folder.key}/{path}").lstrip("/")))
    return str(locate(folder / path))


def _folder_or_name(folder: Location, text: str) -> str:
    path = path_from(folder, text)
    return path if text.startswith(".") or (path != text and locate(path).is_dir()) else text


@dataclass(frozen=True)
class HoldsPath:
    """Marks a type whose text is or contains a path, which a file of settings may give relative."""

    anchor: Callable[[Location, str], str] = path_from


_IS_PATH = HoldsPath()
Name = Annotated[str, BeforeValidator(_names_something)]
Place = Annotated[str, BeforeValidator(_is_a_place), _IS_PATH]
Places = Annotated[str | list[str] | None, BeforeValidator(_are_places), _IS_PATH]
NameOrFolder = Annotated[str, BeforeValidator(_is_a_place), HoldsPath(_folder_or_name)]
OneOrMore = BeforeValidator(_listed)
Pairs = Annotated[dict[str, str], BeforeValidator(_as_mapping)]


def as_list(given: str | list[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else given or []


def kinds_of(field: FieldInfo) -> set[object]:
    """The plain types that a parameter may have, such as `int` or `list`."""

    def plain(annotation: object) -> set[object]:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is Annotated:
            return plain(parts[0])
        if origin in (typing.Union, types.UnionType):
            return set().union(*map(plain, parts))
        return {origin or annotation}

    return plain(field.annotation)


def parts_of(annotation: object) -> Iterator[object]:
    """All that an annotation is made of, however deep."""
    yield annotation
    for part in typing.get_args(annotation):
        yield from parts_of(part)


def path_mark(field: FieldInfo) -> HoldsPath | None:
    parts = (*field.metadata, *parts_of(field.annotation))
    return next((part for part in parts if isinstance(part, HoldsPath)), None)


def with_paths_from(folder: Location, field: FieldInfo, value: Any) -> Any:
    """A parameter's value, with its relative paths taken to start in `folder`."""
    if isinstance(value, list):
        return [with_paths_from(folder, field, item) for item in value]
    mark = path_mark(field)
    return mark.anchor(folder, value) if mark and isinstance(value, str) else value


def given_in(group: Group) -> dict[str, Any]:
    """The parameters that are not at their defaults, as JSON that holds in any directory."""
    fields, here = type(group).model_fields, locate(".")
    values = group.model_dump(mode="json", exclude_defaults=True)
    return {name: with_paths_from(here, fields[name], value) for name, value in values.items()}


def places_in(group: Group) -> dict[str, list[str]]:
    """The parameters that were given paths or addresses, and nothing else."""
    fields = type(group).model_fields
    return {k: as_list(value) for k, value in group if value and path_mark(fields[k]) == _IS_PATH}
