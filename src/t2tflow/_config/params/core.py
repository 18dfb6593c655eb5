"""The parameters that any run has."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from t2tflow._config.backends import BACKENDS, BackendName
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import Group, HoldsPath, Name, OneOrMore, Place, option_for
from t2tflow._config.params.user_data import OwnFiles

_PLACES = ", ".join(f"{name} ({entry.place})" for name, entry in BACKENDS.items())


class _What(Group):
    problem: Name | None = None
    """A registered T2T problem. Give this or train_data."""
    model: Name | None = None
    """A registered T2T model. For your own data, the task has a default."""
    hparams_set: Name | None = None
    """A registered hparams set. For your own data, the task has a default."""
    hparams: str | None = None
    """Changes to the hparams set, as name=value,name=value."""
    init_from: Place | None = None
    """A run, export, serving directory or T2T checkpoint to take the model and its weights from."""
    freeze: Annotated[list[Name], OneOrMore] | None = None
    """Leave the variables alone whose names hold this pattern, such as encoder or layer_0/*/ffn."""
    t2t_usr_dir: Place | None = None
    """A Python package that registers your own problems, models and hparams sets."""
    seed: int | None = Field(default=None, ge=0, lt=2**31)
    """Seeds the initial weights and dropout. By default each run differs."""
    deterministic: bool | None = None
    """Give the same weights each time on this machine. It needs one local trainer."""
    decode_hparams: str | None = None
    """Changes to T2T's decoding settings, such as beam_size=4,alpha=0.6."""
    t2t_flag: Annotated[list[str], HoldsPath(t2t_flags.anchor)] | None = None
    """Other flags of t2t-trainer, each as NAME=VALUE."""


class Core(OwnFiles, _What):
    data_dir: Place | None = None
    """The directory for shards and vocabularies: a path, gs:// or s3://. Runs may share one."""
    output_dir: Place | None = None
    """The directory for one run's checkpoints, logs, records and exports: a path, gs:// or s3://."""
    tmp_dir: Place | None = None
    """Where a problem looks for its downloads. The default is tmp in data_dir."""

    train_steps: int | None = Field(default=None, ge=1, lt=2**62)
    """The step to train up to, earlier steps included. The default is 1000, or fits your data."""
    eval_steps: int | None = Field(default=None, ge=1, lt=2**31)
    """The most batches to evaluate on. The default is 100."""
    checkpoint_steps: int | None = Field(default=None, ge=1)
    """The steps between checkpoints. The default is 1000."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds after which the run saves a checkpoint and fails. By default there is no limit."""

    backend: BackendName = Field(default="local", description=f"Where the stages run: {_PLACES}.")
    datagen_workers: int = Field(default=1, ge=1, le=256)
    """Processes or pods that share datagen, for a large corpus or multiprocess_generate."""
    num_masters: int = Field(default=1, ge=0, le=1)
    """1, or 0 to let worker 0 lead."""
    num_workers: int = Field(default=0, ge=0, le=256)
    """Trainers beside the master."""
    num_ps: int = Field(default=0, ge=0, le=256)
    """Parameter servers. Two or more trainers get one if this is 0, unless with all_reduce."""
    worker_gpu: int = Field(default=0, ge=0)
    """GPUs for each trainer."""
    ps_gpu: int = Field(default=0, ge=0)
    """GPUs for each parameter server."""
    sync: bool = False
    """Make each step from one batch of every trainer. This is not T2T's flag of that name."""
    all_reduce: bool = False
    """As sync, but the trainers sum their gradients among themselves, with no parameter server."""
    accumulate: int | None = Field(default=None, ge=1, le=4096)
    """The batches of one trainer that go into one step. The default is 1."""
    stagger: float = Field(default=0, ge=0, le=3600)
    """Seconds between the starts of the trainers."""
    servers: str | None = None
    """Worker servers that already run, as grpc://host:port,grpc://host:port. Needs num_ps."""
    allow_open_ports: bool = False
    """Listen on every interface where a replica cannot be kept to its own address."""

    startup_timeout: float = Field(default=300, gt=0, le=86400)
    """Seconds that a replica may take to start, and to finish one batch."""
    freeze_timeout: float = Field(default=60, ge=5, le=86400)
    """Seconds of silence after which a replica counts as frozen and is replaced."""
    max_restarts: int = Field(default=3, ge=0)
    """How often each replica may crash and be restarted. Evictions do not count."""

    evaluator: bool = False
    """Score checkpoints beside training, as they appear."""
    best_metric: str | None = None
    """What makes a checkpoint the best: loss by default. Write your own as min:NAME or max:NAME."""
    early_stopping_patience: int | None = Field(default=None, ge=1)
    """Stop once this many checkpoints in a row are no better than the best. Needs evaluator."""
    export_checkpoint: Literal["last", "best", "average"] | None = None
    """What to evaluate and export: last (the default), best (needs evaluator) or average."""
    average_last: int | None = Field(default=None, ge=2)
    """How many of the last checkpoints make the average. The default is 5."""
    quantize: Literal["int8", "none"] | None = None
    """int8 makes a transformer's fast engine smaller. By default as in the run's last export."""

    no_tuning: bool = False
    """Run T2T's own computations and TensorFlow's defaults, in place of the faster equivalents."""
    mixed_precision: bool = False
    """Train in 16-bit floats where that is safe. Needs worker_gpu."""
    xla: bool = False
    """Compile the training graph with XLA. It pays on a GPU, with few distinct batch shapes."""

    restart: bool = False
    """Move the run in output_dir aside and start anew."""
    no_export: bool = False
    """End the pipeline after evaluation."""
    no_bleu: bool = False
    """Evaluate without decoding: no BLEU, scores for each class or sample answers."""

    @field_validator("t2t_flag")
    @classmethod
    def _flags_can_be_passed_on(cls, flags: list[str] | None) -> list[str] | None:
        for flag in flags or []:
            name, equals, _ = flag.lstrip("-").partition("=")
            if not equals:
                raise ValueError(f"{flag!r} is not of the form NAME=VALUE")
            if name in cls.model_fields:
                raise ValueError(f"{name} is an option of its own. Use {option_for(name)}.")
            if advice := t2t_flags.advice_for(name):
                raise ValueError(f"{name} cannot be passed on. {advice}")
        return flags

    @model_validator(mode="after")
    def _one_source_of_data(self) -> Self:
        given = [name for name in OwnFiles.model_fields if getattr(self, name) is not None]
        if self.problem and given:
            raise ValueError(
                f"--problem brings its own data. Leave out it or {option_for(given[0])}."
            )
        return self

    @model_validator(mode="after")
    def _possible_cluster(self) -> Self:
        if not self.num_masters + self.num_workers and not self.servers:
            raise ValueError("--num-masters is 0 and so is --num-workers. Nobody would train.")
        if self.servers and self.all_reduce:
            raise ValueError("--all-reduce starts its own servers. Use --sync with --servers.")
        if self.servers and not self.num_ps:
            raise ValueError("--servers needs --num-ps: how many parameter servers they have.")
        if self.servers and self.num_workers:
            raise ValueError("--servers gets one trainer for each. Leave out --num-workers.")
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
    "accumulate",
    "eval_steps",
    "checkpoint_steps",
    "best_metric",
    "export_checkpoint",
    "average_last",
)
# The parameters whose values a run stores, and later invocations inherit.
STORED_PARAMETERS = (
    *RECIPE_PARAMETERS,
    *OwnFiles.model_fields,
    "init_from",
    "t2t_usr_dir",
    "t2t_flag",
    "data_dir",
    "tmp_dir",
)
