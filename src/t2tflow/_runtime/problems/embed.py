"""The T2T problems and the dual encoders of the task `embed`.

One encoder embeds both queries and documents. Training makes each query more similar to its own
document than to the other documents of its batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_problems
from tensor2tensor.layers import common_hparams
from tensor2tensor.utils import metrics, registry, t2t_model

from t2tflow._config.no_code_tasks.embed import BERT_EMBEDDER, TERM_EMBEDDER
from t2tflow._config.outputs import PairSide
from t2tflow._config.pretrained import EmbeddingSettings
from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._inference.encoders import EOS_ID
from t2tflow._records.exports import Retrieval
from t2tflow._records.parent import EmbedderVocabulary, PretrainedVocabulary
from t2tflow._runtime.features import REFERENCE_FEATURE, SHOWN_FEATURE
from t2tflow._runtime.problems.base import Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.fine_tuning import PretrainedProblem, make_bert_encoder
from t2tflow._runtime.problems.terms import TermModel, count_terms

_SIDE_BY_FEATURE: dict[str, PairSide] = {"inputs": "query", "targets": "document"}
# The shares of words and of character 4-grams in the squared norm of a text's term weights.
_TERM_KIND_SHARES = (0.25, 0.75)
# This takes a document out of a query's softmax.
_MASKED_LOGIT = -1e9
_LENGTH_GROUPS = 4


class _Pairs(TextProblem, text_problems.Text2TextProblem):
    """The base of the problems whose inputs are queries, and whose targets are their documents."""

    # The gate and BM25 need the texts as they were written.
    keeps_training_text = True
    truncates_inputs = True

    def retrieval(self, encoder: Any) -> Retrieval:
        """Return how the model is used for search, given the problem's text encoder."""
        return Retrieval()

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """Yield the split's pairs as token ids, with their texts."""
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        prompts = self.retrieval(encoder).prompts
        for example in self._split_examples(dataset_split):
            query, document = (text[:MAX_EXAMPLE_CHARACTERS] for text in example[:2])
            sample: dict[str, Any] = {SHOWN_FEATURE: [query], REFERENCE_FEATURE: [document]}
            for (name, side), text in zip(_SIDE_BY_FEATURE.items(), (query, document), strict=True):
                ids = encoder.encode(self._normalize_text(prompts.get(side, "") + text))
                sample[name] = [*ids, EOS_ID]
            yield sample

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Truncate texts over `max_length` instead of dropping them, and preprocess as T2T does."""
        for name in _SIDE_BY_FEATURE:
            example[name] = example[name][: self.max_length(hparams)]
        return super().preprocess_example(example, mode, hparams)

    def eval_metrics(self) -> list[str]:
        """Return the names of the metrics that follow the progress of training."""
        return list(self.eval_metric_fns(None))

    def eval_metric_fns(self, _model_hparams: Any) -> dict[str, Any]:
        """Return the functions that pick each metric out of what `DualEncoder.body` returns."""

        def column(index: int) -> Any:
            def metric(results: Any, _labels: Any, weights_fn: Any) -> tuple[Any, Any]:
                return results[:, index], tf.ones_like(results[:, index])

            return metric

        return {metrics.Metrics.NEG_LOG_PERPLEXITY: column(0), metrics.Metrics.ACC: column(1)}


@registry.register_problem("t2tflow_embed")
class Embed(_Pairs):
    """Pairs with a subword vocabulary that is built from the lowercased texts."""

    normalization = "lower"


@registry.register_problem("t2tflow_embed_pretrained")
class EmbedPretrained(PretrainedProblem, _Pairs):
    """Pairs that are tokenized, and given their prompts, as an encoder's publisher does it."""

    vocabulary_record = EmbedderVocabulary
    # An encoder that was trained for search needs only to be nudged.
    learning_rate_factor = 0.5

    def get_or_create_vocab(self, data_dir: str, tmp_dir: str, force_get: bool = False) -> Any:
        """Return the pretrained tokenizer, and lowercase texts if its publisher does."""
        encoder = super().get_or_create_vocab(data_dir, tmp_dir, force_get)
        self.normalization = "lower" if encoder.vocabulary.embedding.lowercases else "normal"
        return encoder

    def read_publishers_vocabulary(self) -> PretrainedVocabulary:
        """Return the encoder's tokenizer and architecture, with its settings for embedding."""
        # Imported here, since only datagen has a use for this.
        from t2tflow._data.pretrained.embedding import read_embedding_settings

        vocabulary = super().read_publishers_vocabulary()
        assert self.encoder_folder
        settings = read_embedding_settings(self.encoder_folder, str(self.source.pretrained))
        return EmbedderVocabulary(**dict(vocabulary), embedding=settings)

    def retrieval(self, encoder: Any) -> Retrieval:
        """Return the publisher's prompts and measure of similarity."""
        settings: EmbeddingSettings = encoder.vocabulary.embedding
        return Retrieval(prompts=settings.prompts, similarity=settings.similarity)

    def max_length(self, model_hparams: Any) -> int:
        """Return the maximum length, limited to what the publisher has the encoder read."""
        limit = self._encoders and self._encoders["inputs"].vocabulary.embedding.max_tokens
        length = super().max_length(model_hparams)
        return min(length, max(limit - 2, 1)) if limit else length


