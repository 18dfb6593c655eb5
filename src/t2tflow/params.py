"""The parameters of every flow. The command line's options are made from these models too."""

from typing import Self

from pydantic import model_validator

from t2tflow._config.backends import BACKENDS
from t2tflow._config.metrics import metric_name
from t2tflow._config.params.core import Core
from t2tflow._config.params.kubernetes import Kubernetes, Toleration, Volume
from t2tflow._config.params.serving import Serving, Tracking
from t2tflow._config.params.settings_files import FromFiles
from t2tflow._config.params.sweep import DECODED_METRICS, Retraining, Series, Sweeping

__all__ = ["Params", "RetrainParams", "SweepParams", "Toleration", "Volume"]


class Params(Kubernetes, Tracking, Serving, Core, FromFiles):
    """What to train, where and for how long.

    A parameter that is left as None takes the value that the output directory has on record, and
    otherwise the default in its description.
    """

    @model_validator(mode="after")
    def _fits_the_back_end(self) -> Self:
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
    def _has_what_it_needs(self) -> Self:
        if self.serving_dir and self.no_export:
            raise ValueError("--serving-dir needs an export. Leave out it or --no-export.")
        for option, is_given in (
            ("--gate-floor", self.gate_floor is not None),
            ("--gate-allow-lost", self.gate_allow_lost),
            ("--gate-new-test", self.gate_new_test),
            ("--keep-versions", self.keep_versions),
            ("--trust-code", self.trust_code),
        ):
            if is_given and not self.serving_dir:
                raise ValueError(f"{option} applies to the gate. Give --serving-dir.")
        if (self.tensorboard_port or self.tensorboard_linger) and not self.tensorboard:
            raise ValueError("--tensorboard-port and --tensorboard-linger need --tensorboard.")
        return self


class RetrainParams(Retraining, Params):
    """Those of a run. `output_dir` holds one directory for each state of the data and settings."""


class SweepParams(Series, Sweeping, Params):
    """Those of a run, which all trials share, and what sets the trials apart."""

    @model_validator(mode="after")
    def _describes_trials(self) -> Self:
        if self.hparams_sets and self.hparams_set:
            raise ValueError("--hparams-sets takes the place of --hparams-set. Give one of them.")
        if bool(self.hparams_range) != bool(self.samples):
            raise ValueError("--hparams-range and --samples go together. Give both.")
        if not (self.hparams_sets or self.grid or self.hparams_range):
            raise ValueError("There is nothing to sweep. Give --hparams-sets, --grid or a range.")
        if self.keep_runs and not self.periodic:
            raise ValueError("--keep-runs applies to the sweeps of a schedule. Add --periodic.")
        if metric_name(self.rank_by) in DECODED_METRICS and self.no_bleu:
            raise ValueError(f"--rank-by {self.rank_by} needs decoding. Leave out --no-bleu.")
        return self
