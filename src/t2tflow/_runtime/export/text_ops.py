"""The text encoders of `_inference.encoders`, implemented as TensorFlow operations.

Rows of different lengths are represented as a `FlatBatch`, and strings are processed as Unicode
code points. That lets the subword encoder work on all characters of a batch at once.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._inference.encoders import (
    INVALID_CHARACTER,
    ByteEncoder,
    Encoder,
    LabelEncoder,
    NumberEncoder,
    SubwordEncoder,
    TokenEncoder,
    reserved_tokens,
)

_NUM_CODE_POINTS = sys.maxunicode + 1
# Matches a character that Python counts as white space, which is more than TensorFlow's `\s` does.
SPACE = r"[\t-\r\x1c-\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}]"


class FlatBatch(NamedTuple):
    """A ragged batch as two parallel vectors: the values of all rows, and each value's row."""

    values: Any
    rows: Any

    def masked(self, keep: Any) -> "FlatBatch":
        """Return only the entries for which the boolean tensor `keep` is true."""
        return FlatBatch(tf.boolean_mask(self.values, keep), tf.boolean_mask(self.rows, keep))

    def join_rows(self, num_rows: Any, separator: str = "") -> Any:
        """Join the string values of each row, and return a vector of `num_rows` strings."""
        return tf.strings.unsorted_segment_join(self.values, self.rows, num_rows, separator)


def encode_texts(encoder: Encoder, texts: Any) -> FlatBatch:
    """Encode a vector of strings as token ids. Raises `TypeError` if `encoder` takes no text."""
    match encoder:
        case SubwordEncoder():
            return _encode_subwords(encoder, texts)
        case ByteEncoder():
            byte_strings = _split(texts, "")
            values = tf.reshape(tf.io.decode_raw(byte_strings.values, tf.uint8), [-1])
            return FlatBatch(tf.cast(values, tf.int32) + encoder.reserved_ids, byte_strings.rows)
        case NumberEncoder():
            words, rows = _split_words(texts)
            return FlatBatch(tf.strings.to_number(words, tf.int32) + encoder.reserved_ids, rows)
        case TokenEncoder():
            words, rows = _split_words(texts)
            ids = FlatBatch(_look_up_token_ids(encoder, words), rows)
            return _reverse_rows(ids) if encoder.reverse else ids
    raise TypeError(f"{type(encoder).__name__} takes no text")


def decode_ids(encoder: Encoder, ids: FlatBatch, num_rows: Any) -> Any:
    """Decode token ids as `num_rows` strings. Raises `TypeError` if `encoder` gives no text."""

    def to_strings(vocabulary: list[Any], fallback: Any) -> FlatBatch:
        """Look up each id in `vocabulary`, and use `fallback` for an id beyond its end."""
        known = tf.gather(
            [*map(tf.compat.as_bytes, vocabulary), b""], tf.minimum(ids.values, len(vocabulary))
        )
        return FlatBatch(tf.where_v2(ids.values < len(vocabulary), known, fallback), ids.rows)

    match encoder:
        case SubwordEncoder():
            return _decode_subwords(encoder, ids, num_rows)
        case ByteEncoder():
            joined = to_strings(encoder.pieces, "").join_rows(num_rows)
            return tf.strings.unicode_transcode(joined, "UTF-8", "UTF-8")
        case NumberEncoder():
            numbers = tf.as_string(ids.values - encoder.reserved_ids)
            words = to_strings(reserved_tokens(encoder.reserved_ids), numbers)
            return words.join_rows(num_rows, " ")
        case TokenEncoder():
            words = to_strings(encoder.tokens, tf.strings.join(["ID_", tf.as_string(ids.values)]))
            if encoder.reverse:
                words = _reverse_rows(words)
            return words.join_rows(num_rows, " ")
        case LabelEncoder():
            return to_strings(encoder.labels, "").join_rows(num_rows)
    raise TypeError(f"{type(encoder).__name__} gives no text")


