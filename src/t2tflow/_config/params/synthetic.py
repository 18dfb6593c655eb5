"""The parameters of the flows that make synthetic pairs: back-translation and distillation."""

from t2tflow._config.params.base import ParamGroup, PathParam, PathsParam


class BackTranslationOptions(ParamGroup):
    """The parameters that only back-translation has."""

    monolingual: PathsParam = None
    """Files of text in the language of the targets, with a sentence on each line."""


class DistillationOptions(ParamGroup):
    """The parameters that only distillation has."""

    teacher: PathParam | None = None
    """The translator to learn from: a run, an export or a serving directory."""
