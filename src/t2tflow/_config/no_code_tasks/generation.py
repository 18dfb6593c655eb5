"""The automatic settings of the tasks that generate text, with a Transformer that fits the data.

The corpus and the hardware decide the model's size, and the corpus decides the number of steps.
A short run gets smaller batches, and the number of passes over the corpus decides the dropout.
A translator with a small corpus trains with R-Drop. `docs/benchmarks.md` has the scores.
"""

import math
from collections.abc import Mapping
from typing import cast

from pydantic import JsonValue

from t2tflow._config.no_code_tasks.base import (
    BATCH_FILL,
    DECAY_STEPS,
    WARMUP_STEPS,
    AutoHparams,
    HparamValues,
    ModelSize,
    NoCodeTask,
    TrainingSetup,
    dataset_size,
    max_warmup_steps,
    round_up_to_100,
    shorten_warmup,
)

# The tasks' hparams sets are built on T2T's `transformer_tiny`, and begin with these changes.
GENERATION_HPARAMS: HparamValues = {
    "batch_size": 2048,
    "optimizer": "t2tflow_muon",
    "optimizer_adam_beta2": 0.98,
    "muon_weight_decay": 0.1,
    # The peak rate is the constant divided by hidden_size, since a wider model needs a lower one.
    "learning_rate_schedule": (
        "constant*linear_warmup*linear_decay*rsqrt_hidden_size*rsqrt_hidden_size"
    ),
    "learning_rate_constant": 0.8,
    "learning_rate_warmup_steps": 100,
    "learning_rate_decay_steps": 1000,
    # These two cost a sixth of a step on a CPU, and the residual dropout does their work.
    "attention_dropout": 0.0,
    "relu_dropout": 0.0,
}
GENERATION_RANGES = {
    "learning_rate_constant": "0.4:1.6:log",
    "layer_prepostprocess_dropout": "0.05:0.4",
    "muon_weight_decay": "0.03:0.3:log",
}
GENERATION_SIZES = [
    ModelSize(step_seconds=0.18),
    ModelSize(
        hparams={
            "hidden_size": 256,
            "filter_size": 1024,
            "num_hidden_layers": 3,
            "batch_size": 4096,
        },
        step_seconds=1.6,
        min_tokens=5_000_000,
        min_tokens_on_gpu=300_000,
        min_steps=4000,
    ),
    ModelSize(
        hparams={
            "hidden_size": 512,
            "filter_size": 2048,
            "num_hidden_layers": 6,
            "num_heads": 8,
            "batch_size": 8192,
        },
        step_seconds=17,
        min_tokens=1_000_000_000,
        min_tokens_on_gpu=20_000_000,
        min_steps=10_000,
    ),
]

_DROPOUT = "layer_prepostprocess_dropout"
# A task whose hparams set has this hparam trains with R-Drop on a small corpus.
RDROP_WEIGHT = "rdrop_weight"
# If the user sets one of these, the model's size is theirs to choose.
_SHAPE_HPARAMS = {
    "hidden_size",
    "filter_size",
    "num_heads",
    "num_hidden_layers",
    "num_encoder_layers",
    "num_decoder_layers",
}
_SMALLEST_WIDTH = 128
# A width has to be divisible by the number of attention heads.
_WIDTH_MULTIPLE = 16
# The learning rate falls to 0 over this last share of the steps.
_DECAY_SHARE = 0.7
# A corpus of this many tokens gets the task's number of epochs.
_REFERENCE_TOKENS = 540_000
# The epochs fall with this power of the corpus's size. A GPU can afford to let them fall slowly.
_CPU_EPOCH_EXPONENT = 0.75
_GPU_EPOCH_EXPONENT = 0.3
_MAX_EPOCHS = 60
# Each pair gives the dropout for a run of up to so many epochs.
_DROPOUT_BY_EPOCHS = ((3, 0.0), (8, 0.05), (12, 0.1), (40, 0.2), (math.inf, 0.3))
# R-Drop is for a corpus of under this many tokens, which then gets this many epochs.
_MAX_RDROP_TOKENS = 125_000
_RDROP_EPOCHS = 36
# R-Drop runs the model twice, but the small vocabulary of a small corpus makes a step cheaper.
_RDROP_STEP_COST = 1.5
# A run of fewer epochs does not memorize enough to be worth steps that take twice as long.
_MIN_RDROP_EPOCHS = 24
_RDROP_HPARAMS: AutoHparams = {RDROP_WEIGHT: 1.0, _DROPOUT: 0.2}
# On a CPU, a run of fewer steps than this learns more from twice as many steps of half the size.
_MIN_FULL_BATCH_STEPS = 5000
# This share of a step's time does not depend on the size of the batch.
_FIXED_STEP_COST = 0.2
# A time budget may extend a run to this many times its usual length.
_MAX_BUDGET_FACTOR = 4
# A machine may be this many times as fast as its estimate, and still use all of a time budget.
_SPEED_UNCERTAINTY = 2
# A higher share of synthetic pairs does not make a run longer still.
_MAX_COUNTED_SYNTHETIC_SHARE = 0.5
# Start-up, datagen, evaluation and export take about this much of a time budget.
_OVERHEAD_SECONDS = 50
# Attention needs memory in proportion to the square of the length, so longer texts are truncated.
_MAX_LENGTH = 1024
# Markers can make an example longer than the statistics say.
_LENGTH_MARGIN = 1.25


