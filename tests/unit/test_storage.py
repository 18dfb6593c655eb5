"""Tests for transfers and the local cache, on both the GCS emulator and MinIO."""

import json
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness import wait_for
from t2tflow._run.cleaning import clean_cache
from t2tflow._run.tensorboard import _download_new_events
from t2tflow._storage import files_under, mirror, parse_location, relative_name, store, transfer
from t2tflow._storage.digests import FileFingerprint, size_and_change_token
from t2tflow._storage.listing import expand_glob, inventory_digest
from t2tflow._storage.staging import (
    cached_path,
    original_location,
    restore_bucket_addresses,
    stage_directory,
    stage_file,
)
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params

parts = st.lists(st.text(st.characters(exclude_characters="/\0"), min_size=1), max_size=4)
parts = parts.filter(lambda names: not {".", ".."} & set(names))


schemes = st.sampled_from(["gs", "s3"])


@given(schemes, parts, parts)
def test_bucket_url_behaves_like_a_path(scheme, outer, inner):
    address, path = (
        parse_location(f"{scheme}://bucket//" + "/".join(outer) + "/"),
        Path("/", *outer),
    )
    name = "/".join(inner)
    assert parse_location(str(address / name)) == address / name
    assert ((address / name).name, relative_name(address / name, address)) == (
        (path / name).name,
        name,
    )
    assert relative_name(parse_location(f"{address}x"), address) is None
    assert (address / name).parent.scheme == scheme
    assert original_location(cached_path(address / name)) == address / name
    assert restore_bucket_addresses(f"at {cached_path(address / name)}") == f"at {address / name}"


def test_same_key_on_gcs_and_s3_is_two_different_locations():
    one, other = parse_location("gs://bucket/a"), parse_location("s3://bucket/a")
    assert one != other and cached_path(one) != cached_path(other)
    with pytest.raises(ValueError, match="is not under"):
        (one / "b").relative_to(other)


@pytest.mark.parametrize(
    ("place", "remedy"),
    [
        (Path("s3://bucket/out"), "as text, starting with s3://"),
        ("GS://bucket/out", "as text, starting with gs://"),
        ("s3a://bucket/out", "only local paths, gs:// and s3://"),
    ],
)
def test_nearly_valid_bucket_url_error_shows_the_correct_form(place, remedy):
    with pytest.raises(InputError, match=remedy):
        Params(output_dir=place)


@pytest.mark.parametrize(
    "address", ["gs://", "gs://Upper/x", "gs://bucket/../x", "gs://a", "s3://", "s3://k:s@host"]
)
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InputError, match="not an address"):
        parse_location(address)


