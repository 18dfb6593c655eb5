"""Each kind of encoder in a graph.

Strings as code points. A batch's rows lie end to end, each value beside its row's number.

`SubwordEncoder` in a graph. It works on all characters of a batch at once.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._inference.encoders import (
    NO_SUCH_CHARACTER,
    ByteEncoder,
    Encoder,
    LabelEncoder,
    NumberEncoder,
    SubwordEncoder,
    TokenEncoder,
    reserved_names,
)

CODE_POINTS = sys.maxunicode + 1
# Python's white space, which is more than `\s` is to TensorFlow.
SPACE = r"[\t-\r\x1c-\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"


class Flat(NamedTuple):
    values: Any
    rows: Any

    def where(self, keep: Any) -> "Flat":
        return Flat(tf.boolean_mask(self.values, keep), tf.boolean_mask(self.rows, keep))

    def joined(self, count: Any, separator: str = "") -> Any:
        """Of strings: one for each of `count` rows."""
        return tf.strings.unsorted_segment_join(self.values, self.rows, count, separator)


def code_points(texts: Any) -> Flat:
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    lengths = decoded.row_splits[1:] - decoded.row_splits[:-1]
    return Flat(decoded.char_values, tf.repeat(tf.range(tf.size(texts)), lengths))


def split(texts: Any, separator: str) -> Flat:
    """Without the empty parts."""
    parts = tf.raw_ops.StringSplit(input=texts, delimiter=separator, skip_empty=True)
    return Flat(parts.values, tf.cast(parts.indices[:, 0], tf.int32))


def as_bytes(values: Any) -> Any:
    """Each number below 256 as a string of that one byte."""
    return tf.gather([bytes([value]) for value in range(256)], values)


def as_text(codes: Any) -> Any:
    """UTF-8 by arithmetic, since TensorFlow's encoder replaces some valid code points."""
    more = sum(tf.cast(codes >= first, tf.int32) for first in (0x80, 0x800, 0x10000))
    lead = tf.gather([0, 0xC0, 0xE0, 0xF0], more) + codes // tf.pow(64, more)
    parts = [as_bytes(lead)]
    for place in (2, 1, 0):
        part = as_bytes(0x80 + codes // 64**place % 64)
        parts.append(tf.where_v2(more > place, part, ""))
    return tf.strings.join(parts)


@functools.cache
def _alphanumeric_bounds() -> Any:
    flags = np.fromiter(map(str.isalnum, map(chr, range(CODE_POINTS))), bool)
    return np.flatnonzero(flags[1:] != flags[:-1]).astype(np.int32) + 1


def is_alphanumeric(codes: Any) -> Any:
    """By Python's tables, as in training, and not by those of whatever serves the graph."""
    return tf.equal(tf.searchsorted(_alphanumeric_bounds(), codes, side="right") % 2, 1)


def look_up(table: dict[int, Any], keys: Any, missing: Any) -> Any:
    """A constant table, which needs no initializer."""
    known = np.array([*sorted(table), np.iinfo(np.int64).max])
    keys = tf.cast(keys, tf.int64)
    places = tf.searchsorted(known, keys)
    values = tf.gather([*(table[key] for key in known[:-1]), missing], places)
    return tf.where_v2(tf.equal(tf.gather(known, places), keys), values, missing)


def shifted(values: Any, by: int, edge: Any) -> Any:
    """Each value's neighbour before it (1) or after it (-1), and `edge` where there is none."""
    if by > 0:
        return tf.concat([[edge], values], 0)[:-1]
    return tf.concat([values, [edge]], 0)[1:]


def loop(goes_on: Callable[..., Any], step: Callable[..., Any], start: list[Any]) -> Any:
    """A loop over tensors that change their sizes."""
    start = list(map(tf.convert_to_tensor, start))
    shapes = [tf.TensorShape([None] * tensor.shape.rank) for tensor in start]
    return tf.while_loop(goes_on, step, start, shapes, parallel_iterations=1, back_prop=False)


def encode_subwords(encoder: SubwordEncoder, texts: Any) -> Flat:
    escaped = code_points(_escaped(encoder, texts))
    ids, lengths = _longest_subwords(encoder, escaped.values)
    starts = _walk(lengths)
    return Flat(tf.gather(ids, starts), tf.gather(escaped.rows, starts))


def _escaped(encoder: SubwordEncoder, texts: Any) -> Any:
    """Each text with its words escaped, and closed with `_`."""
    codes, rows = code_points(texts)
    is_letter = is_alphanumeric(codes)

    def neighbour(by: int) -> tuple[Any, Any]:
        is_there = tf.equal(shifted(rows, by, -1), rows)
        return is_there, is_there & shifted(is_letter, by, False)

    (_, letter_before), (has_next, letter_after) = neighbour(1), neighbour(-1)
    plain = {ord(c): c for c in encoder.alphabet} | {ord("\\"): "\\\\", ord("_"): "\\u"}
    spelt = look_up(plain, codes, "")
    by_number = tf.strings.join(["\\", tf.as_string(codes), ";"])
    spelt = tf.where_v2(tf.equal(spelt, ""), by_number, spelt)
    ends_word = ~has_next | tf.not_equal(is_letter, letter_after)
    spelt = tf.strings.join([spelt, tf.where_v2(ends_word, "_", "")])
    is_lone_space = tf.equal(codes, ord(" ")) & letter_before & letter_after
    return Flat(spelt, rows).where(~is_lone_space).joined(tf.size(texts))


def _trie(encoder: SubwordEncoder) -> tuple[dict[int, int], list[int]]:
    """From a node and a character to the next node, and each node's subword, or -1."""
    edges: dict[int, int] = {}
    ids = [-1]
    # No match goes past the end of a word.
    for subword in (subword for subword in encoder.ids if "_" not in subword[:-1]):
        node = 0
        for character in subword:
            node = edges.setdefault(node * CODE_POINTS + ord(character), len(ids))
            ids += [-1] * (node == len(ids))
        ids[node] = encoder.ids[subword]
    return edges, ids


def _longest_subwords(encoder: SubwordEncoder, codes: Any) -> tuple[Any, Any]:
    """The id and length of the longest subword that starts at each place."""
    edges, node_ids = _trie(encoder)
    padded = tf.cast(tf.pad(codes, [[0, 1]]), tf.int64)

    def deepen(depth: Any, starts: Any, nodes: Any, ids: Any, lengths: Any) -> list[Any]:
        keys = tf.cast(nodes, tf.int64) * CODE_POINTS + tf.gather(padded, starts + depth)
        nodes = look_up(edges, keys, 0)
        nodes, starts = Flat(nodes, starts).where(nodes > 0)
        reached = tf.gather(node_ids, nodes)
        found, places = Flat(reached, starts).where(reached >= 0)
        ids = tf.tensor_scatter_update(ids, places[:, None], found)
        lengths = tf.tensor_scatter_update(lengths, places[:, None], 0 * found + depth + 1)
        return [depth + 1, starts, nodes, ids, lengths]

    zeros = tf.zeros_like(codes)
    start = [0, tf.range(tf.size(codes)), zeros, zeros, zeros + 1]
    *_, ids, lengths = loop(lambda _, starts, *__: tf.size(starts) > 0, deepen, start)
    return ids, lengths


def _walk(lengths: Any) -> Any:
    """The places reached from 0 by each place's length. Each round doubles the stride."""
    end = tf.size(lengths)
    places, _ = loop(
        lambda places, _: places[-1] < end,
        lambda places, jump: [
            tf.concat([places, tf.gather(jump, places)], 0),
            tf.gather(jump, jump),
        ],
        [[0], tf.concat([tf.range(end) + lengths, [end]], 0)],
    )
    return tf.boolean_mask(places, places < end)


def decode_subwords(encoder: SubwordEncoder, ids: Flat, count: Any) -> Any:
    pieces = tf.gather([*encoder.subwords, ""], tf.minimum(ids.values, len(encoder.subwords)))
    words = split(Flat(pieces, ids.rows).joined(count), "_")
    # A word holds no `_` any more, so that can part its characters and escapes.
    units = split(tf.regex_replace(words.values, r"(?s)\\u|\\\\|\\[0-9]+;|.", r"\0_"), "_")
    codes = _unescaped(units.values)
    starts_word = tf.not_equal(units.rows, shifted(units.rows, 1, -1))
    is_letter = is_alphanumeric(tf.boolean_mask(codes, starts_word))
    follows = tf.equal(words.rows, shifted(words.rows, 1, -1))
    gaps = tf.where_v2(is_letter & follows & shifted(is_letter, 1, False), " ", "")
    is_surrogate = (codes >= 0xD800) & (codes < 0xE000)
    characters = as_text(tf.where_v2(is_surrogate, ord("?"), codes))
    spelt = Flat(characters, units.rows).joined(tf.size(words.rows))
    return Flat(tf.strings.join([gaps, spelt]), words.rows).joined(count)


def _unescaped(units: Any) -> Any:
    """The code point of each character or escape."""
    is_number = tf.strings.regex_full_match(units, r"\\[0-9]+;")
    # Eight digits are enough to be out of range.
    digits = tf.regex_replace(units, r"^\\0*([0-9]{1,8})[0-9]*;$", r"\1")
    numbers = tf.strings.to_number(tf.where_v2(is_number, digits, "0"), tf.int32)
    numbers = tf.where_v2(numbers < CODE_POINTS, numbers, ord(NO_SUCH_CHARACTER))
    plain = tf.where_v2(tf.equal(units, "\\u"), "_", units)
    first = code_points(tf.strings.substr(plain, 0, 1, unit="UTF8_CHAR")).values
    return tf.where_v2(is_number, numbers, first)


def encode_encoders(encoder: Encoder, texts: Any) -> Flat:
    match encoder:
        case SubwordEncoder():
            return encode_subwords(encoder, texts)
        case ByteEncoder():
            pieces = split(texts, "")
            values = tf.reshape(tf.io.decode_raw(pieces.values, tf.uint8), [-1])
            return Flat(tf.cast(values, tf.int32) + encoder.reserved_ids, pieces.rows)
        case NumberEncoder():
            words, rows = _words(texts)
            return Flat(tf.strings.to_number(words, tf.int32) + encoder.reserved_ids, rows)
        case TokenEncoder():
            words, rows = _words(texts)
            ids = Flat(_token_ids(encoder, words), rows)
            return _reversed(ids) if encoder.reverse else ids
    raise TypeError(f"{type(encoder).__name__} takes no text")


def decode_encoders(encoder: Encoder, ids: Flat, count: Any) -> Any:
    """A text for each of `count` rows."""

    def spelt(pieces: list[Any], beyond: Any) -> Flat:
        known = tf.gather(
            [*map(tf.compat.as_bytes, pieces), b""], tf.minimum(ids.values, len(pieces))
        )
        return Flat(tf.where_v2(ids.values < len(pieces), known, beyond), ids.rows)

    match encoder:
        case SubwordEncoder():
            return decode_subwords(encoder, ids, count)
        case ByteEncoder():
            joined = spelt(encoder.pieces, "").joined(count)
            return tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8")
        case NumberEncoder():
            numbers = tf.as_string(ids.values - encoder.reserved_ids)
            return spelt(reserved_names(encoder.reserved_ids), numbers).joined(count, " ")
        case TokenEncoder():
            words = spelt(encoder.tokens, tf.strings.join(["ID_", tf.as_string(ids.values)]))
            return (_reversed(words) if encoder.reverse else words).joined(count, " ")
        case LabelEncoder():
            return spelt(encoder.labels, "").joined(count)
    raise TypeError(f"{type(encoder).__name__} gives no text")


def _words(texts: Any) -> Flat:
    return split(tf.regex_replace(texts, SPACE, " "), " ")


def _token_ids(encoder: TokenEncoder, words: Any) -> Any:
    pairs = tf.lookup.KeyValueTensorInitializer(list(encoder.ids), list(encoder.ids.values()))
    ids = tf.lookup.StaticHashTable(pairs, encoder.ids.get(encoder.unknown or "", -1)).lookup(words)
    unknown = tf.boolean_mask(words, ids < 0)
    check = tf.Assert(tf.equal(tf.size(unknown), 0), ["The vocabulary lacks", unknown])
    with tf.control_dependencies([check]):
        return tf.identity(ids)


def _reversed(flat: Flat) -> Flat:
    """Within each row."""
    values, rows = flat.values[::-1], flat.rows[::-1]
    order = tf.argsort(rows, stable=True)
    return Flat(tf.gather(values, order), flat.rows)
