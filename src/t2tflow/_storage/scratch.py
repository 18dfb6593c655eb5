"""The local cache directory, and the temporary scratch directories inside it."""

import fcntl
import functools
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from t2tflow._storage.removal import remove_scratch

# The standard marker of a cache directory, which backup programs recognize too.
_CACHE_TAG_FILE = "CACHEDIR.TAG"
_CACHE_TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n"
_SCRATCH_NAME = re.compile(r"(?P<pid>\d{1,7})-[a-z0-9_]{8}")
_LOCK_FILE = "in-use.lock"
# How long to wait for `t2tflow clean` to release the cache.
_LOCK_WAIT_SECONDS = 10


def cache_directory() -> Path:
    """Return the root of the cache: `T2TFLOW_CACHE`, or `t2tflow` in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "t2tflow")
    return Path(os.environ.get("T2TFLOW_CACHE") or default).expanduser().absolute()


def cache_subdirectory(name: str) -> Path:
    """Return the cache's subdirectory `name`, creating it if possible.

    From this call until the process ends, `t2tflow clean` leaves the cache alone.
    """
    _hold_shared_lock(cache_directory())
    directory = cache_directory() / name
    _create_tagged_directory(directory)
    return directory


def is_managed_cache(directory: Path) -> bool:
    """Return True if t2tflow created this subdirectory of the cache, and so may clean it.

    `T2TFLOW_CACHE` may name a directory in which the user has a subdirectory of the same name.
    """
    return (directory / _CACHE_TAG_FILE).is_file() or (
        directory.is_dir() and not os.environ.get("T2TFLOW_CACHE")
    )


@functools.cache
def _create_tagged_directory(directory: Path) -> None:
    """Create a private directory with a `CACHEDIR.TAG`. An existing directory is left untouched."""
    with suppress(OSError):
        # It will hold copies of data that a bucket's permissions guard.
        directory.mkdir(mode=0o700)
        (directory / _CACHE_TAG_FILE).write_text(_CACHE_TAG_TEXT)


@functools.cache
def _hold_shared_lock(directory: Path) -> None:
    """Take a shared lock on the cache for the rest of this process, if that is possible."""
    # A dry run only names paths in the cache, and may be unable to write there.
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory / _LOCK_FILE, os.O_RDWR | os.O_CREAT)
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not _try_lock(descriptor, fcntl.LOCK_SH) and time.monotonic() < deadline:
            time.sleep(0.05)


def _try_lock(descriptor: int, kind: int) -> bool:
    """Try to `flock` a file without waiting, and return True on success."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def exclusive_cache_lock() -> Iterator[bool]:
    """Try to lock the cache exclusively, and yield True if no other process is using it.

    Processes that start meanwhile wait for the lock, so hold it only briefly.
    """
    with (cache_directory() / _LOCK_FILE).open("a") as file:
        yield _try_lock(file.fileno(), fcntl.LOCK_EX)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield a new temporary directory, and delete it afterwards.

    It lies in the cache, since /tmp is often small. The scratch directories that killed processes
    left behind are deleted first.
    """
    root = cache_directory() / "scratch" / socket.gethostname()
    root.mkdir(parents=True, exist_ok=True)
    for entry in root.iterdir():
        if _is_abandoned(entry):
            remove_scratch(entry)
    with ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=root))
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        stack.callback(remove_scratch, directory)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield directory


def _is_abandoned(entry: Path) -> bool:
    """Return True for the scratch directory of a process that has died."""
    name = _SCRATCH_NAME.fullmatch(entry.name)
    if not name or psutil.pid_exists(int(name["pid"])):
        return False
    # Containers can share this folder without seeing each other's processes, but not the lock.
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        return _try_lock(descriptor, fcntl.LOCK_EX)
    return False
