"""Other people's command-line programs."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence

from t2tflow.errors import InputError, RunFailedError


def run_tool(command: Sequence[str], seconds: float, *, capture: bool = False) -> str:
    """Its messages go to standard error. With `capture`, its output is returned."""
    if not shutil.which(command[0]):
        raise InputError(
            f"{command[0]} is not on the PATH.", "Install it, or see the commands with --dry-run."
        )
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else sys.stderr,
            text=True,
            timeout=seconds,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise RunFailedError(f"`{shlex.join(command)}` has not ended in {seconds:g} s.") from None
    except subprocess.CalledProcessError as error:
        raise RunFailedError(
            f"`{shlex.join(command)}` failed with status {error.returncode}.",
            "Its own message is above.",
        ) from None
    return done.stdout or ""
