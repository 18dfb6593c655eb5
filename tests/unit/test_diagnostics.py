"""Tests for metric directions, "Did you mean" suggestions and explanations of OS errors."""

import errno
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.metrics import check_direction, metric_direction
from t2tflow._diagnostics.explanations import explain_os_error, similar_names
from t2tflow._records.training import CheckpointScores
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import SweepParams

OPTIONS = sorted(f"--{name.replace('_', '-')}" for name in SweepParams.model_fields)


@pytest.mark.parametrize(
    ("metric", "best"),
    [
        ("log_poisson", 1),
        ("unpadded_mse", 1),
        ("targets/rmse", 1),
        ("my_own_loss", 1),
        ("min:wobble", 1),
        ("max:wobble", 2),
        ("max:error_free_share", 2),
        ("neg_log_perplexity", 2),
        ("masked_accuracy", 2),
        ("r_squared", 2),
        ("gloss_accuracy", 2),
        ("error_detection_accuracy", 2),
    ],
)
def test_the_best_checkpoint_follows_the_metrics_direction(metric, best):
    name = metric.rpartition(":")[2]
    check_direction(metric)
    assert CheckpointScores(by_step={1: {name: 1}, 2: {name: 2}}).best_step(metric) == best


def test_unknown_metric_requires_an_explicit_direction():
    assert [*map(metric_direction, ("wobble", "neg_loss", "neg_accuracy", "lossless"))] == [
        None
    ] * 4
    with pytest.raises(InputError, match=r"Did you mean accuracy.*max:acuracy or min:acuracy"):
        check_direction("acuracy")


@pytest.mark.parametrize(
    ("number", "file", "words"),
    [
        (errno.ENOSPC, "/a", "The disk refused"),
        (errno.EDQUOT, None, "The disk refused"),
        (errno.EFBIG, "/a", "/a cannot be written: File too large"),
        (errno.EMFILE, "/a", "open files"),
        (errno.ENOMEM, None, "short of memory"),
        (errno.EACCES, "/a", "/a cannot be used: Permission denied"),
        (errno.ENAMETOOLONG, "/a", "/a cannot be used: File name too long"),
        (errno.ECONNRESET, None, "A connection failed"),
        (errno.EADDRINUSE, None, "Address already in use"),
    ],
)
def test_os_errors_are_explained_and_only_disk_errors_mention_the_disk(number, file, words):
    explained = explain_os_error(OSError(number, os.strerror(number), file))
    assert words in explained.cause and explained.remedy
    assert ("disk" in str(explained)) == ("disk" in words)


@given(st.sampled_from([option for option in OPTIONS if len(option) > 5]), st.data())
def test_option_is_suggested_after_any_single_typo(option, data):
    at = data.draw(st.integers(2, len(option) - 2))
    start, (first, second), end = option[:at], option[at : at + 2], option[at + 2 :]
    typo = data.draw(st.sampled_from([second, second + first, f"q{second}", f"{first}q{second}"]))
    typed = start + typo + end
    assert option in similar_names(typed, [option])
    assert similar_names(typed, OPTIONS)


@pytest.mark.parametrize(
    ("typed", "close"),
    [
        ("--scheduler-name", []),
        ("--learning-rate", []),
        ("--epochs", []),
        ("--batch-size", []),
        ("--verbose", []),
        ("-v", []),
        ("--", []),
        ("--Train_Steps", ["--train-steps"]),
        ("--steps-train", ["--train-steps"]),
        ("--trian-data", ["--train-data"]),
        ("--vocab", ["--vocab-size"]),
        ("--usr-dir", ["--t2t-usr-dir"]),
    ],
)
def test_only_similar_names_are_suggested(typed, close):
    known = ["header-line", "train-steps", "train-data", "eval-data", "vocab-size", "t2t-usr-dir"]
    known += ["name", "image-size", "servers", "seed", "h"]
    assert similar_names(typed, [f"--{name}" for name in known]) == close


def test_file_size_limit_error_names_the_limit_and_the_file(tmp_path, no_server):
    script = """
import resource
from t2tflow._prefect.server import prefect_api
from t2tflow.errors import RunFailedError
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    prefect_api().__enter__()
except RunFailedError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PREFECT_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith(f"{tmp_path}/prefect.db cannot be written: File too large.")
    assert "50,000 bytes" in done.stdout and "ulimit -f" in done.stdout


def test_only_http_500_from_the_embedded_server_is_reported_as_a_database_error():
    import httpx
    from prefect.exceptions import PrefectHTTPStatusError

    from t2tflow._prefect.server import translate_server_errors

    def fail(url, status):
        request = httpx.Request("GET", url)
        with translate_server_errors("http://127.0.0.1:1/api"):
            raise PrefectHTTPStatusError("", request=request, response=httpx.Response(status))

    with pytest.raises(RunFailedError, match=r"prefect\.db, with HTTP 500"):
        fail("http://127.0.0.1:1/api/flows", 500)
    for other in (("http://127.0.0.1:1/api/flows", 404), ("http://127.0.0.1:2/api", 500)):
        with pytest.raises(PrefectHTTPStatusError):
            fail(*other)
