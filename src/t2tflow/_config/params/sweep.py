"""The parameters of flows that make many runs."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from t2tflow._config.hparams import split_at_commas
from t2tflow._config.metrics import metric_name
from t2tflow._config.params.base import Group, Name, OneOrMore

MEANS_OF_BATCHES = re.compile(r"loss|approx_bleu_score|rouge_.*")
# These need the model's answers, which T2T's evaluation does not compute.
DECODED_METRICS = ("bleu", "chrf", "macro_f1", "calibration_error")


class Series(Group):
    keep_runs: int | None = Field(default=None, ge=1)
    """Keep only this many runs and the one being served, with their shards. By default all stay."""


class Retraining(Series):
    warm_start: bool = False
    """Start each turn from the model that is being served, or else from the last good run."""


class Sweeping(Group):
    hparams_sets: str | list[str] | None = None
    """The hparams sets to compare, as A,B,C. The default is hparams_set alone."""
    grid: Annotated[list[str], OneOrMore] | None = None
    """Values to cross each set with, each as NAME=VALUE,VALUE."""
    hparams_range: Name | None = None
    """A registered ranged hparams function to draw values from. Needs samples."""
    samples: int | None = Field(default=None, ge=1, le=1000)
    """How many draws from hparams_range to cross each set with."""
    max_parallel: int = Field(default=2, ge=1, le=64)
    """The most trials to run at a time."""
    rank_by: Name = "neg_log_perplexity"
    """The metric that ranks the trials, on all evaluation data. Your own: min:NAME or max:NAME."""
    no_halving: bool = False
    """Train every trial to train_steps."""
    retry_failed: bool = False
    """Try again the trials that failed in an earlier invocation."""
    periodic: bool = False
    """For schedules: new data or settings get a new sweep, in a directory under output_dir."""

    @field_validator("hparams_sets")
    @classmethod
    def _names(cls, given: str | list[str] | None) -> list[str] | None:
        if given is None:
            return None
        names = split_at_commas(given if isinstance(given, str) else ",".join(given))
        if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise ValueError("write the names of registered sets, as A,B,C")
        return list(dict.fromkeys(names))

    @field_validator("grid")
    @classmethod
    def _axes(cls, axes: list[str] | None) -> list[str] | None:
        names = []
        for name, _, values in (axis.partition("=") for axis in axes or ()):
            if not name.strip().isidentifier() or not split_at_commas(values) or "=" in values:
                raise ValueError("write NAME=VALUE,VALUE, and give it again for another hparam")
            names.append(name.strip())
        if len(set(names)) < len(names):
            raise ValueError("give each hparam once, with all its values")
        return axes

    @field_validator("rank_by")
    @classmethod
    def _is_comparable(cls, metric: str) -> str:
        if MEANS_OF_BATCHES.fullmatch(metric_name(metric)):
            raise ValueError(
                "it moves with batch_size, so it cannot rank trials. Use neg_log_perplexity, "
                "accuracy or bleu"
            )
        return metric
