"""Tests for the server's request admission, batching and queueing."""

import base64
import io
import json
import unicodedata
from dataclasses import replace

import pytest
from helpers import FIXTURES
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin, TiffImagePlugin
from stand_ins.engine import echoing
from stand_ins.translator import translating

from t2tflow._config.text import normalize_text
from t2tflow._inference.encoders import LabelEncoder, SubwordEncoder
from t2tflow._inference.server.admission import Admission
from t2tflow._inference.server.batching import Batcher, Job, QueueFullError, Queues
from t2tflow._inference.server.images import limit_pillow
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.protocol import PredictRequest, TooLargeError
from t2tflow._inference.server.settings import ServerSettings
from t2tflow.errors import InputError


def job(model, *instances, n_best=None):
    request = PredictRequest(instances=list(instances), n_best=n_best)
    admission = Admission(request, model, ServerSettings())
    admission.check_response_size()
    inputs = list(map(admission.encode, range(len(instances))))
    costs = [admission.cost(encoded) for item in inputs for encoded in item.encoded]
    return Job(request, model, inputs, costs)


def texts(job):
    return [found[0].text for found in job.result.result(0)]


def model_with(encoders=None, **interface):
    model = echoing()
    codec = replace(
        model.codec,
        interface=model.codec.interface.model_copy(update=interface),
        encoders=model.codec.encoders | (encoders or {}),
    )
    return replace(model, codec=codec)


@pytest.mark.parametrize("value", ["1", "[]", "{}", "null", '{"text":1}', "[[[1]]]"])
def test_a_large_request_of_the_wrong_type_is_refused_by_its_first_input(value):
    body = f'{{"instances": [{",".join([value] * 300_000)}]}}'
    with pytest.raises(InputError, match=r"instances\[0\] is neither") as refusal:
        PredictRequest.parse(body.encode(), 1024)
    assert not isinstance(refusal.value, TooLargeError)


def test_values_outside_the_inputs_are_bounded_too():
    body = json.dumps({"instances": ["a"], "parameters": [[]] * 10_000})
    with pytest.raises(TooLargeError, match="too many JSON values"):
        PredictRequest.parse(body.encode(), 1024)


@given(st.text('a,"\\[{', max_size=6), st.integers(0, 3), st.sampled_from([1, 1024, 1025, 9000]))
def test_valid_request_is_rejected_only_for_too_many_inputs(text, form, count):
    value = [text, {"text": text}, {"b64": text}, {"text": {"b64": text}}][form]
    body = json.dumps({"instances": [value] * count}).encode()
    if count > 1024:
        with pytest.raises(TooLargeError, match="more inputs than the limit of 1,024"):
            PredictRequest.parse(body, 1024)
    else:
        assert len(PredictRequest.parse(body, 1024).values) == count


@pytest.mark.parametrize(("n_best", "limit"), [(None, 1024), (4, 1024), (8, 512), (64, 64)])
def test_wider_beam_lowers_the_input_length_limit(n_best, limit):
    assert len(job(echoing(), "x" * (limit - 1), n_best=n_best).inputs[0]) == limit
    with pytest.raises(InputError, match=rf"instances\[1\] .* limit of {limit:,}"):
        job(echoing(), "a", "x" * limit, n_best=n_best)


def test_an_export_that_truncates_takes_any_length():
    assert len(job(model_with(max_input_size=2000), "x" * 9000).inputs[0]) == 2000


def test_the_candidates_of_a_response_are_bounded():
    model = model_with({"targets": LabelEncoder(list(map(str, range(1000))))}, gives_labels=True)
    assert job(model, *"a" * 65, n_best=10**9).remaining == 65
    with pytest.raises(TooLargeError, match="more candidates"):
        job(model, *"a" * 66, n_best=10**9)


def image_file(size, file_format="PNG", **options):
    Image.new("L", size).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def admitted_size(file, side=32):
    model = model_with(takes="image", picture_side=side, gives_labels=True)
    return job(model, {"b64": base64.b64encode(file).decode()}).inputs[0].size


@pytest.mark.parametrize(
    ("file_format", "side", "width", "height"),
    [
        ("PNG", 32, 4096, 4096),
        ("JPEG", 512, 4096, 4096),
        ("PNG", 32, 16_384, 1),
        ("PNG", None, 1024, 1024),
        ("TIFF", 32, 2048, 2048),
        ("WEBP", 32, 2048, 2048),
        ("AVIF", 32, 1536, 1536),
    ],
)
def test_a_small_file_of_a_huge_image_is_refused(file_format, side, width, height):
    largest = image_file((width, height), file_format)
    assert admitted_size(largest, side) == (side or width, side or height)
    with pytest.raises(InputError, match="more pixels than the limit"):
        admitted_size(image_file((width + 1, height), file_format), side)


def test_image_whose_header_hides_its_size_is_rejected():
    for name, options in (("ICO", {}), ("JPEG2000", {}), ("JPEG2000", {"no_jp2": True})):
        with pytest.raises(InputError, match="Send it as JPEG or PNG"):
            admitted_size(image_file((16, 16), name, **options))
    # Pillow writes no tile sizes, so two private tags are renumbered to those.
    tiff = image_file((16, 16), "TIFF", tiffinfo={60_322: 16_000, 60_323: 16_000})
    for tag in (TiffImagePlugin.TILEWIDTH, TiffImagePlugin.TILELENGTH):
        tiff = tiff.replace((60_000 + tag).to_bytes(2, "little"), tag.to_bytes(2, "little"))
    with pytest.raises(InputError, match="more pixels than the limit"):
        admitted_size(tiff)


