"""Tests of what surrounds a translator: sentences, protected spans, case, terms and warnings."""

# ruff: noqa: RUF001

import pickle
import re
import string
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from stand_ins.translator import KINDS, WORDS, translating

from t2tflow._evaluation.real_text import check_real_text
from t2tflow._inference.engines.caching import CachingEngine
from t2tflow._inference.predictions import Flag, find_loop, flags_of
from t2tflow._inference.translation.spans import (
    CLOSING_MARKERS,
    MARKERS,
    OPENING_MARKERS,
    VALUE_MARKERS,
    find_spans,
)
from t2tflow._inference.translation.translator import make_handler
from t2tflow._records.text_profile import TextProfile

READABLE = str.maketrans(
    dict.fromkeys(VALUE_MARKERS, "V")
    | dict.fromkeys(OPENING_MARKERS, "O")
    | dict.fromkeys(CLOSING_MARKERS, "C")
)


def best(model, text):
    return model.predict([text])[0][0]


def seen(text, **options):
    """Return what the model is given for `text`, with a letter for each marker."""
    model = translating(**options)
    best(model, text)
    return [each.translate(READABLE) for batch in model.engine.batches for each in batch]


def backwards(text):
    return " ".join(reversed(text.split()))


@pytest.mark.parametrize(
    "sentences",
    [
        ["A dog runs.", "Two men sit!", "Is it red?"],
        ["Dr. Smith met Mr. J. K. Lee, e.g. in the park.", "He left."],
        ['A sign says "Stop!" on a street.', "A dog runs."],
        ["A dog runs.", 'It is red," she said.', "He left."],
        ['See "Why not?" (the dog) now.', "A dog (it is big. It is red) runs."],
        ['He said "Stop."', '"No," she said.'],
        ["a dog runs .", "a cat sits ."],
        ["It is Foo.Bar here."],
    ],
)
def test_a_line_is_split_into_its_sentences(sentences):
    assert seen(" ".join(sentences)) == sentences


def test_a_missing_full_stop_shows_by_a_capital_on_a_common_word():
    first, second = "The dog runs with all its toys", "Two men sit on the beach."
    assert seen(f"{first} {second}", max_length=80) == [first, second]
    for text in (f"{first} Kim gave to the cat.", "The dog runs on the Beach with two big men."):
        assert seen(text, max_length=80) == [text]


def test_text_without_spaces_and_german_ordinals_are_split_rightly():
    assert seen("我有狗。它很大！") == ["我有狗。", "它很大！"]
    text = "Am 3. Mai kam z. B. er. Dann sie."
    assert seen(text, language="de") == ["Am V. Mai kam z. B. er.", "Dann sie."]


@pytest.mark.parametrize(
    ("unit", "parts"),
    [
        ("sentence", ["A dog.", "A cat.", "Two men."]),
        ("line", ["A dog. A cat.", "Two men."]),
        ("text", ["A dog. A cat. Two men."]),
    ],
)
def test_the_training_data_decides_how_far_a_text_is_split(unit, parts):
    assert seen("A dog. A cat.\nTwo men.", unit=unit) == parts


def test_all_sentences_of_all_inputs_are_one_batch():
    model = translating()
    model.predict(["A dog. A cat.", "", "Two men.\nRed men."])
    assert model.engine.batches == [["A dog.", "A cat.", "Two men.", "Red men."]]


SPACES = st.sampled_from([" ", "  ", "\n", "\r\n", "\n\n", "\t", " \n  ", "\n- ", "\u2028", "\xa0"])


@given(st.lists(st.tuples(SPACES, st.sampled_from(["A dog runs.", "Two men sit?"]))), SPACES)
def test_the_spacing_between_sentences_stays(parts, end):
    text = "".join(space + sentence for space, sentence in parts) + "\nA dog." + end
    assert best(translating(lambda each: each.replace("dog", "Hund")), text).text == text.replace(
        "dog", "Hund"
    )


@pytest.mark.parametrize("end", ["there,\nbeach and sun.", "with\nKim and Lee.", "there,\nI say."])
def test_a_wrapped_sentence_is_translated_whole_and_keeps_its_line_break(end):
    text = f"The big red dog and the big red cat sit {end}"
    assert seen(text) == [text.replace("\n", " ")]
    assert best(translating(), text) == (text, -1)
    assert not best(translating(), text).warnings


