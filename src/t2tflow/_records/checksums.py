"""The digests of an export's files, by which a damaged or half-copied one is known."""

import re
from contextlib import suppress
from pathlib import Path

from t2tflow._records import migrations
from t2tflow._records.manifest import ASSETS
from t2tflow._records.record import Record
from t2tflow._storage import Location, files_under, name_under
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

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


def find_damage(export: Location, copy: Location | None = None) -> str | None:
    """Return a sentence about the first file that is not as it was written, or None.

    With `copy`, it is the files of that copy of the export that are checked.
    """
    directory = copy or export
    if checksums := Checksums.read(directory / Checksums.file_name):
        digests = checksums.sha256
    elif (recovered := migrations.export_digests(export)) is not None:
        digests = recovered
    else:
        return f"{Checksums.file_name} is missing."
    for name, digest in digests.items():
        if not (directory / name).is_file():
            return f"{name} is missing."
        if file_digest(directory / name) != digest:
            return f"{name} is cut short or altered."
    return None