class GenerationTask(NoCodeTask):
    """A task that generates text. Stored defaults without `model_sizes` get the shared settings."""

    def _steps_from_scratch(self, setup: TrainingSetup, size: float) -> float:
        """Return the steps that bring the task's own model close to its best on this data."""
        if not _has_default_model(setup):
            return super()._steps_from_scratch(setup, size)
        model_size = _choose_size(setup, steps=None)
        batch_size = _choose_batch_size(setup, model_size)
        # Synthetic pairs do not take the real ones' turns, so those get their usual epochs.
        real_steps = _usual_steps(
            setup, model_size, (1 - setup.synthetic_fraction) * size, batch_size
        )
        steps = _usual_steps(setup, model_size, size, batch_size)
        return max(
            steps, real_steps / (1 - min(setup.synthetic_share, _MAX_COUNTED_SYNTHETIC_SHARE))
        )

    def _batch_size(self, setup: TrainingSetup) -> int:
        """Return the batch size of the task's own model, or the usual one for any other."""
        if not _has_default_model(setup):
            return super()._batch_size(setup)
        return _choose_batch_size(setup, _choose_size(setup, steps=None))

    def _steps_for_budget(self, setup: TrainingSetup, usual_steps: int) -> int:
        """Return more steps than usual if the time budget has room for them."""
        if not _has_default_model(setup):
            return usual_steps
        affordable = _SPEED_UNCERTAINTY * self.affordable_steps(setup)
        return max(usual_steps, round_up_to_100(min(affordable, _MAX_BUDGET_FACTOR * usual_steps)))

    def affordable_steps(self, setup: TrainingSetup) -> float:
        """Return the steps that fit in the time budget, if the model is the task's own."""
        if not _has_default_model(setup):
            return math.inf
        steps = _affordable_steps(setup, _choose_size(setup, steps=None), self._batch_size(setup))
        return steps / _RDROP_STEP_COST if _suits_rdrop(setup) else steps

    def auto_hparams(self, setup: TrainingSetup, steps: int) -> AutoHparams:
        """Return the model's size, batch size, dropout, schedule and length limits."""
        changes = super().auto_hparams(setup, steps)
        if not setup.defaults.model_sizes:
            return changes
        suited = _length_limits(setup)
        if _has_default_model(setup):
            suited |= _model_hparams(setup, steps)
        elif not setup.has_parent:
            suited |= shorten_warmup(setup, max_warmup_steps(steps))
        return changes | {name: v for name, v in suited.items() if name not in setup.user_hparams}


def _has_default_model(setup: TrainingSetup) -> bool:
    """Return True if the run has the task's own hparams set, with sizes to choose from."""
    return bool(setup.defaults.model_sizes) and setup.hparams_set in setup.defaults.hparams_sets