def test_a_sentence_far_longer_than_any_in_training_is_split_and_flagged():
    text = ", ".join(f"the {word} sits on the beach" for word in string.ascii_lowercase) + "."
    parts = seen(text, max_length=80)
    assert " ".join(parts) == text and max(map(len, parts)) <= 80
    assert all(part[-1] in ",." for part in parts)
    candidate = best(translating(max_length=80), text)
    assert candidate.text == text and flags_of(candidate) == (Flag.LONG_INPUT,)


def test_data_that_is_no_translation_gets_each_input_as_it_is():
    model = translating()
    model = replace(model, handler=make_handler(TextProfile(max_length=40), None))
    assert not best(model, "MARCH 3, 2020. At 5 p.m.").warnings
    assert flags_of(best(model, "A dog runs. " * 9)) == (Flag.LONG_INPUT,)
    assert model.engine.batches[0] == ["MARCH 3, 2020. At 5 p.m."]


SPANS = {
    "placeholder": [
        *("%s", "%d", "%1$s", "%(name)s", "%-10.3f", "%lld", "%.*s", "%<PRIu64>", "%@", "%1"),
        *("{}", "{0}", "{user}", "{n:>5}", "{{ name }}", "${HOME}", "%{count}", "$PATH", "%APP%"),
        *("<%= name %>", "%#@files@", "%Zd", "%Iu", "%I64d"),
    ],
    "tag": ["<x1/>", '<img src="a>b.png">'],
    "entity": ["&amp;", "&#8364;"],
    "address": ["https://example.org/a_(b)?c=1&d=%20", "www.example.org", "kim.lee+a@example.org"],
    "code": [
        *(
            "--dry-run",
            "/usr/bin",
            "./run",
            "src/main.c",
            "C:\\Users\\kim\\notes.txt",
            ".gitignore",
        ),
        *("config.yaml", "core.ignoreCase", "max_length", "mp3", "`a b`", "<code>a</code>"),
    ],
    "number": ["7", "3.14", "1,000.50", "$19.99", "5 €", "12:30", "2020-03-01", "50%", "-4"],
    "emoji": ["🐕", "👩🏽‍💻", "🇩🇪", "1️⃣", "❤️"],
}
ALL_SPANS = [text for texts in SPANS.values() for text in texts]


@pytest.mark.parametrize(("kind", "text"), [(k, text) for k in SPANS for text in SPANS[k]])
def test_each_kind_of_span_is_found_whole_and_hidden_from_the_model(kind, text):
    sentence = f"The dog ({text}) sits on {text}, and runs."
    assert [(f.span.kind, f.span.text) for f in find_spans(sentence, KINDS)] == [(kind, text)] * 2
    assert seen(sentence) == ["The dog (V) sits on V, and runs."]


@pytest.mark.parametrize(
    ("text", "given_to_model"),
    [
        ("A <b>dog</b> runs.", ["A O dog C runs."]),
        ("<b><i>A dog runs.</i></b> 🐕", ["A dog runs."]),
        ("<p>A dog</p><p>a cat<br>two men</p>", ["A dog", "a cat", "two men"]),
        ("A <b>dog runs. A</b> cat sits.", ["A V dog runs.", "A V cat sits."]),
        ("He saw <i>it.</i> A cat sits.", ["He saw O it.C", "A cat sits."]),
        ("It has %dKB, %s%s and %dx%d.", ["It has V KB, V and V."]),
        ("Łódź has a dog ☃ now.", ["V has a dog V now."]),
        ("我有3个狗。", ["我有 V 个狗。"]),
        ("{n, plural, one {# dog} other {# big dogs}}", ["V dog", "V big dogs"]),
        ("See https://example.org/a. A dog runs.", ["See V.", "A dog runs."]),
        (f"A \ufffc and {MARKERS[0]} sit.", ["A V and V sit."]),
        ("%s: %d", []),
        ("It has %lld%s, %llu%% and % d.", ["It has V, V and V."]),
        ("A dog has <%s> and “%s” at --foo=bar", ["A dog has V and V at V bar"]),
        ("A **big dog** runs on the *beach* now.", ["A O big dog C runs on the O beach C now."]),
        ("See [the dog](https://x.org/a) now.", ["See O the dog C now."]),
        ("A dog\n```\nred = big\n```\nruns", ["A dog", "runs"]),
        ("A dog has {0:{width}} \x1b[1mred\x1b[0m.", ["A dog has V V red V."]),
        ("A 5kg dog runs at 10am.", ["A V dog runs at V."]),
        ("A <b>dog at 50%</b> runs, e.g. 7", ["A O dog at V C runs, e.g. V"]),
        ("A %s--red(--red", ["A V--red(V"]),
        ("&Open the door", ["Open the door"]),
        ("A dog costs approx. $5, max. 3 men.", ["A dog costs approx. V, max. V men."]),
        ("A dog runs. 3 men sit.", ["A dog runs.", "V men sit."]),
        (
            '"A dog runs. A cat sits." (Two men sit.)',
            ["A dog runs.", "A cat sits.", "Two men sit."],
        ),
        ("A dog has -f/--file.", ["A dog has V."]),
        pytest.param(f"<style>{'a < b; ' * 999}</style>", [], id="long style sheet"),
        (
            "A dog runs.[1] A cat sits.&nbsp;Two men sit.",
            ["A dog runs.", "A cat sits.", "Two men sit."],
        ),
        ("<b>A dog runs.</b><i>A cat sits.</i>", ["A dog runs.", "A cat sits."]),
        ("A dog runs.A cat sits.", ["A dog runs.", "A cat sits."]),
        ("A dog runs 🐕 A cat sits 🙂", ["A dog runs", "A cat sits"]),
    ],
)
def test_a_model_that_copies_gives_its_input_back(text, given_to_model):
    assert seen(text) == given_to_model
    candidate = best(translating(), text)
    assert (candidate.text, candidate.warnings) == (text, [])


