"""A faster beam search for the Transformer, with the same predictions as T2T's.

T2T decodes every sentence of a batch until the last one is done, ranks the whole vocabulary, and
reorders the decoder's cache twice a step. Here a sentence leaves the batch once its result cannot
change, only the vocabulary's best blocks are ranked, and the cache is reordered once.
"""

import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf
from tensor2tensor.models import transformer
from tensor2tensor.utils import beam_search as t2t

t2t_search = t2t.beam_search
t2t_decode = transformer.Transformer._fast_decode
# The number of vocabulary entries in each block that `_blockwise_top_k` ranks by its maximum.
_BLOCK_SIZE = 64
# The key, in the cache that `beam_search` returns, of the log probability of each sentence's best
# unfinished hypothesis.
OPEN_LOG_PROBS = "open_log_probs"
# This is True only while a supported Transformer decodes. Other callers may keep tensors of the
# batch's size outside the cache, from which no row can be dropped.
_can_drop_rows = contextvars.ContextVar("can_drop_rows", default=False)


class _ActiveSentences(NamedTuple):
    """The search state of the sentences that are still being decoded, with a row for each."""

    batch_indices: Any
    """Each sentence's index in the original batch."""
    beams: Any
    """The token ids of the unfinished hypotheses, with the shape [sentences, beams, length]."""
    log_probs: Any
    """The log probability of each unfinished hypothesis."""
    best: Any
    """The best finished hypothesis, padded with zeros."""
    best_score: Any


