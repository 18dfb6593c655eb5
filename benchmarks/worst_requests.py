"""Sends a server the most expensive requests within its limits, and measures what others notice.

Each request gets a fresh server. Meanwhile `/healthz` and a small request are sent again and again,
and the server's memory is sampled. The status is 1 if a target is missed.
"""

import argparse
import base64
import io
import json
import math
import struct
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from harness import go_offline
from http_server import PREDICT, Server, served
from PIL import Image, PngImagePlugin

from t2tflow._inference.server.images import (
    MAX_HEADER_PIXELS,
    MAX_PIXELS,
    MAX_PIXELS_BY_FORMAT,
    MAX_SIDE,
)
from t2tflow._inference.server.settings import Settings

MAX_HEALTH_SECONDS = 1.0
MAX_ADDED_MEGABYTES = 200
# A request that takes longer gets 504 in any case, so the default of 60 would only prolong this.
TIMEOUT_SECONDS = 10
ROOM = Settings.max_request_bytes - 100
# Pillow cannot write this format.
HEIC_FILES = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "heic"
Body = bytes | Iterator[bytes]


def request(instances: object, **more: object) -> bytes:
    return json.dumps({"instances": instances, **more}, ensure_ascii=False).encode()


def repeated(start: bytes, value: bytes, end: bytes) -> bytes:
    return start + b",".join([value] * (ROOM // (len(value) + 1))) + end


def malformed() -> dict[str, Body]:
    return {
        "two million numbers": repeated(b'{"instances": [', b"1", b"]}"),
        "a million empty texts": repeated(b'{"instances": [', b'""', b"]}"),
        "a million lists in parameters": repeated(
            b'{"instances": [], "parameters": [', b"[]", b"]}"
        ),
        "four million brackets": b"[" * ROOM,
        "two million escapes": b'{"instances": "' + b"\\n" * (ROOM // 2),
        "a body in chunks of one byte": (b" " for _ in range(ROOM)),
    }


def texts() -> dict[str, Body]:
    marks = "a" + "\u0301\u0316" * (ROOM // 4 - 1)
    return {
        "one word of 4 MB": request(["\U0001f415" * (ROOM // 4 - 1)]),
        "4 MB of combining marks": request([marks]),
        # A full queue of 1,024 would be refused at once whenever the small request is waiting.
        "1,000 texts of 1,023 words": request(["a " * 1023] * 1000),
        "the same, with a last one that is too long": request(["a " * 1023] * 999 + ["a " * 5000]),
        "1,000 texts of 63 words, n_best 64": request(["a " * 63] * 1000, n_best=64),
        "1,000 texts of 127 words": request(["a " * 127] * 1000),
    }


def image_file(size: tuple[int, int], file_format: str, mode: str, **options: object) -> bytes:
    Image.new(mode, size).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def instance(file: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(file).decode()}


def as_many_as_fit(file: bytes) -> bytes:
    one = instance(file)
    return request([one] * min(1000, ROOM // (len(one["b64"]) + 20)))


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
    return math.isqrt(pixels), math.isqrt(pixels)


def images() -> dict[str, Body]:
    largest, huge = square(MAX_PIXELS), square(MAX_HEADER_PIXELS)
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


def longest_wait(ask: Callable[[], httpx.Response], until: Future[str]) -> float:
    longest = 0.0
    while not (longest and until.done()):
        began = time.monotonic()
        ask().raise_for_status()
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.02)
    return longest


def send(server: Server, body: Body) -> str:
    try:
        return str(server.client.post(PREDICT, content=body).status_code)
    except httpx.TransportError:
        return "closed"


def measure(server: Server, body: Body, small: object) -> tuple[str, float, float, float]:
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an export, or a run")
    parser.add_argument("work", type=Path, help="a directory for this benchmark alone")
    parser.add_argument("--images", action="store_true", help="the model takes images")
    parser.add_argument("--engine", default="auto")
    arguments = parser.parse_args()
    go_offline(arguments.work.absolute())
    bodies = images() if arguments.images else malformed() | texts()
    small = instance(image_file((32, 32), "PNG", "RGB")) if arguments.images else "A dog runs."
    options = (f"--engine={arguments.engine}", f"--timeout={TIMEOUT_SECONDS}")

    print("| request | status | /healthz | a small request | added memory |\n" + "| --- " * 5 + "|")
    all_met = True
    for name, body in bodies.items():
        with served(arguments.model, *options) as server:
            status, health, other, added = measure(server, body, small)
        print(
            f"| {name} | {status} | {health:.2f} s | {other:.2f} s | {added:.0f} MB |", flush=True
        )
        all_met &= health < MAX_HEALTH_SECONDS and added < MAX_ADDED_MEGABYTES
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
