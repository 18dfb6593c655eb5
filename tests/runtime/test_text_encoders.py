"""Our text encoders match T2T's, both in Python and as TensorFlow operations."""

import functools
import re
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tensor2tensor.data_generators import text_encoder, tokenizer

from t2tflow._config.text import normalize_text
from t2tflow._inference.encoders import load_encoder
from t2tflow._records.exports import Interface
from t2tflow._runtime.export import text_ops, text_signature
from t2tflow._runtime.export.encoders import store_encoder, to_inference_encoder
from t2tflow._runtime.export.text_ops import SPACE, FlatBatch

CORPUS = [
    "a cat's mat, the_cat \\ 'ü' \"é\"",
    "日本 🙂 12;3\\u\\12; \t\r\x0b\u2028 x",
    "cat cats the",
] * 3
AWKWARD = st.lists(
    st.sampled_from(
        [
            *"_\\;u0123 \n\r\t'\"a日🙂\x00\x01\x03\ufeff\uffff\x85ΣİΩ",
            "cat",
            "the ",
            "\\92;",
            "<EOS>",
        ]
    )
).map("".join)
TEXTS = AWKWARD | st.text(st.characters(codec="utf-8"))
WORDS = st.lists(st.sampled_from(["a", "b", "z", " ", "\t", "\xa0", "<pad>"])).map("".join)
NUMBERS = st.lists(st.integers(0, 99).map(str)).map(" ".join)
KINDS = {
    "subwords": (lambda: text_encoder.SubwordTextEncoder.build_from_generator(CORPUS, 80), TEXTS),
    "tokens": (lambda: text_encoder.TokenTextEncoder(None, False, ["a", "b", "?"], "?"), WORDS),
    "reversed": (lambda: text_encoder.TokenTextEncoder(None, True, ["a", "b", "?"], "?"), WORDS),
    "bytes": (text_encoder.ByteTextEncoder, TEXTS),
    "numbers": (text_encoder.TextEncoder, NUMBERS),
}


def strings(texts):
    """Return an object array of bytes, since NumPy's own strings would lose a trailing NUL."""
    return np.array([text.encode() for text in texts], object)


class EncoderVariants:
    def __init__(self, kind, directory):
        self.theirs, self.texts = KINDS[kind][0](), KINDS[kind][1]
        self.ours = load_encoder(store_encoder(self.theirs, directory / "vocab"), directory)
        if kind == "subwords":
            # As in training, T2T reads its vocabulary from the file.
            self.theirs = text_encoder.SubwordTextEncoder(str(directory / "vocab"))
        self.size = {"numbers": 50, "bytes": 258}.get(kind) or self.theirs.vocab_size + 2
        with tf.Graph().as_default():
            texts = tf.placeholder(tf.string, [None])
            ids, count = (
                FlatBatch(*(tf.placeholder(tf.int32, [None]) for _ in "ab")),
                tf.placeholder(tf.int32, []),
            )
            encoded, decoded = (
                text_ops.encode_texts(self.ours, texts),
                text_ops.decode_ids(self.ours, ids, count),
            )
            session = tf.Session()
            session.run(tf.tables_initializer())
        self._encode = session.make_callable(list(encoded), [texts])
        self._decode = session.make_callable(decoded, [*ids, count])

    def encode_in_graph(self, texts):
        ids, rows = self._encode(strings(texts))
        return [ids[rows == row].tolist() for row in range(len(texts))]

    def decode_in_graph(self, batch):
        rows = [row for row, ids in enumerate(batch) for _ in ids]
        found = self._decode([n for ids in batch for n in ids], rows, len(batch))
        return [text.decode() for text in found]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return functools.cache(lambda kind: EncoderVariants(kind, tmp_path_factory.mktemp(kind)))


@pytest.mark.parametrize("kind", KINDS)
@given(st.data())
def test_any_text_is_encoded_as_t2t_does_it(made, kind, data):
    variants = made(kind)
    texts = data.draw(st.lists(variants.texts, max_size=4))
    expected = [variants.theirs.encode(text) for text in texts]
    assert [variants.ours.encode(text) for text in texts] == expected
    assert variants.encode_in_graph(texts) == expected


@pytest.mark.parametrize("kind", KINDS)
@given(st.data())
def test_any_ids_are_decoded_as_t2t_does_it(made, kind, data):
    variants = made(kind)
    ids = st.lists(st.integers(0, variants.size - 1)) | variants.texts.map(variants.theirs.encode)
    batch = data.draw(st.lists(ids, max_size=4))
    expected = [variants.theirs.decode(ids) for ids in batch]
    assert [variants.ours.decode(ids) for ids in batch] == expected
    assert variants.decode_in_graph(batch) == [
        text.encode(errors="replace").decode() for text in expected
    ]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"\\\\\\_u;;019a", "55296", "1114111", "1114112"])).map("".join))
@example("\\" + "0" * 40 + "65;_\\" + "9" * 40 + ";_\\55296;_\\65535;\\0;")
def test_malformed_escape_sequences_are_decoded_as_t2t_does(made, spelt):
    variants = made("subwords")
    ids = [variants.ours.ids[character] for character in spelt]
    assert variants.ours.decode(ids) == variants.theirs.decode(ids)
    assert variants.decode_in_graph([ids]) == [
        variants.ours.decode(ids).encode(errors="replace").decode()
    ]


def test_letters_and_spaces_are_the_same_for_all_code_points():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    letters = tokenizer._ALPHANUMERIC_CHAR_SET
    assert set(re.findall(r"[^\W_]", everything)) == letters == set(filter(str.isalnum, everything))
    space = re.sub(r"\\x\{(\w+)\}", r"\\u\1", SPACE)
    assert re.findall(space, everything) == list(filter(str.isspace, everything))


def test_out_of_vocabulary_word_raises_in_python_and_in_the_graph():
    ours = to_inference_encoder(text_encoder.TokenTextEncoder(None, vocab_list=["a"]))
    with pytest.raises(KeyError):
        ours.encode("a z")
    with tf.Graph().as_default(), tf.Session() as session:
        ids = text_ops.encode_texts(ours, tf.constant(["a z"]))
        session.run(tf.tables_initializer())
        with pytest.raises(tf.errors.InvalidArgumentError, match="lacks"):
            session.run(ids)


def test_text_signature_predictions_are_independent_of_the_batch(made):
    """The model here echoes its input, so any padding would show in the output."""
    ours = made("subwords").ours
    interface = Interface(
        takes="text",
        feature="inputs",
        fillers={"other": {"dtype": "int64", "count": 2}},
        spelling="lower",
        stops_at_eos=False,
        max_input_size=9,
        batch_size=2,
        returns_beams=False,
    )

    def echo(examples):
        fields = {"inputs": tf.VarLenFeature(tf.int64), "other": tf.FixedLenFeature([2], tf.int64)}
        return tf.sparse.to_dense(tf.parse_example(examples, fields)["inputs"])

    with tf.Graph().as_default():
        texts = tf.placeholder(tf.string, [None])
        predictions = text_signature._predict_texts(
            texts, interface, {"inputs": ours, "targets": ours}, echo
        )
        predict = tf.Session().make_callable(predictions, [texts])

    def alone(text):
        ids = ours.encode(normalize_text(text.removeprefix("\ufeff").strip(), "lower"))[:8]
        return re.sub(r"[\r\n]+", " ", ours.decode([*ids, 1] if ids else []))

    @given(st.lists(AWKWARD, max_size=8))
    def check(batch):
        assert [text.decode() for text in predict(strings(batch))] == list(map(alone, batch))

    check()
