"""Builds the SavedModel signature `serving_text`, which maps raw text to predicted text.

It does inside the graph what `Codec` and the TensorFlow engine do in Python.

TF Serving may batch any requests together. T2T pads a batch, which changes its predictions, so the
model is called in a loop, on inputs of one length at a time.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

import tensorflow.compat.v1 as tf

from t2tflow._config.outputs import quote_label
from t2tflow._data.readers.limits import MAX_CHARACTERS
from t2tflow._inference.codec import MAX_CHARACTERS_PER_TOKEN
from t2tflow._inference.encoders import EOS_ID, Encoder, LabelEncoder
from t2tflow._inference.engines.base import MAX_TOKENS
from t2tflow._inference.engines.tensorflow_engine import filler_features, serialize_features
from t2tflow._records.exports import Interface
from t2tflow._runtime.export import text_ops
from t2tflow._runtime.export.encoders import to_inference_encoder
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.export.text_ops import SPACE, FlatBatch, dynamic_while_loop, to_byte_strings

# Maps a tensor of serialized examples to a tensor of predicted ids.
ModelFunction = Callable[[Any], Any]


def add_text_signature(
    graph: ServingGraph, interface: Interface, probes: list[str], expected: list[str] | None
) -> None:
    """Add `serving_text` to the graph's signatures, after testing it on the texts in `probes`.

    Does nothing if the problem has a custom encoder, which no graph can hold. Raises `ValueError`
    if `expected` is given and the signature predicts something else.
    """
    t2t_encoders = problem_encoders(graph.experiment)
    features = (interface.feature, "targets")
    encoders = {name: to_inference_encoder(t2t_encoders[name]) for name in features}
    if None in encoders.values():
        return

    with graph.session.graph.as_default(), tf.name_scope("serving_text"):
        num_existing_tables = len(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS))
        texts = tf.placeholder(tf.string, [None], name="text")
        model = _wrap_subgraph(graph.inputs["input"], graph.outputs["outputs"])
        predictions = _predict_texts(texts, interface, cast(dict[str, Encoder], encoders), model)
        graph.session.run(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS)[num_existing_tables:])

    actual = [text.decode() for text in graph.session.run(predictions, {texts: probes})]
    if expected is not None and actual != expected:
        raise ValueError(f"It predicts {actual!r}, but the checkpoint predicts {expected!r}.")
    signature = tf.saved_model.predict_signature_def({"text": texts}, {"text": predictions})
    graph.signatures["serving_text"] = signature


def _predict_texts(
    texts: Any, interface: Interface, encoders: Mapping[str, Encoder], model: ModelFunction
) -> Any:
    """Build the ops that encode `texts`, run the model and decode a prediction for each text."""
    # A text over the model's limit is truncated, because an error would fail other requests too.
    max_tokens = interface.max_input_size - 1 if interface.max_input_size > 0 else MAX_TOKENS
    texts = _normalize(texts, interface, max_tokens)
    ids = text_ops.encode_texts(encoders[interface.feature], texts)
    num_texts = tf.size(texts)
    lengths = tf.math.unsorted_segment_sum(tf.ones_like(ids.rows), ids.rows, num_texts)
    starts = tf.cumsum(lengths, exclusive=True)
    lengths = tf.minimum(lengths, max_tokens)

    # A prompt that ends within a word loses its end-of-word token.
    if open_end := interface.open_end:
        # The padding stands in for the last token of an empty text.
        last_ids = tf.gather(tf.pad(ids.values, [[1, 0]]), starts + lengths)
        is_open = tf.strings.regex_full_match(texts, f"(?s).*{open_end.after}")
        lengths -= tf.cast(is_open & tf.equal(last_ids, open_end.token), tf.int32)

    def predict_next_batch(pending: Any, output_ids: Any, output_rows: Any) -> list[Any]:
        """Run the model on a batch of pending rows that are all as long as the first one."""
        length = lengths[pending[0]]
        same_length = tf.equal(tf.gather(lengths, pending), length)
        in_batch = same_length & (tf.cumsum(tf.cast(same_length, tf.int32)) <= interface.batch_size)
        rows = tf.boolean_mask(pending, in_batch)
        inputs = tf.gather(ids.values, tf.gather(starts, rows)[:, None] + tf.range(length))
        best = _best_hypothesis_ids(model(_serialize_examples(inputs, interface)), rows, interface)
        return [
            tf.boolean_mask(pending, ~in_batch),
            tf.concat([output_ids, best.values], 0),
            tf.concat([output_rows, best.rows], 0),
        ]

    non_empty_rows = tf.boolean_mask(tf.range(num_texts), tf.not_equal(texts, ""))
    empty = tf.range(0)
    _, output_ids, output_rows = dynamic_while_loop(
        lambda pending, *_: tf.size(pending) > 0, predict_next_batch, [non_empty_rows, empty, empty]
    )

    order = tf.argsort(output_rows, stable=True)
    outputs = FlatBatch(tf.gather(output_ids, order), tf.gather(output_rows, order))
    encoder = encoders["targets"]
    if interface.gives_label_sets and isinstance(encoder, LabelEncoder):
        listed = LabelEncoder([f"{quote_label(label)}," for label in encoder.labels])
        return tf.regex_replace(text_ops.decode_ids(listed, outputs, num_texts), ",$", "")
    predictions = text_ops.decode_ids(encoder, outputs, num_texts)
    return tf.regex_replace(predictions, r"[\r\n]+", " ")


def _normalize(texts: Any, interface: Interface, max_tokens: int) -> Any:
    """Strip, truncate and normalize texts as `Codec` does.

    Unicode's form NFC is not applied, because TensorFlow has no operation for it.
    """
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    texts = tf.regex_replace(texts, "^\ufeff", "")
    texts = tf.regex_replace(texts, f"^{SPACE}+|{SPACE}+$", "")
    if interface.reads_whole_text:
        fits = tf.reduce_all(tf.strings.length(texts, unit="UTF8_CHAR") <= MAX_CHARACTERS)
        message = f"A text is longer than the limit of {MAX_CHARACTERS:,} characters. Split it."
        with tf.control_dependencies([tf.Assert(fits, [message])]):
            texts = tf.identity(texts)
    else:
        max_characters = (max_tokens + 1) * MAX_CHARACTERS_PER_TOKEN
        texts = tf.strings.substr(texts, 0, max_characters, unit="UTF8_CHAR")
    if interface.spelling != "given":
        texts = tf.regex_replace(texts, r"\n", " ")
    return _lowercase(texts) if interface.spelling == "lower" else texts


def _lowercase(texts: Any) -> Any:
    """Lowercase texts. NUL is escaped meanwhile, because TensorFlow's operation stops at one."""
    escapes = [("\x01", "\x01\x02"), ("\x00", "\x01\x03")]
    for character, escaped in escapes:
        texts = tf.regex_replace(texts, character, escaped)
    texts = tf.strings.lower(texts, "utf-8")
    for character, escaped in reversed(escapes):
        texts = tf.regex_replace(texts, escaped, character)
    return texts