def _split_words(texts: Any) -> FlatBatch:
    """Split each text at white space, as Python's `str.split` does."""
    return _split(tf.regex_replace(texts, SPACE, " "), " ")


def _look_up_token_ids(encoder: TokenEncoder, words: Any) -> Any:
    """Return each word's id. An unknown word is a run-time error unless there is an OOV token."""
    pairs = tf.lookup.KeyValueTensorInitializer(list(encoder.ids), list(encoder.ids.values()))
    ids = tf.lookup.StaticHashTable(pairs, encoder.ids.get(encoder.unknown or "", -1)).lookup(words)
    unknown = tf.boolean_mask(words, ids < 0)
    check = tf.Assert(tf.equal(tf.size(unknown), 0), ["The vocabulary lacks", unknown])
    with tf.control_dependencies([check]):
        return tf.identity(ids)


def _reverse_rows(batch: FlatBatch) -> FlatBatch:
    """Reverse the order of the values within each row."""
    values = batch.values[::-1]
    rows = batch.rows[::-1]
    order = tf.argsort(rows, stable=True)
    return FlatBatch(tf.gather(values, order), batch.rows)


def _encode_subwords(encoder: SubwordEncoder, texts: Any) -> FlatBatch:
    """Encode texts as subword ids, by greedily taking the longest subword that matches."""
    escaped = _to_code_points(_escape_words(encoder, texts))
    ids, lengths = _longest_subwords(encoder, escaped.values)
    starts = _greedy_start_positions(lengths)
    return FlatBatch(tf.gather(ids, starts), tf.gather(escaped.rows, starts))


def _escape_words(encoder: SubwordEncoder, texts: Any) -> Any:
    """Tokenize and escape each text as T2T does, so that every word ends in an underscore."""
    codes, rows = _to_code_points(texts)
    is_letter = _is_alphanumeric(codes)

    def inspect_neighbour(offset: int) -> tuple[Any, Any]:
        """Return whether each character has a neighbour in its row, and whether it is a letter."""
        exists = tf.equal(_shift(rows, offset, -1), rows)
        return exists, exists & _shift(is_letter, offset, False)

    _, letter_before = inspect_neighbour(1)
    has_next, letter_after = inspect_neighbour(-1)

    table = {ord(c): c for c in encoder.alphabet} | {ord("\\"): "\\\\", ord("_"): "\\u"}
    escaped = _look_up(table, codes, "")
    numeric_escapes = tf.strings.join(["\\", tf.as_string(codes), ";"])
    escaped = tf.where_v2(tf.equal(escaped, ""), numeric_escapes, escaped)

    ends_word = ~has_next | tf.not_equal(is_letter, letter_after)
    escaped = tf.strings.join([escaped, tf.where_v2(ends_word, "_", "")])
    # T2T's tokenizer drops a single space between two words.
    is_lone_space = tf.equal(codes, ord(" ")) & letter_before & letter_after
    return FlatBatch(escaped, rows).masked(~is_lone_space).join_rows(tf.size(texts))


def _build_trie(encoder: SubwordEncoder) -> tuple[dict[int, int], list[int]]:
    """Return the edges and nodes of a trie of the subwords. The root is node 0.

    The edges map `node * _NUM_CODE_POINTS + code_point` to the next node. The list has the id of
    the subword that ends at each node, or -1.
    """
    edges: dict[int, int] = {}
    node_ids = [-1]
    for subword, subword_id in encoder.ids.items():
        # No match goes past the end of a word.
        if "_" in subword[:-1]:
            continue
        node = 0
        for character in subword:
            node = edges.setdefault(node * _NUM_CODE_POINTS + ord(character), len(node_ids))
            if node == len(node_ids):
                node_ids.append(-1)
        node_ids[node] = subword_id
    return edges, node_ids


