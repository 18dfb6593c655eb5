"""The tasks that need no code, which are the values of `--task`, and their defaults.

A new task is a file in `_runtime/problems/` that registers its T2T problem, and an entry here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

Side = Literal["text", "picture", "label"]

LABELS_FILE = "t2tflow_labels.json"
LINEAR = "t2tflow_linear"
BAG_OF_WORDS = "t2tflow_bag_of_words"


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


class TaskDefaults(BaseModel, frozen=True):
    """What a task uses where no option says otherwise.

    A run stores these values, and a sweep or a retraining history hands them on to its new runs.
    So a change to the table below affects only new output directories.
    """

    problem: str
    """The T2T problem of the task that these are for."""
    model: str
    hparams_set: str
    best_metric: str = "loss"
    calibrates: bool = False
    """Whether a temperature is fitted to the model's probabilities."""
    length: TrainingLength
    model_lengths: dict[str, TrainingLength] = {}
    """For the models that `length` does not suit."""


@dataclass(frozen=True, kw_only=True)
class NoCodeTask:
    """What a task reads and predicts, and the models that suit it."""

    name: str
    takes: Side | None
    gives: Side
    defaults: TaskDefaults
    other_models: Mapping[str, str] = field(default_factory=dict)
    """Maps each model that suits the task, beside the default, to its hparams set."""

    @property
    def problem(self) -> str:
        """The name of the task's T2T problem, which is also that of an hparams set."""
        return self.defaults.problem

    @property
    def module(self) -> str:
        """The file in `_runtime/problems/` that registers the problem."""
        return self.problem.removeprefix("t2tflow_")

    @property
    def models(self) -> dict[str, str]:
        """Maps each model that suits the task to its hparams set, with the default first."""
        return {self.defaults.model: self.defaults.hparams_set, **self.other_models}

    @property
    def unused_option(self) -> str:
        """The one of `vocab_size` and `image_size` that does not apply to the task."""
        return "vocab_size" if self.takes == "picture" else "image_size"


# T2T's loss is a mean of batch means, and one long text makes a batch of its own.
_CLASSIFIER_METRIC = "neg_log_perplexity"

_TRANSLATE = NoCodeTask(
    name="translate",
    takes="text",
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_translate",
        model="transformer",
        hparams_set="t2tflow_translate",
        length=TrainingLength(batch_size=2048, epochs=20, min_steps=600, max_steps=1500),
    ),
    other_models={
        "universal_transformer": "universal_transformer_tiny",
        "lstm_seq2seq": "lstm_seq2seq",
        "lstm_seq2seq_attention": "lstm_attention",
    },
)
_CLASSIFY = NoCodeTask(
    name="classify",
    takes="text",
    gives="label",
    defaults=TaskDefaults(
        problem="t2tflow_classify",
        model=LINEAR,
        hparams_set=LINEAR,
        best_metric=_CLASSIFIER_METRIC,
        calibrates=True,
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
    other_models={
        BAG_OF_WORDS: "t2tflow_classify",
        "transformer_encoder": "transformer_tiny",
        "universal_transformer_encoder": "universal_transformer_tiny",
        "lstm_encoder": "lstm_seq2seq",
        "text_cnn": "text_cnn_base",
    },
)
_LANGUAGE_MODEL = NoCodeTask(
    name="language-model",
    takes=None,
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_language_model",
        model="transformer",
        hparams_set="t2tflow_language_model",
        length=TrainingLength(batch_size=2048, epochs=10, min_steps=300, max_steps=1500),
    ),
    other_models={"attention_lm": "attention_lm_small"},
)
_CLASSIFY_IMAGES = NoCodeTask(
    name="classify-images",
    takes="picture",
    gives="label",
    defaults=TaskDefaults(
        problem="t2tflow_classify_images",
        model="t2tflow_conv_net",
        hparams_set="t2tflow_classify_images",
        best_metric=_CLASSIFIER_METRIC,
        calibrates=True,
        length=TrainingLength(batch_size=64, epochs=30, min_steps=600, max_steps=6000),
    ),
    other_models={
        "basic_fc_relu": "basic_fc_small",
        "shake_shake": "shakeshake_small",
        "xception": "xception_tiny",
        "resnet": "resnet_cifar_15",
    },
)
# This is what `classify` becomes with --pretrained. It uses the publisher's tokenizer.
PRETRAINED = NoCodeTask(
    name="classify",
    takes="text",
    gives="label",
    defaults=TaskDefaults(
        problem="t2tflow_classify_pretrained",
        model="t2tflow_bert",
        hparams_set="t2tflow_classify_pretrained",
        best_metric=_CLASSIFIER_METRIC,
        calibrates=True,
        length=TrainingLength(batch_size=1024, epochs=3, min_steps=30, max_steps=1200),
    ),
)

NO_CODE_TASKS = {
    task.name: task for task in (_TRANSLATE, _CLASSIFY, _LANGUAGE_MODEL, _CLASSIFY_IMAGES)
}
NO_CODE_PROBLEMS = {task.problem: task for task in (*NO_CODE_TASKS.values(), PRETRAINED)}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(NO_CODE_TASKS)]


def task_for(takes: Side | None, gives: Side) -> NoCodeTask:
    """Return the task that data of this kind gets without --task."""
    return next(t for t in NO_CODE_TASKS.values() if (t.takes, t.gives) == (takes, gives))
