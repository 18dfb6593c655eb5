"""Sends a server the most expensive requests within its limits, and measures what others notice.

Each request gets a fresh server. Meanwhile `/healthz` and a small request are sent again and again,
and the server's memory is sampled. The status is 1 if a target is missed.
"""

import argparse
import base64
import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
from harness import go_offline
from http_server import PREDICT, Server, served
from PIL import Image

from t2tflow._inference.server.admission import MAX_PIXELS
from t2tflow._inference.server.settings import Settings

MAX_HEALTH_SECONDS = 1.0
MAX_ADDED_MEGABYTES = 200
# A request that takes longer gets 504 in any case, so the default of 60 would only prolong this.
TIMEOUT_SECONDS = 10
ROOM = Settings.max_request_bytes - 100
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
        "1,024 texts of 1,023 words": request(["a " * 1023] * 1024),
        "the same, with a last one that is too long": request(["a " * 1023] * 1023 + ["a " * 5000]),
        "1,024 texts of 63 words, n_best 64": request(["a " * 63] * 1024, n_best=64),
        "1,024 texts of 127 words": request(["a " * 127] * 1024),
    }


def image(side: int, file_format: str, mode: str = "RGBA") -> dict[str, str]:
    Image.new(mode, (side, side)).save(file := io.BytesIO(), file_format)
    return {"b64": base64.b64encode(file.getvalue()).decode()}


def images() -> dict[str, Body]:
    def as_many_as_fit(one: dict[str, str]) -> bytes:
        return request([one] * min(Settings.max_queue, ROOM // (len(one["b64"]) + 20)))

    side = int(MAX_PIXELS**0.5)
    bodies: dict[str, Body] = {"a PNG of 225 megapixels": request([image(15_000, "PNG", "1")])}
    for name in ("PNG", "JPEG", "WEBP", "JPEG2000", "AVIF"):
        mode = "CMYK" if name == "JPEG" else "RGBA"
        bodies[f"{name} files of 16 megapixels"] = as_many_as_fit(image(side, name, mode))
    return bodies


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
    small = image(32, "PNG") if arguments.images else "A dog runs."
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
