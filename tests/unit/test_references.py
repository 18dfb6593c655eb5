"""Text is scored with its subwords joined, and against all references of an input."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF

from t2tflow._config.recipe import UserData
from t2tflow._data.examples import make_example, text_identity
from t2tflow._data.readers.reading import ExampleReader
from t2tflow._evaluation.references import join_subwords
from t2tflow._evaluation.score_files import read_test_set
from t2tflow._evaluation.scorer import Scored
from t2tflow._inference.predictions import Candidate
from t2tflow.errors import InputError

_words = st.sampled_from(["ein", "Hund", "rennt", "am", "Strand", "entlang", "läuft", "."])
_sentences = st.lists(_words, min_size=4, max_size=8).map(" ".join)
SPLITTERS = {
    "BPE": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1@@ ", text),
    "WordPiece": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1 ##", text),
    "OpenNMT": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1￭ ", text),
    "SentencePiece": lambda text: re.sub(r"(\w\w)(?=\w)", r"\1 ", "▁" + text.replace(" ", " ▁")),
}


def measures(rows):
    """Return the measures of rows of an input, a prediction and a reference."""
    examples = [make_example(text, reference, text_identity(text)) for text, _, reference in rows]
    return Scored(examples, [Candidate(row[1], 0) for row in rows], "text").measures


@pytest.mark.parametrize("split", SPLITTERS.values(), ids=SPLITTERS)
@given(st.lists(st.tuples(_sentences, _sentences), min_size=1, max_size=5))
def test_subwords_are_joined_on_whichever_side_has_them(split, pairs):
    predictions, references = ([f"Der {pair[side]}" for pair in pairs] for side in (0, 1))
    for one, other in ((split, split), (split, str), (str, split)):
        joined = join_subwords([*map(one, predictions)], [*map(other, references)])
        assert joined == (predictions, references)


@pytest.mark.parametrize(
    "text", ["@@ -1,2 +1,3 @@ def f():", "Title ## Heading", "load ▁▂▃ ▁▁▅", "a ## b", "x@@y"]
)
def test_ordinary_text_with_a_marker_is_left_alone(text):
    assert join_subwords([text], [text]) == ([text], [text])


def test_pieces_of_a_word_earn_no_bleu():
    prediction, reference = "Der Gartenzaun steht hier am Wasser", "Der Gartenzaun lag dort am Haus"
    split = SPLITTERS["BPE"]
    scored = measures([("x", split(prediction), split(reference))])
    assert scored["bleu"].value == BLEU().corpus_score([prediction], [[reference]]).score


@given(st.lists(st.tuples(_sentences, _sentences, _sentences), min_size=1, max_size=6))
def test_two_files_of_references_score_as_in_sacrebleu(sentences):
    rows = [(str(n), each[0], each[file]) for file in (1, 2) for n, each in enumerate(sentences)]
    predictions, *references = zip(*sentences, strict=True)
    for name, metric in (("bleu", BLEU(force=True)), ("chrf", CHRF())):
        expected = metric.corpus_score(predictions, references).score
        assert measures(rows)[name].value == pytest.approx(expected)
        assert measures(rows)[name].signature == str(metric.get_signature())


def test_inputs_may_have_different_numbers_of_references():
    one, two, three = "ein Hund rennt am Strand", "am Meer läuft ein Hund", "die Katze liegt da"
    wrong = "die Katze liegt nicht hier"
    scored = measures([("a", two, one), ("b", wrong, three), ("a", two, two)])["bleu"]
    assert scored.value == BLEU().corpus_score([two, wrong], [[one, three], [two, None]]).score
    assert scored.signature.startswith("nrefs:var|")


def test_a_repeated_sentence_counts_each_time_as_in_sacrebleu():
    rows = [("a", "eins zwei drei vier", "eins zwei drei vier")] * 3
    rows.append(("b", "das ist ganz falsch", "das war nicht richtig"))
    _, predictions, references = zip(*rows, strict=True)
    assert measures(rows)["bleu"].value == BLEU().corpus_score(predictions, [references]).score


def test_one_file_of_inputs_takes_several_of_references_but_only_for_evaluation(tmp_path):
    files = {"en": "A dog.\nA cat.\n", "de1": "Ein Hund.\nEine Katze.\n", "de2": "Hund.\nKatze.\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    inputs, *targets = (tmp_path / name for name in files)
    data = UserData(train_data=[inputs], train_targets=targets, task="translate")

    pairs = read_test_set(data, {}, "given").pairs
    assert [target for text, target in pairs if text == "A dog."] == ["Ein Hund.", "Hund."]
    with pytest.raises(InputError, match="1 files of inputs and 2 of targets"):
        list(ExampleReader(data, training=True))
