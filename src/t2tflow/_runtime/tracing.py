"""Notes which files, directories and variables a problem consults.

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

_PYTHON = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NOT_DATA = (*_PYTHON, "/etc", "/proc", "/sys")


@dataclass
class Trace:
    files: set[Path] = field(default_factory=set)
    listings: set[Path] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)

    def add_file(self, path: Path) -> None:
        if path.is_file():
            self.files.add(path)

    def add_users_modules(self) -> None:
        """Count each imported module that is neither installed nor a part of Python."""
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            ours = name.partition(".")[0] in ("t2tflow", "__main__", "__mp_main__")
            if file and not ours and not any(map(Path(file).is_relative_to, _NOT_DATA)):
                self.add_file(Path(file))


def _data_path(name: object) -> Path | None:
    if not isinstance(name, str | bytes | os.PathLike):
        return None
    # Not resolved: a link that is pointed at newer data has to count as a change.
    path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100
    is_code = path.suffix in (".py", ".pyc") or any(map(path.is_relative_to, _NOT_DATA))
    return None if is_code else path


def _caller(depth: int) -> str:
    """The file of the nearest caller that is not one of `os`'s own wrappers."""
    frame = sys._getframe(depth + 1)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code.co_filename


class _Tracer:
    def __init__(self, usr_dir: Path | None, before_writing: Callable[[Path], None]) -> None:
        self.trace, self.active = Trace(), True
        self._usr_dir, self._before_writing = usr_dir, before_writing

    def opened(self, name: object) -> None:
        if path := _data_path(name):
            self.trace.add_file(path)

    def writing(self, name: object) -> None:
        if isinstance(name, str | bytes | os.PathLike):
            self._before_writing(Path(os.fsdecode(name)).absolute())

    def listed(self, name: object) -> None:
        if path := _data_path(name):
            self.trace.listings.add(path)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.active:
            return
        if event == "open":
            writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
            (self.writing if writes else self.opened)(arguments[0])
        elif event in ("os.listdir", "os.scandir") and "importlib" not in _caller(1):
            self.listed(arguments[0])

    def gfile_opened(
        self, _file: object, name: object, mode: str = "r", *_: Any, **__: Any
    ) -> None:
        (self.opened if mode in ("r", "rb") else self.writing)(name)

    def globbed(self, filename: object) -> None:
        self.listed(Path(str(filename)).parent)

    def variable_read(self, _environment: object, name: str) -> None:
        if self._usr_dir and Path(_caller(2)).is_relative_to(self._usr_dir):
            self.trace.variables.add(name)


def _spy(owner: object, name: str, observer: Callable[..., None]) -> Any:
    original = getattr(owner, name)

    def spied(*args: Any, **kwargs: Any) -> Any:
        observer(*args, **kwargs)
        return original(*args, **kwargs)

    return patch.object(owner, name, spied)


@contextmanager
def tracing(
    usr_dir: Path | None = None, before_writing: Callable[[Path], None] = lambda _path: None
) -> Iterator[Trace]:
    tracer = _Tracer(usr_dir, before_writing)
    sys.addaudithook(tracer.audit)
    # TensorFlow's file functions bypass Python's, and with them the audit events.
    spies = (
        _spy(file_io.FileIO, "__init__", tracer.gfile_opened),
        _spy(tf.gfile, "Glob", tracer.globbed),
        _spy(tf.io.gfile, "glob", lambda pattern: tracer.globbed(pattern)),
        _spy(tf.gfile, "ListDirectory", lambda dirname: tracer.listed(dirname)),
        _spy(tf.io.gfile, "listdir", lambda path: tracer.listed(path)),
        _spy(type(os.environ), "__getitem__", tracer.variable_read),
    )
    with ExitStack() as stack:
        for spy in spies:
            stack.enter_context(spy)
        try:
            yield tracer.trace
        finally:
            tracer.active = False
