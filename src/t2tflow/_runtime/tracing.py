"""Records which files, directories and environment variables a problem reads.

A problem is arbitrary code, so this is the only way to learn what its data was made from.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensorflow.python.lib.io import file_io

_PYTHON_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_NON_DATA_DIRECTORIES = (*_PYTHON_DIRECTORIES, "/etc", "/proc", "/sys")


@dataclass
class Trace:
    """The files that were read, the directories that were listed and the variables looked up."""

    files: set[Path] = field(default_factory=set)
    listings: set[Path] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    """The names of the environment variables that the user's code has read."""

    def add_file(self, path: Path) -> None:
        """Record `path` if it is an existing file."""
        if path.is_file():
            self.files.add(path)

    def add_user_modules(self) -> None:
        """Record the file of each imported module that is neither installed nor part of Python."""
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            is_t2tflow = name.partition(".")[0] in ("t2tflow", "__main__", "__mp_main__")
            if (
                file
                and not is_t2tflow
                and not any(map(Path(file).is_relative_to, _NON_DATA_DIRECTORIES))
            ):
                self.add_file(Path(file))


def _as_data_path(name: object) -> Path | None:
    """Return `name` as an absolute path, or None for a file descriptor, code or a system file."""
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    # Symlinks are not resolved, because pointing one at newer data has to count as a change.
    path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
    is_code = path.suffix in (".py", ".pyc") or any(map(path.is_relative_to, _NON_DATA_DIRECTORIES))
    return None if is_code else path


def _caller_filename(depth: int) -> str:
    """Return the source file of the frame `depth` levels above the caller.

    Frames of the wrappers in `os` and `collections.abc` are skipped.
    """
    frame = sys._getframe(depth + 1)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code.co_filename


class _Tracer:
    """Receives file and environment events, and records them in `trace`."""

    def __init__(self, usr_dir: Path | None, before_writing: Callable[[Path], None]) -> None:
        self.trace = Trace()
        self.active = True
        """Audit hooks cannot be removed, so this turns `audit` off when tracing ends."""
        self._usr_dir = usr_dir
        self._before_writing = before_writing

    def on_read(self, name: object) -> None:
        """Record that a file is opened for reading."""
        if path := _as_data_path(name):
            self.trace.add_file(path)

    def on_write(self, name: object) -> None:
        """Call `before_writing` with the path of a file that is about to be opened for writing."""
        if isinstance(name, str | bytes | os.PathLike):
            self._before_writing(Path(os.fsdecode(name)).absolute())

    def on_list(self, name: object) -> None:
        """Record that a directory is listed."""
        if path := _as_data_path(name):
            self.trace.listings.add(path)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Handle Python's audit events for opening a file and listing a directory."""
        if not self.active:
            return
        if event == "open":
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if writes:
                self.on_write(arguments[0])
            else:
                self.on_read(arguments[0])
        elif event in ("os.listdir", "os.scandir") and "importlib" not in _caller_filename(1):
            self.on_list(arguments[0])

    def on_gfile_open(
        self, _file: object, name: object, mode: str = "r", *_: Any, **__: Any
    ) -> None:
        """Handle the opening of a TensorFlow `GFile`, given its constructor's arguments."""
        if mode in ("r", "rb"):
            self.on_read(name)
        else:
            self.on_write(name)

    def on_glob(self, filename: object) -> None:
        """Record the directory part of a glob pattern as listed."""
        self.on_list(Path(str(filename)).parent)

    def on_getenv(self, _environment: object, name: str) -> None:
        """Record an environment variable if code in the user's directory reads it."""
        if self._usr_dir and Path(_caller_filename(2)).is_relative_to(self._usr_dir):
            self.trace.variables.add(name)


def _spy(owner: object, name: str, observer: Callable[..., None]) -> Any:
    """Return a patch that calls `observer` with the arguments of each call to `owner.name`."""
    original = getattr(owner, name)

    def spied(*args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return original(*args, **kwargs)

    return patch.object(owner, name, spied)


@contextmanager
def tracing(
    usr_dir: Path | None = None, before_writing: Callable[[Path], None] = lambda _path: None
) -> Iterator[Trace]:
    """Yield a `Trace` that records what is read inside the `with` block.

    Environment variables are recorded only for code in `usr_dir`. `before_writing` is called with
    the path of each file before it is opened for writing.
    """
    tracer = _Tracer(usr_dir, before_writing)
    sys.addaudithook(tracer.audit)

    # TensorFlow's file functions bypass Python's, and with them the audit events.
    spies = (
        _spy(file_io.FileIO, "__init__", tracer.on_gfile_open),
        _spy(tf.gfile, "Glob", tracer.on_glob),
        _spy(tf.io.gfile, "glob", lambda pattern: tracer.on_glob(pattern)),
        _spy(tf.gfile, "ListDirectory", lambda dirname: tracer.on_list(dirname)),
        _spy(tf.io.gfile, "listdir", lambda path: tracer.on_list(path)),
        _spy(type(os.environ), "__getitem__", tracer.on_getenv),
    )

    with ExitStack() as stack:
        for spy in spies:
            stack.enter_context(spy)
        try:
            yield tracer.trace
        finally:
            tracer.active = False