def _blockwise_top_k(values: Any, k: int, row_size: int) -> tuple[Any, Any]:
    """Return the `k` highest values of each row and their indices, as `tf.nn.top_k` does.

    The highest values lie in the `k` blocks with the highest maxima, so only those are ranked.
    """
    num_blocks = row_size // _BLOCK_SIZE
    if num_blocks <= 2 * k:
        return tuple(tf.nn.top_k(values, k))

    blocks = tf.reshape(values[:, : num_blocks * _BLOCK_SIZE], [-1, num_blocks, _BLOCK_SIZE])
    # The blocks stay in their original order, since among equal values the first one wins.
    chosen = tf.sort(tf.nn.top_k(tf.reduce_max(blocks, 2), k).indices)
    kept = tf.reshape(tf.gather(blocks, chosen, batch_dims=1), [-1, k * _BLOCK_SIZE])
    highest, indices = tf.nn.top_k(tf.concat([kept, values[:, num_blocks * _BLOCK_SIZE :]], 1), k)
    # The values after the last whole block count as one more block.
    chosen = tf.pad(chosen, [[0, 0], [0, 1]], constant_values=num_blocks)
    block_starts = _gather_per_row(chosen, indices // _BLOCK_SIZE) * _BLOCK_SIZE
    return highest, block_starts + indices % _BLOCK_SIZE


def _gather_per_row(values: Any, indices: Any) -> Any:
    """Return `values[row, indices[row]]` for each row."""
    return tf.gather(values, indices, batch_dims=1)


def _append_zero(ids: Any) -> Any:
    """Append a column of padding to a matrix of token ids."""
    return tf.pad(ids, [[0, 0], [0, 1]])


class BeamSearch(NamedTuple):
    """A beam search that finds only the best hypothesis for each sentence."""

    next_logits: Callable[[Any, Any, Any], tuple[Any, Any]]
    """Maps the ids so far, the step and the cache to the next logits and the updated cache."""
    beam_size: int
    max_steps: Any
    vocab_size: int
    alpha: float
    """The exponent of the length penalty."""
    eos_id: int

    def run(self, first_ids: Any, cache: Any) -> tuple[Any, Any, Any]:
        """Search from the start tokens `first_ids`, which has one id for each sentence.

        Return each sentence's best hypothesis, its score, and the log probability of the best
        unfinished hypothesis.
        """
        batch_size = tf.size(first_ids)
        start = _ActiveSentences(
            batch_indices=tf.range(batch_size),
            beams=tf.tile(first_ids[:, None, None], [1, self.beam_size, 1]),
            # All beams begin alike, so only one may count.
            log_probs=tf.tile([[0.0] + [-t2t.INF] * (self.beam_size - 1)], [batch_size, 1]),
            best=tf.zeros([batch_size, 1], tf.int32),
            best_score=tf.fill([batch_size], -t2t.INF),
        )
        rows = tf.range(batch_size * self.beam_size) // self.beam_size
        cache = tf.nest.map_structure(lambda state: tf.gather(state, rows), cache)

        loop_variables = (tf.constant(0), start, cache, start.best, tf.zeros([batch_size, 2]))
        dynamic_shapes = tf.nest.map_structure(
            lambda part: tf.TensorShape([None] * part.shape.rank), loop_variables
        )
        cache_shapes = tf.nest.map_structure(
            lambda state: tf.TensorShape([None] * (state.shape.rank - 1) + state.shape[-1:]), cache
        )
        *_, outputs, scores = tf.while_loop(
            lambda step, active, *_: (tf.size(active.batch_indices) > 0) & (step < self.max_steps),
            self._step,
            loop_variables,
            shape_invariants=(*dynamic_shapes[:2], cache_shapes, *dynamic_shapes[3:]),
            parallel_iterations=1,
            back_prop=False,
        )
        return outputs, scores[:, 0], scores[:, 1]

    def _length_penalty(self, length: Any) -> Any:
        """Return the divisor that turns the log probability of `length` tokens into a score."""
        return tf.pow((5.0 + tf.to_float(length)) / 6.0, self.alpha)

    def _step(
        self, step: Any, active: _ActiveSentences, cache: Any, outputs: Any, scores: Any
    ) -> Any:
        """Decode one token, and return the next values of the loop variables.

        Sentences that are done are written to `outputs` and `scores`, and leave `active` and
        `cache`.
        """
        logits, cache = self.next_logits(tf.reshape(active.beams, [-1, step + 1]), step, cache)
        active, parents = self._extend(active, tf.reshape(logits, [-1, self.vocab_size]), step + 1)
        # A hypothesis only loses probability, so at best it scores this at the maximum length.
        upper_bound = active.log_probs[:, 0] / self._length_penalty(self.max_steps)
        is_done = (active.best_score > upper_bound) | (step + 1 >= self.max_steps)
        leaving = tf.where(is_done)[:, 0]
        staying = tf.where(~is_done)[:, 0]

        has_ended = active.best_score > -t2t.INF
        output = tf.where(has_ended, active.best, active.beams[:, 0])
        score = tf.where(has_ended, active.best_score, active.log_probs[:, 0])
        score = tf.stack([score, active.log_probs[:, 0]], 1)
        batch_indices = tf.gather(active.batch_indices, leaving)[:, None]
        outputs = tf.tensor_scatter_update(
            _append_zero(outputs), batch_indices, tf.gather(output, leaving)
        )
        scores = tf.tensor_scatter_update(scores, batch_indices, tf.gather(score, leaving))

        rows = tf.reshape(
            tf.gather(parents, staying) + tf.to_int32(staying)[:, None] * self.beam_size, [-1]
        )
        cache = tf.nest.map_structure(lambda state: tf.gather(state, rows), cache)
        return (
            step + 1,
            _ActiveSentences(*(tf.gather(part, staying) for part in active)),
            cache,
            outputs,
            scores,
        )

    def _extend(
        self, active: _ActiveSentences, logits: Any, length: Any
    ) -> tuple[_ActiveSentences, Any]:
        """Add a token to each beam. Return the new state, and the old beam that each continues."""
        # Up to half of the candidates may end here, and a full beam has to remain.
        num_candidates = 2 * self.beam_size
        penalty = self._length_penalty(length)
        highest, tokens = _blockwise_top_k(logits, num_candidates, self.vocab_size)
        peak = highest[:, :1]
        log_normalizer = tf.log(tf.reduce_sum(tf.exp(logits - peak), 1, keepdims=True)) + peak
        log_probs = highest - log_normalizer + tf.reshape(active.log_probs, [-1, 1])

        by_sentence = [-1, self.beam_size * num_candidates]
        scores, chosen = tf.nn.top_k(tf.reshape(log_probs / penalty, by_sentence), num_candidates)
        tokens = _gather_per_row(tf.reshape(tokens, by_sentence), chosen)
        parents = chosen // num_candidates
        candidates = tf.concat([_gather_per_row(active.beams, parents), tokens[:, :, None]], 2)

        ends = tf.equal(tokens, self.eos_id)
        lowest_scores = tf.fill(tf.shape(scores), -t2t.INF)
        ending_score, ending = tf.nn.top_k(tf.where(ends, scores, lowest_scores), 1)
        improves = ending_score[:, 0] > active.best_score

        unfinished_scores = tf.where(ends, scores + lowest_scores, scores)
        continuing = tf.nn.top_k(unfinished_scores, self.beam_size).indices
        extended = _ActiveSentences(
            batch_indices=active.batch_indices,
            beams=_gather_per_row(candidates, continuing),
            log_probs=_gather_per_row(scores, continuing) * penalty,
            best=tf.where(
                improves, _gather_per_row(candidates, ending)[:, 0], _append_zero(active.best)
            ),
            best_score=tf.maximum(ending_score[:, 0], active.best_score),
        )
        return extended, _gather_per_row(parents, continuing)


def beam_search(*args: Any, **kwargs: Any) -> Any:
    """Replace T2T's `beam_search`, and fall back to it where `BeamSearch` does not apply."""
    # T2T passes the beam size as `args[2]`, and the vocabulary size as `args[4]`.
    if not _can_drop_rows.get() or not kwargs.get("stop_early") or args[4] < 2 * args[2]:
        return t2t_search(*args, **kwargs)
    next_logits, first_ids, *settings = args
    search = BeamSearch(next_logits, *settings, kwargs["eos_id"])  # type: ignore[call-arg]
    outputs, scores, open_log_probs = search.run(first_ids, kwargs["states"])
    # With `stop_early`, the caller takes only the first beam. The cache has no rows left.
    return outputs[:, None], scores[:, None], {OPEN_LOG_PROBS: open_log_probs}


def fast_decode(self: Any, features: Any, *args: Any, **kwargs: Any) -> Any:
    """Run T2T's `Transformer._fast_decode`, with the faster search if the model supports it."""
    is_supported = (
        type(self) is transformer.Transformer
        and self.has_input
        and "partial_targets" not in features
        and not self._decode_hparams.get("export_extra_infer_outputs")
        and self.hparams.pos != "timing_from_features"
        and self.hparams.self_attention_type == "dot_product"
        and self.hparams.ffn_layer == "dense_relu_dense"
    )
    token = _can_drop_rows.set(is_supported)
    try:
        return t2t_decode(self, features, *args, **kwargs)
    finally:
        _can_drop_rows.reset(token)


def install() -> None:
    """Replace T2T's beam search, and the Transformer's method that calls it."""
    t2t.beam_search = beam_search
    transformer.Transformer._fast_decode = fast_decode
