"""A column of targets gives the classes that its author meant, or is refused with the cause."""

import itertools
import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from saving import as_csv, as_xlsx, read, read_all, saved, settled

from t2tflow._data.examples import make_example
from t2tflow._data.readers.labels import find_label_combinations, label_key, usual_spellings
from t2tflow._data.readers.reading import ExampleReader
from t2tflow._evaluation.scorer import Scored
from t2tflow._inference.predictions import Candidate
from t2tflow._run.planning import user_data as planning
from t2tflow.errors import InputError

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
NUMBERS = random.Random(0).sample(range(10, 100_000), 60)


def sentence(n):
    words = random.Random(n).choices(("a", "quiet", "flat", "with", "gardens", "nearby"), k=7)
    return " ".join(words)


def spelt(number):
    places = zip(
        str(number)[::-1], ("", "ty", " hundred", " thousand", "ty thousand"), strict=False
    )
    return " ".join([WORDS[int(digit)] + name for digit, name in places if digit != "0"][::-1])


def table(tmp_path, targets, name="label", file="a.csv"):
    rows = [(sentence(n), target) for n, target in enumerate(targets)]
    return saved(tmp_path / file, as_csv([("text", name), *rows]))


def labels(file, **options):
    return Counter(label for _, label in read(file, **options))


@pytest.mark.parametrize(
    ("usual", "other"),
    [("Spam", "spam"), ("ham", "ham."), ("a b", "a\xa0 b"), ("1", "1.0"), ("OK", "\uff2f\uff2b")],
)
def test_the_spellings_of_a_label_are_one_class_in_both_splits(tmp_path, usual, other):
    train = table(tmp_path, [other, usual, usual, "else"] * 5)
    examples, (warning,) = read_all(train)
    assert Counter(label for _, label in examples) == {usual: 15, "else": 5}
    assert f"{other!r} as {usual!r}" in warning
    user_data = settled(train, eval_data=table(tmp_path, [other] * 3, file="b.csv"))
    for reader in (
        ExampleReader(user_data, training=False),
        ExampleReader(user_data, training=True).evaluation_reader(),
    ):
        assert {example.targets for example in reader} == {usual}


@pytest.mark.parametrize(
    "pair",
    [
        ("a", "A"),
        ("1.1", "1.10"),
        ("7", "007"),
        ("1", "1.000"),
        ("C", "C++"),
        ("N/A", "#yay!"),
        ("Maße", "Masse"),
    ],
)
def test_labels_that_only_look_alike_stay_apart(tmp_path, pair):
    assert labels(table(tmp_path, pair * 5)) == dict.fromkeys(pair, 5)


@pytest.mark.parametrize("pair", [("US", "us"), ("mW", "MW"), ("Co", "CO")])
def test_a_code_in_two_cases_is_refused_unless_one_is_a_slip(tmp_path, pair):
    usual, other = pair
    with pytest.raises(InputError, match=f"{usual!r} and {other!r} are one class or two"):
        read(table(tmp_path, [usual, other, "else"] * 10))
    assert labels(table(tmp_path, [usual, "else"] * 20 + [other])) == {usual: 21, "else": 20}
    assert len(labels(table(tmp_path, [usual, other, "else", "Else"] * 10))) == 2
    assert len(labels(table(tmp_path, [usual, other, "No", "no"] * 10))) == 2


def test_a_letter_in_two_cases_is_reported(tmp_path):
    _, (warning,) = read_all(table(tmp_path, "YyN" * 5))
    assert "'Y' and 'y' count as two classes" in warning


@pytest.mark.parametrize("first", [0, 1])
def test_the_ids_of_many_classes_are_not_measurements(tmp_path, first):
    ids = [str(first + n % 77) for n in range(400)]
    for name in ("y", "target", "label_id", "cost center"):
        assert settled(table(tmp_path, ids, name)).task == "classify"
    inputs = saved(tmp_path / "x", "\n".join(map(sentence, range(400))))
    assert settled(inputs, train_targets=saved(tmp_path / "y", "\n".join(ids))).task == "classify"
    with pytest.raises(InputError, match="holds measurements"):
        settled(table(tmp_path, ids, "age"))


def test_a_model_is_not_wrong_for_spelling_a_label_as_its_own_training_data_did():
    examples = [
        make_example(t, label, t.encode())
        for t, label in zip("wxyz", ["spam", "ham"] * 2, strict=True)
    ]
    predictions = [Candidate(label, 0.0) for label in ("Spam", "ham", "Spam", "Spam")]
    assert Scored(examples, predictions, "label").points("accuracy") == 75


@given(st.dictionaries(st.text("aAbB. ", min_size=1, max_size=3), st.integers(1, 3)))
def test_the_usual_spelling_does_not_depend_on_the_order_of_rows(counts):
    usual = usual_spellings(counts)
    assert usual == usual_spellings(dict(reversed(counts.items())))
    assert all(label_key(usual[label_key(label)]) == label_key(label) for label in counts)


@pytest.mark.parametrize(
    "error",
    [
        *("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"),
        *("#GETTING_DATA", "#ERROR!", "Err:502", "#####", "#NV", "#¡VALOR!", "#ЗНАЧ!", "#N/D"),
    ],
)
def test_a_spreadsheets_error_value_is_a_missing_cell(tmp_path, error):
    rows = [(sentence(n), "ab"[n % 2]) for n in range(8)]
    lines = [("text", "label"), *rows[:4], (sentence(9), error), (error, "a"), *rows[4:]]
    for content in (as_csv(lines), as_xlsx(a=lines)):
        examples, (warning,) = read_all(saved(tmp_path / "a.csv", content))
        assert examples == rows and "2 rows with a spreadsheet's error value" in warning


