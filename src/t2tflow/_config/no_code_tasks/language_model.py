"""The task `language-model`, which learns to continue a text."""

from t2tflow._config.no_code_tasks.base import NoCodeTask, TaskDefaults, TrainingLength

LANGUAGE_MODEL = NoCodeTask(
    name="language-model",
    takes=None,
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_language_model",
        model="transformer",
        hparams_set="t2tflow_language_model",
        hparams_sets={
            # This is built on `transformer_tiny`.
            "t2tflow_language_model": {
                "batch_size": 2048,
                "learning_rate_warmup_steps": 200,
                "learning_rate_constant": 0.5,
            },
        },
        # A beam search would find that the likeliest continuation of any prompt is to end at once.
        decode_hparams="beam_size=1",
        length=TrainingLength(batch_size=2048, epochs=10, min_steps=300, max_steps=1500),
    ),
    other_models={"attention_lm": "attention_lm_small"},
)
