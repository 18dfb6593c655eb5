"""The parameters that every run has: its model, directories, length and cluster."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from t2tflow._config.backends import BACKENDS, BackendName
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import (
    Duration,
    HoldsPath,
    Name,
    OneOrMore,
    ParamGroup,
    PathParam,
    option_for,
)
from t2tflow._config.params.user_data import UserDataParams

_BACKEND_CHOICES = ", ".join(f"{name} ({entry.runs_on})" for name, entry in BACKENDS.items())


class _ModelParams(ParamGroup):
    """The parameters that choose the problem and the model."""

    problem: Name | None = None
    """A registered T2T problem. Give this or train_data."""
    model: Name | None = None
    """A registered T2T model. For your own data, the task has a default."""
    hparams_set: Name | None = None
    """A registered hparams set. For your own data, the task has a default."""
    hparams: str | None = None
    """Overrides for the hparams set, as name=value,name=value."""
    init_from: PathParam | None = None
    """A run, export, serving directory or T2T checkpoint whose model and weights to start from."""
    freeze: Annotated[list[Name], OneOrMore] | None = None
    """Do not train variables whose names contain this pattern, such as encoder or layer_0/*/ffn."""
    t2t_usr_dir: PathParam | None = None
    """A Python package that registers your own problems, models and hparams sets."""
    seed: int | None = Field(default=None, ge=0, lt=2**31)
    """The random seed for the initial weights and dropout. By default each run differs."""
    deterministic: bool | None = None
    """Train to identical weights each time on this machine. Needs a single local trainer."""
    decode_hparams: str | None = None
    """Overrides for T2T's decoding settings, such as beam_size=4,alpha=0.6."""
    t2t_flag: Annotated[list[str], HoldsPath(t2t_flags.resolve_flag_path)] | None = None
    """Other flags of t2t-trainer, each as NAME=VALUE."""


class CoreParams(UserDataParams, _ModelParams):
    """The parameters of datagen, training, evaluation and export."""

    data_dir: PathParam | None = None
    """The directory for shards and vocabularies, which a new run needs. Runs may share one."""
    output_dir: PathParam | None = None
    """The directory for one run's checkpoints, logs, records and exports: a path, gs:// or s3://."""
    tmp_dir: PathParam | None = None
    """Where a problem looks for its downloads. The default is tmp in data_dir."""

    train_steps: int | None = Field(default=None, ge=1, lt=2**62)
    """The step to train up to, earlier steps included. The default is 1000, or fits your data."""
    time_budget: Duration | None = None
    """Make the best model that fits in this time, all stages included: 90s, 20m or 2h."""
    eval_steps: int | None = Field(default=None, ge=1, lt=2**31)
    """The maximum number of batches to evaluate on. The default is 100."""
    checkpoint_steps: int | None = Field(default=None, ge=1)
    """The number of steps between checkpoints. The default is 1000."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds after which the run saves a checkpoint and fails. By default there is no limit."""

    backend: BackendName = Field(
        default="local", description=f"Where the stages run: {_BACKEND_CHOICES}."
    )
    datagen_workers: int = Field(default=1, ge=1, le=256)
    """Processes or pods that share datagen, for a large corpus or multiprocess_generate."""
    num_masters: int = Field(default=1, ge=0, le=1)
    """The number of masters: 1, or 0 to make worker 0 the leader."""
    num_workers: int = Field(default=0, ge=0, le=256)
    """The number of trainers in addition to the master."""
    num_ps: int = Field(default=0, ge=0, le=256)
    """Parameter servers. Two or more trainers get one if this is 0, unless with all_reduce."""
    worker_gpu: int = Field(default=0, ge=0)
    """GPUs for each trainer."""
    ps_gpu: int = Field(default=0, ge=0)
    """GPUs for each parameter server."""
    sync: bool = False
    """Train synchronously, with one batch from every trainer per step. Differs from T2T's flag."""
    all_reduce: bool = False
    """Like sync, but the trainers sum their gradients directly, with no parameter server."""
    accumulate: int | None = Field(default=None, ge=1, le=4096)
    """The number of batches whose gradients a trainer accumulates per step. The default is 1."""
    stagger: float = Field(default=0, ge=0, le=3600)
    """Seconds between the starts of the trainers."""
    servers: str | None = None
    """Already running worker servers, as grpc://host:port,grpc://host:port. Needs num_ps."""
    allow_open_ports: bool = False
    """Listen on every interface if a replica cannot be restricted to its own address."""

    startup_timeout: float = Field(default=300, gt=0, le=86400)
    """Seconds that a replica may take to start, and to finish one batch."""
    freeze_timeout: float = Field(default=60, ge=5, le=86400)
    """Seconds of silence after which a replica counts as frozen and is replaced."""
    max_restarts: int = Field(default=3, ge=0)
    """How many times each replica may crash and be restarted. Evictions do not count."""

    evaluator: bool = False
    """Score checkpoints during training, as they are written."""
    best_metric: str | None = None
    """The metric that ranks checkpoints: loss by default. Your own: min:NAME or max:NAME."""
    early_stopping_patience: int | None = Field(default=None, ge=1)
    """Stop once this many checkpoints in a row are no better than the best. Needs evaluator."""
    export_checkpoint: Literal["last", "best", "average"] | None = None
    """What to evaluate and export. The default is best for your own data, and otherwise last."""
    average_last: int | None = Field(default=None, ge=2)
    """How many of the latest checkpoints to average. The default is 5."""
    quantize: Literal["int8", "none"] | None = None
    """int8 shrinks a transformer's CTranslate2 model. By default as in the run's last export."""

    no_tuning: bool = False
    """Run T2T's own computations and TensorFlow's defaults, in place of the faster equivalents."""
    mixed_precision: bool = False
    """Train with 16-bit floats where that is safe. Needs worker_gpu."""
    xla: bool = False
    """Compile the training graph with XLA. This helps on a GPU, with few distinct batch shapes."""

    restart: bool = False
    """Move the run in output_dir aside and start again."""
    no_export: bool = False
    """End the pipeline after evaluation."""
    no_bleu: bool = False
    """Evaluate without decoding: no BLEU, per-class scores or sample predictions."""

    @field_validator("t2t_flag")
    @classmethod
    def _validate_t2t_flags(cls, flags: list[str] | None, info: ValidationInfo) -> list[str] | None:
        """Reject a T2T flag that is malformed, unsupported, or replaced by an option of t2tflow."""
        for flag in flags or []:
            name, equals, _ = flag.lstrip("-").partition("=")
            if not equals:
                raise ValueError(f"{flag!r} is not of the form NAME=VALUE")
            may_be_users = info.data.get("t2t_usr_dir") and name not in t2t_flags.FLAGS_WITH_OPTIONS
            if name in cls.model_fields and not may_be_users:
                raise ValueError(f"{name} is an option of its own. Use {option_for(name)}.")
            if advice := t2t_flags.replacement_advice(name):
                raise ValueError(f"{name} cannot be passed on. {advice}")
        return flags

    @model_validator(mode="after")
    def _check_single_data_source(self) -> Self:
        """Reject --problem together with any option for user data."""
        given = [name for name in UserDataParams.model_fields if getattr(self, name) is not None]
        if self.problem and given:
            raise ValueError(
                f"--problem brings its own data. Leave out either it or {option_for(given[0])}."
            )
        return self

    @model_validator(mode="after")
    def _check_option_combinations(self) -> Self:
        """Reject cluster and evaluator options that conflict, or that lack an option they need."""
        if not self.num_masters + self.num_workers and not self.servers:
            raise ValueError("--num-masters is 0 and so is --num-workers. There is no trainer.")
        if self.servers and self.all_reduce:
            raise ValueError("--all-reduce starts its own servers. Use --sync with --servers.")
        if self.servers and not self.num_ps:
            raise ValueError("--servers needs --num-ps: how many parameter servers they have.")
        if self.servers and self.num_workers:
            raise ValueError("--servers starts one trainer per server. Leave out --num-workers.")
        if self.all_reduce and (self.num_ps or self.ps_gpu):
            raise ValueError(
                "--all-reduce has no parameter server. Leave out --num-ps and --ps-gpu."
            )
        if self.mixed_precision and not self.worker_gpu:
            raise ValueError("--mixed-precision works only on a GPU. Give --worker-gpu.")
        if self.early_stopping_patience and not self.evaluator:
            raise ValueError("--early-stopping-patience needs scores. Add --evaluator.")
        if self.best_metric and not self.evaluator and self.export_checkpoint != "best":
            raise ValueError("--best-metric ranks the evaluator's scores. Add --evaluator.")
        if self.average_last and self.export_checkpoint != "average":
            raise ValueError("--average-last needs --export-checkpoint average.")
        return self


# The parameters that a recipe has under the same name.
RECIPE_PARAMETERS = (
    "problem",
    "model",
    "hparams_set",
    "hparams",
    "freeze",
    "seed",
    "deterministic",
    "decode_hparams",
    "train_steps",
    "time_budget",
    "accumulate",
    "eval_steps",
    "checkpoint_steps",
    "best_metric",
    "export_checkpoint",
    "average_last",
)
# These are stored too, but hold for one invocation.
SWITCHES = ("no_tuning", "mixed_precision", "xla", "no_bleu")
# The parameters whose values a run stores, and later invocations inherit.
STORED_PARAMETERS = (
    *RECIPE_PARAMETERS,
    *UserDataParams.model_fields,
    "init_from",
    "t2t_usr_dir",
    "t2t_flag",
    "data_dir",
    "tmp_dir",
)
