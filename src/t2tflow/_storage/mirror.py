"""Keeps a bucket up to date with local files that only grow, like logs and TensorBoard events."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from t2tflow._storage.bucket_path import BucketPath
from t2tflow._storage.location import Location, parallel_map
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file, upload
from t2tflow.errors import T2TFlowError

_MIN_SYNC_INTERVAL_SECONDS = 3.0
# An object cannot be appended to, so a file is uploaded whole, and less often as it grows.
_MAX_BYTES_PER_SECOND = 200_000


@contextmanager
def mirrored_directory(directory: Location, resume_files: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a local directory whose files are uploaded to `directory` as they grow, and at the end.

    The files named in `resume_files` are downloaded first, so that they can be appended to. A local
    `directory` is created and yielded itself.
    """
    if isinstance(directory, Path):
        directory.mkdir(parents=True, exist_ok=True)
        yield directory
        return

    with ExitStack() as stack:
        local = stack.enter_context(scratch_directory())

        def download_if_present(name: str) -> None:
            with suppress(FileNotFoundError):
                copy_file(directory / name, local / name)

        parallel_map(download_if_present, resume_files)
        mirror = _Mirror(local, directory)
        try:
            yield local
        except BaseException:
            with suppress(T2TFlowError):
                mirror.finish()
            raise
        mirror.finish()


class _Mirror:
    """A background thread that uploads a directory's files whenever their sizes change."""

    def __init__(self, local: Path, remote: BucketPath) -> None:
        self._local = local
        self._remote = remote
        self._uploaded_sizes = self._local_sizes()
        self._next_upload_time: dict[Path, float] = {}
        self._stopped = threading.Event()
        self._upload_lock = threading.Lock()
        threading.Thread(target=self._sync_periodically, daemon=True).start()

    def finish(self) -> None:
        """Stop the background thread, and upload every file with unsent changes."""
        self._stopped.set()
        with self._upload_lock:
            self._next_upload_time.clear()
            self._upload_due_files()

    def _sync_periodically(self) -> None:
        """Upload changed files every few seconds until `finish` is called."""
        while not self._stopped.wait(_MIN_SYNC_INTERVAL_SECONDS):
            # The next round tries again, and `finish` reports an error that persists.
            with self._upload_lock, suppress(T2TFlowError, OSError):
                self._upload_due_files()

    def _local_sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in self._local.rglob("*") if path.is_file()}

    def _upload_due_files(self) -> None:
        """Upload each file whose size has changed, unless its rate limit says to wait."""
        for path, size in self._local_sizes().items():
            if size != self._uploaded_sizes.get(
                path
            ) and time.monotonic() >= self._next_upload_time.get(path, 0):
                upload(path, self._remote / path.relative_to(self._local))
                self._uploaded_sizes[path] = size
                self._next_upload_time[path] = time.monotonic() + size / _MAX_BYTES_PER_SECOND
