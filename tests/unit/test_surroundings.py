"""Tests for the stand-in data directory that a problem sees during data generation."""

import os

import pytest
from helpers import contents

from t2tflow._runtime.surroundings import real_path, stand_in_data_dir
from t2tflow.errors import InputError


@pytest.fixture
def places(tmp_path):
    data = tmp_path / "corpus" / "shards"
    staging = data / "t2tflow" / "new-data"
    staging.mkdir(parents=True)
    for name in ("corpus/raw/a", "corpus/shards_raw/b", "far/c", "corpus/shards/offered"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (data / "stale-shard").write_text("old")
    (staging / "offered").symlink_to("../../offered")
    return data, staging


def test_relative_paths_from_the_stand_in_resolve_as_from_the_data_dir(places):
    data, _ = places
    with stand_in_data_dir(*places) as stand_in:
        assert os.listdir(stand_in) == ["offered"] and stand_in.name == data.name  # noqa: PTH208
        for suffix in ("/../raw/a", "_raw/b", "/../../far/c", "/offered"):
            found, wanted = (type(data)(f"{start}{suffix}") for start in (stand_in, data))
            assert found.read_text() == wanted.read_text()
        assert real_path(stand_in.parent / "raw" / "a", stand_in) == data.parent / "raw" / "a"
        assert real_path(stand_in.parent, stand_in) == data.parent


def test_writes_reach_their_real_locations_and_nothing_else_changes(places, tmp_path):
    before = contents(tmp_path)
    with stand_in_data_dir(*places) as stand_in:
        for name in ("shard", "inner/vocab", "../cache/download", "../raw/unpacked"):
            (stand_in / name).parent.mkdir(exist_ok=True)
            (stand_in / name).write_text("new")
    new = ["shards/t2tflow/new-data/shard", "shards/t2tflow/new-data/inner/vocab"]
    new += ["cache/download", "raw/unpacked"]
    assert contents(tmp_path) == before | {f"corpus/{name}": b"new" for name in new}
    assert sorted(path.name for path in places[1].iterdir()) == ["inner", "offered", "shard"]


def test_failure_keeps_downloads_and_discards_shards(places, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(ZeroDivisionError), stand_in_data_dir(*places) as stand_in:
        for name in ("shard", "../download"):
            (stand_in / name).write_text("new")
        _ = 1 / 0
    assert contents(tmp_path) == before | {"corpus/download": b"new"}


def test_a_walk_that_would_miss_files_is_refused(places):
    with stand_in_data_dir(*places) as stand_in:
        assert [files for *_, files in os.walk(stand_in.parent / "raw")] == [["a"]]
        for walk in (lambda: os.walk(stand_in / ".."), lambda: stand_in.parent.rglob("a")):
            with pytest.raises(InputError, match=f"all of {places[0].parent},"):
                list(walk())
