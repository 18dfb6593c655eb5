"""The task `language-model`, which learns to continue a text."""

from t2tflow._config.no_code_tasks.base import TaskDefaults, TrainingLength
from t2tflow._config.no_code_tasks.generation import (
    GENERATION_HPARAMS,
    GENERATION_RANGES,
    GENERATION_SIZES,
    GenerationTask,
)

LANGUAGE_MODEL = GenerationTask(
    name="language-model",
    takes=None,
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_language_model",
        model="transformer",
        hparams_set="t2tflow_language_model",
        hparams_sets={"t2tflow_language_model": GENERATION_HPARAMS},
        # A beam search would find that the likeliest continuation of any prompt is to end at once.
        decode_hparams="beam_size=1",
        validates=True,
        covers_data=True,
        shares_batches=True,
        replay=0.7,
        model_sizes=GENERATION_SIZES,
        length=TrainingLength(batch_size=2048, epochs=10, min_steps=300, max_steps=1500),
    ),
    search_spaces={"t2tflow_language_model": GENERATION_RANGES},
    other_models={"attention_lm": "attention_lm_small"},
)
