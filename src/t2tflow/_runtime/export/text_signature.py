"""The signature `serving_text`: what `Codec` and the TensorFlow engine do, inside the SavedModel.

TF Serving may batch any requests together. T2T pads a batch, which changes answers, so the model
is called in a loop, on inputs of one length at a time.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

import tensorflow.compat.v1 as tf

from t2tflow._inference.codec import CHARACTERS_PER_TOKEN
from t2tflow._inference.encoders import EOS_ID, Encoder
from t2tflow._inference.engines.base import MOST_TOKENS
from t2tflow._inference.engines.tensorflow_engine import fillers_of, serialized
from t2tflow._records.exports import Interface
from t2tflow._runtime.export import text_ops
from t2tflow._runtime.export.encoders import as_rebuilt
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.interface import live_encoders
from t2tflow._runtime.export.text_ops import SPACE, Flat, as_bytes, loop

# From serialized examples to the ids of their answers.
Model = Callable[[Any], Any]


def add_text_signature(
    model: ServingGraph, interface: Interface, probes: list[str], expected: list[str] | None
) -> None:
    """Only if it gives the expected answers. No graph can hold an encoder of the problem's own."""
    live = live_encoders(model.experiment)
    encoders = {name: as_rebuilt(live[name]) for name in (interface.feature, "targets")}
    if None in encoders.values():
        return
    with model.session.graph.as_default(), tf.name_scope("serving_text"):
        known = len(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS))
        texts = tf.placeholder(tf.string, [None], name="text")
        function = _as_function(model.receivers["input"], model.outputs["outputs"])
        answers = _answers(texts, interface, cast(dict[str, Encoder], encoders), function)
        model.session.run(tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS)[known:])
    given = [answer.decode() for answer in model.session.run(answers, {texts: probes})]
    if expected not in (None, given):
        raise ValueError(f"It answers {given!r} where the checkpoint answers {expected!r}.")
    signature = tf.saved_model.predict_signature_def({"text": texts}, {"text": answers})
    model.signatures["serving_text"] = signature


def _answers(
    texts: Any, interface: Interface, encoders: Mapping[str, Encoder], model: Model
) -> Any:
    # An error would fail other callers' requests too, so a long text is cut.
    kept = interface.max_input_size - 1 if interface.max_input_size > 0 else MOST_TOKENS
    texts = _normalized(texts, interface, kept)
    ids = text_ops.encode_encoders(encoders[interface.feature], texts)
    count = tf.size(texts)
    lengths = tf.math.unsorted_segment_sum(tf.ones_like(ids.rows), ids.rows, count)
    starts, lengths = tf.cumsum(lengths, exclusive=True), tf.minimum(lengths, kept)
    if end := interface.open_end:
        # The padding stands in for the last token of an empty text.
        last = tf.gather(tf.pad(ids.values, [[1, 0]]), starts + lengths)
        is_open = tf.strings.regex_full_match(texts, f"(?s).*{end.after}")
        lengths -= tf.cast(is_open & tf.equal(last, end.token), tf.int32)

    def answer_some(waiting: Any, answer_ids: Any, answer_rows: Any) -> list[Any]:
        length = lengths[waiting[0]]
        is_alike = tf.equal(tf.gather(lengths, waiting), length)
        is_taken = is_alike & (tf.cumsum(tf.cast(is_alike, tf.int32)) <= interface.batch_size)
        rows = tf.boolean_mask(waiting, is_taken)
        inputs = tf.gather(ids.values, tf.gather(starts, rows)[:, None] + tf.range(length))
        found = _best_ids(model(_examples(inputs, interface)), rows, interface)
        return [
            tf.boolean_mask(waiting, ~is_taken),
            tf.concat([answer_ids, found.values], 0),
            tf.concat([answer_rows, found.rows], 0),
        ]

    asked, nothing = tf.boolean_mask(tf.range(count), tf.not_equal(texts, "")), tf.range(0)
    _, *found = loop(
        lambda waiting, *_: tf.size(waiting) > 0, answer_some, [asked, nothing, nothing]
    )
    in_order = tf.argsort(found[1], stable=True)
    answers = Flat(*(tf.gather(part, in_order) for part in found))
    return tf.regex_replace(
        text_ops.decode_encoders(encoders["targets"], answers, count), r"[\r\n]+", " "
    )


