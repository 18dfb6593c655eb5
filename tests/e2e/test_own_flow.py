"""Tests of the custom flow in `examples/best_of_two.py`, with real training."""

from pathlib import Path

import pytest
from best_of_two import best_of_two
from helpers import predict

from benchmarks.harness import read_status


@pytest.mark.slow
def test_only_the_better_model_is_exported_and_a_second_call_reuses_every_stage(tmp_path):
    def stages(name):
        return {k: v["status"] for k, v in read_status(tmp_path / name)["stages"].items()}

    export = best_of_two(tmp_path)
    assert Path(export).parent == tmp_path / "wide" / "export"
    assert not (tmp_path / "narrow" / "export").exists()
    assert stages("narrow") == dict.fromkeys(("datagen", "train", "evaluate"), "ran")
    assert stages("wide") == dict.fromkeys(("train", "evaluate", "export"), "ran")
    assert predict(export, ["3 March 1999", "July 4, 2011"]) == ["03", "07"]
    assert all((tmp_path / name / "report.html").is_file() for name in ("narrow", "wide"))

    assert best_of_two(tmp_path) == export
    assert [*stages("narrow").values(), *stages("wide").values()] == ["reused"] * 6