def _best_hypothesis_ids(outputs: Any, rows: Any, interface: Interface) -> FlatBatch:
    """Return the ids of each input's best beam, up to any EOS token, with the given row numbers.

    For a multi-label classifier, these are the ids of the labels that apply.
    """
    if interface.gives_label_sets:
        positions = tf.to_int32(tf.where(outputs > 0))
        return FlatBatch(positions[:, 1], tf.gather(rows, positions[:, 0]))
    best = outputs[:, 0] if interface.returns_beams else outputs
    ids = tf.cast(tf.reshape(best, [tf.size(rows), -1]), tf.int32)
    is_end = tf.equal(ids, EOS_ID) & bool(interface.stops_at_eos)
    before_end = tf.equal(tf.cumsum(tf.cast(is_end, tf.int32), axis=1), 0)
    return FlatBatch(ids, 0 * ids + rows[:, None]).masked(before_end)


def _serialize_examples(ids: Any, interface: Interface) -> Any:
    """Return each row of `ids` as a serialized `tf.Example`, by writing protobuf's wire format."""
    if interface.takes == "text":
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=EOS_ID)
    # This is `Feature.int64_list.value`, and then an entry of the map `Example.features.feature`.
    feature = _proto_field(3, _proto_field(1, tf.reduce_join(_encode_varint(ids), 1)))
    entry = tf.strings.join([_proto_field(1, interface.feature), _proto_field(2, feature)])
    # A parser merges concatenated messages, so the constant filler features can simply go first.
    fillers = serialize_features(filler_features(interface))
    return tf.strings.join([fillers, _proto_field(1, _proto_field(1, entry))])


def _proto_field(number: int, content: Any) -> Any:
    """Encode the strings in `content` as the length-delimited protobuf field `number`."""
    tag = bytes([number << 3 | 2])
    return tf.strings.join([tag, _encode_varint(tf.strings.length(content)), content])


def _encode_varint(numbers: Any) -> Any:
    """Encode each number as a protobuf varint, padded to four bytes as the format allows."""
    continuation_bits = [0x80, 0x80, 0x80, 0]
    byte_values = numbers[..., None] // [1, 1 << 7, 1 << 14, 1 << 21] % 128 + continuation_bits
    return tf.reduce_join(to_byte_strings(byte_values), -1)


def _wrap_subgraph(examples: Any, outputs: Any) -> ModelFunction:
    """Return the subgraph from `examples` to `outputs` as a function on the same variables.

    Building the model a second time would take seconds, and not all models allow it.
    """
    graph = examples.graph
    subgraph = tf.graph_util.extract_sub_graph(graph.as_graph_def(), [outputs.op.name])
    sources = (graph.get_operation_by_name(node.name) for node in subgraph.node if not node.input)
    resources = [out for op in sources for out in op.outputs if out.dtype == tf.resource]

    # The names of this function and its parameter appear in the exported graph.
    def compute(given: Any) -> Any:
        inputs = {examples.name: given} | {out.name: tf.identity(out) for out in resources}
        return tf.import_graph_def(subgraph, inputs, [outputs.name])[0]

    function: ModelFunction = tf.wrap_function(compute, [tf.TensorSpec([None], tf.string)])
    return function
