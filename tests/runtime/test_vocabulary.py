"""Tests for vocabularies built from user text in any script, and for tokenizing prompts."""

import functools
import re
from types import SimpleNamespace

import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensor2tensor.data_generators.text_encoder import SubwordTextEncoder
from unspaced import sentences

from t2tflow._config.job import Heartbeat
from t2tflow._config.recipe import Recipe, UserData
from t2tflow._config.requests import Generate
from t2tflow._data.examples import split_in_half
from t2tflow._inference.codec import Codec
from t2tflow._records.exports import Interface
from t2tflow._runtime import registries
from t2tflow._runtime.datagen import generate
from t2tflow._runtime.export import text_signature
from t2tflow._runtime.export.encoders import to_inference_encoder
from t2tflow._runtime.export.interface import _open_end_rule
from t2tflow._runtime.problems import vocabulary
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.problems.classify import Classify
from t2tflow._runtime.problems.language_model import LanguageModel
from t2tflow._runtime.problems.translate import Translate

UNSPACED = ["Chinese", "Japanese", "Thai", "bases"]
MIXED = st.lists(st.sampled_from([*"猫在河边はパแม้ว_\\;。 ab", "the ", "AC" * 15])).map("".join)


def built(texts, problem=Translate, size=8192):
    words = vocabulary.WordCounts([text] for text in texts)
    unsegmented = words.find_unsegmented(problem.subword_limits)
    return vocabulary.build_vocabulary(
        words, unsegmented, problem.subword_limits, size, drops_rare_words=True
    )


@settings(max_examples=50)
@given(st.lists(st.tuples(st.text("ab1 猫河", max_size=12), st.integers(1, 150)), max_size=12))
def test_no_subword_comes_from_only_one_or_two_examples(repeated):
    texts = [f"{text} " * times for text, times in repeated] * 3
    for subword in built(texts).all_subtoken_strings[2:]:
        if len(subword) > 1:
            assert len({text for text in texts if subword.removesuffix("_") in text}) >= 3


@pytest.mark.parametrize("examples", [1, 2, 3])
def test_word_becomes_a_subword_once_it_occurs_in_three_examples(examples):
    texts = [f"pay with {'4929173650 ' * 5}on day {n}" for n in range(examples)]
    subwords = built(texts + sentences("English")).all_subtoken_strings
    assert ("4929173650_" in subwords) == any("4929" in s for s in subwords) == (examples == 3)


@given(st.lists(st.lists(st.text("abc ", max_size=5), min_size=1, max_size=2)), st.integers(0, 9))
def test_merged_word_counts_match_counting_all_at_once(examples, split_at):
    whole, parts = vocabulary.WordCounts(examples), vocabulary.WordCounts(examples[:split_at])
    parts.merge(vocabulary.WordCounts(examples[split_at:]).state())
    words = sorted(whole.counts)
    assert parts.counts == whole.counts
    assert list(map(set, parts.example_ids(words))) == list(map(set, whole.example_ids(words)))


@pytest.mark.parametrize("problem", [Translate, Classify, LanguageModel])
@pytest.mark.parametrize("language", UNSPACED)
def test_frequent_unsegmented_sentences_are_still_split_into_subwords(language, problem):
    known, unseen = sentences(language)[:800], sentences(language)[800:]
    encoder = built(known + known[:20] * 200, problem)
    assert min(len(encoder.encode(text)) for text in known) >= 2 + (problem is not Classify)
    assert max(map(len, encoder.all_subtoken_strings)) <= 8
    used = {token for text in known for token in encoder.encode(text)}
    assert sum(set(encoder.encode(text)) <= used for text in unseen) >= 98


def test_frequent_words_become_subwords_in_unsegmented_and_spaced_text():
    encoder = built(sentences("Chinese") + sentences("English"))
    assert {"安静地", "rabbit_"} <= set(encoder.all_subtoken_strings)


@settings(max_examples=10)
@given(st.lists(st.text("abcé_, 1", max_size=20), max_size=20), st.integers(20, 90))
def test_text_with_spaces_and_no_rare_word_gets_t2ts_own_vocabulary(texts, size):
    texts = [f"{text} and so on" for text in texts] + sentences("English")[:30]
    texts = [f"{start} {text}" for text in texts for start in ("one", "two", "three")]
    expected = SubwordTextEncoder.build_from_generator(texts, size, 200)
    assert built(texts, size=size).all_subtoken_strings == expected.all_subtoken_strings


@settings(max_examples=25)
@given(st.lists(MIXED, max_size=12), MIXED, st.sampled_from([Classify, LanguageModel]))
def test_any_text_round_trips_and_the_vocabulary_ignores_example_order(texts, unseen, problem):
    encoder = built(texts, problem, 60)
    assert encoder.all_subtoken_strings == built(texts[::-1], problem, 60).all_subtoken_strings
    ours = to_inference_encoder(encoder)
    for text in [*texts, unseen]:
        assert ours.encode(text) == encoder.encode(text) and ours.decode(ours.encode(text)) == text


def test_long_unsegmented_text_adds_all_its_characters_to_the_vocabulary():
    text = "".join(sentences("Chinese"))
    assert set(text) - {"。"} <= set(built([text.replace("。", "")]).all_subtoken_strings)


