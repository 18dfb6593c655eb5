"""What a no-code task consists of, and the automatic settings that all tasks share."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, JsonValue

from t2tflow._config.outputs import Output
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._config.text import UNLIMITED_LENGTH

InputKind = Literal["text", "picture"]
HparamValues = dict[str, bool | int | float | str]
AutoHparams = dict[str, int | float]

WARMUP_STEPS = "learning_rate_warmup_steps"
DECAY_STEPS = "learning_rate_decay_steps"
# An automatic warm-up takes at most this fraction of a run.
MAX_WARMUP_FRACTION = 0.25
# How a task's defaults can change its dataset. Stored definitions of datasets depend on the names.
DATASET_VARIANTS = ("", "whole texts", "marked spans")

# T2T pads a batch's examples and rounds their number down, so a batch of text is about this full.
BATCH_FILL = 0.8

# Longer examples are dropped or truncated, so they add no more than this to a dataset's size.
_MAX_COUNTED_TOKENS = 1024
_MIN_STEPS = 200
# Fine-tuning gets this share of the steps that training from scratch would get.
_FINE_TUNING_SHARE = 0.2
_MIN_FINE_TUNING_STEPS = 300
_MAX_SHUFFLED_EPOCHS = 4
# Training speed grows with this power of the number of cores.
_CORE_SCALING = 0.7
# A GPU is taken to be this many times as fast as two cores, down to a step of this many seconds.
_GPU_SPEEDUP = 60
_MIN_GPU_STEP_SECONDS = 0.03


class TrainingLength(BaseModel, frozen=True):
    """How the number of steps follows from the size of the data, without --train-steps."""

    batch_size: int
    """In tokens or images. It is fixed, so that all trials of a sweep get the same length."""
    epochs: int
    min_steps: int
    max_steps: int
    """About five minutes on two cores, for the model that this was set for."""
    min_example_size: int = 0
    """In a batch, a text takes the room of at least this many tokens."""


class ModelSize(BaseModel, frozen=True):
    """One of the sizes that a task's own model comes in, and what it needs to pay off."""

    hparams: AutoHparams = {}
    """The changes to the task's hparams set."""
    step_seconds: float
    """How long a step takes on two cores."""
    min_tokens: int = 0
    """The smallest corpus that gets this size on a CPU."""
    min_tokens_on_gpu: int = 0
    min_steps: int = 0
    """With fewer steps than this, the next smaller size makes better use of the time."""


class TaskDefaults(BaseModel, frozen=True):
    """What a task uses where no option says otherwise.

    A run stores these values, and a sweep or a retraining history hands them on to its new runs.
    So a change to them affects only new output directories. The formulas in `NoCodeTask` are not
    stored: a trained run keeps their results, but a history whose steps they change trains again.
    """

    problem: str
    """The T2T problem of the task that these are for."""
    model: str
    hparams_set: str
    hparams_sets: dict[str, HparamValues]
    """The task's own hparams sets, each as its changes to the T2T set that it is built on."""
    decode_hparams: str = ""
    best_metric: str = "loss"
    search_metric: str = "neg_log_perplexity"
    """The metric that ranks a sweep's trials."""
    calibrates: bool = False
    """Whether a temperature is fitted to the model's probabilities."""
    teaches_spans: bool = False
    """Whether translations are rewritten with markers, for placeholders, tags and the like."""
    validates: bool = False
    """Whether training is validated as it goes, ends on a plateau, and exports its best weights."""
    covers_data: bool = False
    """Whether the automatic steps make at least one pass over the data, whatever `length` says."""
    shares_batches: bool = False
    """Whether several trainers share each step's batch, unless an option says how they work."""
    replay: float = 0.0
    """The share of a child's training examples that come from its parent's data."""
    model_sizes: list[ModelSize] = []
    """The sizes of the task's own model, smallest first. With any, the vocabulary is sized too."""
    length: TrainingLength
    model_lengths: dict[str, TrainingLength] = {}
    """The lengths of the models that `length` does not suit."""

    @property
    def encodes_whole_texts(self) -> bool:
        """Whether datagen keeps all of a text, because one of the task's models reads all of it."""
        return any(map(_has_unlimited_length, self.hparams_sets.values()))

    @property
    def dataset_variant(self) -> str:
        """The one of `DATASET_VARIANTS` that datagen makes with these defaults."""
        if self.teaches_spans:
            return "marked spans"
        return "whole texts" if self.encodes_whole_texts else ""


