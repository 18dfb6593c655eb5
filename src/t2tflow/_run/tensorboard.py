"""Serves TensorBoard on loopback while a flow runs."""

import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from t2tflow._backends.local.process import GuardedProcess
from t2tflow._storage import BucketPath, Location, parse_location, relative_name
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError, RunFailedError, T2TFlowError
from t2tflow.params import Params

_DEFAULT_PORT = 6006
_START_TIMEOUT_SECONDS = 120
# How often new events are downloaded from a bucket.
_DOWNLOAD_INTERVAL_SECONDS = 5.0


@contextmanager
def serve_tensorboard(params: Params, log: Callable[[str], None]) -> Iterator[None]:
    """Serve TensorBoard for the output directory during the block, if `params` ask for it.

    With `--tensorboard-linger` it stays up for a while after the run succeeds or fails.
    """
    if not params.tensorboard or not params.output_dir:
        yield
        return
    port = _find_free_port(params.tensorboard_port)
    with (
        _local_logdir(parse_location(params.output_dir)) as logdir,
        _tensorboard_process(logdir, port),
    ):
        address = f"http://127.0.0.1:{port}/"
        log(f"TensorBoard is at {address}")
        try:
            yield
        except RunFailedError as error:
            if params.tensorboard_linger:
                log(error.cause)
            _linger(params.tensorboard_linger, address, log)
            raise
        _linger(params.tensorboard_linger, address, log)


def _linger(seconds: float, address: str, log: Callable[[str], None]) -> None:
    """Wait for `seconds`, or until Ctrl-C, so that the user can still look at TensorBoard."""
    if seconds:
        sys.stdout.flush()
        log(f"TensorBoard stays at {address} for {seconds:g} s. Ctrl-C ends it.")
        with suppress(KeyboardInterrupt):
            time.sleep(seconds)


def _find_free_port(requested: int | None) -> int:
    """Return the `requested` port, or raise InputError if it is not available.

    Without a request, return TensorBoard's default port, or any free port if that one is taken.
    """
    candidates = [requested] if requested else [_DEFAULT_PORT, 0]
    for port in candidates:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"Port {requested} is not available.", "Give another --tensorboard-port.")


@contextmanager
def _tensorboard_process(logdir: Path, port: int) -> Iterator[None]:
    """Start TensorBoard, wait until it listens on `port`, and kill it after the block."""
    options = (
        f"--logdir={logdir}",
        "--host=127.0.0.1",
        f"--port={port}",
        # The fast loader would start a second server.
        "--load_fast=false",
        # Pods on Kubernetes may write two event files at a time.
        "--reload_multifile=true",
    )
    command = (sys.executable, "-P", "-m", "tensorboard.main", *options)
    environment = {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
    with tempfile.TemporaryFile("w+") as output, ExitStack() as stack:
        process = GuardedProcess(command, environment, stdout=output, stderr=output)
        stack.callback(process.kill)

        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                output.seek(0)
                last_line = output.read().strip().rpartition("\n")[2]
                raise RunFailedError(
                    f"TensorBoard did not start. {last_line}", "Leave out --tensorboard."
                )
            time.sleep(0.1)
        yield


def _is_listening(port: int) -> bool:
    """Return True if something accepts connections on this loopback port."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _local_logdir(directory: Location) -> Iterator[Path]:
    """Yield a local directory with the event files of `directory`.

    For a bucket, that is a temporary copy which a thread keeps up to date.
    """
    if isinstance(directory, Path):
        yield directory
        return
    finished = threading.Event()

    def download_until_finished(local: Path) -> None:
        """Keep downloading new events to `local` until the block ends, ignoring errors."""
        while not finished.is_set():
            with suppress(T2TFlowError, OSError):
                _download_new_events(directory, local)
            finished.wait(_DOWNLOAD_INTERVAL_SECONDS)

    with scratch_directory() as local:
        threading.Thread(target=download_until_finished, args=(local,), daemon=True).start()
        try:
            yield local
        finally:
            finished.set()


def _download_new_events(directory: BucketPath, local: Path) -> None:
    """Append the new bytes of each event file in the bucket to its copy in `local`.

    Event files only grow, and TensorBoard keeps each one open, so a copy is never replaced.
    """
    for blob in directory.blobs_under():
        copy = local / str(relative_name(blob.path, directory))
        size = copy.stat().st_size if copy.exists() else 0
        if blob.path.match("events.out.tfevents.*") and blob.size > size:
            new_bytes = directory.store.read_range(blob, size, blob.size)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("ab") as file:
                file.write(new_bytes)
