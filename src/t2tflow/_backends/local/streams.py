"""Reads the events that a runtime appends to a file.

A file, because a full pipe would stall training while its reader is suspended.
"""

import os
from typing import IO

from t2tflow._spec.events import EVENT, Event


class EventFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._read_bytes = file, 0

    def read_new(self) -> list[Event]:
        """Return the events that have been written in full since the last call."""
        # The writer inherited this very file, and moves its offset with each write. So the reader
        # keeps a position of its own, and never seeks.
        descriptor = self._file.fileno()
        unread = os.fstat(descriptor).st_size - self._read_bytes
        complete_lines, ending, _ = os.pread(descriptor, unread, self._read_bytes).rpartition(b"\n")
        self._read_bytes += len(complete_lines + ending)
        lines = (line for line in complete_lines.split(b"\n") if line.startswith(b'{"event"'))
        return [EVENT.validate_json(line) for line in lines]
