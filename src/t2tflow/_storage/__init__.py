"""Local paths and bucket addresses behind one type, and the transfers between them.

TensorFlow never opens a bucket. Its inputs are downloaded to a local cache first ("staged"), and
its outputs are uploaded as they are written ("mirrored").
"""

from t2tflow._storage.bucket_path import PREFIXES, BucketPath
from t2tflow._storage.location import (
    Location,
    as_local_path,
    files_under,
    is_accessible,
    parallel_map,
    parse_location,
    relative_name,
)

__all__ = [
    "PREFIXES",
    "BucketPath",
    "Location",
    "as_local_path",
    "files_under",
    "is_accessible",
    "parallel_map",
    "parse_location",
    "relative_name",
]