@dataclass(frozen=True)
class Hardware:
    """What each of a run's trainers computes with."""

    cores: float = 2
    has_gpu: bool = False

    def step_seconds(self, seconds_on_two_cores: float) -> float:
        """Return a rough estimate of a step's time here, good enough to choose a model's size."""
        if self.has_gpu:
            return max(seconds_on_two_cores / _GPU_SPEEDUP, _MIN_GPU_STEP_SECONDS)
        return seconds_on_two_cores / math.pow(self.cores / 2, _CORE_SCALING)


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """What a task knows about a run when it chooses the automatic settings, after datagen."""

    defaults: TaskDefaults
    model: str | None
    hparams_set: str | None
    hparams: Mapping[str, JsonValue]
    """All hparams, before any is set automatically."""
    user_hparams: Collection[str]
    """The names of the hparams that the user has set."""
    has_parent: bool
    image_size: int
    statistics: DatasetStatistics
    hardware: Hardware = Hardware()
    budget_seconds: int | None = None
    replay_share: float = 0.0
    """The share of the training examples that come from the parent's data, the last corpus."""
    synthetic_share: float = 0.0
    """The share of the other training examples that are synthetic, from the corpus before that."""
    trained_hparams: AutoHparams | None = None
    """The automatic hparams that the run has been trained with so far, if it has been."""

    @property
    def given_batch_size(self) -> int | None:
        """The batch size, if the user has set it."""
        size = self.hparams.get("batch_size")
        return size if "batch_size" in self.user_hparams and isinstance(size, int) else None

    @property
    def user_data_fraction(self) -> float:
        """The fraction of the dataset's training examples that are not the parent's."""
        corpora = self.statistics.profile.corpora
        return 1 - corpora[-1] / sum(corpora) if self.replay_share and corpora else 1

    @property
    def synthetic_fraction(self) -> float:
        """The fraction of the examples, apart from the parent's, that are synthetic."""
        corpora = self.statistics.profile.corpora
        own = corpora[:-1] if self.replay_share else corpora
        return own[-1] / sum(own) if self.synthetic_share and own else 0


@dataclass(frozen=True, kw_only=True)
class NoCodeTask:
    """What a task reads and predicts, the models that suit it, and its automatic settings."""

    name: str
    takes: InputKind | None
    """The kind of input, or None for a language model, which has only targets."""
    gives: Output
    """The kind of prediction."""
    defaults: TaskDefaults
    other_models: Mapping[str, str] = field(default_factory=dict)
    """Maps each model that suits the task, beside the default, to its hparams set."""
    search_spaces: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Maps the task's own hparams sets to the ranges that a sweep searches if it is given none."""
    pretrained: "NoCodeTask | None" = None
    """What the task becomes with --pretrained, if that option applies to it."""
    is_pretrained: bool = False

    @property
    def problem(self) -> str:
        """The name of the task's T2T problem."""
        return self.defaults.problem

    @property
    def module(self) -> str:
        """The file in `_runtime/problems/` that registers the problem."""
        return self.name.replace("-", "_")

    @property
    def has_labels(self) -> bool:
        """Whether the task predicts a label, or any number of them."""
        return self.gives in ("label", "labels")

    @property
    def models(self) -> dict[str, str]:
        """Maps each model that suits the task to its hparams set, with the default first."""
        return {self.defaults.model: self.defaults.hparams_set, **self.other_models}

    @property
    def unused_option(self) -> str:
        """The one of `vocab_size` and `image_size` that does not apply to the task."""
        return "vocab_size" if self.takes == "picture" else "image_size"

    def infer_model(self, hparams_set: str, registered_models: Collection[str]) -> str | None:
        """Return the model that `hparams_set` is meant for, or None if its name does not tell."""
        for model, usual_set in self.models.items():
            if usual_set == hparams_set:
                return model
        # T2T begins the name of an hparams set with that of its model.
        prefixes = [name for name in registered_models if f"{hparams_set}_".startswith(f"{name}_")]
        return self._adapt_model(max(prefixes, key=len, default=None), hparams_set)

    def _adapt_model(self, model: str | None, hparams_set: str) -> str | None:
        """Return the variant of `model`, which `hparams_set` is named after, that fits the task."""
        if not hparams_set.startswith("lstm_"):
            return model
        return "lstm_seq2seq_attention" if "attention" in hparams_set else "lstm_seq2seq"

    def check_hparams(self, model: str | None, names: Collection[str]) -> None:
        """Raise InputError if `model`, which was chosen automatically, ignores one of `names`."""

    def auto_steps(self, setup: TrainingSetup) -> int:
        """Return the number of training steps for a run without --train-steps."""
        length = _training_length(setup)
        # A text that is read whole fills one batch at most.
        is_unlimited = _has_unlimited_length(setup.hparams)
        max_example_size = length.batch_size if is_unlimited else _MAX_COUNTED_TOKENS
        size = setup.user_data_fraction * dataset_size(
            setup.statistics, length.min_example_size, max_example_size
        )
        steps = max(round_up_to_100(self._steps_from_scratch(setup, size)), _MIN_STEPS)
        if setup.has_parent:
            steps = max(round_up_to_100(_FINE_TUNING_SHARE * steps), _MIN_FINE_TUNING_STEPS)
        if setup.defaults.covers_data:
            steps = max(steps, round_up_to_100(size / (BATCH_FILL * self._batch_size(setup))))
        steps = round_up_to_100(steps / (1 - setup.replay_share))
        return self._steps_for_budget(setup, steps) if setup.budget_seconds else steps

    def _steps_from_scratch(self, setup: TrainingSetup, size: float) -> float:
        """Return the steps that suit a new model, and data of `size` tokens or images."""
        length = _training_length(setup)
        wanted = max(length.epochs * size / length.batch_size, length.min_steps)
        return min(wanted, length.max_steps / self._relative_step_cost(setup))

    def _batch_size(self, setup: TrainingSetup) -> int:
        """Return the batch size by which the steps of one pass over the data are counted."""
        return setup.given_batch_size or _training_length(setup).batch_size

    def _steps_for_budget(self, setup: TrainingSetup, usual_steps: int) -> int:
        """Return the most steps that a run with a time budget may take."""
        return usual_steps

    def affordable_steps(self, setup: TrainingSetup) -> float:
        """Return an estimate of the steps that fit in the time budget, or infinity without one."""
        return math.inf

    def _relative_step_cost(self, setup: TrainingSetup) -> float:
        """Return a step's cost relative to one with default options. It divides `max_steps`."""
        return 1

    def auto_hparams(self, setup: TrainingSetup, steps: int) -> AutoHparams:
        """Return the hparams to change for this data and `steps`, except those the user has set."""
        changes: AutoHparams = {}
        for name, limit in self._hparam_limits(setup, steps).items():
            value = setup.hparams.get(name)
            if isinstance(value, int) and value > limit and name not in setup.user_hparams:
                changes[name] = limit
        return changes

    def _hparam_limits(self, setup: TrainingSetup, steps: int) -> dict[str, int]:
        """Return upper limits for the hparams that would spoil a short run on a small file."""
        batch_size = setup.hparams.get("batch_size")
        if not isinstance(batch_size, int):
            batch_size = 1
        # T2T fills this buffer before the first step, which could take a thousand epochs.
        batches = _MAX_SHUFFLED_EPOCHS * dataset_size(setup.statistics) // batch_size
        return {"batch_shuffle_size": max(2, batches)}