@pytest.mark.parametrize("apostrophe", ["’", "&#39;"])
def test_an_apostrophe_that_the_data_lacks_is_read_as_a_plain_one(apostrophe):
    assert seen(f"The dog{apostrophe}s beach") == ["The dog's beach"]


def test_a_plurals_apostrophe_is_told_from_a_closing_quotation_mark():
    assert seen("The dogs’ beach") == ["The dogs' beach"]
    assert seen("The ‘dogs’ beach") == ["The O dogs C beach"]


def test_a_number_with_spaces_between_its_thousands_is_one():
    assert seen("It has 1 000 000 dogs and 7 12 men.") == ["It has V dogs and V V men."]


@pytest.mark.parametrize(
    ("label", "translation"),
    [
        ("Be_ach", "Str_and"),
        ("Red &beach", "&Red Strand"),
        ("_Beach %s", "_Strand %s"),
        ("Big red _dog",) * 2,
        ("Bi_g beach", "Bi_g Strand"),
        *[(text, text) for text in ("Set dog_runs", "The R&D dog", "A <a id='_Dog'>cat</a>")],
    ],
)
def test_a_label_is_translated_and_keeps_its_accelerator(label, translation):
    model = translating(lambda text: re.sub("[Bb]each", "Strand", text))
    assert best(model, label).text == translation


@pytest.mark.parametrize(
    ("text", "output", "translation"),
    [
        ("It has '%s'", "Es hat{0}", "Es hat %s"),
        ("Two <b>dog</b>s run", "Zwei {1} Hunde {2} rennen", "Zwei <b>Hunde</b> rennen"),
    ],
)
def test_a_span_does_not_grow_together_with_another_word(text, output, translation):
    output = output.format(VALUE_MARKERS[0], OPENING_MARKERS[0], CLOSING_MARKERS[0])
    assert best(translating(lambda _: output), text).text == translation


@pytest.mark.parametrize("text", ["Dogs", "A dog runs…", "<li>A dog</li>", "A <b>dog</b>"])
def test_a_fragment_gains_no_full_stop_unless_that_is_the_task(text):
    def add_stop(sentence):
        return f"{sentence}."

    assert best(translating(add_stop), text).text == text
    assert "." in best(translating(add_stop, adds_stops=True), text).text


def test_spans_go_where_the_model_puts_them():
    candidate = best(translating(backwards), "{a} dog runs {b} fast")
    assert (candidate.text, candidate.warnings) == ("fast {b} runs dog {a}", [])


@pytest.mark.parametrize(
    ("text", "translation"),
    [
        ("dog %s runs %d fast", "fast %s runs %d dog"),
        ("dog `%s` runs %d fast", "fast `%s` runs %d dog"),
        ('dog <a href="%s">a</a> %d fast', 'fast <a href="%s"></a> a %d dog'),
        ("a <b>big</b> dog", "dog <b>big</b> a"),
    ],
)
def test_an_order_that_would_break_the_message_is_repaired_with_a_warning(text, translation):
    candidate = best(translating(backwards), text)
    assert (candidate.text, flags_of(candidate)) == (translation, (Flag.PLACED_BY_RULE,))


