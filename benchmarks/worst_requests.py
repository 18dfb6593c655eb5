"""The most expensive requests that the server's limits allow."""

import base64
import io
import json
import math
import struct
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from PIL import Image, PngImagePlugin

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import FIXTURES, prepare_work_dir
from benchmarks.http_server import PREDICT, Server, served
from benchmarks.measuring import print_header, print_row
from t2tflow._inference.server.images import (
    MAX_HEADER_PIXELS,
    MAX_PIXELS,
    MAX_PIXELS_BY_FORMAT,
    MAX_SIDE,
)
from t2tflow._inference.server.settings import ServerSettings

MAX_HEALTH_SECONDS = 1.0
MAX_ADDED_MEGABYTES = 200
# A request that takes longer gets 504 in any case, so the default of 60 would only prolong this.
TIMEOUT_SECONDS = 10
# This leaves 100 bytes for the JSON around the payload.
MAX_PAYLOAD_BYTES = ServerSettings.max_request_bytes - 100
# Pillow cannot write this format.
HEIC_FILES = FIXTURES / "heic"
Body = bytes | Iterator[bytes]


def request_body(instances: object, **more: object) -> bytes:
    """Return the JSON body of a prediction request."""
    return json.dumps({"instances": instances, **more}, ensure_ascii=False).encode()