def _normalized(texts: Any, interface: Interface, kept: int) -> Any:
    """But for Unicode's form NFC, which TensorFlow has no operation for."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    texts = tf.regex_replace(texts, "^\ufeff", "")
    texts = tf.regex_replace(texts, f"^{SPACE}+|{SPACE}+$", "")
    texts = tf.strings.substr(texts, 0, (kept + 1) * CHARACTERS_PER_TOKEN, unit="UTF8_CHAR")
    if interface.spelling != "given":
        texts = tf.regex_replace(texts, r"\n", " ")
    return _lower(texts) if interface.spelling == "lower" else texts


def _lower(texts: Any) -> Any:
    """TensorFlow's operation stops at a NUL, so that is escaped for its sake."""
    escapes = [("\x01", "\x01\x02"), ("\x00", "\x01\x03")]
    for plain, escaped in escapes:
        texts = tf.regex_replace(texts, plain, escaped)
    texts = tf.strings.lower(texts, "utf-8")
    for plain, escaped in reversed(escapes):
        texts = tf.regex_replace(texts, escaped, plain)
    return texts


def _best_ids(outputs: Any, rows: Any, interface: Interface) -> Flat:
    best = outputs[:, 0] if interface.returns_beams else outputs
    ids = tf.cast(tf.reshape(best, [tf.size(rows), -1]), tf.int32)
    ends = tf.equal(ids, EOS_ID) & bool(interface.stops_at_eos)
    before_end = tf.equal(tf.cumsum(tf.cast(ends, tf.int32), axis=1), 0)
    return Flat(ids, 0 * ids + rows[:, None]).where(before_end)


def _examples(ids: Any, interface: Interface) -> Any:
    """Each row of `ids` as a serialized `tf.Example`. Joined messages count as merged."""
    if interface.takes == "text":
        ids = tf.pad(ids, [[0, 0], [0, 1]], constant_values=EOS_ID)
    feature = _field(3, _field(1, tf.reduce_join(_varint(ids), 1)))
    entry = tf.strings.join([_field(1, interface.feature), _field(2, feature)])
    return tf.strings.join([serialized(fillers_of(interface)), _field(1, _field(1, entry))])


def _field(number: int, content: Any) -> Any:
    return tf.strings.join([bytes([number << 3 | 2]), _varint(tf.strings.length(content)), content])


def _varint(numbers: Any) -> Any:
    """Always four bytes, which the format allows."""
    more = [0x80, 0x80, 0x80, 0]
    return tf.reduce_join(
        as_bytes(numbers[..., None] // [1, 1 << 7, 1 << 14, 1 << 21] % 128 + more), -1
    )


def _as_function(examples: Any, outputs: Any) -> Model:
    """The part of a graph between two tensors, to be called again with the same variables.

    Building the model a second time would take seconds, and not all models allow it.
    """
    graph = examples.graph
    part = tf.graph_util.extract_sub_graph(graph.as_graph_def(), [outputs.op.name])
    sources = (graph.get_operation_by_name(node.name) for node in part.node if not node.input)
    resources = [out for op in sources for out in op.outputs if out.dtype == tf.resource]

    def compute(given: Any) -> Any:
        inputs = {examples.name: given} | {out.name: tf.identity(out) for out in resources}
        return tf.import_graph_def(part, inputs, [outputs.name])[0]

    function: Model = tf.wrap_function(compute, [tf.TensorSpec([None], tf.string)])
    return function
