"""The task `translate`, which learns to turn one text into another."""

from t2tflow._config.no_code_tasks.base import NoCodeTask, TaskDefaults, TrainingLength

TRANSLATE = NoCodeTask(
    name="translate",
    takes="text",
    gives="text",
    defaults=TaskDefaults(
        problem="t2tflow_translate",
        model="transformer",
        hparams_set="t2tflow_translate",
        hparams_sets={
            # This is `transformer_tiny`, with a warm-up that is over in minutes.
            "t2tflow_translate": {
                "batch_size": 2048,
                "learning_rate_warmup_steps": 500,
                "learning_rate_constant": 0.7,
            },
        },
        teaches_spans=True,
        length=TrainingLength(batch_size=2048, epochs=20, min_steps=600, max_steps=1500),
    ),
    other_models={
        "universal_transformer": "universal_transformer_tiny",
        "lstm_seq2seq": "lstm_seq2seq",
        "lstm_seq2seq_attention": "lstm_attention",
    },
)