def repeated(start: bytes, value: bytes, end: bytes) -> bytes:
    """Return a body that repeats `value` between `start` and `end` up to the size limit."""
    return start + b",".join([value] * (MAX_PAYLOAD_BYTES // (len(value) + 1))) + end


def malformed_bodies() -> dict[str, Body]:
    """Return bodies that are expensive to receive or to parse, by name."""
    return {
        "two million numbers": repeated(b'{"instances": [', b"1", b"]}"),
        "a million empty texts": repeated(b'{"instances": [', b'""', b"]}"),
        "a million lists in parameters": repeated(
            b'{"instances": [], "parameters": [', b"[]", b"]}"
        ),
        "four million brackets": b"[" * MAX_PAYLOAD_BYTES,
        "two million escapes": b'{"instances": "' + b"\\n" * (MAX_PAYLOAD_BYTES // 2),
        "a body in chunks of one byte": (b" " for _ in range(MAX_PAYLOAD_BYTES)),
    }


def text_bodies() -> dict[str, Body]:
    """Return bodies that are expensive for a text model, by name."""
    marks = "a" + "\u0301\u0316" * (MAX_PAYLOAD_BYTES // 4 - 1)
    return {
        "one word of 4 MB": request_body(["\U0001f415" * (MAX_PAYLOAD_BYTES // 4 - 1)]),
        "4 MB of combining marks": request_body([marks]),
        # A full queue of 1,024 would be refused at once whenever the small request is waiting.
        "1,000 texts of 1,023 words": request_body(["a " * 1023] * 1000),
        "the same, with a last one that is too long": request_body(
            ["a " * 1023] * 999 + ["a " * 5000]
        ),
        "1,000 texts of 63 words, n_best 64": request_body(["a " * 63] * 1000, n_best=64),
        "1,000 texts of 127 words": request_body(["a " * 127] * 1000),
    }


def image_file(size: tuple[int, int], file_format: str, mode: str, **options: object) -> bytes:
    """Return a blank image in the given format."""
    file = io.BytesIO()
    Image.new(mode, size).save(file, file_format, **options)
    return file.getvalue()


def image_instance(file: bytes) -> dict[str, str]:
    """Return an image file as an instance of a request."""
    return {"b64": base64.b64encode(file).decode()}


def as_many_as_fit(file: bytes) -> bytes:
    """Return a body with as many copies of an image as the limits allow."""
    one = image_instance(file)
    return request_body([one] * min(1000, MAX_PAYLOAD_BYTES // (len(one["b64"]) + 20)))


def icon_around(png: bytes) -> bytes:
    """Return an ICO file whose header says 16 pixels a side, whatever the size of `png`."""
    return struct.pack("<3H4B2H2I", 0, 1, 1, 16, 16, 0, 0, 1, 32, len(png), 22) + png


def png_with_texts() -> bytes:
    """Return a tiny image with compressed comments, which take 4 bytes a character in Python."""
    texts = PngImagePlugin.PngInfo()
    for number in range(66):
        texts.add_itxt(f"comment {number}", "\U0001f415" + "a" * 1_000_000, zip=True)
    return image_file((32, 32), "PNG", "RGB", pnginfo=texts)


def square(pixels: int) -> tuple[int, int]:
    """Return the size of the largest square with at most so many pixels."""
    return math.isqrt(pixels), math.isqrt(pixels)


def image_bodies() -> dict[str, Body]:
    """Return bodies with images that are expensive to decode, by name."""
    largest = square(MAX_PIXELS)
    huge = square(MAX_HEADER_PIXELS)
    files = {
        "PNG of 225 megapixels": image_file((15_000, 15_000), "PNG", "1"),
        "GIF of 67 megapixels": image_file(huge, "GIF", "P", disposal=2),
        "ICO around a PNG of 81 megapixels": icon_around(image_file((9000, 9000), "PNG", "RGBA")),
        "PNG with 66 MB of comments": png_with_texts(),
        "PNG, one pixel wide": image_file((1, MAX_PIXELS), "PNG", "RGBA"),
        "PNG, as high as may be": image_file((MAX_PIXELS // MAX_SIDE, MAX_SIDE), "PNG", "RGBA"),
        "PNG": image_file(largest, "PNG", "RGBA"),
        "PNG of 16 bits": image_file(largest, "PNG", "I;16"),
        "baseline JPEG": image_file(huge, "JPEG", "RGB"),
        "progressive JPEG": image_file(largest, "JPEG", "CMYK", progressive=True),
        "HEIC": (HEIC_FILES / "8_bits.heic").read_bytes(),
        "GIF": image_file(largest, "GIF", "P", transparency=0),
    }
    one_strip = {"compression": "tiff_deflate", "strip_size": 1 << 30}
    for name in ("TIFF", "WEBP", "AVIF"):
        options = one_strip if name == "TIFF" else {}
        files[name] = image_file(square(MAX_PIXELS_BY_FORMAT[name]), name, "RGBA", **options)
    return {name: as_many_as_fit(file) for name, file in files.items()}


def longest_wait(send_request: Callable[[], httpx.Response], until: Future[str]) -> float:
    """Repeat a request until `until` is done, and return its longest latency in seconds."""
    longest = 0.0
    while not (longest and until.done()):
        began = time.monotonic()
        send_request().raise_for_status()
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.02)
    return longest


def send(server: Server, body: Body) -> str:
    """Send a body, and return the status code, or "closed" if the server hung up."""
    try:
        return str(server.client.post(PREDICT, content=body).status_code)
    except httpx.TransportError:
        return "closed"


def measure_request(server: Server, body: Body, small: object) -> tuple[str, float, float, float]:
    """Return the status, the longest waits of /healthz and of a small request, and the added MB."""
    process = psutil.Process(server.command.process.pid)
    server.predict([small]).raise_for_status()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(3) as pool:
        status = pool.submit(send, server, body)
        health = pool.submit(longest_wait, lambda: server.client.get("/healthz"), status)
        other = pool.submit(longest_wait, lambda: server.predict([small]), status)
        while not status.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.002)
    return status.result(), health.result(), other.result(), (peak - before) / 1e6


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an export, or a run")
    add_work_argument(parser)
    parser.add_argument("--images", action="store_true", help="the model takes images")
    parser.add_argument("--engine", default="auto", help="the server's engine")


def run(arguments: Namespace) -> bool:
    """Send a server the most expensive requests within its limits, and see what others notice.

    Each request gets a fresh server. Meanwhile `/healthz` and a small request are sent again and
    again, and the server's memory is sampled.
    """
    prepare_work_dir(arguments.work)
    small: object
    if arguments.images:
        bodies = image_bodies()
        small = image_instance(image_file((32, 32), "PNG", "RGB"))
    else:
        bodies = malformed_bodies() | text_bodies()
        small = "A dog runs."
    options = (f"--engine={arguments.engine}", f"--timeout={TIMEOUT_SECONDS}")

    print_header("request", "status", "/healthz", "a small request", "added memory")
    all_met = True
    for name, body in bodies.items():
        with served(arguments.model, *options) as server:
            status, health, other, added = measure_request(server, body, small)
        print_row(name, status, f"{health:.2f} s", f"{other:.2f} s", f"{added:.0f} MB")
        all_met &= health < MAX_HEALTH_SECONDS and added < MAX_ADDED_MEGABYTES
    return all_met


WORST_REQUESTS = Command(add_arguments, run)
