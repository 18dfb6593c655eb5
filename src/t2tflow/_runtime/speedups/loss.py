"""Label-smoothed cross-entropy, computed together with the projection onto the vocabulary.

T2T creates several tensors of shape [tokens, vocabulary]: one-hot targets, log probabilities and
their gradients. Only the softmax's denominator needs such a tensor. The rest is linear in the
logits, so it can be computed from their two small factors, the states and the embeddings.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers

t2t_cross_entropy = common_layers.padded_cross_entropy
# The graph collection of the logits for which a fused loss has been built.
_FUSED_LOGITS_COLLECTION = ("t2tflow", "fused logits")


def padded_cross_entropy(
    logits: Any,
    labels: Any,
    label_smoothing: Any,
    weights_fn: Any = common_layers.weights_nonzero,
    reduce_sum: bool = True,
    cutoff: float = 0.0,
    gaussian: bool = False,
) -> tuple[Any, Any]:
    """Return the loss and its weights, as T2T's function of the same name does.

    T2T's function handles `gaussian`, `cutoff`, and logits that cannot be factorized.
    """
    factors = None if gaussian or cutoff > 0 else _factorize_logits(logits)
    if factors is None:
        unfused: tuple[Any, Any] = t2t_cross_entropy(
            logits, labels, label_smoothing, weights_fn, reduce_sum, cutoff, gaussian
        )
        return unfused

    states, embeddings = factors
    tf.add_to_collection(_FUSED_LOGITS_COLLECTION, logits)
    with tf.name_scope("padded_cross_entropy"):
        # Padding the states with zeros pads the logits with zeros.
        states, labels = common_layers.pad_with_zeros(states, labels)
        ids = tf.cast(tf.reshape(labels, [-1]), tf.int32)
        states = tf.reshape(states, [tf.size(ids), int(embeddings.shape[1])])
        losses = _token_losses(states, embeddings, ids, 1.0 - label_smoothing)
        weights = weights_fn(labels)
        losses = tf.reshape(losses, tf.shape(labels)) * weights
        return (tf.reduce_sum(losses), tf.reduce_sum(weights)) if reduce_sum else (losses, weights)


def _factorize_logits(logits: Any) -> tuple[Any, Any] | None:
    """Return the states and embeddings whose product is `logits`, or None.

    This recognizes the ops with which a symbol modality computes its logits.
    """
    if not isinstance(logits, tf.Tensor) or tf.executing_eagerly() or logits.dtype != tf.float32:
        return None
    if logits.op.type != "Reshape" or (logits.shape.rank or 0) < 3:
        return None
    # A multi-problem takes many losses of the same logits, and T2T's losses share one product.
    if any(logits is earlier for earlier in tf.get_collection(_FUSED_LOGITS_COLLECTION)):
        return None

    product, shape = logits.op.inputs
    if product.op.type != "MatMul" or product.op.get_attr("transpose_a"):
        return None

    states, embeddings = product.op.inputs
    if not product.op.get_attr("transpose_b") or not embeddings.shape.is_fully_defined():
        return None

    vocab_size, depth = embeddings.shape.as_list()
    if logits.shape.as_list()[-1] != vocab_size or vocab_size < 2:
        return None

    states = tf.reshape(states, tf.concat([shape[:-1], [depth]], 0))
    states.set_shape(logits.shape[:-1].concatenate([depth]))
    return states, embeddings


def _token_losses(states: Any, embeddings: Any, ids: Any, confidence: Any) -> Any:
    """Return the smoothed cross-entropy of each token, whose label has the mass `confidence`."""
    vocab_size = int(embeddings.shape[0])
    low_confidence = (1.0 - confidence) / (vocab_size - 1)
    # As with a one-hot tensor, a label outside the vocabulary favours no token.
    clipped_ids = tf.clip_by_value(ids, 0, vocab_size - 1)
    extra = (confidence - low_confidence) * tf.cast(tf.equal(clipped_ids, ids), tf.float32)
    target_embeddings = extra[:, None] * tf.gather(
        embeddings, clipped_ids
    ) + low_confidence * tf.reduce_sum(embeddings, 0)

    denominators = _log_denominators(states, embeddings)
    # TensorFlow's gradient takes the targets to add up to 1, even where they do not.
    losses = denominators + (extra + low_confidence * vocab_size - 1.0) * tf.stop_gradient(
        denominators
    )
    # T2T subtracts the targets' own entropy, so that a perfect model scores 0.
    negative_entropy = tf.math.xlogy(confidence, confidence) + (vocab_size - 1) * tf.math.xlogy(
        low_confidence, low_confidence
    )
    return losses - tf.reduce_sum(states * target_embeddings, 1) + negative_entropy


@tf.custom_gradient
def _log_denominators(states: Any, embeddings: Any) -> Any:
    """Return the log of each state's softmax denominator, with a cheaper custom gradient."""
    logits = tf.matmul(states, embeddings, transpose_b=True)
    highest = tf.reduce_max(logits, 1, keepdims=True)
    powers = tf.exp(logits - highest)
    totals = tf.reduce_sum(powers, 1, keepdims=True)

    def gradients(upstream: Any) -> tuple[Any, Any]:
        # Scaling the small factor spares a pass over the large one.
        scale = upstream[:, None] / totals
        return (
            scale * tf.matmul(powers, embeddings),
            tf.matmul(powers, scale * states, transpose_a=True),
        )

    return (tf.log(totals) + highest)[:, 0], gradients


def install() -> None:
    """Replace T2T's `padded_cross_entropy`."""
    common_layers.padded_cross_entropy = padded_cross_entropy