def test_a_model_without_markers_gets_its_spans_back_by_rule():
    text = "A <b>dog</b> 🐕 runs on {beach}."
    assert seen(text, markers=False) == ["A dog runs on."]
    assert best(translating(markers=False), 'Open "%s" now').text == 'Open "%s" now'
    candidate = best(translating(markers=False), text)
    assert (candidate.text, flags_of(candidate)) == (text, (Flag.PLACED_BY_RULE,))


@pytest.mark.parametrize(
    ("text", "given_to_model"),
    [
        ("Length: %s", "Length:"),
        ("%s: cannot seek", "cannot seek"),
        ("A 5-year-old dog runs.", "A year-old dog runs."),
        ("A dog, 30, sits.", "A dog, sits."),
    ],
)
def test_a_span_that_is_put_back_stays_on_its_side_of_punctuation(text, given_to_model):
    assert seen(text, markers=False) == [given_to_model]
    assert best(translating(markers=False), text).text == text


def test_a_model_without_markers_sees_the_spans_that_its_data_is_full_of():
    options = {"markers": False, "frequent": ["placeholder", "number"], "symbols": " .%"}
    assert seen("A dog has %s and 15 🐕 too.", **options) == ["A dog has %s and 15 too."]
    assert not best(translating(**options), "A dog has %s and 15.").warnings
    wrong = translating(lambda text: text.replace("5", "150"), **options)
    assert flags_of(best(wrong, "A dog has 5 cats.")) == (Flag.PLACED_BY_RULE,)


def test_numbers_are_left_to_a_model_whose_data_rewrites_them():
    assert seen("It has 5 {x}.", protected=["placeholder"]) == ["It has 5 V."]


def test_what_the_model_invents_cannot_break_a_format_string():
    model = translating(lambda text: f"{text} %d zu 100 % {{x}} <b>")
    assert best(model, "Open %s").text == "Open %s zu 100"
    repeating = translating(lambda text: text.replace(".", f' und "{VALUE_MARKERS[0]}".'))
    candidate = best(repeating, "Open %s.")
    assert (candidate.text, flags_of(candidate)) == ("Open %s und.", (Flag.INVENTED,))


PLAIN_WORDS = st.sampled_from(WORDS[:12])
SOURCES = st.recursive(
    st.one_of(PLAIN_WORDS, st.sampled_from([*ALL_SPANS, "☃", "Łódź", "dog.", "cat,", "\n"])),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=6).map(" ".join),
        st.builds("<{0}>{1}</{0}>".format, st.sampled_from("biu"), inner),
    ),
    max_leaves=16,
)
# What a model may write: anything, including markers and spans that it was never given.
OUTPUTS = st.lists(
    st.one_of(
        PLAIN_WORDS, st.sampled_from([*MARKERS, "%s", "{user}", "</b>", "<i>", "7", ",", "%", "<"])
    ),
    max_size=12,
).map(" ".join)


def protected(text):
    spans = [found.span.text for found in find_spans(text, KINDS)]
    return Counter([*spans, *re.findall("☃|Łódź", text)])


@example("{} a", "%", False, [])
@given(SOURCES, OUTPUTS, st.booleans(), st.sampled_from([[], KINDS]))
def test_every_span_survives_exactly_once_whatever_the_model_writes(
    text, output, markers, frequent
):
    model = translating(lambda _: output, markers=markers, frequent=frequent)
    translation = best(model, text).text
    expected = protected(text)
    # A model is free to write a number for a word.
    found = protected(translation) - Counter({"7": 0 if expected["7"] else 99})
    assert found == expected
    assert not set(MARKERS) & set(translation)
    tags = "".join(re.findall("</?[biu]>", translation))
    ElementTree.fromstring(f"<root>{tags}</root>")
    unnamed = r"%(?:s|d|lld|@|\.\*s|-10\.3f)(?!\w)"
    assert re.findall(unnamed, translation) == re.findall(unnamed, text)


PIECES = [*ALL_SPANS, *WORDS[:6], *"  ,:;()/=“”[]<>*#\n", "<b>", "</b>", "**", "Łódź", ". "]


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_a_model_that_copies_changes_nothing_but_double_spaces(text):
    translation = best(translating(cases=[]), f"A {text} b").text
    assert translation.split() == f"A {text} b".split()


