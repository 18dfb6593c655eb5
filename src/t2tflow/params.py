"""The parameters of every flow.

The command line's options are generated from these models. The manual's page "Parameters" describes
every field.
"""

from typing import Self

from pydantic import model_validator

from t2tflow._config.backends import BACKENDS
from t2tflow._config.durations import parse_duration
from t2tflow._config.metrics import metric_name
from t2tflow._config.params.core import CoreParams
from t2tflow._config.params.kubernetes import KubernetesParams, Toleration, Volume
from t2tflow._config.params.serving import ServingParams, TrackingParams
from t2tflow._config.params.settings_files import SettingsFileParams
from t2tflow._config.params.sweep import (
    DECODED_METRICS,
    RetentionParams,
    RetrainingOptions,
    SweepOptions,
)
from t2tflow._config.params.synthetic import BackTranslationOptions, DistillationOptions
from t2tflow._config.search_space import parse_grid, parse_search

__all__ = [
    "BackTranslateParams",
    "DistillParams",
    "Params",
    "RetrainParams",
    "SweepParams",
    "Toleration",
    "Volume",
]

# Two trials have to start and be scored, and the winner has to be exported.
_MIN_SWEEP_SECONDS = 120


class Params(KubernetesParams, TrackingParams, ServingParams, CoreParams, SettingsFileParams):
    """The parameters of one run: what to train, where and for how long.

    A parameter that is left as None takes the value that is stored in the output directory, or else
    the default in its description. Instances are immutable: `model_copy(update=...)` returns a
    validated copy.

    Raises:
        InputError: A name is unknown, a value is invalid, or two values conflict. The error is also
            a pydantic `ValidationError`.

    Example:
        params = Params(train_data="reviews.csv", data_dir="data", output_dir="out")
        longer = params.model_copy(update={"train_steps": 5000})
    """

    @model_validator(mode="after")
    def _check_backend_options(self) -> Self:
        """For a back end that runs pods, require the images and reject `--servers`."""
        if not BACKENDS[self.backend].needs_image:
            return self
        if self.servers:
            raise ValueError("--servers works only with --backend local. Leave one of them out.")
        if not self.image:
            raise ValueError(
                f"--backend {self.backend} needs --image. `t2tflow image` builds and pushes one."
            )
        if (self.worker_gpu or self.ps_gpu) and not self.image_gpu:
            raise ValueError("Pods with GPUs need --image-gpu. `t2tflow image --gpu` builds one.")
        return self

    @model_validator(mode="after")
    def _check_dependent_options(self) -> Self:
        """Reject an option that was given without another option that it depends on."""
        if self.serving_dir and self.no_export:
            raise ValueError("--serving-dir needs an export. Leave out --no-export.")
        for option, is_given in (
            ("--gate-floor", self.gate_floor is not None),
            ("--gate-allow-lost", self.gate_allow_lost),
            ("--gate-new-test", self.gate_new_test),
            ("--keep-versions", self.keep_versions),
            ("--trust-code", self.trust_code and not isinstance(self, DistillationOptions)),
        ):
            if is_given and not self.serving_dir:
                raise ValueError(f"{option} applies to the gate. Give --serving-dir.")
        if (self.tensorboard_port or self.tensorboard_linger) and not self.tensorboard:
            raise ValueError("--tensorboard-port and --tensorboard-linger need --tensorboard.")
        return self


class RetrainParams(RetrainingOptions, Params):
    """The parameters of the `retrain` flow: those of a run, and the retraining options.

    `output_dir` holds one run directory for each state of the data and the settings.

    Example:
        RetrainParams(train_data="reviews.csv", data_dir="data", output_dir="runs", keep_runs=5)
    """


class SweepParams(RetentionParams, SweepOptions, Params):
    """The parameters of the `sweep` flow: those that all trials share, and the search space.

    Without `search`, `grid`, `hparams_sets` and `hparams_range`, the task chooses what to vary.

    Example:
        SweepParams(
            train_data="pairs.tsv",
            data_dir="data",
            output_dir="sweep",
            hparams_sets=["transformer_tiny", "transformer_small"],
        )
    """

    @model_validator(mode="after")
    def _check_sweep_options(self) -> Self:
        """Reject sweep options that conflict with each other."""
        if self.hparams_sets and self.hparams_set:
            raise ValueError("--hparams-sets takes the place of --hparams-set. Give one of them.")
        if (
            self.samples
            and (self.hparams_sets or self.grid)
            and not (self.hparams_range or self.search)
        ):
            raise ValueError("--samples are drawn from ranges. Give --search or --hparams-range.")
        if twice := parse_grid(self.grid or ()).keys() & parse_search(self.search or ()).keys():
            raise ValueError(f"{min(twice)} is in both --grid and --search. Give it in one.")
        if self.time_budget and self.deterministic:
            raise ValueError("--deterministic cannot keep a --time-budget. Leave one of them out.")
        if self.time_budget and parse_duration(self.time_budget) < _MIN_SWEEP_SECONDS:
            raise ValueError(f"A sweep needs a --time-budget of {_MIN_SWEEP_SECONDS}s or more.")
        if self.keep_runs and not self.periodic:
            raise ValueError("--keep-runs applies to the sweeps of a schedule. Add --periodic.")
        if metric_name(self.rank_by or "") in DECODED_METRICS and self.no_bleu:
            raise ValueError(f"--rank-by {self.rank_by} needs decoding. Leave out --no-bleu.")
        return self


class BackTranslateParams(BackTranslationOptions, Params):
    """The parameters of the `back_translate` flow: those of a run, and the monolingual text.

    Example:
        BackTranslateParams(
            train_data="pairs.tsv", monolingual="news.de", data_dir="data", output_dir="out"
        )
    """


class DistillParams(DistillationOptions, Params):
    """The parameters of the `distill` flow: the teacher, and those of the student's run.

    Without `train_data`, the student gets the data that the teacher was trained on.

    Example:
        DistillParams(teacher="out", output_dir="student")
    """


class _AllParams(
    DistillationOptions, BackTranslationOptions, RetrainingOptions, SweepOptions, Params
):
    """The parameters of all flows together, for the reference and for the names of options."""
