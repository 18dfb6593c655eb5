"""Room on this machine's disk: the cache's directory, and scratch space in it."""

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

# Backup programs know it too.
_MARK, _MARKS_TEXT = "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n"
_SCRATCH_NAME = re.compile(r"(?P<pid>\d{1,7})-[a-z0-9_]{8}")
_LOCK, _LOCK_SECONDS = "in-use.lock", 10


def cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "t2tflow")
    return Path(os.environ.get("T2TFLOW_CACHE") or default).expanduser().absolute()


def cache_folder(name: str) -> Path:
    """`clean` leaves the cache alone from now until this process ends."""
    _share(cache_directory())
    _mark(folder := cache_directory() / name)
    return folder


def is_ours(folder: Path) -> bool:
    """T2TFLOW_CACHE may name a place where the user has a folder of the same name."""
    return (folder / _MARK).is_file() or (folder.is_dir() and not os.environ.get("T2TFLOW_CACHE"))


@functools.cache
def _mark(folder: Path) -> None:
    with suppress(OSError):
        # It will hold copies of data that a bucket's permissions guard.
        folder.mkdir(mode=0o700)
        (folder / _MARK).write_text(_MARKS_TEXT)


@functools.cache
def _share(directory: Path) -> None:
    # A dry run only names places in the cache, and may be unable to write there.
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory / _LOCK, os.O_RDWR | os.O_CREAT)
        deadline = time.monotonic() + _LOCK_SECONDS
        while not _try_lock(descriptor, fcntl.LOCK_SH) and time.monotonic() < deadline:
            time.sleep(0.05)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def cache_to_oneself() -> Iterator[bool]:
    """Whether no process uses the cache. Those that come wait, so hold it only briefly."""
    with (cache_directory() / _LOCK).open("a") as file:
        yield _try_lock(file.fileno(), fcntl.LOCK_EX)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Beside the cache, as /tmp is often small. What killed processes left is cleared first."""
    root = cache_directory() / "scratch" / socket.gethostname()
    root.mkdir(parents=True, exist_ok=True)
    for entry in root.iterdir():
        if _is_abandoned(entry):
            remove_scratch(entry)
    with ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=root))
        stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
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