def test_a_large_corpus_is_sampled_and_keeps_every_character(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MAX_UNSEGMENTED_LETTERS", 3000)
    subwords = set(built([*sentences("Chinese"), "鲸鱼在海里游泳"]).all_subtoken_strings)
    assert {*"鲸鱼海游泳", "安静地"} <= subwords


def test_each_vocabulary_rule_reproduces_its_releases_data(tmp_path, monkeypatch):
    monkeypatch.setattr(registries, "load_recipe", lambda recipe: None)
    pairs = zip(sentences("English")[:40], sentences("Chinese"), strict=False)
    (tmp_path / "a.tsv").write_text("source\ttarget\n" + "".join(f"{a}\t{b}\n" for a, b in pairs))
    user_data = UserData(train_data=[tmp_path / "a.tsv"], task="translate")
    monkeypatch.setattr(NoCodeProblem, "source", user_data, raising=False)

    def made(rule):
        (tmp_path / rule).mkdir()
        recipe = Recipe(
            problem="t2tflow_translate",
            own_data=user_data,
            data_dir="d",
            tmp_dir="t",
            vocabulary_rule=rule,
        )
        request = Generate(recipe=recipe, directory=tmp_path / rule, work_units_dir=tmp_path)
        found = generate.generate(request, SimpleNamespace(heartbeat=Heartbeat()))
        text = (tmp_path / rule / "vocab.t2tflow_translate.subwords").read_text()
        return found.train_digest[:12], found.splits_runs, bool(re.search("[一-鿿]{9}", text))

    # The digests are those that the releases of format 1 and format 2 give for this file.
    assert made("whole_text") == ("a0d152a39b1b", False, True)
    assert made("sampled") == ("ffb814c13492", True, False)


def test_large_corpus_vocabulary_uses_a_sample_unless_the_rule_is_whole_text(tmp_path, monkeypatch):
    monkeypatch.setattr(registries, "load_recipe", lambda recipe: None)
    rows = [f"word{n}x and so on\tw{n}y und so weiter\n" for n in range(300)]
    user_data = UserData(train_data=[tmp_path / "a.tsv"], task="translate", vocab_size=2000)
    monkeypatch.setattr(NoCodeProblem, "source", user_data, raising=False)

    def made(name, rows, rule="sampled", **request):
        recipe = Recipe(
            problem="t2tflow_translate",
            own_data=user_data,
            data_dir="d",
            tmp_dir="t",
            vocabulary_rule=rule,
        )
        (tmp_path / "a.tsv").write_text("source\ttarget\n" + "".join(rows))
        (directory := tmp_path / name).mkdir()
        request |= {"directory": directory, "work_units_dir": tmp_path / f"{name}-pieces"}
        channel = SimpleNamespace(heartbeat=Heartbeat(), note=print)
        found = generate.generate(Generate(recipe=recipe, **request), channel)
        words = (directory / "vocab.t2tflow_translate.subwords").read_text().count("x_'")
        shards = sorted(file.name for file in directory.glob("*-of-*"))
        return found.train_digest, found.sampled, words, shards, found.examples

    large = {"work_unit_bytes": 3000, "vocabulary_bytes": 5000}
    whole, sample = made("whole", rows), made("sample", rows, **large)
    assert (whole[1], sample[1]) == (False, True) and sample[4] == whole[4]
    assert whole[2] / 8 < sample[2] < whole[2] / 3
    assert made("reversed", rows[::-1], **large) == sample
    assert made("on the whole", rows, "whole_text", **large) == whole


@functools.cache
def language_model(*languages):
    encoder = built([text for name in languages for text in sentences(name)], LanguageModel)
    interface = Interface(
        takes="prompt",
        feature="targets",
        fillers={},
        stops_at_eos=True,
        max_input_size=-1,
        batch_size=1,
        returns_beams=False,
        open_end=_open_end_rule(encoder),
    )
    return Codec(interface, {"targets": to_inference_encoder(encoder)})


@pytest.mark.parametrize("language", [*UNSPACED, "English"])
def test_a_prompt_and_its_continuation_are_the_tokens_of_the_whole_text(language):
    codec = language_model(language)
    for text in sentences(language)[:30]:
        ends = [n for n in range(1, len(text) + 1) if text[n - 1].isalnum()]
        if language == "English":
            ends = [found.end() for found in re.finditer(r"\w+", text)]
        for end in ends:
            prompt, rest = codec.encode_pair(text[:end], text[end:])
            assert prompt + rest == codec.encode_target(text)


def test_text_signature_tokenizes_prompts_like_the_codec():
    codec = language_model("Chinese", "Thai", "English")
    encoder = codec.encoders["targets"]

    def count(examples):
        """Output one letter for each input token."""
        ids = tf.parse_example(examples, {"targets": tf.VarLenFeature(tf.int64)})["targets"]
        return 0 * tf.sparse.to_dense(ids) + encoder.ids["a"]

    with tf.Graph().as_default():
        texts = tf.placeholder(tf.string, [None])
        predictions = text_signature._predict_texts(texts, codec.interface, codec.encoders, count)
        predict = tf.Session().make_callable(predictions, [texts])

    @settings(max_examples=40)
    @given(st.lists(MIXED, max_size=5))
    def check(batch):
        assert list(map(len, predict(batch))) == [len(codec.encode(text)) for text in batch]

    check()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("one two  three", ("one two", "three")),
        ("小猫在河边睡觉", ("小猫在河", "边睡觉")),
        ("用 git 提交所有的修改", ("用 git 提交所", "有的修改")),
        ("ที่นี่", ("ที่", "นี่")),
        ("", ("", "")),
    ],
)
def test_text_in_any_script_is_split_in_half_for_prompting(text, expected):
    assert split_in_half(text) == expected
