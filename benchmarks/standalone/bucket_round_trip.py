"""Uploads a file to a bucket, downloads it again, and prints the peak memory in MiB.

It runs in a fresh process, so that the peak is that of the transfer.
"""

import resource
import sys
from pathlib import Path

from t2tflow._storage import parse_location
from t2tflow._storage.staging import stage_file
from t2tflow._storage.transfer import copy_file

if __name__ == "__main__":
    file = Path(sys.argv[1])
    blob = parse_location(sys.argv[2])
    copy_file(file, blob)
    assert stage_file(blob).stat().st_size == file.stat().st_size
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
