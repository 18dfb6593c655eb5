"""The fast vocabulary builder and tokenizer give the same results as T2T's."""

import sys
from collections import Counter
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st
from tensor2tensor.data_generators import text_encoder, tokenizer

from t2tflow._runtime.speedups import data, subwords

Encoder = text_encoder.SubwordTextEncoder
# The list is short so that substrings repeat, and has everything that T2T treats specially.
FRAGMENTS = ["a", "b", "ab", "é", "語", "7", " ", " ", "_", "\\", "u", ";", "\n", "<pad>", "<EOS>"]
TEXT = st.text(st.characters(), max_size=20) | st.lists(st.sampled_from(FRAGMENTS)).map("".join)


def fast():
    return (
        patch.object(tokenizer, "encode", subwords.tokenize),
        patch.object(Encoder, "build_from_token_counts", subwords.build_from_token_counts),
    )


@given(TEXT)
def test_tokenizer_matches_t2t(text):
    assert subwords.tokenize(text) == subwords.t2t_tokenize(text)


def test_tokenizer_matches_t2t_on_every_character():
    text = "a".join(map(chr, range(sys.maxunicode + 1)))
    assert subwords.tokenize(text) == subwords.t2t_tokenize(text)


def test_tokenizer_respects_a_modified_alphanumeric_set():
    with patch.object(tokenizer, "_ALPHANUMERIC_CHAR_SET", set("ab-")):
        assert subwords.tokenize("a-b a") == ["a-b", "a"]


@settings(max_examples=100)
@given(
    counts=st.dictionaries(TEXT, st.integers(0, 9), max_size=12),
    min_count=st.integers(0, 12),
    rounds=st.integers(0, 4),
    reserved=st.sampled_from([None, [], ["<pad>", "<EOS>", "ab", "b"]]),
    longest=st.none() | st.integers(0, 6),
)
@example({"x<pad>": 1, "pad>": 2, "y<pad>": 1, "d>": 2}, 3, 4, None, None)
def test_vocabulary_builder_matches_t2t(counts, min_count, rounds, reserved, longest):
    ours, theirs = Encoder(), Encoder()
    subwords.build_from_token_counts(ours, counts, min_count, rounds, reserved, longest)
    subwords.t2t_build(theirs, Counter(counts), min_count, rounds, reserved, longest)
    assert ours.all_subtoken_strings == theirs.all_subtoken_strings


@settings(max_examples=8)
@given(st.lists(TEXT, min_size=10, max_size=40), st.integers(20, 120), TEXT)
def test_vocabulary_of_a_target_size_and_its_encodings_match_t2t(corpus, size, unseen):
    def built():
        encoder = Encoder.build_from_generator(corpus * 3, size)
        return encoder.all_subtoken_strings, [encoder.encode(text) for text in [*corpus, unseen]]

    expected = built()
    tokenizing, building = fast()
    with tokenizing, building:
        assert built() == expected


IDS = st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)


@given(st.dictionaries(st.sampled_from(["inputs", "targets", "x"]), IDS | st.just(["text"])))
def test_to_example_matches_t2t(features):
    assert data.to_example(features) == data.t2t_to_example(features)