@given(st.text(), st.booleans())
def test_any_text_is_translated_without_an_error(text, markers):
    model = translating(backwards, markers=markers, glossary={"a": "b"}, max_length=40)
    assert isinstance(best(model, text).text, str)


@pytest.mark.parametrize(
    ("text", "given_to_model", "translation"),
    [
        ("TWO MEN RUN IN YORK.", "Two men run in York.", "TWO MÄNNER RUN IN YORK."),
        ("THE STRASSE HAS USB {name}", "The Straße has USB V", "THE STRASSE HAS USB {name}"),
        ("Two Men Sit On The Beach", "Two men sit on the beach", "Two Männer Sit On The Beach"),
        ("Two Men on the Beach", "Two men on the beach", "Two Männer on the Beach"),
        ("Two BIG MEN sit.", "Two O big men C sit.", "Two BIG MÄNNER sit."),
        ("Two men in New York", "Two men in New York", "Two männer in New York"),
        ("See the Red Beach.",) * 3,
        ("The USB men", "The USB men", "The USB männer"),
    ],
)
def test_case_is_taken_off_the_input_and_put_on_the_translation(text, given_to_model, translation):
    assert seen(text) == [given_to_model]
    assert best(translating(lambda each: each.replace("men", "männer")), text).text == translation


def test_each_sentence_has_its_own_case():
    text = "A DOG RUNS. A cat sits."
    assert seen(text) == ["A dog runs.", "A cat sits."]
    assert best(translating(), text).text == text


def test_a_case_that_the_data_has_taught_is_left_to_the_model():
    assert seen("A DOG RUNS.", cases=[]) == ["A DOG RUNS."]
    assert seen("The Dog Runs", cases=["capitals"]) == ["The Dog Runs"]


def test_a_model_of_lower_case_text_gets_lower_case():
    assert seen("A dog in York", usual_case="lower") == ["a dog in york"]


GLOSSARY = {"dog": "Hund", "hot dog": "Würstchen", "Apple": "Apple Inc.", "Windows 11": "Win11"}


@pytest.mark.parametrize("markers", [True, False])
@pytest.mark.parametrize(
    ("text", "translation"),
    [
        ("A dog and a hot  dog.", "A Hund and a Würstchen."),
        ("Dog runs.", "Hund runs."),
        ("A DOG RUNS.", "A HUND RUNS."),
        ("dog", "Hund"),
        ("An apple and Apple run Windows 11 now.", "An apple and Apple Inc. run Win11 now."),
        ("The dogma of {dog} is at https://dog.org/dog now.",) * 2,
    ],
)
def test_a_listed_term_gets_its_translation(text, translation, markers):
    model = translating(glossary=GLOSSARY, markers=markers, frequent=KINDS)
    assert best(model, text).text == translation


def test_a_term_that_the_model_gets_right_by_itself_keeps_its_grammar():
    def translate(text):
        return "Des Hundes Strand" if "dog" in text else f"Der {VALUE_MARKERS[0]} Strand"

    assert best(translating(translate, glossary=GLOSSARY), "The dog beach").text == (
        "Des Hundes Strand"
    )


@pytest.mark.parametrize(
    ("entry", "text", "own", "translation"),
    [
        (("save", "speichern"), "Save", "", "Speichern"),
        (("save", "speichern"), "To save it", "Zum Speichern hier", "Zum Speichern hier"),
        (("food", "Essen"), "We eat food", "Wir essen das Essen", "Wir essen das Essen"),
        (("bike", "Rad"), "The bike", "Das Radio", "The Rad"),
    ],
)
def test_a_term_is_told_from_words_that_look_like_it(entry, text, own, translation):
    model = translating(lambda each: own if entry[0] in each else each, glossary=dict([entry]))
    assert best(model, text).text == translation


def test_a_term_is_not_found_within_another_word():
    def translate(text):
        return "Eine rothaarige Frau" if "red" in text else f"Ein {VALUE_MARKERS[0]} Wein"

    model = translating(translate, glossary={"red": "rot", "can": "Dose"})
    assert best(model, "A red wine").text == "Ein rot Wein"
    assert seen("A dog can't run.", glossary={"can": "Dose"}) == ["A dog can't run."]


def test_a_term_that_the_model_loses_is_put_back_with_a_warning():
    candidate = best(translating(lambda _: "Ein rennt.", glossary=GLOSSARY), "A dog runs fast.")
    assert (candidate.text, flags_of(candidate)) == ("Ein Hund rennt.", (Flag.PLACED_BY_RULE,))


