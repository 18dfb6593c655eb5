"""Ends a pod's process before it writes, if the roster says that the pod has been replaced."""

import os
import sys

from t2tflow._config.params.kubernetes import TICKET_VARIABLE
from t2tflow._records.run_dir import Roster, RunDir
from t2tflow._storage import locate, store

# The replica's name, a space, and the directory of its roster.
SEAT_VARIABLE = "T2TFLOW_SEAT"
_REPLACED_STATUS = 143


def fence_this_process() -> None:
    """It does nothing outside a pod."""
    if SEAT_VARIABLE in os.environ:
        store.put_up(confirm_seat)


def confirm_seat() -> Roster:
    replica, _, directory = os.environ[SEAT_VARIABLE].partition(" ")
    roster = RunDir(locate(directory)).read(Roster)
    if roster is None or roster.tickets.get(replica) != os.environ.get(TICKET_VARIABLE):
        print("This pod has been replaced, or its job removed.", file=sys.stderr, flush=True)
        # At once, from any thread: unwinding would save, and upload the log.
        os._exit(_REPLACED_STATUS)
    return roster
