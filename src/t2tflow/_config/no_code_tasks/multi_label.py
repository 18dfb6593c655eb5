"""The task `multi-label`, which learns to give a text any number of labels.

It has the models of `classify`, which here decide on each label by itself.
"""

from dataclasses import replace

from t2tflow._config.no_code_tasks.base import TrainingLength
from t2tflow._config.no_code_tasks.classify import CLASSIFY, CLASSIFY_PRETRAINED, LINEAR

_LINEAR_HPARAMS = CLASSIFY.defaults.hparams_sets[LINEAR] | {
    # A label is absent from most texts, so its gradients are small and need large, even steps.
    "learning_rate_constant": 0.06,
    "adagrad_start": 30.0,
    "bias_feature": 1.0,
    "dropout": 0.1,
    "class_balance": 0.0,
}

_PRETRAINED = replace(
    CLASSIFY_PRETRAINED,
    name="multi-label",
    gives="labels",
    defaults=CLASSIFY_PRETRAINED.defaults.model_copy(
        update={
            "problem": "t2tflow_multi_label_pretrained",
            "length": TrainingLength(batch_size=1024, epochs=10, min_steps=30, max_steps=1200),
        }
    ),
)

MULTI_LABEL = replace(
    CLASSIFY,
    name="multi-label",
    gives="labels",
    pretrained=_PRETRAINED,
    search_spaces={
        **CLASSIFY.search_spaces,
        LINEAR: {"learning_rate_constant": "0.02:0.2:log", "dropout": "0.0:0.4"},
    },
    defaults=CLASSIFY.defaults.model_copy(
        update={
            "problem": "t2tflow_multi_label",
            "hparams_sets": CLASSIFY.defaults.hparams_sets | {LINEAR: _LINEAR_HPARAMS},
            "model_lengths": CLASSIFY.defaults.model_lengths
            | {
                LINEAR: TrainingLength(
                    batch_size=8192,
                    epochs=20,
                    min_steps=600,
                    max_steps=30_000,
                    min_example_size=128,
                )
            },
        }
    ),
)
