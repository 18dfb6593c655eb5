"""Run a container's real command as a process, with its own environment and directory."""

import os
import re
import signal
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime

import psutil

from t2tflow._backends.local.process import GuardedProcess


def expand(text, variables):
    """Expand `$$` and `$(NAME)` in `text`, as Kubernetes does."""

    def value(match):
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", value, text)


def now():
    """Return the current time in the format of Kubernetes log timestamps."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")


def group_of(process):
    """Return the id of the process's group, or None if the process has exited."""
    with suppress(ProcessLookupError):
        return os.getpgid(process.pid)


class Container:
    """A process that stands in for a container, and keeps its output with timestamps."""

    def __init__(self, command, variables, directory):
        self.lines, self.started, self._frozen = [], now(), set()
        settings = (f"{name}={value}" for name, value in variables.items())
        self.process = GuardedProcess(
            ["env", "-i", "-C", str(directory), *settings, *command],
            {},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.child.stdout as output:
            for line in output:
                self.lines.append((now(), line))

    def groups(self):
        """Return the process groups of the container's main process and its children."""
        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self.process.pid)
            return set(map(group_of, (first, *first.children()))) - {None}
        return set()

    def freeze(self):
        self._frozen = self.groups() if self.process.poll() is None else set()
        self._signal_frozen(signal.SIGSTOP)

    def thaw(self):
        self._signal_frozen(signal.SIGCONT)
        self._frozen = set()

    def kill(self):
        self._signal_frozen(signal.SIGKILL)
        self._frozen = set()
        self.process.kill()

    def _signal_frozen(self, number):
        for group in self._frozen:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def exit_code(self):
        status = self.process.poll()
        if status is None:
            return None
        self.process.kill()
        self._reader.join(30)
        return 128 - status if status < 0 else status

    def log(self, since):
        # Kubernetes takes `sinceTime` in whole seconds.
        lines = (item for item in list(self.lines) if item[0][:19] >= since[:19])
        return b"".join(os.fsencode(stamp) + b" " + line for stamp, line in lines)
