"""Puts an export under its number. TF Serving loads the highest one without looking inside.

On a disk, one rename does it. A bucket has none, so the export is first complete elsewhere in it,
and gets its number by copies within the bucket, which are quick.
"""

from contextlib import suppress
from pathlib import Path

from t2tflow._records.manifest import MANIFEST
from t2tflow._storage import Location
from t2tflow._storage.files import publish
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import T2TFlowError


def publish_version(staged: Location, target: Location) -> None:
    try:
        publish(staged, target)
    except BaseException:
        # If the bucket is out of reach, the next run does this.
        with suppress(T2TFlowError, OSError):
            remove_if_unfinished(target)
        raise


def is_unfinished(version: Location) -> bool:
    """The manifest is the last file to arrive."""
    return not isinstance(version, Path) and not (version / MANIFEST).is_file() and version.exists()


def remove_if_unfinished(version: Location) -> None:
    """Only for a number that t2tflow itself has taken, and that nobody is writing to."""
    if is_unfinished(version):
        remove_scratch(version)
