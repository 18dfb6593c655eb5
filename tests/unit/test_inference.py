"""Tests for the parts of inference that need no trained model."""

import itertools
import json
import math
import os
import random
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from stand_ins.engine import echoing

from t2tflow._cli import parse, run_command
from t2tflow._cli.admin.image import ImageBuild
from t2tflow._cli.predict_command import read_line_batches
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.engines.base import DecodingOptions, beam_search
from t2tflow._inference.server.protocol import PredictRequest
from t2tflow.errors import InputError


@given(st.lists(st.text("ab é!\n\ud800", max_size=4), max_size=30))
def test_each_input_gets_its_own_prediction_or_error_in_order(inputs):
    outcomes = echoing().predict(inputs)
    texts = [None if isinstance(found, InvalidInputError) else found[0].text for found in outcomes]
    one_line = [" ".join(filter(None, item.strip().split("\n"))) for item in inputs]
    assert texts == [None if {"!", "\ud800"} & set(text) else text for text in one_line]


@given(st.integers(0, 10**6), st.floats(0, 2))
def test_wide_enough_beam_matches_exhaustive_search(seed, alpha):
    def next_log_probs(ids):
        weights = [random.Random(f"{seed} {ids} {token}").random() for token in (1, 2, 3)]
        return {token: math.log(w / sum(weights)) for token, w in enumerate(weights, 1)}

    def total(ids):
        return sum(next_log_probs(ids[:place])[token] for place, token in enumerate(ids))

    score = DecodingOptions(8, alpha, 0).beam_score
    ended = [[*ids, 1] for n in range(4) for ids in itertools.product((2, 3), repeat=n)]
    best = sorted(ended, key=lambda ids: -score(total(ids), len(ids)))[:3]
    found = beam_search(
        lambda beams, _: [next_log_probs(b).items() for b in beams], 4, 12, 3, score
    )
    assert [hypothesis.ids for hypothesis in found] == best


JSON = st.recursive(
    st.none() | st.integers() | st.text("aY=é", max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["instances", "inputs", "text", "b64", "n_best"]), inner)
    ),
)


@given(st.dictionaries(st.sampled_from(["instances", "inputs"]), JSON), st.booleans())
def test_any_request_decodes_to_the_expected_input_type_or_raises_input_error(body, images):
    try:
        request = PredictRequest.parse(json.dumps(body).encode(), 100)
        inputs = [request.decode_input(n, images=images) for n in range(len(request.values))]
    except InputError as error:
        assert "inputs" in error.cause or "instances" in error.cause
    else:
        assert all(isinstance(item, bytes if images else str) for item in inputs)


def test_byte_order_mark_is_stripped_from_inputs():
    assert [found[0].text for found in echoing().predict(["\ufeffa", "\ufeff"])] == ["a", ""]


@pytest.mark.parametrize(
    "saved", [b"a b\rc\r", b"\xef\xbb\xbfa b\r\nc", "a b\nc".encode("utf-16-le")]
)
def test_input_lines_accept_any_line_ending_and_reject_utf16(tmp_path, saved):
    (tmp_path / "in").write_bytes(saved)
    with (tmp_path / "in").open() as file:
        lines = (line.strip() for window in read_line_batches(file.fileno()) for line in window)
        if b"\0" in saved:
            with pytest.raises(InputError, match="Line 1 is not UTF-8"):
                list(lines)
        else:
            assert list(lines) == ["a b", "c"]


def command(capsys, *words):
    with mock.patch.dict(os.environ):
        return run_command(parse, words), *capsys.readouterr()


def test_serve_dry_run_prints_a_valid_deployment_without_the_token(capsys, monkeypatch):
    monkeypatch.setenv("T2TFLOW_TOKEN", "not-to-be-printed")
    words = ("/models/$(HOME)", "--volume=mine:/models", "--image=a/b:1", "--beam-size=2")
    status, printed, warnings = command(capsys, "serve", *words, "--dry-run")
    assert (status, warnings) == (0, "") and "not-to-be-printed" not in printed
    deployment, service = yaml.safe_load_all(printed)
    pod = deployment["spec"]["template"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    (container,) = pod["spec"]["containers"]
    inside = parse(container["args"])
    assert (inside.model, inside.host, inside.beam_size) == ("/models/$$(HOME)", "0.0.0.0", 2)
    assert container["env"][-1]["valueFrom"]["secretKeyRef"]["key"] == "token"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("server", "out", "--port=8501"), "use `t2tflow serve`"),
        (("server",), "use `t2tflow serve`"),
        (("serve", "--job-name=ps"), "is `t2tflow server`"),
        (("serve", "out", "--name=a/b"), "cannot stand in a URL"),
        (("serve", "out", "--max-queue=0"), "--max-queue is out of range"),
        (("serve", "out", "--image=a"), "Add --dry-run"),
        (("serve", "out", "--dry-run", "--namespace=A"), "--namespace cannot be used"),
        (("serve", "/no/such/place", "--port=0"), "There is no export"),
    ],
)
def test_serve_usage_errors_are_explained(capsys, words, message):
    status, _, errors = command(capsys, *words)
    assert status == 2 and message in errors


def test_the_serving_image_is_a_target_of_the_dockerfile():
    (build,) = ImageBuild("a/b:1", serving=True).commands(Path())
    assert "--target=serving" in build
    assert " AS serving\n" in Path(build[-1], "Dockerfile").read_text()
    with pytest.raises(InputError, match="no TensorFlow"):
        ImageBuild("a/b:1", serving=True, gpu=True).commands(Path())