def _choose_size(setup: TrainingSetup, steps: int | None) -> ModelSize:
    """Return the largest model that the corpus can fill, and that gets enough steps to pay off.

    `steps` is the length of the run, if that is known already. A trained run keeps its size.
    """
    smallest, *larger = setup.defaults.model_sizes
    if setup.has_parent or _SHAPE_HPARAMS.intersection(setup.user_hparams):
        return smallest
    tokens = dataset_size(setup.statistics)
    for size in reversed(larger):
        if setup.trained_hparams is not None:
            is_suitable = all(
                setup.trained_hparams.get(name) == size.hparams[name]
                for name in _SHAPE_HPARAMS.intersection(size.hparams)
            )
        else:
            min_tokens = size.min_tokens_on_gpu if setup.hardware.has_gpu else size.min_tokens
            batch_size = setup.given_batch_size or _full_batch_size(setup, size)
            available_steps = min(steps or math.inf, _affordable_steps(setup, size, batch_size))
            is_suitable = tokens >= min_tokens and available_steps >= size.min_steps
        if is_suitable:
            return size
    return smallest


def _full_batch_size(setup: TrainingSetup, size: ModelSize) -> int:
    """Return the batch size that belongs to the model's size."""
    return int(size.hparams.get("batch_size", setup.defaults.length.batch_size))


def _choose_batch_size(setup: TrainingSetup, size: ModelSize) -> int:
    """Return the model's full batch size, or half of it if the corpus or the time budget is small.

    A batch size that the user has set stays, as does that of a parent or of a trained run.
    """
    if setup.given_batch_size or setup.has_parent:
        return cast(int, setup.hparams["batch_size"])
    if setup.trained_hparams and "batch_size" in setup.trained_hparams:
        return int(setup.trained_hparams["batch_size"])

    full = _full_batch_size(setup, size)
    if setup.hardware.has_gpu or size != setup.defaults.model_sizes[0]:
        return full
    usual_steps = _usual_steps(setup, size, dataset_size(setup.statistics), full)
    is_short = min(usual_steps, _affordable_steps(setup, size, full)) < _MIN_FULL_BATCH_STEPS
    return full // 2 if is_short else full


def _usual_steps(setup: TrainingSetup, size: ModelSize, tokens: float, batch_size: int) -> float:
    """Return the steps for a corpus of `tokens`, without a time budget."""
    length = setup.defaults.length
    exponent = _GPU_EPOCH_EXPONENT if setup.hardware.has_gpu else _CPU_EPOCH_EXPONENT
    epochs = min(length.epochs * (_REFERENCE_TOKENS / tokens) ** exponent, _MAX_EPOCHS)
    if _suits_rdrop(setup):
        epochs = _RDROP_EPOCHS
    steps = epochs * tokens / (BATCH_FILL * batch_size)
    return max(steps, length.min_steps, size.min_steps)


def _suits_rdrop(setup: TrainingSetup) -> bool:
    """Return True for a new model with dropout and a small corpus, if its task has R-Drop."""
    is_automatic = RDROP_WEIGHT in setup.hparams and RDROP_WEIGHT not in setup.user_hparams
    has_dropout = _DROPOUT not in setup.user_hparams or bool(setup.hparams[_DROPOUT])
    is_small = dataset_size(setup.statistics) < _MAX_RDROP_TOKENS
    return is_automatic and has_dropout and is_small and not setup.has_parent


def _affordable_steps(setup: TrainingSetup, size: ModelSize, batch_size: int) -> float:
    """Return an estimate of the steps that fit in the time budget, or infinity without one."""
    if not setup.budget_seconds:
        return math.inf
    seconds = max(setup.budget_seconds - _OVERHEAD_SECONDS, setup.budget_seconds / 4)
    batch_cost = (1 - _FIXED_STEP_COST) * batch_size / _full_batch_size(setup, size)
    return seconds / setup.hardware.step_seconds(
        size.step_seconds * (_FIXED_STEP_COST + batch_cost)
    )