class DualEncoder(t2t_model.T2TModel):
    """The base of the models that turn a text into a vector. A subclass implements `embed`."""

    def embed(self, batches: Sequence[Any]) -> list[Any]:
        """Return the vectors of each of several padded batches of token ids."""
        raise NotImplementedError

    def bottom(self, features: Any) -> Any:
        """Return the features unchanged, because the body works on token ids."""
        return features

    def body(self, features: Any) -> tuple[Any, dict[str, Any]]:
        """Return a row of results for each query, and the loss. Without targets, return vectors.

        The results are the log-probability of the query's own document among those of the batch,
        and 1 if that document ranks first.
        """
        ids = [tf.layers.flatten(features[name]) for name in _SIDE_BY_FEATURE if name in features]
        vectors = self.embed(ids)
        if len(vectors) == 1:
            return vectors[0], {"training": 0.0}

        scale = 1.0
        if self._retrieval().similarity == "cosine":
            vectors = [tf.nn.l2_normalize(batch, 1) for batch in vectors]
            scale = self.hparams.similarity_scale
        logits = scale * tf.matmul(*vectors, transpose_b=True)
        # A pair that repeats the query or the document is no negative.
        is_own = tf.eye(tf.shape(logits)[0], dtype=tf.bool)
        is_repeat = _same_rows(ids[0]) | _same_rows(ids[1])
        others = tf.where_v2(is_repeat, _MASKED_LOGIT, logits)
        own = tf.linalg.diag_part(logits)
        log_probabilities = own - tf.reduce_logsumexp(tf.where_v2(is_own, logits, others), 1)
        is_first = tf.to_float(own > tf.reduce_max(others, 1))
        results = tf.stack([log_probabilities, is_first], 1)
        return results, {"training": -tf.reduce_mean(log_probabilities)}

    def infer(self, features: Any, *_args: Any, **_kwargs: Any) -> Any:
        """Return the vector of each input."""
        vectors, _ = self({"inputs": features["inputs"]})
        return vectors

    def _retrieval(self) -> Retrieval:
        retrieval: Retrieval = self.hparams.problem.retrieval(
            self._problem_hparams.vocabulary["inputs"]
        )
        return retrieval


def _same_rows(ids: Any) -> Any:
    """Return a square matrix that says for each two rows of `ids` whether they are equal."""
    _, groups = tf.raw_ops.UniqueV2(x=ids, axis=[0])
    return tf.equal(groups[:, None], groups[None])


