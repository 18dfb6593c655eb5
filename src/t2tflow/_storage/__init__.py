"""Local paths and buckets' addresses behind one type, and the transfers between them.

TensorFlow never opens a bucket: its files are staged in, and its output is mirrored out.
"""

from t2tflow._storage.bucket_path import PREFIXES, BucketPath
from t2tflow._storage.location import (
    Location,
    files_under,
    in_parallel,
    locate,
    name_under,
    on_disk,
)

__all__ = [
    "PREFIXES",
    "BucketPath",
    "Location",
    "files_under",
    "in_parallel",
    "locate",
    "name_under",
    "on_disk",
]
