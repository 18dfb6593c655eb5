"""Running external programs, such as `docker` and `gcloud`."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from t2tflow.errors import InputError, RunFailedError


def run_tool(command: Sequence[str], timeout_seconds: float, *, capture: bool = False) -> str:
    """Run a program with a timeout, and return its standard output if `capture` is set.

    All other output goes to standard error. Raises `InputError` if the program is not installed,
    and `RunFailedError` if it fails or times out.
    """
    if not shutil.which(command[0]):
        raise InputError(
            f"{command[0]} is not on the PATH.", "Install it, or see the commands with --dry-run."
        )

    try:
        completed = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else sys.stderr,
            text=True,
            timeout=timeout_seconds,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise RunFailedError(
            f"`{shlex.join(command)}` has not ended in {timeout_seconds:g} s."
        ) from None
    except subprocess.CalledProcessError as error:
        raise RunFailedError(
            f"`{shlex.join(command)}` failed with status {error.returncode}.",
            "Its own message is above.",
        ) from None

    return completed.stdout or ""
