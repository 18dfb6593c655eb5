"""The task `translate`, which learns to turn one text into another."""

from t2tflow._config.no_code_tasks.base import TaskDefaults, TrainingLength
from t2tflow._config.no_code_tasks.generation import (
    GENERATION_HPARAMS,
    GENERATION_RANGES,
    GENERATION_SIZES,
    RDROP_WEIGHT,
    GenerationTask,
)

TRANSLATE = GenerationTask(
    name="translate",
    takes="text",
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_translate",
        model="transformer",
        hparams_set="t2tflow_translate",
        hparams_sets={"t2tflow_translate": GENERATION_HPARAMS | {RDROP_WEIGHT: 0.0}},
        decode_hparams="alpha=1.0",
        # The loss favours less smoothing, and rises while the translations still improve.
        search_metric="accuracy",
        teaches_spans=True,
        validates=True,
        covers_data=True,
        shares_batches=True,
        replay=0.7,
        model_sizes=GENERATION_SIZES,
        length=TrainingLength(batch_size=2048, epochs=20, min_steps=600, max_steps=1500),
    ),
    search_spaces={"t2tflow_translate": GENERATION_RANGES | {"label_smoothing": "0.05:0.3"}},
    other_models={
        "universal_transformer": "universal_transformer_tiny",
        "lstm_seq2seq": "lstm_seq2seq",
        "lstm_seq2seq_attention": "lstm_attention",
    },
)
