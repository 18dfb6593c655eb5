"""Suggestions for misspelt names. A far-fetched one misleads, so there may be none.

The error for a piece of the old stack that is missing, in the flow as in the runtime.

An exception's message, fit to show.

From an error of the operating system to its cause and remedy.
"""

import errno
import os
import re
import resource
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from t2tflow.errors import InputError, RunFailedError, T2TFlowError

_MOST_SUGGESTED = 3
_SHORTEST_PART = 3
# One slip is allowed, and one more for each so many letters.
_LETTERS_PER_SLIP, _MOST_SLIPS = 9, 3


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a `name` that is not among the `known` ones, with any that are close."""
    nearest = close_names(name, known)
    suggestion = f"Did you mean {' or '.join(nearest)}?" if nearest else ""
    return InputError(f"There is no {kind} named {name!r}.", f"{suggestion} {hint}".strip())


def close_names(name: str, known: Iterable[str]) -> list[str]:
    """Those that `name` is a slip of the hand for, or else a short form of."""
    typed, words = _words(name), {other: _words(other) for other in sorted(known)}
    letters = "".join(typed)
    allowed = min(1 + len(letters) // _LETTERS_PER_SLIP, _MOST_SLIPS) * (len(letters) > 2)
    slips = {
        other: _slips(letters, spelt)
        for other, parts in words.items()
        if abs(len(spelt := "".join(parts)) - len(letters)) <= allowed
    }
    fewest = min([*slips.values(), allowed])
    found = [other for other, count in slips.items() if count == fewest]
    if not found and len(letters) >= _SHORTEST_PART:
        found = sorted((other for other in words if _shortens(typed, words[other])), key=len)
    return found[:_MOST_SUGGESTED]


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _shortens(typed: list[str], words: list[str]) -> bool:
    """Its start, or some of its words in any order."""
    return "".join(words).startswith("".join(typed)) or set(typed) <= set(words)


def _slips(typed: str, meant: str) -> int:
    """The fewest letters to add, drop, change, or swap with their neighbour."""
    rows = [list(range(len(meant) + 1))]
    for i, letter in enumerate(typed, 1):
        row = [i]
        for j, wanted in enumerate(meant, 1):
            count = min(row[-1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (letter != wanted))
            if i > 1 and j > 1 and (typed[i - 2], letter) == (wanted, meant[j - 2]):
                count = min(count, rows[-2][j - 2] + 1)
            row.append(count)
        rows.append(row)
    return rows[-1][-1]


class NotBridgedError(InputError):
    def __init__(self, piece: str) -> None:
        super().__init__(
            f"This needs {piece}, which t2tflow does not provide on today's TensorFlow.",
            "Choose a model, problem or hparams set that does without it.",
        )


def unregistered(kind: str, name: str, known: list[str], lacking: Mapping[str, str]) -> InputError:
    """`lacking` has the names that T2T would register, each with the piece that it needs."""
    if name in lacking:
        return NotBridgedError(lacking[name])
    hint = f"`t2tflow list {kind}` prints them all; --t2t-usr-dir adds your own."
    return unknown_name(kind.removesuffix("s").replace("-", " "), name, known, hint)


_LONGEST_CAUSE = 600


def summarize(error: BaseException) -> str:
    """One short paragraph. TensorFlow's messages hold whole stack traces, which are left out."""
    message = str(getattr(error, "message", error))
    if message.startswith("in user code:"):
        # AutoGraph puts a stack trace first, and the error's own text last.
        message = message.strip().rpartition("\n\n")[2].split(": ", 1)[-1]
    message = re.sub(
        r"(?s)(Graph execution error|Detected at node).*?\nNode: [^\n]*\n", "", message
    )
    message = re.split(r"\[\[|Original stack trace|Traceback \(most|=== Source Location", message)[
        0
    ]
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        message = error.strerror or message
    return f"{type(error).__name__}: {' '.join(message.split())}"[:_LONGEST_CAUSE]


_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO)
_OF_A_LIMIT = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_OF_RIGHTS = (errno.EACCES, errno.EPERM, errno.EROFS)
_GO_ON = "Then run the command again: a run goes on from where it was, without --restart."


def file_size_remedy() -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit == resource.RLIM_INFINITY:
        return f"Use a file system that takes larger files. {_GO_ON}"
    return f"No file may pass {limit:,} bytes here. Raise that limit with `ulimit -f`. {_GO_ON}"


def explain_os_error(error: OSError) -> T2TFlowError:
    if error.errno == errno.EFBIG:
        name = error.filename or "A file"
        return RunFailedError(f"{name} cannot be written: {error.strerror}.", file_size_remedy())
    if error.errno in _OF_THE_DISK:
        return RunFailedError(
            f"The disk refused a read or a write: {error}.", f"Free some space there. {_GO_ON}"
        )
    if error.errno in _OF_A_LIMIT:
        return RunFailedError(
            f"This machine is short of memory, processes or open files: {error}.",
            f"Run less at a time, or raise the limit with ulimit. {_GO_ON}",
        )
    if error.filename:
        lacks_rights = error.errno in _OF_RIGHTS
        remedy = "Choose a path that you may read and write." if lacks_rights else "Check the path."
        return InputError(f"{error.filename} cannot be used: {error.strerror}.", remedy)
    if isinstance(error, ConnectionError):
        return RunFailedError(f"A connection failed: {error}.", f"Check the network. {_GO_ON}")
    return RunFailedError(f"{type(error).__name__}: {error}.", f"Remove that cause. {_GO_ON}")


def check_room(file: Path, size: int) -> None:
    """Raise what would keep `file` from growing to `size`. SQLite, for one, does not say."""
    try:
        with tempfile.TemporaryFile(dir=file.parent, buffering=0) as probe:
            os.pwrite(probe.fileno(), b"\0", size)
    except OSError as error:
        raise explain_os_error(OSError(error.errno, error.strerror, str(file))) from error


@contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explain_os_error(error) from error
