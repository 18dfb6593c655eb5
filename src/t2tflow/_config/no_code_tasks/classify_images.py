"""The task `classify-images`, which learns to label images."""

from t2tflow._config.no_code_tasks.base import TaskDefaults, TrainingLength, TrainingSetup
from t2tflow._config.no_code_tasks.classifier import (
    CLASSIFIER_HPARAMS,
    CLASSIFIER_METRIC,
    ClassifierTask,
)

# `max_steps` was set for images with this many pixels on a side.
_REFERENCE_IMAGE_SIZE = 32


class _ImageClassifierTask(ClassifierTask):
    """Image classification, whose steps get slower as the images get larger."""

    def _relative_step_cost(self, setup: TrainingSetup) -> float:
        """Return the number of pixels relative to the reference size, and at least 1."""
        return max(1, setup.image_size / _REFERENCE_IMAGE_SIZE) ** 2


CLASSIFY_IMAGES = _ImageClassifierTask(
    name="classify-images",
    takes="picture",
    gives="label",
    defaults=TaskDefaults(
        problem="t2tflow_classify_images",
        model="t2tflow_conv_net",
        hparams_set="t2tflow_classify_images",
        hparams_sets={
            "t2tflow_classify_images": {
                **CLASSIFIER_HPARAMS,
                "hidden_size": 128,
                "num_filters": 16,
                "batch_size": 64,
                "dropout": 0.25,
                "label_smoothing": 0.05,
                "learning_rate_constant": 0.002,
            },
        },
        best_metric=CLASSIFIER_METRIC,
        calibrates=True,
        validates=True,
        covers_data=True,
        shares_batches=True,
        replay=0.5,
        length=TrainingLength(batch_size=64, epochs=30, min_steps=600, max_steps=6000),
    ),
    search_spaces={
        "t2tflow_classify_images": {
            "learning_rate_constant": "0.0005:0.008:log",
            "dropout": "0.0:0.5",
        }
    },
    other_models={
        "basic_fc_relu": "basic_fc_small",
        "shake_shake": "shakeshake_small",
        "xception": "xception_tiny",
        "resnet": "resnet_cifar_15",
    },
)