LONG = "The big red dog runs on the beach in the sun."


@pytest.mark.parametrize(
    ("output", "translation", "flags"),
    [
        ("", "", (Flag.EMPTY,)),
        ("A dog.", "A dog.", (Flag.SHORT,)),
        (LONG[:-1] + " and the cat" * 9 + ".", LONG[:-1] + " and the cat.", (Flag.LOOP,)),
        (LONG + " a cat" * 9 + " sits" * 9, f"{LONG} a cat sits", (Flag.LOOP,)),
        (f"{LONG} 1000000", f"{LONG} 1000000", ()),
        ("The big, big dog runs on the beach.", "The big, big dog runs on the beach.", ()),
    ],
)
def test_bad_output_is_flagged_and_a_loop_is_cut_off(output, translation, flags):
    candidate = best(translating(lambda _: output), LONG)
    assert (candidate.text, flags_of(candidate)) == (translation, flags)
    assert pickle.loads(pickle.dumps(candidate)).warnings == [flag.describe() for flag in flags]


def test_an_input_that_repeats_itself_may_have_a_translation_that_does():
    text = "The dog runs and runs and runs and runs and runs."
    candidate = best(translating(), text)
    assert (candidate.text, candidate.warnings) == (text, [])


def test_text_in_an_unknown_script_is_not_passed_off_as_translated():
    assert flags_of(best(translating(), "Собака бежит.")) == (Flag.UNKNOWN_SCRIPT,)


def test_an_input_that_the_export_truncates_is_flagged():
    model = translating()
    interface = model.codec.interface.model_copy(update={"max_input_size": 4})
    truncating = replace(model, codec=replace(model.codec, interface=interface))
    for each in (truncating, replace(model, max_read_tokens=4)):
        assert Flag.INPUT_TRUNCATED in flags_of(best(each, "a dog and a cat"))
        assert not best(each, "a dog").warnings


@given(st.lists(st.integers(), unique=True, min_size=3, max_size=18), st.integers(5, 9))
def test_a_loop_is_found_after_its_first_round(ids, rounds):
    first, *phrase, last = ids
    looping = [first, *phrase * rounds, last]
    loop = find_loop(looping)
    assert looping[: loop.start] + looping[loop.stop :] == ids
    assert find_loop([first, *phrase * 2, last]) is None


def test_further_candidates_differ_from_the_best_in_the_sentence_where_that_costs_least():
    (candidates,) = translating().predict(["A big dog runs. A cat."], n_best=3)
    assert candidates == [
        ("A big dog runs. A cat.", -2),
        ("A big dog runs. A cat.!", -8),
        ("A big dog runs. A cat.!!", -14),
    ]


def test_the_reports_table_shows_what_a_model_loses():
    inputs = [f"The {word}{word}{word} beaches dog runs on the beach." for word in "abcdefghij"]
    pairs = [(text, text) for text in inputs]
    paragraphs, capitals, spans, terms = check_real_text(translating(), pairs, inputs)
    assert [round(row.bleu) for row in (paragraphs, capitals, spans)] == [100] * 3
    assert (spans.kept, spans.placed_by_model, terms.kept, terms.placed_by_model) == (1, 1, 1, 1)

    forgetful = translating(lambda text: re.sub(f"[{MARKERS}]", "", text))
    *_, spans, terms = check_real_text(forgetful, pairs, inputs)
    assert (spans.kept, spans.placed_by_model, terms.kept, terms.placed_by_model) == (1, 0, 1, 0)


def test_a_cache_spares_the_engine_the_sentences_that_it_has_seen_and_changes_no_result():
    inputs = [f"The {word}{word}{word} beaches dog runs on the beach." for word in "abcdefghij"]
    pairs = [(text, text) for text in inputs]
    model = translating(str.swapcase)
    cached = replace(model, engine=CachingEngine(model.engine))
    plain = [candidates[0].text for candidates in cached.predict(inputs)]

    rows = check_real_text(cached, pairs, plain)
    _, paragraphs, capitals, spans, _ = model.engine.batches
    assert paragraphs == capitals == [] and len(spans) == len(inputs)
    assert rows == check_real_text(model, pairs, plain)
    assert cached.predict(inputs * 2, n_best=2) == model.predict(inputs * 2, n_best=2)
