"""Tests for the versions in a serving directory and for schedule timetables."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._cli.schedule_command import cron_timetable, interval_timetable
from t2tflow._records.exports import MANIFEST, Checksums
from t2tflow._records.run_dir import REPORT, RunDir
from t2tflow._records.serving_dir import Decision, ServingDir, model_id
from t2tflow._storage import files, relative_name
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError
from t2tflow.results import GateResult


@pytest.fixture(params=["disk", "bucket"])
def serving(request, tmp_path):
    return ServingDir(
        tmp_path / "serving" if request.param == "disk" else request.getfixturevalue("bucket")
    )


def test_each_rollback_goes_one_model_further_back(serving, tmp_path):
    def promote(name):
        export = tmp_path / name
        for file in ("saved_model.pb", "variables/variables.index", MANIFEST):
            write_atomically(export / file, name)
        facts = {"model": model_id(export), "source": str(export), "served_model": None}
        serving.add_version(export, Decision(kind="promoted", gate=GateResult(reason=""), **facts))

    def roll_back(to=None):
        version = serving.roll_back(to).gate.version
        assert version == serving.served()[0]
        return version, (serving.export(version) / "saved_model.pb").read_text()

    for name in "abc":
        promote(name)
    assert roll_back() == (4, "b")
    promote("d")
    write_atomically(serving.path / "6" / "variables" / "half", "an upload that broke off")
    assert [roll_back(), roll_back()] == [(7, "b"), (8, "a")]
    for to, message in ((None, "no model from before"), (6, "no version 6"), (1, "being served")):
        with pytest.raises(InputError, match=message):
            serving.roll_back(to)
    assert roll_back(to=3) == (9, "c")
    Checksums(sha256={"saved_model.pb": "another"}).write(serving.export(2) / Checksums.file_name)
    with pytest.raises(InputError, match=r"Version 2 is damaged\. saved_model\.pb is truncated"):
        serving.roll_back(2)
    assert serving.served()[0] == 9


def test_no_half_written_version_stays_in_a_bucket(any_bucket, tmp_path, monkeypatch):
    serving, export, real_copy = ServingDir(any_bucket), tmp_path / "export", files.copy_file
    for file in ("saved_model.pb", "variables/variables.index", MANIFEST):
        write_atomically(export / file, "a")

    def promote():
        facts = {"model": "a", "source": "", "served_model": None}
        serving.add_version(export, Decision(kind="promoted", gate=GateResult(reason=""), **facts))

    def copy_until_interrupted(source, target):
        if relative_name(target, any_bucket / "2") is not None:
            assert relative_name(source, any_bucket), "a slow upload went to the final number"
            if target.name == "t2tflow.json":
                raise KeyboardInterrupt
        real_copy(source, target)

    promote()
    monkeypatch.setattr(files, "copy_file", copy_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        promote()
    assert not (any_bucket / "2").exists()

    # Version 2 is what a killed process leaves. Somebody is copying version 3 by hand.
    for number in ("2", "3"):
        write_atomically(any_bucket / number / "saved_model.pb", "a")
    serving.remove_unfinished()
    assert serving.versions() == [1, 3]


def test_run_removes_only_the_export_that_a_crash_left_incomplete(any_bucket):
    run = RunDir(any_bucket)
    for name in ("5/saved_model.pb", "6/saved_model.pb", f"7/{MANIFEST}"):
        write_atomically(run.exports / name, "a")
    for number in ("6", "7"):
        write_atomically(run.version_being_published, number)
        run.remove_unfinished_export()
    assert [entry.name for entry in run.exports.iterdir()] == ["5", "7"]


def test_plain_t2t_export_in_the_serving_dir_is_rejected(serving):
    write_atomically(serving.path / "1" / "saved_model.pbtxt", "a model")
    with pytest.raises(InputError, match="not an export of t2tflow's"):
        serving.served()


def test_report_does_not_overwrite_a_user_file(tmp_path):
    (tmp_path / REPORT).write_text("<p>mine")
    assert RunDir(tmp_path).page_path(REPORT) == tmp_path / "t2tflow" / REPORT
    assert RunDir(tmp_path).pages() == []


def test_cron_keeps_local_time_across_daylight_saving():
    after = cron_timetable("0 4 * * *", "Europe/Berlin")
    first = after(datetime(2027, 3, 27, 0, tzinfo=UTC))
    assert [moment.astimezone(UTC).hour for moment in (first, after(first))] == [3, 2]


@given(st.integers(1, 10**5), st.integers(0, 10**7))
def test_interval_schedule_does_not_drift_after_a_late_run(seconds, delay):
    start = datetime(2027, 1, 1, tzinfo=UTC)
    due = (
        interval_timetable(seconds, start)(start + timedelta(seconds=delay)) - start
    ).total_seconds()
    assert delay < due <= delay + seconds and due % seconds == 0
