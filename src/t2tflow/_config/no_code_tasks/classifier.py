"""What the tasks share whose models choose among classes, or among the documents of a batch."""

from t2tflow._config.no_code_tasks.base import (
    DECAY_STEPS,
    WARMUP_STEPS,
    HparamValues,
    NoCodeTask,
    TrainingSetup,
    max_warmup_steps,
)

LABELS_FILE = "t2tflow_labels.json"
# T2T's loss is a mean of batch means, and one long text makes a batch of its own.
CLASSIFIER_METRIC = "neg_log_perplexity"
# The classifiers' hparams sets are built on T2T's `basic_params1`, and begin with these changes.
CLASSIFIER_HPARAMS: HparamValues = {
    "learning_rate_schedule": "constant*linear_warmup*linear_decay",
    "learning_rate_warmup_steps": 20,
    "learning_rate_decay_steps": 200,
    "weight_decay": 0.0,
    "clip_grad_norm": 0.0,
    "batch_shuffle_size": 32,
    "initializer": "xavier",
    "initializer_gain": 1.0,
}


class ClassifierTask(NoCodeTask):
    """A task whose own hparams sets have a learning rate schedule that fits inside the run."""

    def _hparam_limits(self, setup: TrainingSetup, steps: int) -> dict[str, int]:
        """Return upper limits for hparams, which also fit the warm-up and decay into `steps`."""
        limits = super()._hparam_limits(setup, steps)
        if setup.hparams_set in setup.defaults.hparams_sets:
            limits |= {WARMUP_STEPS: max_warmup_steps(steps), DECAY_STEPS: max(steps // 2, 2)}
        return limits