def test_a_column_that_is_mostly_errors_is_refused(tmp_path):
    file = table(tmp_path, ["a", "b", "#REF!", "#REF!", "#REF!"] * 4)
    with pytest.raises(InputError, match=r"12 of 20(?s:.*)Fix the formula"):
        read(file)
    assert labels(file, max_skipped=100) == {"a": 4, "b": 4}


def test_a_stored_run_reads_the_examples_that_its_release_read(tmp_path):
    targets = ["Spam", "spam", "#N/A"] * 12
    user_data = settled(file := table(tmp_path, targets))
    saved(file, file.read_text() + "Total,36\n")
    reader = ExampleReader(user_data, training=True, as_in_format_2=True)
    assert [example.targets for example in reader] == [*targets, "36"]


TOPICS = ("billing", "login", "refund")
SETS = [c for size in (1, 2) for c in itertools.combinations(TOPICS, size)] * 8


@pytest.mark.parametrize("join", [*(s.join for s in (",", "; ", "|", " ", "+")), str, json.dumps])
@pytest.mark.parametrize("name", ["labels", "Themen"])
def test_several_labels_in_a_cell_are_one_class_only_if_the_task_says_so(tmp_path, join, name):
    file = table(tmp_path, [join(list(topics)) for topics in SETS], name)
    if join(["a", "b"]) in ("a b", "a+b"):
        with pytest.raises(InputError, match=r"several labels(?s:.*)--task classify"):
            read(file)
    else:
        assert settled(file).task == "multi-label"
    examples, (*_, warning) = read_all(file, task="classify")
    assert len({label for _, label in examples}) == 6 and "counts as one class" in warning


@pytest.mark.parametrize(
    "line",
    [
        lambda text, topics: json.dumps({"text": text, "labels": topics}),
        lambda text, topics: json.dumps({"text": text, "labels": [*topics, "more"]}),
        lambda text, topics: " ".join([*(f"__label__{topic}" for topic in topics), text]),
    ],
    ids=range(3),
)
def test_lists_of_labels_choose_multi_label_and_are_refused_for_classify(tmp_path, line):
    file = saved(tmp_path / "a", "\n".join(line(sentence(n), t) for n, t in enumerate(SETS)))
    assert settled(file).task == "multi-label"
    with pytest.raises(InputError, match="rows have several labels"):
        settled(file, task="classify")


@pytest.mark.parametrize(
    "values",
    [
        ["Paris, France", "Lyon, France", "Rome, Italy", "France"],
        ["billing", "billing|refund", "billing|invoice"],
        ["positive", "very positive", "negative", "very negative"],
        ["card", "payment", "card payment"],
        ["1", "1,5", "4", "4,5", "5"],
        ["World", "Sci/Tech", "Food, Drink & Tobacco"],
    ],
)
def test_single_labels_with_separators_are_not_taken_for_several(values):
    assert find_label_combinations(values) == {}


@pytest.mark.parametrize("name", ["price", "Preis", "target"])
@pytest.mark.parametrize("form", ["{}", "${:,}", "{} €", "{}.25"])
def test_quantities_are_refused_as_measurements(tmp_path, name, form):
    file = table(tmp_path, map(form.format, NUMBERS), name)
    with pytest.raises(InputError, match="holds measurements"):
        settled(file)
    assert len(read(file, task="translate")) == 60


@pytest.mark.parametrize(
    ("pair", "task"),
    [
        (lambda n: (f"{n} + 7", n + 7), "translate"),
        (lambda n: (f"What is {n} plus 7?", n + 7), "translate"),
        (lambda n: (spelt(n), n), "translate"),
        (lambda n: (n, spelt(n)), "translate"),
        (lambda n: (f"day {n % 28} of May, {n}", f"{n % 28:02}.05.{n % 9000 + 1000}"), "translate"),
        (lambda n: (sentence(n), 1990 + n % 30), "classify"),
        (lambda n: (sentence(n), n % 9 / 2), "classify"),
    ],
    ids=["sum", "question", "to figures", "to words", "date", "year", "rating"],
)
def test_numbers_that_are_text_or_classes_are_not_measurements(tmp_path, pair, task):
    rows = list(map(pair, NUMBERS))
    assert settled(saved(tmp_path / "a.csv", as_csv([("text", "target"), *rows]))).task == task
    inputs, targets = (
        saved(tmp_path / name, "\n".join(map(str, side)))
        for name, side in zip("xy", zip(*rows, strict=True), strict=True)
    )
    assert settled(inputs, train_targets=targets).task == task


def test_sums_may_have_decimal_answers(tmp_path):
    rows = [("question", "answer"), *((f"{n} / 4", n / 4) for n in NUMBERS)]
    assert settled(saved(tmp_path / "a.csv", as_csv(rows))).task == "translate"


def test_free_text_never_becomes_a_class_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "_pin_encoder", lambda given, *_, **__: given)
    file = table(tmp_path, [f"Antwort Nummer {n} folgt" for n in range(60)], "reply")
    with pytest.raises(InputError, match=r"--pretrained is for .* the data suits translate"):
        settled(file, pretrained="an/encoder")
    with pytest.raises(InputError, match="60 training examples have 60 different labels"):
        read(file, task="classify")
    departments = table(tmp_path, [f"D{n % 35}" for n in range(60)], "Abteilung")
    assert settled(departments, pretrained="an/encoder").task == "classify"
