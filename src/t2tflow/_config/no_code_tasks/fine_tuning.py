"""What a task becomes with --pretrained: it fine-tunes an encoder, and uses its tokenizer."""

import math
from dataclasses import dataclass

from t2tflow._config.no_code_tasks.base import (
    BATCH_FILL,
    DECAY_STEPS,
    WARMUP_STEPS,
    AutoHparams,
    HparamValues,
    TrainingSetup,
    dataset_size,
)
from t2tflow._config.no_code_tasks.classifier import CLASSIFIER_HPARAMS, ClassifierTask
from t2tflow._config.pretrained import DEFAULT_MAX_LENGTH
from t2tflow._config.statistics import DatasetStatistics

FINE_TUNING_HPARAMS: HparamValues = {
    **CLASSIFIER_HPARAMS,
    # For these three, 0 stands for the value that suits the encoder.
    "hidden_size": 0,
    "num_hidden_layers": 0,
    "learning_rate_constant": 0.0,
    "learning_rate_warmup_steps": 100,
    "learning_rate_decay_steps": 900,
    "optimizer": "adam",
    "optimizer_adam_beta1": 0.9,
    "optimizer_adam_beta2": 0.999,
    "clip_grad_norm": 1.0,
    "dropout": 0.1,
    "label_smoothing": 0.0,
    "batch_size": 1024,
    "max_length": DEFAULT_MAX_LENGTH,
    "length_bucket_step": 1.2,
    # Most words do not occur in a small dataset, and training would move the embeddings of the
    # others away from them.
    "train_embeddings": False,
}
# Encoders are usually fine-tuned on batches of about this many texts.
_EXAMPLES_PER_BATCH = 32
_MIN_BATCH_TOKENS = 256
_MAX_BATCH_TOKENS = 2048


@dataclass(frozen=True, kw_only=True)
class FineTuningTask(ClassifierTask):
    """A task whose model is a pretrained encoder."""

    is_pretrained: bool = True

    def auto_steps(self, setup: TrainingSetup) -> int:
        """Return the steps for the task's number of epochs, within its limits on the length."""
        length, batch_size = setup.defaults.length, self._suitable_batch_size(setup.statistics)
        tokens = setup.user_data_fraction * self._token_count(setup.statistics)
        tokens /= 1 - setup.replay_share
        steps_per_epoch = tokens / (BATCH_FILL * batch_size)
        affordable = length.max_steps * length.batch_size / batch_size
        steps = min(length.epochs * steps_per_epoch, affordable)
        if setup.defaults.covers_data:
            steps = max(steps, steps_per_epoch)
        return max(10 * math.ceil(steps / 10), length.min_steps)

    def auto_hparams(self, setup: TrainingSetup, steps: int) -> AutoHparams:
        """Return a batch size, and a learning rate that rises for a tenth of the steps."""
        changes = super().auto_hparams(setup, steps)
        # A child keeps its parent's batch size, and has a schedule of its own.
        if setup.has_parent or setup.hparams_set not in setup.defaults.hparams_sets:
            return changes
        warmup_steps = math.ceil(steps / 10)
        suited = {
            "batch_size": self._suitable_batch_size(setup.statistics),
            WARMUP_STEPS: warmup_steps,
            DECAY_STEPS: max(steps - warmup_steps, 1),
        }
        return changes | {k: value for k, value in suited.items() if k not in setup.user_hparams}

    def _suitable_batch_size(self, statistics: DatasetStatistics) -> int:
        """Return the batch size in tokens, as a power of two."""
        mean_length = self._token_count(statistics) / max(statistics.examples["train"], 1)
        wanted = max(_EXAMPLES_PER_BATCH * mean_length, _MIN_BATCH_TOKENS)
        return int(2 ** math.ceil(math.log2(min(wanted, _MAX_BATCH_TOKENS))))

    def _token_count(self, statistics: DatasetStatistics) -> int:
        """Return how many tokens of the batches the training examples take up."""
        return dataset_size(statistics, self.defaults.length.min_example_size, DEFAULT_MAX_LENGTH)
