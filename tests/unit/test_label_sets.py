"""Texts with several labels: how they are read, scored, calibrated and judged by the gate."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import as_csv, as_xlsx, read, saved, settled
from sklearn.metrics import f1_score

from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Points, Selection
from t2tflow._config.outputs import join_labels, split_labels
from t2tflow._data.readers.labels import split_label_cell
from t2tflow._evaluation.calibration import fit_platt_scaling, sigmoid
from t2tflow._evaluation.gate_rules import Rival, Rules, judge
from t2tflow._evaluation.metrics import METRICS
from t2tflow.errors import InputError

SETS = [["billing"], ["billing", "login"], [], ["login"], ["card", "login"], ["card"]] * 6
SETS += [["billing", "card", "login"]] * 4
TEXTS = [f"this is my message, which has the number {n}" for n in range(len(SETS))]
NAMES = st.text("ab ,;\"'é", min_size=1).filter(str.strip).map(str.strip)


def table(write, sets=SETS, header="labels"):
    return as_csv([("text", header), *zip(TEXTS, map(write, sets), strict=True)])


def json_lines(sets=SETS):
    rows = ({"text": text, "labels": labels} for text, labels in zip(TEXTS, sets, strict=True))
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def sets_in(file, **options):
    return [split_labels(target) for _, target in read(file, **options)]


@given(st.lists(NAMES))
def test_a_set_of_labels_has_one_text_from_which_it_is_read_back(labels):
    assert split_labels(join_labels(labels)) == sorted(set(labels))
    assert join_labels(labels) == join_labels(reversed(labels))


@given(st.lists(NAMES, min_size=1))
def test_the_labels_that_predict_writes_can_be_read_as_data(labels):
    plain = [label for label in labels if "'" not in label]
    assert split_label_cell(join_labels(plain), ",") == sorted(set(plain))


@pytest.mark.parametrize(
    "write",
    [
        *(separator.join for separator in (";", "; ", "|", " | ", ",", ", ", "\n", "、")),
        str,
        json.dumps,
        lambda labels: "".join(f"<{label}>" for label in labels),
        lambda labels: str(np.array(labels)),
        lambda labels: f"{{{','.join(labels)}}}",
        lambda labels: "".join(f"{label};" for label in labels),
        lambda labels: ";".join([*reversed(labels), *labels[:1]]),
    ],
)
def test_cells_with_several_labels_choose_the_task_however_they_are_written(tmp_path, write):
    file = saved(tmp_path / "a.csv", table(write))
    assert settled(file).task == "multi-label"
    assert sets_in(file) == SETS


def test_json_fasttext_and_workbooks_give_the_same_sets(tmp_path):
    rows = list(zip(TEXTS, SETS, strict=True))
    assert sets_in(saved(tmp_path / "a.jsonl", json_lines())) == SETS
    cells = [("text", "tags"), *((text, "; ".join(labels)) for text, labels in rows)]
    assert sets_in(saved(tmp_path / "a.xlsx", as_xlsx(first=cells))) == SETS
    lines = ["".join(f"__label__{x} " for x in labels) + text for text, labels in rows if labels]
    assert sets_in(saved(tmp_path / "a.txt", "\n".join(lines))) == list(filter(None, SETS))


def test_a_markdown_fence_is_not_a_text_without_labels(tmp_path):
    assert sets_in(saved(tmp_path / "a.csv", f"{table(';'.join)}```\n")) == SETS


@pytest.mark.parametrize("separator", [" ", "/", "+"])
def test_a_separator_that_also_occurs_in_names_needs_the_option(tmp_path, separator):
    file = saved(tmp_path / "a.csv", table(separator.join))
    with pytest.raises(InputError, match="one label or several"):
        settled(file)
    assert sets_in(file, task="multi-label") == SETS


def test_a_comma_inside_a_name_stays_where_another_sign_separates_the_labels(tmp_path):
    sets = [sorted(x.replace("card", "food, drink") for x in labels) for labels in SETS]
    assert sets_in(saved(tmp_path / "a.csv", table(";".join, sets))) == sets


def test_signs_in_names_stay_where_spaces_separate_the_labels(tmp_path):
    names = {"billing": "c", "card": "c#", "login": "c++"}
    sets = [[names[label] for label in labels] for labels in SETS]
    assert sets_in(saved(tmp_path / "a.csv", table(" ".join, sets)), task="multi-label") == sets


def test_each_label_may_have_a_column_of_its_own(tmp_path):
    names = ("billing", "card", "login", "never")
    rows = list(zip(TEXTS, SETS, strict=True))
    flags = [("text", *names), *((t, *(int(n in labels) for n in names)) for t, labels in rows)]
    assert sets_in(saved(tmp_path / "a.csv", as_csv(flags)), task="multi-label") == SETS
    slots = [("text", *"abc"), *((text, *labels, "", "", "")[:4] for text, labels in rows)]
    file = saved(tmp_path / "b.csv", as_csv(slots))
    assert sets_in(file, task="multi-label", target_column="a+b+c") == SETS


def test_a_row_for_each_label_of_a_text_is_refused(tmp_path):
    rows = [(text, label) for text, labels in zip(TEXTS, SETS, strict=True) for label in labels]
    with pytest.raises(InputError, match="repeat an earlier text with another label"):
        read(saved(tmp_path / "a.csv", as_csv([("text", "label"), *rows])), task="multi-label")


def test_a_separator_that_the_first_rows_lack_is_followed_or_refused(tmp_path):
    def late(cell):
        rows = [(f"message number {n}", "ab"[n % 2] * 3) for n in range(3100)]
        return saved(tmp_path / "a.csv", as_csv([("text", "label"), *rows, ("the last", cell)]))

    assert sets_in(late("aaa;bbb"), task="multi-label")[-1] == ["aaa", "bbb"]
    with pytest.raises(InputError, match="looks like several labels"):
        read(late("aaa,bbb"), task="multi-label")
    rows = [(f"message number {n}", "ab"[n % 2] * 3) for n in range(300)] + [("one", "aaa;bbb")]
    with pytest.raises(InputError, match="one label or several"):
        settled(saved(tmp_path / "b.csv", as_csv([("text", "label"), *rows])))


def test_a_hierarchy_is_one_label(tmp_path):
    paths = [["billing", "refund"], ["billing", "fee"], ["login", "password"], ["login", "app"]]
    assert settled(saved(tmp_path / "a.csv", table("|".join, paths * 10))).task == "classify"


def test_vectors_of_flags_are_refused_since_they_name_no_label(tmp_path):
    flags = [[int(name in labels) for name in ("billing", "card", "login")] for labels in SETS]
    with pytest.raises(InputError, match="a 0 or a 1 for each label"):
        settled(saved(tmp_path / "a.jsonl", json_lines(flags)))


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.sets(st.sampled_from("abc"))] * 2, st.integers(1, 3)), min_size=1))
def test_the_metrics_equal_those_of_scikit_learn(rows):
    *sides, weights = zip(*rows, ({"a", "b"}, {"b", "c"}, 1), strict=True)
    predicted, true = (np.array([[name in s for name in "abc"] for s in side]) for side in sides)
    expected = {
        f"{average}_f1": f1_score(true, predicted, average=average, sample_weight=weights)
        for average in ("micro", "macro")
    }
    expected["accuracy"] = np.average((predicted == true).all(axis=1), weights=weights)
    texts = [list(map(join_labels, side)) for side in sides]
    found = {name: f(*texts).compute(np.array(weights)) for name, f in METRICS["labels"].items()}
    assert found == pytest.approx(expected)


def test_platt_scaling_recovers_the_true_temperature_and_offset():
    draw = np.random.default_rng(0)
    logits = draw.normal(0, 6, (4000, 10))
    applies = draw.random(logits.shape) < sigmoid(logits / 3 - 1)
    assert fit_platt_scaling(logits, applies) == pytest.approx((3, -1), abs=0.1)


def test_platt_scaling_stays_finite_on_examples_that_are_all_right():
    temperature, offset = fit_platt_scaling(np.array([[5.0, -5.0]] * 3), np.array([[1, 0]] * 3))
    assert 0.3 < temperature < 1 and abs(offset) < 0.1


@pytest.mark.parametrize(
    ("right", "false_alarms", "complaint"),
    [("1" * 100, 3, None), ("1" * 100, 100, "precision"), ("10" * 50, 0, "'card'")],
)
def test_the_gate_refuses_the_loss_of_one_labels_precision_or_recall(
    right, false_alarms, complaint
):
    def model(right, false_alarms):
        own, baseline = (
            GateScores(
                score=Points(value=value, resampled=[value] * 1000),
                distinct=5000,
                right={"card": right},
                false_alarms={"card": list(range(false_alarms))},
            )
            for value in (90, 20)
        )
        return ExportScore(num_inputs=1, own=own, baseline=baseline, baseline_description="chance")

    own = Selection(examples=5000, distinct=5000)
    test_set = GateTestSetSummary(takes="text", gives="labels", labels=["card"], own=own)
    served = Rival("version 1", model("1" * 100, 0))
    judgement = judge(test_set, model(right, false_alarms), served, Rules(0.5))
    assert judgement.passes is (complaint is None)
    assert (complaint or "micro F1") in judgement.reason
