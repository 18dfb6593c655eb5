"""The digests of an export's files, by which a damaged or half-copied one is known."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from t2tflow._records.conversion import CTRANSLATE2, Conversion
from t2tflow._records.manifest import ASSETS, SCORING_GRAPH
from t2tflow._records.record import Record
from t2tflow._storage import Location, files_under, name_under
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

# No export has had one of these without digests.
_SINCE_DIGESTS = (Conversion.file_name, CTRANSLATE2, SCORING_GRAPH)
# What an export without a list of its files consists of, whether t2tflow or plain T2T wrote it.
_USUAL_FILE = re.compile(
    r"saved_model\.pb(txt)?|variables/variables\.(index|data-\d{5}-of-\d{5})"
    r"|assets\.extra/(t2tflow\.json|vocab\.(inputs|targets))"
)


class Checksums(Record):
    file_name = f"{ASSETS}/checksums.json"
    sha256: dict[str, str]


def write_checksums(export: Path) -> None:
    names = {str(name_under(file, export)) for file in files_under(export)} - {Checksums.file_name}
    digests = {name: file_digest(export / name) for name in sorted(names)}
    Checksums(sha256=digests).write(export / Checksums.file_name)


def has_checksums(export: Location) -> bool:
    """Or ought to have."""
    return any((export / name).exists() for name in (Checksums.file_name, *_SINCE_DIGESTS))


def files_of_export(export: Location) -> list[Location]:
    """Return the files that were written as part of an export, and none that were added since."""
    names = {str(name_under(file, export)) for file in files_under(export)}
    if Checksums.file_name in names:
        with suppress(InputError):
            checksums = Checksums.read(export / Checksums.file_name)
            listed = {Checksums.file_name, *(checksums.sha256 if checksums else ())}
            return [export / name for name in sorted(names & listed)]
    has_model = not names.isdisjoint(("saved_model.pb", "saved_model.pbtxt"))
    return [export / name for name in sorted(names) if has_model and _USUAL_FILE.fullmatch(name)]


def find_damage(export: Location) -> str | None:
    """The first file that is not as it was written, in an export that `has_checksums`."""
    checksums = Checksums.read(export / Checksums.file_name)
    if checksums is None:
        return f"{Checksums.file_name} is missing."
    return first_mismatch(export, checksums.sha256)


def first_mismatch(export: Location, digests: Mapping[str, str]) -> str | None:
    for name, digest in digests.items():
        if not (export / name).is_file():
            return f"{name} is missing."
        if file_digest(export / name) != digest:
            return f"{name} is cut short or altered."
    return None