def _model_hparams(setup: TrainingSetup, steps: int) -> AutoHparams:
    """Return the size, the batch size, the dropout and the schedule of the task's own model."""
    size = _choose_size(setup, steps)
    batch_size = _choose_batch_size(setup, size)
    affordable_steps = _affordable_steps(setup, size, batch_size)
    tokens_per_step = BATCH_FILL * batch_size * (1 - setup.replay_share)
    epochs_per_step = tokens_per_step / (setup.user_data_fraction * dataset_size(setup.statistics))
    epochs = epochs_per_step * min(steps, affordable_steps)
    dropout = _choose_dropout(setup, epochs)
    decay_steps = math.ceil(_DECAY_SHARE * steps)

    if setup.has_parent:
        # A child keeps its parent's model, and has a warm-up of its own. A parent that saw its
        # data only once has no dropout, which a child's small corpus needs. The replayed share of
        # the examples does not, and would be forgotten with it.
        inherited = cast(float, setup.hparams[_DROPOUT])
        increase = (1 - setup.replay_share) * max(dropout - inherited, 0)
        return {_DROPOUT: round(inherited + increase, 3), DECAY_STEPS: decay_steps}

    regularization: AutoHparams = {_DROPOUT: dropout}
    epochs_with_rdrop = epochs_per_step * min(steps, affordable_steps / 2)
    if _suits_rdrop(setup) and epochs_with_rdrop >= _MIN_RDROP_EPOCHS:
        regularization = _RDROP_HPARAMS
    return {
        **size.hparams,
        **regularization,
        "batch_size": batch_size,
        WARMUP_STEPS: min(cast(int, setup.hparams[WARMUP_STEPS]), max_warmup_steps(steps)),
        DECAY_STEPS: decay_steps,
    }


def _choose_dropout(setup: TrainingSetup, epochs: float) -> float:
    """Return the dropout for a run that draws `epochs` times as many examples as there are.

    A few real pairs among many synthetic ones are repeated far more often than that. Each of the
    two kinds then has a say, by its share of the draws.
    """

    def for_epochs(count: float) -> float:
        return next(rate for max_epochs, rate in _DROPOUT_BY_EPOCHS if count <= max_epochs)

    share, fraction = setup.synthetic_share, setup.synthetic_fraction
    if not 0 < fraction < 1:
        return for_epochs(epochs)
    real = for_epochs(epochs * (1 - share) / (1 - fraction))
    return round((1 - share) * real + share * for_epochs(epochs * share / fraction), 3)


def student_hparams(teacher: Mapping[str, JsonValue]) -> dict[str, int]:
    """Return the shape of a smaller, faster model than one with the hparams `teacher`.

    Most of a translation's time goes to the decoder, so that gets a single layer. The width is
    halved, but not to less than that of the smallest size.
    """

    def whole_number(name: str) -> int:
        value = teacher.get(name)
        return value if isinstance(value, int) else 0

    teacher_width = whole_number("hidden_size") or _SMALLEST_WIDTH
    width = max(teacher_width // 2, min(teacher_width, _SMALLEST_WIDTH))
    width = max(width - width % _WIDTH_MULTIPLE, _WIDTH_MULTIPLE)
    encoder_layers = whole_number("num_encoder_layers") or whole_number("num_hidden_layers")
    return {
        "hidden_size": width,
        "filter_size": min(4 * width, whole_number("filter_size") or 4 * width),
        "num_encoder_layers": max(encoder_layers, 1),
        "num_decoder_layers": 1,
    }


def _length_limits(setup: TrainingSetup) -> AutoHparams:
    """Return the hparams that keep T2T from dropping long examples.

    The limit is raised as far as `_MAX_LENGTH`, and each side of a longer example is truncated.
    """
    limit = setup.hparams.get("max_length") or setup.hparams.get("batch_size")
    longest = max(setup.statistics.profile.lengths.get("longer", {}), default=0)
    is_limit_given = any(
        name.startswith("max_") and "length" in name for name in setup.user_hparams
    )
    if not isinstance(limit, int) or longest <= limit or is_limit_given:
        return {}

    needed = 2 ** math.ceil(math.log2(_LENGTH_MARGIN * longest))
    # Learnt position embeddings have one row for each position, so their limit has to stay.
    if setup.hparams.get("pos") != "emb":
        limit = max(limit, min(needed, _MAX_LENGTH))
    limits: AutoHparams = {"max_length": limit}
    if longest > limit:
        limits |= {"max_input_seq_length": limit, "max_target_seq_length": limit}
    return limits
