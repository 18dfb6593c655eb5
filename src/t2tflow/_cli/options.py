"""Command-line options, made from a model of parameters."""

import argparse
import re
from collections.abc import Container
from typing import Any

from pydantic.fields import FieldInfo

from t2tflow._cli.short_help import lead_with
from t2tflow._params.base import kinds_of, option_for
from t2tflow._params.layers import merge_values
from t2tflow._params.topics import leading, topics_of
from t2tflow._spec.recipe import FILES
from t2tflow.params import Params, SweepParams


class _Merge(argparse.Action):
    """Merges an option that is given again with its earlier value, as files of settings are."""

    def __call__(self, _parser: Any, namespace: Any, value: Any, _option: Any = None) -> None:
        before = vars(namespace).get(self.dest)
        setattr(namespace, self.dest, merge_values(Params, self.dest, before, value))


def as_options(text: str) -> str:
    """`text` with the names of parameters spelt as options."""
    names = "|".join(name for name in SweepParams.model_fields if "_" in name)
    return re.sub(rf"\b({names})\b", lambda match: option_for(match[0]), text)


def add_params(
    parser: argparse.ArgumentParser,
    model: type[Params] = Params,
    only: Container[str] | None = None,
    shown: Container[str] | None = None,
) -> None:
    """With neither `only` nor `shown`, the help is by topic, and leads with the main options."""
    is_whole, topics = only is None and shown is None, topics_of(model)
    groups = {t: parser.add_argument_group(t) for t in dict.fromkeys(topics.values()) if is_whole}
    for name, field in model.model_fields.items():
        if only is not None and name not in only:
            continue
        group = groups.get(topics[name], parser)
        kinds = kinds_of(field)
        how: dict[str, Any] = {
            "metavar": "N" if kinds & {int, float} else name.split("_")[-1].upper()
        }
        if bool in kinds:
            how = {"action": "store_true"}
        elif name == "train_weights":
            how = {"action": "extend", "nargs": "+", "metavar": "W"}
        elif name in FILES:
            how |= {"action": "extend", "nargs": "+", "metavar": "PATH"}
        elif kinds & {list, dict}:
            how |= {"action": "append"} | ({"metavar": "FILE"} if name == "config" else {})
        elif name == "mlflow":
            how["metavar"] = "URI"
        elif name.endswith("hparams"):
            how = {"action": _Merge, "metavar": "NAME=VALUE,…"}
        text = meaning(field) if shown is None or name in shown else argparse.SUPPRESS
        group.add_argument(option_for(name), default=argparse.SUPPRESS, help=text, **how)
    if is_whole:
        lead_with(parser, leading(model), set(model.model_fields))


def meaning(field: FieldInfo) -> str:
    has_default = field.default is not None and field.default is not False
    return as_options(field.description or "") + f" The default is {field.default}." * has_default