@registry.register_model(TERM_EMBEDDER)
class TermEmbedder(DualEncoder, TermModel):
    """Embeds a text as the sum of its words' and character 4-grams' vectors, weighted by TF-IDF.

    The vectors start at random, and so are nearly orthogonal. The model thus begins as a keyword
    search, and learns which terms belong together.
    """

    def embed(self, batches: Sequence[Any]) -> list[Any]:
        """Return the vectors of each batch. All are embedded at once, and so counted at once."""
        hparams = self.hparams
        length = tf.reduce_max([tf.shape(batch)[1] for batch in batches])
        ids = tf.concat([tf.pad(b, [[0, 0], [0, length - tf.shape(b)[1]]]) for b in batches], 0)
        num_texts = tf.shape(ids, out_type=tf.int64)[0]

        # Word bigrams, which are left out, would have the upper half of the buckets.
        terms = count_terms(ids, self.input_subwords(), 2 * hparams.num_buckets)
        terms = terms.masked(terms.kinds < len(_TERM_KIND_SHARES))
        weights = self.tf_idf(terms, num_texts, hparams.num_buckets, ignores_unseen=False)
        weights *= tf.gather(tf.sqrt(_TERM_KIND_SHARES), terms.kinds)
        weights = tf.nn.dropout(weights, rate=hparams.dropout)

        initializer = tf.random_normal_initializer(stddev=hparams.hidden_size**-0.5)
        shape = [hparams.num_buckets, hparams.hidden_size]
        table = tf.get_variable("embeddings", shape, initializer=initializer)
        indices = tf.stack([terms.rows, terms.buckets], 1)
        matrix = tf.SparseTensor(indices, weights, [num_texts, hparams.num_buckets])
        vectors = tf.nn.l2_normalize(self.multiply(matrix, table), 1)
        return list(tf.split(vectors, len(batches)))


@registry.register_model(BERT_EMBEDDER)
class BertEmbedder(DualEncoder):
    """Embeds a text with a pretrained encoder, and pools its tokens as the publisher does."""

    def embed(self, batches: Sequence[Any]) -> list[Any]:
        """Return the vectors of each batch. Queries are short, so they are encoded apart."""
        encoder = make_bert_encoder(self.hparams, self._problem_hparams)
        assert isinstance(encoder.vocabulary, EmbedderVocabulary)
        settings = encoder.vocabulary.embedding

        def pool(ids: Any) -> Any:
            return encoder.pool(tf.to_int32(ids), settings.pooling)

        with tf.variable_scope(tf.get_variable_scope(), reuse=tf.AUTO_REUSE):
            vectors = [pool(batches[0]), *(_map_by_length(pool, ids) for ids in batches[1:])]
        return [tf.nn.l2_normalize(v, 1) for v in vectors] if settings.normalizes else vectors


def _map_by_length(function: Callable[[Any], Any], ids: Any) -> Any:
    """Return `function(ids)`, computed for groups of rows of similar length to save padding."""
    order = tf.argsort(tf.count_nonzero(ids, 1))
    count = tf.size(order)
    results, rows = [], []
    for group in range(_LENGTH_GROUPS):
        start = group * count // _LENGTH_GROUPS
        # In a very small batch the groups overlap, so that none is empty.
        rows.append(order[start : tf.maximum((group + 1) * count // _LENGTH_GROUPS, start + 1)])
        results.append(function(tf.gather(ids, rows[-1])))
    return tf.unsorted_segment_mean(tf.concat(results, 0), tf.concat(rows, 0), count)


@registry.register_hparams
def t2tflow_term_embedder() -> Any:
    """Return the default hparams for learning to embed from scratch."""
    return build_hparams_set(TERM_EMBEDDER, common_hparams.basic_params1())


@registry.register_hparams
def t2tflow_bert_embedder() -> Any:
    """Return the default hparams for fine-tuning a pretrained encoder for search."""
    return build_hparams_set(BERT_EMBEDDER, common_hparams.basic_params1())
