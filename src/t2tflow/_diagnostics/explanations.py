"""Builds readable errors for unknown names, library exceptions and operating system errors."""

import errno
import os
import re
import resource
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from t2tflow.errors import InputError, RunFailedError, T2TFlowError

_MAX_SUGGESTIONS = 3
_MIN_ABBREVIATION_LETTERS = 3
# One typo is allowed, and one more for every so many letters.
_LETTERS_PER_TYPO = 9
_MAX_TYPOS = 3
_MAX_SUMMARY_CHARACTERS = 600

_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)
_RESOURCE_LIMIT_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_PERMISSION_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS)
_RESUME_HINT = "Then run the command again: a run goes on from where it was, without --restart."


def unknown_name_error(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """Return the error for a `name` that is not in `known`, suggesting any similar names."""
    nearest = similar_names(name, known)
    suggestion = f"Did you mean {' or '.join(nearest)}?" if nearest else ""
    return InputError(f"There is no {kind} named {name!r}.", f"{suggestion} {hint}".strip())


def similar_names(name: str, known: Iterable[str]) -> list[str]:
    """Return the known names that `name` is a typo for, or else those that it abbreviates.

    A far-fetched suggestion misleads, so the list may be empty.
    """
    typed_words = _split_words(name)
    known_words = {other: _split_words(other) for other in sorted(known)}
    letters = "".join(typed_words)
    max_typos = 0
    if len(letters) > 2:
        max_typos = min(1 + len(letters) // _LETTERS_PER_TYPO, _MAX_TYPOS)

    distances = {}
    for other, words in known_words.items():
        other_letters = "".join(words)
        if abs(len(other_letters) - len(letters)) <= max_typos:
            distances[other] = _edit_distance(letters, other_letters)
    smallest = min([*distances.values(), max_typos])
    matches = [other for other, distance in distances.items() if distance == smallest]

    if not matches and len(letters) >= _MIN_ABBREVIATION_LETTERS:
        matches = [
            other for other, words in known_words.items() if _abbreviates(typed_words, words)
        ]
        matches.sort(key=len)
    return matches[:_MAX_SUGGESTIONS]


def _split_words(name: str) -> list[str]:
    """Return the lowercase runs of letters and digits in `name`."""
    return re.findall(r"[^\W_]+", name.lower())


def _abbreviates(typed: list[str], words: list[str]) -> bool:
    """Return True if `typed` is a prefix of the joined `words`, or some of them in any order."""
    return "".join(words).startswith("".join(typed)) or set(typed) <= set(words)


def _edit_distance(typed: str, meant: str) -> int:
    """Return the edit distance: insertions, deletions, substitutions and adjacent swaps."""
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
    """A model or problem needs a part of the TensorFlow 1 stack that t2tflow does not provide.

    Both the flow and the runtime raise it.
    """

    def __init__(self, component: str) -> None:
        super().__init__(
            f"This needs {component}, which t2tflow does not provide on today's TensorFlow.",
            "Choose a model, problem or hparams set that does without it.",
        )


def unregistered_name_error(
    kind: str, name: str, known: list[str], unsupported: Mapping[str, str]
) -> InputError:
    """Return the error for a name that is not in one of T2T's registries.

    `unsupported` maps each name that T2T would register, but cannot here, to the missing component.
    """
    if name in unsupported:
        return NotBridgedError(unsupported[name])
    hint = f"`t2tflow list {kind}` prints them all; --t2t-usr-dir adds your own."
    return unknown_name_error(kind.removesuffix("s").replace("-", " "), name, known, hint)


def summarize_error(error: BaseException) -> str:
    """Return an exception's type and message as one short paragraph.

    TensorFlow's messages contain whole stack traces, which are left out.
    """
    message = str(getattr(error, "message", error))
    if message.startswith("in user code:"):
        # AutoGraph puts a stack trace first, and the error's own text last.
        message = message.strip().rpartition("\n\n")[2].split(": ", 1)[-1]
    message = re.sub(
        r"(?s)(Graph execution error|Detected at node).*?\nNode: [^\n]*\n", "", message
    )
    trace_start = r"\[\[|Original stack trace|Traceback \(most|=== Source Location"
    message = re.split(trace_start, message)[0]
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        message = error.strerror or message
    return f"{type(error).__name__}: {' '.join(message.split())}"[:_MAX_SUMMARY_CHARACTERS]


def file_size_remedy() -> str:
    """Return the remedy for a file that is too large, naming the `ulimit -f` limit if it is set."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit == resource.RLIM_INFINITY:
        return f"Use a file system that takes larger files. {_RESUME_HINT}"
    return (
        f"No file may pass {limit:,} bytes here. Raise that limit with `ulimit -f`. {_RESUME_HINT}"
    )


def explain_os_error(error: OSError) -> T2TFlowError:
    """Return a t2tflow error with the cause of an OSError and a remedy that suits its errno."""
    if error.errno == errno.EFBIG:
        name = error.filename or "A file"
        return RunFailedError(f"{name} cannot be written: {error.strerror}.", file_size_remedy())
    if error.errno in _DISK_ERRNOS:
        return RunFailedError(
            f"The disk refused a read or a write: {error}.",
            f"Free some space there. {_RESUME_HINT}",
        )
    if error.errno in _RESOURCE_LIMIT_ERRNOS:
        return RunFailedError(
            f"This machine is short of memory, processes or open files: {error}.",
            f"Run less at a time, or raise the limit with ulimit. {_RESUME_HINT}",
        )
    if error.filename:
        is_denied = error.errno in _PERMISSION_ERRNOS
        remedy = "Choose a path that you may read and write." if is_denied else "Check the path."
        return InputError(f"{error.filename} cannot be used: {error.strerror}.", remedy)
    if isinstance(error, ConnectionError):
        return RunFailedError(
            f"A connection failed: {error}.", f"Check the network. {_RESUME_HINT}"
        )
    return RunFailedError(f"{type(error).__name__}: {error}.", f"Remove that cause. {_RESUME_HINT}")


def check_disk_space(file: Path, size: int) -> None:
    """Raise the error that would keep `file` from growing to `size` bytes, if there is one.

    Some libraries, such as SQLite, do not report why a write failed.
    """
    try:
        with tempfile.TemporaryFile(dir=file.parent, buffering=0) as probe:
            os.pwrite(probe.fileno(), b"\0", size)
    except OSError as error:
        raise explain_os_error(OSError(error.errno, error.strerror, str(file))) from error


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Re-raise any OSError from the block as a t2tflow error with a cause and a remedy."""
    try:
        yield
    except OSError as error:
        raise explain_os_error(error) from error
