"""Checks what a caller gives beside the input: a side, or the values of extra input features."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from t2tflow._config.outputs import PairSide
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._inference.engines.base import MAX_TOKENS
from t2tflow._records.exports import InputFeature, Interface
from t2tflow.errors import InputError

_VALIDATORS: dict[str, TypeAdapter[Any]] = {
    "int64": TypeAdapter(list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]),
    "float32": TypeAdapter(list[FiniteFloat]),
    "string": TypeAdapter(list[bytes]),
}


def check_side(interface: Interface, side: PairSide) -> None:
    """Raise `InputError` if `side` is none, or if the model would wrongly ignore it."""
    if side not in get_args(PairSide):
        raise InputError(f"There is no side {side!r:.80}.", "Give query or document.")
    if side == "document" and not interface.gives_vectors:
        raise InputError("Only a model that gives vectors has a side.", "Leave it out.")
    if side == "document" and interface.features and not interface.retrieval:
        raise InputError(
            "This model has no sides, and would embed a document as it does a query.",
            f"Select its encoder with one of its features: {', '.join(interface.features)}.",
        )


def parse_features(interface: Interface, given: Mapping[str, object]) -> dict[str, Sequence[Any]]:
    """Return the values of each given feature, as a `tf.Example` holds them."""
    for name in given.keys() - interface.features.keys():
        remedy = "The model takes no features, so leave it out."
        if interface.features:
            remedy = f"The model takes {', '.join(interface.features)}."
        raise unknown_name_error("feature", str(name)[:100], interface.features, remedy)
    return {name: _parse_values(name, interface.features[name], given[name]) for name in given}


def _parse_values(name: str, feature: InputFeature, given: object) -> Sequence[Any]:
    """Return one value or several as a list. Numbers may be given as text, with commas between."""
    if isinstance(given, str) and feature.dtype != "string":
        given = given.split(",", MAX_TOKENS)
    if isinstance(given, np.ndarray | np.generic):
        given = given.ravel().tolist()
    try:
        values: list[Any] = _VALIDATORS[feature.dtype].validate_python(
            given if isinstance(given, list | tuple) else [given]
        )
    except ValidationError:
        values = []
    if not 0 < len(values) <= MAX_TOKENS or feature.count not in (None, len(values)):
        kind = {"int64": "whole number", "float32": "number", "string": "text"}[feature.dtype]
        wanted = (
            f"one {kind}"
            if feature.count == 1
            else f"{feature.count or f'1 to {MAX_TOKENS:,}'} {kind}s"
        )
        raise InputError(f"The value of the feature {name} does not fit.", f"Give {wanted}.")
    return values
