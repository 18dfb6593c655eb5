"""The parameters of the flows that make many runs: sweeps and retraining."""

import re
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from t2tflow._config.hparams import split_at_commas
from t2tflow._config.metrics import metric_name
from t2tflow._config.outputs import METRICS_BY_OUTPUT, Output
from t2tflow._config.params.base import Name, OneOrMore, ParamGroup, PathParam, PathsParam
from t2tflow._config.search_space import parse_grid, parse_search

# These metrics are averaged over batches, so their values depend on the batch size.
BATCH_AVERAGED_METRICS = re.compile(r"loss|approx_bleu_score|rouge_.*")
# t2tflow computes these metrics itself, so a problem does not list them.
OWN_METRICS: dict[Output, set[str]] = {
    "text": {*METRICS_BY_OUTPUT["text"], "bits_per_character"},
    "label": {"macro_f1", "calibration_error"},
    "labels": {"micro_f1", "macro_f1", "calibration_error"},
    "vector": {*METRICS_BY_OUTPUT["vector"]},
}
ALL_OWN_METRICS = set[str]().union(*OWN_METRICS.values())
# These metrics need decoded predictions, which T2T's evaluation does not compute.
DECODED_METRICS = ALL_OWN_METRICS - {"bits_per_character"}


class RetentionParams(ParamGroup):
    """How many runs a retraining history keeps."""

    keep_runs: int | None = Field(default=None, ge=1)
    """Keep only this many runs and the served one, with their shards. By default all are kept."""


class RetrainingOptions(RetentionParams):
    """The parameters that only retraining has."""

    warm_start: bool = False
    """Start each retraining from the served model, or else from the last successful run."""
    index_dir: PathParam | None = None
    """Keep a search index of collection here, made with the served model or else the newest."""
    collection: PathsParam = None
    """For index_dir: files with the texts to be found, one in each line or row."""
    collection_column: Name | None = None
    """The column of collection. By default it is that of the documents in train_data."""

    @model_validator(mode="after")
    def _check_index_options(self) -> Self:
        """Require both the collection and the index's directory, if either is given."""
        if bool(self.index_dir) != bool(self.collection):
            raise ValueError("--index-dir and --collection go together. Give both.")
        if self.collection_column and not self.collection:
            raise ValueError("--collection-column applies to --collection. Give that too.")
        return self


class SweepOptions(ParamGroup):
    """The parameters that define a sweep's trials and rank them."""

    hparams_sets: str | list[str] | None = None
    """The hparams sets to compare, as A,B,C. The default is hparams_set alone."""
    grid: Annotated[list[str], OneOrMore] | None = None
    """Values to try with each set, as NAME=VALUE,VALUE: of an hparam, vocab_size or seed."""
    search: Annotated[list[str], OneOrMore] | None = None
    """A range to draw from, as NAME=LOW:HIGH[:log]. Whole bounds give whole values."""
    hparams_range: Name | None = None
    """A registered ranged hparams function to draw from."""
    samples: int | None = Field(default=None, ge=1, le=1000)
    """How many times to draw from the ranges. The default is 8, or what fits in time_budget."""
    max_parallel: int = Field(default=2, ge=1, le=64)
    """The maximum number of trials to run at a time."""
    rank_by: Name | None = None
    """The metric that ranks the trials. The default suits them. Your own: min:NAME or max:NAME."""
    no_halving: bool = False
    """Train every trial to train_steps, without successive halving."""
    retry_failed: bool = False
    """Retry the trials that failed in an earlier invocation."""
    periodic: bool = False
    """For schedules: new data or settings get a new sweep, in a directory under output_dir."""

    @field_validator("hparams_sets")
    @classmethod
    def _split_hparams_sets(cls, given: str | list[str] | None) -> list[str] | None:
        """Return the names of the hparams sets as a list without duplicates."""
        if given is None:
            return None
        names = split_at_commas(given if isinstance(given, str) else ",".join(given))
        if not names or not all(re.fullmatch(r"\w[\w.-]*", name) for name in names):
            raise ValueError("write the names of registered sets, as A,B,C")
        return list(dict.fromkeys(names))

    @field_validator("grid")
    @classmethod
    def _validate_grid(cls, axes: list[str] | None) -> list[str] | None:
        """Check that each axis of the grid is NAME=VALUE,VALUE, and that no name is repeated."""
        parse_grid(axes or ())
        return axes

    @field_validator("search")
    @classmethod
    def _validate_search(cls, ranges: list[str] | None) -> list[str] | None:
        """Check that each range is NAME=LOW:HIGH[:log], and that no name is repeated."""
        parse_search(ranges or ())
        return ranges

    @field_validator("rank_by")
    @classmethod
    def _validate_rank_by(cls, metric: str | None) -> str | None:
        """Reject a metric that depends on the batch size, which may differ between trials."""
        if metric and BATCH_AVERAGED_METRICS.fullmatch(metric_name(metric)):
            raise ValueError(
                "it depends on batch_size, so it cannot rank trials. Use neg_log_perplexity, "
                "accuracy or bleu"
            )
        return metric
