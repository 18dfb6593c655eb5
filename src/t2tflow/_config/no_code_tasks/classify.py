"""The task `classify`, which learns to label texts."""

from collections.abc import Collection

from t2tflow._config.no_code_tasks.base import (
    AutoHparams,
    TaskDefaults,
    TrainingLength,
    TrainingSetup,
    dataset_size,
    max_warmup_steps,
    shorten_warmup,
)
from t2tflow._config.no_code_tasks.classifier import (
    CLASSIFIER_HPARAMS,
    CLASSIFIER_METRIC,
    ClassifierTask,
)
from t2tflow._config.no_code_tasks.fine_tuning import FINE_TUNING_HPARAMS, FineTuningTask
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._config.text import UNLIMITED_LENGTH
from t2tflow.errors import InputError

LINEAR = "t2tflow_linear"
BAG_OF_WORDS = "t2tflow_bag_of_words"

_BAG_OF_WORDS_ONLY = {"hidden_size", "num_filters", "word_dropout", "embedding_stddev"}
# The linear model hashes terms into buckets, and has a weight for each bucket and class.
_MAX_WEIGHTS = 2**23
_MIN_BUCKETS = 2**14
_BUCKETS_FOR_SMALL_DATA = 2**16
_BUCKETS_PER_TOKEN = 8
# With more classes the buckets would be too few, so each gets weights for only some classes.
_MAX_DENSE_CLASSES = 128
_NUM_SPARSE_WEIGHTS = "num_sparse_weights"
_SPARSE_HPARAMS: AutoHparams = {_NUM_SPARSE_WEIGHTS: _MAX_WEIGHTS, "num_buckets": 2**22}
_MIN_SPARSE_LEARNING_RATE = 0.008


class _TextClassifierTask(ClassifierTask):
    """Text classification, with automatic settings for the linear model and T2T's encoders."""

    def _adapt_model(self, model: str | None, hparams_set: str) -> str | None:
        """Return the encoder half of `model`, which is all that a classifier needs."""
        if hparams_set.startswith("lstm_"):
            return "lstm_encoder"
        return next((name for name in (model, f"{model}_encoder") if name in self.models), None)

    def check_hparams(self, model: str | None, names: Collection[str]) -> None:
        """Raise InputError if the linear model is given an hparam of the bag-of-words model."""
        # T2T would accept `hidden_size` for the linear model, and ignore it.
        if model == LINEAR and (ignored := _BAG_OF_WORDS_ONLY.intersection(names)):
            raise InputError(
                f"The default classifier, {LINEAR}, does not use the hparam {min(ignored)}.",
                f"Leave it out, or give --model {BAG_OF_WORDS}, which does.",
            )

    def _hparam_limits(self, setup: TrainingSetup, steps: int) -> dict[str, int]:
        """Return the classifiers' upper limits for hparams, and one for the hash buckets."""
        limits = super()._hparam_limits(setup, steps)
        # A child has to keep the shape of its parent's weights.
        if setup.hparams_set == LINEAR and not setup.has_parent and not _is_sparse(setup):
            limits["num_buckets"] = _bucket_count(setup.statistics)
        return limits

    def auto_hparams(self, setup: TrainingSetup, steps: int) -> AutoHparams:
        """Return the classifiers' automatic hparams.

        The linear model becomes sparse for many classes, and T2T's encoders get a shorter warm-up.
        """
        changes = super().auto_hparams(setup, steps)
        if setup.hparams_set == LINEAR and not setup.has_parent and _is_sparse(setup):
            usual_rate = float(setup.defaults.hparams_sets[LINEAR]["learning_rate_constant"])
            rate = {"learning_rate_constant": max(usual_rate, _MIN_SPARSE_LEARNING_RATE)}
            sparse = _SPARSE_HPARAMS | rate
            changes |= {k: v for k, v in sparse.items() if k not in setup.user_hparams}
        is_t2t_encoder = setup.model != LINEAR and setup.model in setup.defaults.model_lengths
        # A child has a learning rate schedule of its own.
        if is_t2t_encoder and not setup.has_parent:
            changes |= shorten_warmup(setup, max_warmup_steps(steps))
        return changes


def _is_sparse(setup: TrainingSetup) -> bool:
    """Return True if the linear model is to be sparse. Stored defaults may lack that choice."""
    if _NUM_SPARSE_WEIGHTS in setup.user_hparams:
        return bool(setup.hparams[_NUM_SPARSE_WEIGHTS])
    has_many_classes = len(setup.statistics.profile.classes) > _MAX_DENSE_CLASSES
    return has_many_classes and _NUM_SPARSE_WEIGHTS in setup.hparams


