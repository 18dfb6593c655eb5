"""TensorBoard on loopback, for as long as a flow runs."""

import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from t2tflow._backends.local.process import GuardedProcess
from t2tflow._storage import BucketPath, Location, locate, name_under
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError, RunFailedError, T2TFlowError
from t2tflow.params import Params

_USUAL_PORT = 6006
_START_SECONDS = 120
_FETCH_SECONDS = 5.0


@contextmanager
def tensorboard_beside(params: Params, say: Callable[[str], None]) -> Iterator[None]:
    if not params.tensorboard or not params.output_dir:
        yield
        return
    port = _free_port(params.tensorboard_port)
    with _on_this_disk(locate(params.output_dir)) as events, _serving(events, port):
        address = f"http://127.0.0.1:{port}/"
        say(f"TensorBoard is at {address}")
        try:
            yield
        except RunFailedError as error:
            if params.tensorboard_linger:
                say(error.cause)
            _linger(params.tensorboard_linger, address, say)
            raise
        _linger(params.tensorboard_linger, address, say)


def _linger(seconds: float, address: str, say: Callable[[str], None]) -> None:
    if seconds:
        sys.stdout.flush()
        say(f"TensorBoard stays at {address} for {seconds:g} s. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            time.sleep(seconds)


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} cannot be had.", "Give another --tensorboard-port.")


@contextmanager
def _serving(events: Path, port: int) -> Iterator[None]:
    # The fast loader is a second server, and Kubernetes' pods may write two files at a time.
    options = ("--host=127.0.0.1", f"--port={port}", "--load_fast=false", "--reload_multifile=true")
    command = (sys.executable, "-P", "-m", "tensorboard.main", f"--logdir={events}", *options)
    quiet = {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
    with tempfile.TemporaryFile("w+") as log, ExitStack() as stack:
        process = GuardedProcess(command, quiet, stdout=log, stderr=log)
        stack.callback(process.kill)
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                last_words = log.read().strip().rpartition("\n")[2]
                raise RunFailedError(
                    f"TensorBoard did not start. {last_words}", "Leave out --tensorboard."
                )
            time.sleep(0.1)
        yield


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _on_this_disk(directory: Location) -> Iterator[Path]:
    if isinstance(directory, Path):
        yield directory
        return
    ended = threading.Event()

    def keep_up(local: Path) -> None:
        while not ended.is_set():
            with suppress(T2TFlowError, OSError):
                _fetch_news(directory, local)
            ended.wait(_FETCH_SECONDS)

    with scratch_directory() as local:
        threading.Thread(target=keep_up, args=(local,), daemon=True).start()
        try:
            yield local
        finally:
            ended.set()


def _fetch_news(directory: BucketPath, local: Path) -> None:
    """Event files only grow, and TensorBoard keeps each open, so new bytes are appended."""
    for blob in directory.blobs_under():
        copy = local / str(name_under(blob.path, directory))
        size = copy.stat().st_size if copy.exists() else 0
        if blob.path.match("events.out.tfevents.*") and blob.size > size:
            news = directory.store.read_range(blob, size, blob.size)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("ab") as file:
                file.write(news)
