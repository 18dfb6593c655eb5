"""Keeps a pod that has been replaced from writing.

Each submission of a job gives its pods new fencing tokens, and lists them in a `MembershipRecord`.
A pod checks its token before it writes, and exits if the record has another.
"""

import os
import sys

from t2tflow._config.params.kubernetes import FENCING_TOKEN_VARIABLE
from t2tflow._records.run_dir import MembershipRecord, RunDir
from t2tflow._storage import parse_location, store

# Holds the replica's name, a space, and the output directory with its membership record.
MEMBERSHIP_VARIABLE = "T2TFLOW_SEAT"
# The exit status of a process that was ended by SIGTERM.
_REPLACED_STATUS = 143


def install_write_guard() -> None:
    """Make this process check its fencing token before it writes. Outside a pod, do nothing."""
    if MEMBERSHIP_VARIABLE in os.environ:
        store.add_write_guard(check_fencing_token)


def check_fencing_token() -> MembershipRecord:
    """Return the job's membership record, or exit at once if this pod's token is not in it."""
    replica, _, directory = os.environ[MEMBERSHIP_VARIABLE].partition(" ")
    membership = RunDir(parse_location(directory)).read(MembershipRecord)
    if membership is None or membership.tickets.get(replica) != os.environ.get(
        FENCING_TOKEN_VARIABLE
    ):
        print("This pod has been replaced, or its job removed.", file=sys.stderr, flush=True)
        # This works from any thread. Unwinding would save a checkpoint and upload the log.
        os._exit(_REPLACED_STATUS)
    return membership
