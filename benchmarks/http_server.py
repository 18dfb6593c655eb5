"""Starts `t2tflow serve` on a free loopback port, and puts load on it. The tests use this too."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx
import psutil

from benchmarks.harness import T2TFLOW, Background

PREDICT = "/v1/models/model:predict"


@dataclass(frozen=True)
class Server:
    """A running server, and an HTTP client for it."""

    command: Background
    url: str
    client: httpx.Client

    def predict(self, instances: object, **more: object) -> httpx.Response:
        """Send a prediction request. `more` adds fields to its body."""
        return self.client.post(PREDICT, json={"instances": instances, **more})

    def version(self) -> int:
        """Return the version of the model that is being served."""
        return int(self.client.get("/v1/models/model").json()["model_version_status"][0]["version"])

    def metric(self, name: str) -> float:
        """Return the value of a Prometheus metric, or 0 if the server has not reported it."""
        found = re.search(rf"(?m)^{re.escape(name)} (\S+)", self.client.get("/metrics").text)
        return float(found[1]) if found else 0.0

    def megabytes(self) -> float:
        """Return the resident memory of the server's process."""
        return psutil.Process(self.command.process.pid).memory_info().rss / 1e6


@contextmanager
def served(
    model: object,
    *options: object,
    env: Mapping[str, str] | None = None,
    program: Sequence[str] = T2TFLOW,
) -> Iterator[Server]:
    """Serve `model` for the duration of a `with` block."""
    with Background("serve", model, "--port=0", *options, env=env, program=program) as command:
        url = command.until(lambda: re.search(r"at (http://\S+)\n", command.stderr))[1]
        with httpx.Client(base_url=url, timeout=100, trust_env=False) as client:
            yield Server(command, url, client)


@dataclass
class LoadResult:
    """What the clients of `send_load` observed."""

    latencies: list[float] = field(default_factory=list)
    failures: int = 0
    seconds: float = 0.0


def send_load(
    url: str, texts: Sequence[str], clients: int, should_continue: Callable[[int], bool]
) -> LoadResult:
    """Have each client send one text after another. They use raw sockets, to take little CPU.

    `should_continue` is asked before each request, with the number of requests that have begun.
    """
    result = LoadResult()
    numbers = itertools.takewhile(should_continue, itertools.count())

    async def client() -> None:
        address = urlsplit(url)
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for number in numbers:
            body = json.dumps({"instances": [texts[number % len(texts)]]})
            head = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            began = time.monotonic()
            writer.write(f"{head}\r\n\r\n{body}".encode())
            async with asyncio.timeout(120):
                headers = await reader.readuntil(b"\r\n\r\n")
                content = await reader.readexactly(int(re.findall(rb"length: (\d+)", headers)[0]))
            result.latencies.append(time.monotonic() - began)
            if headers.split()[1] != b"200" or b'"predictions"' not in content:
                result.failures += 1
        writer.close()

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    began = time.monotonic()
    asyncio.run(all_clients())
    result.seconds = time.monotonic() - began
    return result