def _training_length(setup: TrainingSetup) -> TrainingLength:
    return setup.defaults.model_lengths.get(str(setup.model), setup.defaults.length)


def max_warmup_steps(steps: int) -> int:
    """Return the longest warm-up for a run of `steps`."""
    return max(int(MAX_WARMUP_FRACTION * steps), 1)


def shorten_warmup(setup: TrainingSetup, warmup_steps: int) -> AutoHparams:
    """Return the hparams that reach the same peak learning rate within `warmup_steps`.

    In T2T's inverse square root schedules, a shorter warm-up alone would raise the peak. Other
    schedules, and any whose learning rate the user has set, are left as they are.
    """
    schedule = str(setup.hparams.get("learning_rate_schedule"))
    if schedule == "legacy" and setup.hparams.get("learning_rate_decay_scheme") == "noam":
        rate_name = "learning_rate"
    elif {"constant", "linear_warmup", "rsqrt_decay"} <= set(schedule.split("*")):
        rate_name = "learning_rate_constant"
    else:
        return {}
    if any("learning_rate" in name for name in setup.user_hparams):
        return {}
    rate, usual_steps = setup.hparams.get(rate_name), setup.hparams.get(WARMUP_STEPS)
    if (
        not (isinstance(rate, float) and isinstance(usual_steps, int))
        or usual_steps <= warmup_steps
    ):
        return {}
    return {WARMUP_STEPS: warmup_steps, rate_name: rate * math.sqrt(warmup_steps / usual_steps)}


def _has_unlimited_length(hparams: Mapping[str, object]) -> bool:
    return hparams.get("max_length") == UNLIMITED_LENGTH


def dataset_size(
    statistics: DatasetStatistics,
    min_example_size: int = 0,
    max_example_size: int = _MAX_COUNTED_TOKENS,
) -> int:
    """Return the size of the training data in tokens, or in examples if they are images."""
    tokens = sum(
        min(max(length, min_example_size), max_example_size) * count
        for length, count in statistics.profile.lengths.get("longer", {}).items()
    )
    return tokens or statistics.examples["train"]


def round_up_to_100(steps: float) -> int:
    """Return the next whole hundred."""
    return 100 * math.ceil(steps / 100)