def test_large_baseline_jpeg_is_accepted_and_a_multi_scan_one_is_rejected():
    photo = Image.new("RGB", (6000, 4000))
    photo.save(baseline := io.BytesIO(), "JPEG")
    photo.save(progressive := io.BytesIO(), "JPEG", progressive=True)
    assert admitted_size(baseline.getvalue()) == (32, 32)
    # This scan's header says that it has one of the three components.
    first_of_three = baseline.getvalue().replace(b"\xff\xda\0\x0c\x03", b"\xff\xda\0\x0c\x01")
    for file in (progressive.getvalue(), first_of_three):
        with pytest.raises(InputError, match="for this JPEG file: 6,000 by 4,000"):
            admitted_size(file)


def test_the_servers_pillow_refuses_a_header_that_would_fill_memory(monkeypatch):
    # Patching the two settings makes pytest restore them after the test.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_MEMORY", PngImagePlugin.MAX_TEXT_MEMORY)
    limit_pillow()
    texts = PngImagePlugin.PngInfo()
    for number in range(5):
        texts.add_itxt(str(number), "a" * 1_000_000, zip=True)
    with pytest.raises(InputError, match="Too much memory used in text chunks"):
        admitted_size(image_file((32, 32), pnginfo=texts))
    with pytest.raises(InputError, match="more pixels than any limit"):
        admitted_size(image_file((8193, 8192), "JPEG"))


def test_heic_photo_is_accepted_unless_it_is_expensive_to_decode():
    # Both images are black, have 4,096 by 3,072 pixels, and were written by pillow-heif.
    assert admitted_size((FIXTURES / "heic" / "8_bits.heic").read_bytes()) == (32, 32)
    with pytest.raises(InputError, match="more pixels than the limit"):
        admitted_size((FIXTURES / "heic" / "10_bits_with_alpha.heic").read_bytes())


@given(st.text("ab é_", max_size=80), st.integers(1, 40))
def test_length_limited_encoding_is_a_prefix_of_the_full_encoding(text, count):
    encoder = SubwordEncoder([*"ab \\_u;0123456789", "ab", "ab_"])
    assert encoder.encode(text, count) == encoder.encode(text)[:count]


def test_a_long_run_of_combining_marks_is_normalized_in_parts():
    ordinary = "e\u0301 \u1112\u1161\u11ab\u304b\u3099" * 500
    assert normalize_text(ordinary, "normal") == unicodedata.normalize("NFC", ordinary)
    # Normalizing all at once takes quadratic time, and would put every U+0316 first.
    marks = "\u0301\u0316" * 1024
    assert normalize_text(marks, "normal") == ("\u0316" * 32 + "\u0301" * 32) * 32


def test_waiting_requests_share_a_batch_within_the_queues_limit():
    model, batcher = echoing(), Batcher(Metrics(), max_inputs=4)
    jobs = [job(model, "a", "", "b"), job(model, "gone"), job(model, "c")]
    for each in jobs:
        batcher.submit(each)
    with pytest.raises(QueueFullError):
        batcher.submit(job(model, "d"))
    jobs[1].result.cancel()
    batcher.run_one_batch()
    assert model.engine.batches == [3]
    assert list(map(texts, jobs[::2])) == [["a", "", "b"], ["c"]]


def test_a_paragraph_is_sliced_into_sentences_and_fits_a_queue_with_room_for_one_input():
    model, batcher = translating(), Batcher(Metrics(), max_inputs=1)
    paragraph = job(model, "A dog runs. " * 40)
    batcher.submit(paragraph)
    with pytest.raises(QueueFullError):
        batcher.submit(job(model, "A cat."))
    batcher.run_one_batch()
    batcher.run_one_batch()
    assert list(map(len, model.engine.batches)) == [32, 8]
    assert (texts(paragraph), batcher.queued) == (["A dog runs. " * 40], 0)


@pytest.mark.parametrize("text", ["A dog. " * 6000, "1 " * 17_000, " " * 140_000 + "a"], ids=len)
def test_a_translators_input_is_limited_in_tokens_spans_and_characters(text):
    with pytest.raises(InputError, match="limit of 16,384"):
        job(translating(), text)


def test_failing_request_does_not_affect_others_in_its_batch():
    model, batcher = echoing(), Batcher(Metrics(), 9)
    jobs = [job(model, "a", "!"), job(model, "?"), job(model, "c")]
    for each in jobs:
        batcher.submit(each)
    batcher.run_one_batch()
    errors = [each.result.exception(0) for each in jobs]
    assert list(map(type, errors)) == [InputError, RuntimeError, type(None)]
    assert "instances[1] is refused" in errors[0].cause


def test_large_requests_are_interleaved_count_as_queued_and_can_be_cancelled():
    model, batcher = echoing(), Batcher(Metrics(), 100)
    long, many = job(model, *["x" * 255] * 10), job(model, *map(str, range(70)))
    small = job(model, "a")
    for each in (long, many, small):
        batcher.submit(each)
    for _ in range(3):
        batcher.run_one_batch()
    assert small.result.done() and not many.result.done()
    with pytest.raises(QueueFullError):
        batcher.submit(job(model, *"a" * 60))
    long.result.cancel()
    while not many.result.done():
        batcher.run_one_batch()
    assert model.engine.batches == [2, 32, 1, 32, 6]
    assert texts(many) == [*map(str, range(70))]
    assert batcher.queued == 0


def test_expensive_requests_use_a_separate_queue():
    model, queues = echoing(), Queues(Metrics(), max_inputs=2)
    queues.submit(job(model, "x" * 500))
    queues.submit(job(model, "x" * 60, n_best=64))
    queues.submit(small := job(model, "a", "b", n_best=3))
    queues.ordinary.run_one_batch()
    assert texts(small) == ["a", "b"] and queues.expensive.queued == 2