def _longest_subwords(encoder: SubwordEncoder, codes: Any) -> tuple[Any, Any]:
    """Return the id and the length of the longest subword that starts at each position."""
    edges, node_ids = _build_trie(encoder)
    padded = tf.cast(tf.pad(codes, [[0, 1]]), tf.int64)

    def extend_matches(depth: Any, starts: Any, nodes: Any, ids: Any, lengths: Any) -> list[Any]:
        """Advance every open match by one character, and record those that complete a subword."""
        keys = tf.cast(nodes, tf.int64) * _NUM_CODE_POINTS + tf.gather(padded, starts + depth)
        nodes = _look_up(edges, keys, 0)
        nodes, starts = FlatBatch(nodes, starts).masked(nodes > 0)
        reached = tf.gather(node_ids, nodes)
        matched, positions = FlatBatch(reached, starts).masked(reached >= 0)
        ids = tf.tensor_scatter_update(ids, positions[:, None], matched)
        lengths = tf.tensor_scatter_update(lengths, positions[:, None], 0 * matched + depth + 1)
        return [depth + 1, starts, nodes, ids, lengths]

    zeros = tf.zeros_like(codes)
    initial = [0, tf.range(tf.size(codes)), zeros, zeros, zeros + 1]
    *_, ids, lengths = dynamic_while_loop(
        lambda _, starts, *__: tf.size(starts) > 0, extend_matches, initial
    )
    return ids, lengths


def _greedy_start_positions(lengths: Any) -> Any:
    """Return the positions visited by starting at 0 and always advancing by `lengths[position]`.

    This uses pointer doubling: each iteration doubles the number of steps that `jump` takes.
    """
    end = tf.size(lengths)
    positions, _ = dynamic_while_loop(
        lambda positions, _: positions[-1] < end,
        lambda positions, jump: [
            tf.concat([positions, tf.gather(jump, positions)], 0),
            tf.gather(jump, jump),
        ],
        [[0], tf.concat([tf.range(end) + lengths, [end]], 0)],
    )
    return tf.boolean_mask(positions, positions < end)


def _decode_subwords(encoder: SubwordEncoder, ids: FlatBatch, num_rows: Any) -> Any:
    """Decode subword ids as `num_rows` strings, undoing T2T's escaping and tokenization."""
    subwords = tf.gather([*encoder.subwords, ""], tf.minimum(ids.values, len(encoder.subwords)))
    words = _split(FlatBatch(subwords, ids.rows).join_rows(num_rows), "_")
    # The words contain no underscore, so one can separate their characters and escape sequences.
    units = _split(tf.regex_replace(words.values, r"(?s)\\u|\\\\|\\[0-9]+;|.", r"\0_"), "_")
    codes = _unescape(units.values)

    # A space goes between two alphanumeric words of the same row.
    starts_word = tf.not_equal(units.rows, _shift(units.rows, 1, -1))
    is_letter = _is_alphanumeric(tf.boolean_mask(codes, starts_word))
    follows_word = tf.equal(words.rows, _shift(words.rows, 1, -1))
    spaces = tf.where_v2(is_letter & follows_word & _shift(is_letter, 1, False), " ", "")

    is_surrogate = (codes >= 0xD800) & (codes < 0xE000)
    characters = _encode_utf8(tf.where_v2(is_surrogate, ord("?"), codes))
    word_texts = FlatBatch(characters, units.rows).join_rows(tf.size(words.rows))
    return FlatBatch(tf.strings.join([spaces, word_texts]), words.rows).join_rows(num_rows)


def _unescape(units: Any) -> Any:
    """Return the code point of each string in `units`, which is a character or an escape."""
    is_number = tf.strings.regex_full_match(units, r"\\[0-9]+;")
    # Eight digits are enough to be out of range.
    digits = tf.regex_replace(units, r"^\\0*([0-9]{1,8})[0-9]*;$", r"\1")
    numbers = tf.strings.to_number(tf.where_v2(is_number, digits, "0"), tf.int32)
    numbers = tf.where_v2(numbers < _NUM_CODE_POINTS, numbers, ord(INVALID_CHARACTER))

    characters = tf.where_v2(tf.equal(units, "\\u"), "_", units)
    first_codes = _to_code_points(tf.strings.substr(characters, 0, 1, unit="UTF8_CHAR")).values
    return tf.where_v2(is_number, numbers, first_codes)