def _bucket_count(statistics: DatasetStatistics) -> int:
    """Return how many hash buckets the linear model needs for this data, if memory allows."""
    wanted = max(_BUCKETS_PER_TOKEN * dataset_size(statistics), _BUCKETS_FOR_SMALL_DATA)
    affordable = _MAX_WEIGHTS // max(len(statistics.profile.classes), 1)
    return max(min(wanted, affordable), _MIN_BUCKETS)


CLASSIFY_PRETRAINED = FineTuningTask(
    name="classify",
    takes="text",
    gives="label",
    search_spaces={
        "t2tflow_classify_pretrained": {
            "learning_rate_constant": "1e-5:2e-4:log",
            "dropout": "0.0:0.3",
        }
    },
    defaults=TaskDefaults(
        problem="t2tflow_classify_pretrained",
        model="t2tflow_bert",
        hparams_set="t2tflow_classify_pretrained",
        hparams_sets={"t2tflow_classify_pretrained": FINE_TUNING_HPARAMS},
        best_metric=CLASSIFIER_METRIC,
        calibrates=True,
        validates=True,
        covers_data=True,
        shares_batches=True,
        replay=0.5,
        length=TrainingLength(batch_size=1024, epochs=3, min_steps=30, max_steps=1200),
    ),
)

CLASSIFY = _TextClassifierTask(
    name="classify",
    takes="text",
    gives="label",
    pretrained=CLASSIFY_PRETRAINED,
    defaults=TaskDefaults(
        problem="t2tflow_classify",
        model=LINEAR,
        hparams_set=LINEAR,
        hparams_sets={
            LINEAR: {
                **CLASSIFIER_HPARAMS,
                # Texts of up to 128 tokens share a length bucket, so a batch has about 64 of them.
                "batch_size": 8192,
                "min_length_bucket": 128,
                "length_bucket_step": 1.5,
                "max_length": UNLIMITED_LENGTH,
                "optimizer": "t2tflow_adagrad",
                "learning_rate_constant": 0.003,
                "learning_rate_schedule": "constant*linear_decay",
                "learning_rate_decay_steps": 15_000,
                "dropout": 0.5,
                "label_smoothing": 0.0,
                "daisy_chain_variables": False,
                "num_buckets": 2**20,
                _NUM_SPARSE_WEIGHTS: 0,
                "class_balance": 0.3,
                "adagrad_start": 0.3,
            },
            # This is the set of the bag-of-words model.
            "t2tflow_classify": {
                **CLASSIFIER_HPARAMS,
                "hidden_size": 64,
                "num_filters": 32,
                "batch_size": 4096,
                "length_bucket_step": 1.5,
                "max_length": 1024,
                "optimizer": "true_adam",
                "learning_rate_constant": 0.003,
                "dropout": 0.3,
                "label_smoothing": 0.0,
                "word_dropout": 0.4,
                "embedding_stddev": 0.01,
            },
        },
        best_metric=CLASSIFIER_METRIC,
        calibrates=True,
        validates=True,
        covers_data=True,
        shares_batches=True,
        replay=0.5,
        length=TrainingLength(batch_size=4096, epochs=12, min_steps=300, max_steps=15_000),
        model_lengths={
            LINEAR: TrainingLength(
                batch_size=8192, epochs=10, min_steps=300, max_steps=30_000, min_example_size=128
            ),
            "transformer_encoder": TrainingLength(
                batch_size=4096, epochs=12, min_steps=300, max_steps=1500
            ),
            "universal_transformer_encoder": TrainingLength(
                batch_size=4096, epochs=12, min_steps=300, max_steps=1000
            ),
            "lstm_encoder": TrainingLength(
                batch_size=1024, epochs=12, min_steps=300, max_steps=3000
            ),
            "text_cnn": TrainingLength(batch_size=4096, epochs=12, min_steps=300, max_steps=1000),
        },
    ),
    search_spaces={
        LINEAR: {"learning_rate_constant": "0.001:0.02:log", "dropout": "0.1:0.7"},
        "t2tflow_classify": {"learning_rate_constant": "0.001:0.01:log", "word_dropout": "0.1:0.6"},
    },
    other_models={
        BAG_OF_WORDS: "t2tflow_classify",
        "transformer_encoder": "transformer_tiny",
        "universal_transformer_encoder": "universal_transformer_tiny",
        "lstm_encoder": "lstm_seq2seq",
        "text_cnn": "text_cnn_base",
    },
)
