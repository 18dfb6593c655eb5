"""BLEU and chrF use a tokenizer that suits the script, and match the `sacrebleu` command."""

import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._evaluation.metrics import bleu, chrf, tokenizer_for

TEXTS = {
    "English": ("13a", ["The door is open now.", "Close the red window, please."]),
    "Korean": ("13a", ["지금 그 문이 열려 있다.", "빨간 창문을 닫아 주세요."]),
    "one Chinese name": ("13a", ["We met at the gate of 北京 University on Monday."]),
    "Chinese": ("zh", ["现在门开着。", "请关上红色的窗户。"]),
    "Chinese with options": ("zh", ["无法识别选项 --recursive", "文件 %s 不是 ELF archive"]),
    "Japanese": ("char", ["今ドアが開いています。", "赤い窓を閉めてください。"]),
    "Thai": ("char", ["ตอนนี้ประตูเปิดอยู่", "กรุณาปิดหน้าต่างสีแดง"]),
    "Khmer": ("char", ["ទ្វារកំពុងបើក", "សូមបិទបង្អួច"]),
    "bases": ("char", ["ACGTTGCAAC", "TTGACCAGTA"]),
    "short phrases": ("char", ["open door", "red window"]),
}


@pytest.mark.parametrize(("tokenizer", "references"), TEXTS.values(), ids=TEXTS)
def test_exact_predictions_score_100_and_near_matches_score_less(tokenizer, references):
    assert f"|tok:{tokenizer}|" in bleu(references, references).signature
    for metric in (bleu, chrf):
        assert metric(references, references).value == pytest.approx(100)
        assert 20 < metric([text[2:] for text in references], references).value < 99


@pytest.mark.parametrize("name", ["Chinese with options", "Thai"])
def test_scores_and_signatures_match_the_sacrebleu_command(tmp_path, name):
    tokenizer, references = TEXTS[name]
    predictions = [text[1:-2] for text in references]
    (tmp_path / "references").write_text("\n".join(references) + "\n", encoding="utf-8")
    options = ["-m", "bleu", "chrf", "-tok", tokenizer, "-w", "6"]
    printed = subprocess.check_output(
        [sys.executable, "-m", "sacrebleu", tmp_path / "references", *options],
        input="\n".join(predictions).encode() + b"\n",
    )
    measures = [metric(predictions, references) for metric in (bleu, chrf)]
    assert [(pytest.approx(s["score"]), s["signature"]) for s in json.loads(printed)] == [
        (measure.value, measure.signature) for measure in measures
    ]


@given(st.lists(st.text() | st.sampled_from([t for _, ts in TEXTS.values() for t in ts])))
def test_tokenizer_choice_is_independent_of_test_set_order_and_size(references):
    assert tokenizer_for(references) == tokenizer_for(references[::-1] * 2)