def _to_code_points(texts: Any) -> FlatBatch:
    """Decode UTF-8 strings into their Unicode code points."""
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    lengths = decoded.row_splits[1:] - decoded.row_splits[:-1]
    return FlatBatch(decoded.char_values, tf.repeat(tf.range(tf.size(texts)), lengths))


def _split(texts: Any, separator: str) -> FlatBatch:
    """Split each text at `separator`, dropping empty parts. An empty separator gives bytes."""
    parts = tf.raw_ops.StringSplit(input=texts, delimiter=separator, skip_empty=True)
    return FlatBatch(parts.values, tf.cast(parts.indices[:, 0], tf.int32))


def to_byte_strings(values: Any) -> Any:
    """Convert each integer, which must be below 256, into a string of that one byte."""
    return tf.gather([bytes([value]) for value in range(256)], values)


def _encode_utf8(codes: Any) -> Any:
    """Return each code point as a UTF-8 string.

    This is done with arithmetic, because TensorFlow's encoder replaces some valid code points.
    """
    extra_bytes = sum(tf.cast(codes >= first, tf.int32) for first in (0x80, 0x800, 0x10000))
    lead_byte = tf.gather([0, 0xC0, 0xE0, 0xF0], extra_bytes) + codes // tf.pow(64, extra_bytes)
    parts = [to_byte_strings(lead_byte)]
    for power in (2, 1, 0):
        continuation = to_byte_strings(0x80 + codes // 64**power % 64)
        parts.append(tf.where_v2(extra_bytes > power, continuation, ""))
    return tf.strings.join(parts)


@functools.cache
def _alphanumeric_bounds() -> Any:
    """Return the sorted code points at which the result of `str.isalnum` changes."""
    flags = np.fromiter(map(str.isalnum, map(chr, range(_NUM_CODE_POINTS))), bool)
    return np.flatnonzero(flags[1:] != flags[:-1]).astype(np.int32) + 1


def _is_alphanumeric(codes: Any) -> Any:
    """Return whether each code point is a letter or a digit.

    This uses Python's Unicode tables, as training did, and not those of whatever serves the graph.
    """
    return tf.equal(tf.searchsorted(_alphanumeric_bounds(), codes, side="right") % 2, 1)


def _look_up(table: dict[int, Any], keys: Any, default: Any) -> Any:
    """Return `table.get(key, default)` for each key, using constants that need no initializer."""
    sorted_keys = np.array([*sorted(table), np.iinfo(np.int64).max])
    keys = tf.cast(keys, tf.int64)
    indices = tf.searchsorted(sorted_keys, keys)
    values = tf.gather([*(table[key] for key in sorted_keys[:-1]), default], indices)
    return tf.where_v2(tf.equal(tf.gather(sorted_keys, indices), keys), values, default)


def _shift(values: Any, offset: int, fill: Any) -> Any:
    """Return each value's predecessor (`offset` 1) or successor (-1), with `fill` at the edge."""
    if offset > 0:
        return tf.concat([[fill], values], 0)[:-1]
    return tf.concat([values, [fill]], 0)[1:]


def dynamic_while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], initial: list[Any]
) -> Any:
    """Run `tf.while_loop` on loop variables whose sizes may change between iterations."""
    initial = list(map(tf.convert_to_tensor, initial))
    shapes = [tf.TensorShape([None] * tensor.shape.rank) for tensor in initial]
    return tf.while_loop(condition, body, initial, shapes, parallel_iterations=1, back_prop=False)
