"""The task `embed`, which learns vectors by which a query finds its document."""

import math

from t2tflow._config.no_code_tasks.base import (
    AutoHparams,
    TaskDefaults,
    TrainingLength,
    TrainingSetup,
    dataset_size,
)
from t2tflow._config.no_code_tasks.classifier import CLASSIFIER_HPARAMS, ClassifierTask
from t2tflow._config.no_code_tasks.fine_tuning import FINE_TUNING_HPARAMS, FineTuningTask
from t2tflow._config.pretrained import DEFAULT_MAX_LENGTH
from t2tflow._config.statistics import DatasetStatistics

TERM_EMBEDDER = "t2tflow_term_embedder"
BERT_EMBEDDER = "t2tflow_bert_embedder"

# A corpus with more tokens than the table has rows gets a larger table, up to this many rows.
_MAX_BUCKETS = 2**17
_TOKENS_PER_BUCKET = 32
# With MiniLM, each token of a batch takes about 0.7 MB during training.
_REAL_TOKENS_PER_BATCH = 4096
_MAX_PAIRS_PER_BATCH = 128


class _TermEmbeddingTask(ClassifierTask):
    """Learning a vector for each word and character 4-gram, from nothing but the pairs."""

    def auto_hparams(self, setup: TrainingSetup, steps: int) -> AutoHparams:
        """Return a schedule that fits `steps`, and a larger table of terms for a large corpus."""
        changes = super().auto_hparams(setup, steps)
        buckets = setup.hparams.get("num_buckets")
        wanted = min(dataset_size(setup.statistics) // _TOKENS_PER_BUCKET, _MAX_BUCKETS)
        # A child has to keep the shape of its parent's weights.
        is_free = not setup.has_parent and "num_buckets" not in setup.user_hparams
        if is_free and isinstance(buckets, int) and wanted > buckets:
            changes["num_buckets"] = wanted
        return changes


class _EncoderEmbeddingTask(FineTuningTask):
    """Fine-tuning a pretrained encoder for search."""

    def _suitable_batch_size(self, statistics: DatasetStatistics) -> int:
        """Return room for as many pairs as memory allows, since each is the others' negative.

        T2T counts every pair at the full length, and memory follows the real lengths.
        """
        tokens = dataset_size(statistics, max_example_size=DEFAULT_MAX_LENGTH)
        wanted = _REAL_TOKENS_PER_BATCH * statistics.examples["train"] / max(tokens, 1)
        pairs = int(2 ** round(math.log2(max(wanted, 1))))
        return DEFAULT_MAX_LENGTH * min(pairs, _MAX_PAIRS_PER_BATCH)


_SHARED_DEFAULTS = TaskDefaults(
    problem="t2tflow_embed",
    model=TERM_EMBEDDER,
    hparams_set=TERM_EMBEDDER,
    hparams_sets={
        TERM_EMBEDDER: {
            **CLASSIFIER_HPARAMS,
            "hidden_size": 256,
            "num_buckets": 2**15,
            # Pairs of up to 256 tokens share a length bucket, so a batch has about 128 of them.
            "batch_size": 32_768,
            "min_length_bucket": 256,
            "length_bucket_step": 2.0,
            "max_length": 1024,
            "optimizer": "sgd",
            "learning_rate_constant": 3.0,
            "learning_rate_schedule": "constant*linear_decay",
            "learning_rate_decay_steps": 10_000,
            "dropout": 0.2,
            "similarity_scale": 10.0,
            "daisy_chain_variables": False,
        }
    },
    # The loss depends on the size of the batches, which a sweep may vary.
    best_metric="mrr",
    search_metric="mrr",
    validates=True,
    covers_data=True,
    shares_batches=True,
    replay=0.5,
    length=TrainingLength(
        batch_size=32_768, epochs=10, min_steps=300, max_steps=10_000, min_example_size=256
    ),
)

_PRETRAINED = _EncoderEmbeddingTask(
    name="embed",
    takes="text",
    gives="vector",
    search_spaces={
        BERT_EMBEDDER: {"learning_rate_constant": "1e-5:2e-4:log", "similarity_scale": "10.0:40.0"}
    },
    defaults=_SHARED_DEFAULTS.model_copy(
        update={
            "problem": "t2tflow_embed_pretrained",
            "model": BERT_EMBEDDER,
            "hparams_set": BERT_EMBEDDER,
            "hparams_sets": {
                BERT_EMBEDDER: {
                    **FINE_TUNING_HPARAMS,
                    # All pairs share a length bucket, so that documents of any length compete.
                    "min_length_bucket": DEFAULT_MAX_LENGTH,
                    "dropout": 0.0,
                    "similarity_scale": 20.0,
                }
            },
            "length": TrainingLength(
                batch_size=16_384,
                epochs=2,
                min_steps=30,
                max_steps=200,
                min_example_size=DEFAULT_MAX_LENGTH,
            ),
        }
    ),
)

EMBED = _TermEmbeddingTask(
    name="embed",
    takes="text",
    gives="vector",
    pretrained=_PRETRAINED,
    search_spaces={
        TERM_EMBEDDER: {
            "learning_rate_constant": "1.0:10.0:log",
            "similarity_scale": "5.0:20.0",
            "dropout": "0.0:0.5",
        }
    },
    defaults=_SHARED_DEFAULTS,
)