def test_multi_chunk_transfer_survives_transient_failures(any_bucket, front, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 1 << 19)
    data = random.Random(0).randbytes(5_500_001)
    (tmp_path / "file").write_bytes(data)
    front.failure_rate, failures = 0.2, front.failures
    transfer.copy_file(tmp_path / "file", any_bucket / "a #b?/{c}%20é")
    transfer.copy_file(any_bucket / "a #b?/{c}%20é", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data and front.failures > failures
    assert FileFingerprint.from_path(tmp_path / "file").matches(any_bucket / "a #b?/{c}%20é")


def test_unreachable_bucket_fails_after_a_deadline(any_bucket, front, monkeypatch):
    for name in ("RETRY_SECONDS", "FIRST_CONTACT_RETRY_SECONDS"):
        monkeypatch.setattr(store, name, 0.3)
    front.failure_rate = 1
    with pytest.raises(
        RunFailedError, match=rf"{any_bucket.scheme}://test-bucket has not responded for 0\.3 s"
    ):
        any_bucket.is_dir()


def test_the_cache_fetches_only_what_changed_and_drops_what_is_gone(any_bucket, front):
    for name in ("same", "changed", "gone", "unwanted"):
        (any_bucket / name).write_bytes(b"old")
    wanted = ["same", "[cg]*"]
    stage_directory(any_bucket, wanted)
    (any_bucket / "changed").write_bytes(b"new")
    (any_bucket / "gone").unlink()
    front.requests.clear()
    local = stage_directory(any_bucket, wanted)
    assert {file.name: file.read_text() for file in local.iterdir()} == {
        "same": "old",
        "changed": "new",
    }
    assert sum("changed" in target for _, target in front.requests) == len(front.requests) - 1 == 1


def test_mirrored_log_is_appended_to_and_uploaded_while_it_grows(any_bucket, monkeypatch):
    monkeypatch.setattr(mirror, "_MIN_SYNC_INTERVAL_SECONDS", 0.05)
    (any_bucket / "log").write_bytes(b"1")
    with (
        mirror.mirrored_directory(any_bucket, ["log"]) as local,
        (local / "log").open("ab", 0) as log,
    ):
        log.write(b"2")
        wait_for(lambda: (any_bucket / "log").read_bytes() == b"12", seconds=20)
        log.write(b"3")
    assert (any_bucket / "log").read_bytes() == b"123"


def test_an_empty_file_goes_to_the_bucket_and_back(any_bucket, tmp_path):
    (tmp_path / "__init__.py").touch()
    transfer.copy_file(tmp_path / "__init__.py", any_bucket / "__init__.py")
    transfer.copy_file(any_bucket / "__init__.py", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == (any_bucket / "__init__.py").read_bytes() == b""


@pytest.mark.parametrize("name", ["plain", "a#1", "a?generation=1", "a::b", "[1]*{c}%20é"])
def test_a_copy_within_the_bucket_takes_names_literally(any_bucket, name):
    (any_bucket / name).write_bytes(b"content")
    transfer.copy_file(any_bucket / name, any_bucket / "copies" / name)
    assert [blob.path.name for blob in (any_bucket / "copies").blobs_under()] == [name]
    assert (any_bucket / "copies" / name).read_bytes() == b"content"


def test_a_file_goes_from_one_store_to_the_other_and_back(bucket, s3_bucket):
    (bucket / "file").write_bytes(b"content")
    transfer.copy_file(bucket / "file", s3_bucket / "file")
    transfer.copy_file(s3_bucket / "file", bucket / "back")
    assert (s3_bucket / "file").read_bytes() == (bucket / "back").read_bytes() == b"content"


def test_listing_continues_past_an_empty_page(any_bucket, front):
    (any_bucket / "file").write_bytes(b"there")
    empty = {
        "gs": json.dumps({"nextPageToken": "more"}),
        "s3": "<ListBucketResult><IsTruncated>true</IsTruncated>"
        "<NextContinuationToken>more</NextContinuationToken></ListBucketResult>",
    }[any_bucket.scheme]
    first_pages = []

    def start_empty(request, usual):
        if "=more" in request.target:
            return first_pages.pop()
        first_pages.append(usual(request))
        return 200, {}, empty.encode()

    front.meddle = start_empty
    assert any_bucket.is_dir()
    assert list(any_bucket.iterdir()) == files_under(any_bucket) == [any_bucket / "file"]


def test_globs_match_files_and_the_inventory_digest_depends_only_on_content(any_bucket):
    for name in ("a.txt", "b.csv", "deep/er/c.txt", "deep/.hidden.txt"):
        (any_bucket / name).write_bytes(b"old")
    assert expand_glob(any_bucket / "*.txt") == [any_bucket / "a.txt"]
    assert expand_glob(any_bucket / "deep/**/*.txt") == [any_bucket / "deep/er/c.txt"]
    before = inventory_digest(any_bucket)
    (any_bucket / "b.csv").write_bytes(b"old")
    assert inventory_digest(any_bucket) == before
    (any_bucket / "b.csv").write_bytes(b"new")
    assert inventory_digest(any_bucket) != before


def test_staged_fingerprint_avoids_a_download_and_detects_changes(any_bucket, front):
    (file := any_bucket / "file").write_bytes(b"old")
    fingerprint = FileFingerprint.from_path(stage_directory(any_bucket) / "file")
    front.requests.clear()
    assert fingerprint.matches(file) and len(front.requests) == 1
    assert size_and_change_token(file) == (fingerprint.size, fingerprint.changed_ns)
    file.write_bytes(b"new")
    assert not fingerprint.matches(file) and stage_file(file).read_bytes() == b"new"


@pytest.mark.parametrize("is_ours", [True, False])
def test_corrupted_download_is_not_cached(any_bucket, front, tmp_path, is_ours):
    (tmp_path / "file").write_bytes(b"sound")
    if is_ours:
        transfer.copy_file(tmp_path / "file", any_bucket / "file")
    else:
        (any_bucket / "file").write_bytes(b"sound")

    def damage(request, usual):
        status, headers, body = usual(request)
        return status, headers, body.replace(b"sound", b"wound")

    front.meddle = damage
    with pytest.raises(RunFailedError, match="was damaged"):
        stage_directory(any_bucket)
    assert files_under(cached_path(any_bucket)) == []


def test_chunks_of_two_generations_are_never_joined(any_bucket, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 3)
    (file := any_bucket / "file").write_bytes(b"oldold")
    chunks = transfer.read_chunks(file.blob())
    assert next(chunks) == b"old"
    file.write_bytes(b"newnew")
    with pytest.raises(FileNotFoundError):
        next(chunks)


def test_tensorboard_sync_downloads_only_appended_event_bytes(any_bucket, tmp_path):
    for content in (b"first", b"FIRST second"):
        (any_bucket / "eval/events.out.tfevents.1").write_bytes(content)
        _download_new_events(any_bucket, tmp_path)
    assert (tmp_path / "eval/events.out.tfevents.1").read_bytes() == b"first second"


def test_write_guard_runs_before_every_write_and_retry(any_bucket, front, tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(bytes(5_500_000))
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 3 << 20)
    caller, steps = threading.current_thread(), []

    def check():
        assert threading.current_thread() is caller and not (any_bucket / "replaced").is_file()
        steps.append("check")

    def fail_twice(request, usual):
        if request.method in ("GET", "HEAD"):
            return usual(request)
        steps.append("write")
        return front.error(503, "try again") if len(steps) in (2, 10) else usual(request)

    monkeypatch.setattr(store, "_write_guards", [check])
    front.meddle = fail_twice
    transfer.copy_file(tmp_path / "file", any_bucket / "file")
    transfer.copy_file(any_bucket / "file", any_bucket / "copy")
    (any_bucket / "lock").write_bytes(b"held", if_generation=0)
    (any_bucket / "file").unlink()
    assert len(steps) >= 16 and steps == ["check", "write"] * (len(steps) // 2)


def test_write_guard_error_aborts_the_write_and_propagates_unchanged(any_bucket, monkeypatch):
    def refuse():
        raise ConnectionError("replaced")

    monkeypatch.setattr(store, "_write_guards", [refuse])
    with pytest.raises(ConnectionError, match="replaced"):
        (any_bucket / "file").write_bytes(b"late")
    assert not any_bucket.is_dir()


def test_cache_cleanup_skips_a_cache_in_use_and_user_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path))
    (user_file := tmp_path / "gs" / "thesis" / "notes").parent.mkdir(parents=True)
    user_file.write_text("mine")
    code = (
        "from t2tflow._storage.scratch import cache_subdirectory;"
        "print(*map(cache_subdirectory, ['gs', 's3'])); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-u", "-c", code], **pipes) as user:
        user.stdout.readline()
        (copy := tmp_path / "s3" / "bucket" / "shard").parent.mkdir()
        copy.write_text("12345")
        assert clean_cache(delete=True) is None and copy.exists()
        user.communicate(b"\n")
    assert [reclaimable.bytes for reclaimable in clean_cache(delete=False)] == [5] and copy.exists()
    assert clean_cache(delete=True)[0].bytes == 5 and not copy.exists() and user_file.exists()
