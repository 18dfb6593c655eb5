"""From the places that were given to the local files that they stand for.

A folder that has a folder of pictures for each class.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from t2tflow._config.no_code_tasks import task_for
from t2tflow._data.readers.table import clean
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import Location
from t2tflow._storage.listing import expand, visible_files
from t2tflow._storage.staging import stage_directory, stage_file
from t2tflow.errors import InputError

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".ico"),
}
_SPLIT = re.compile(
    r"(?i)(.*[-_ ])?(train(ing)?|test(ing)?|val(id|idation)?|dev|eval|pred)([-_ ]?(set|data))?"
)


def holds_pictures(folder: Location) -> bool:
    return any(Path(file.name).suffix.lower() in _SUFFIXES for file in visible_files(folder))


def labelled_pictures(folder: Path, tally: Tally) -> Iterator[tuple[Path, str, bool]]:
    """Each file of a class, with its label and whether its name says that it is a picture."""
    files = [(Path(str(file)), file.relative_to(folder).parts) for file in visible_files(folder)]
    classes = {parts[0] for _, parts in files if len(parts) > 1}
    if not classes:
        raise InputError(
            f"{folder} has no folders inside it.",
            "Give a folder that has a folder of pictures for each class.",
        )
    is_nested = all(len(parts) != 2 for file, parts in files if file.suffix.lower() in _SUFFIXES)
    if is_nested and len(classes) == 1:
        raise InputError(
            f"{folder} holds just one folder, with more inside.", f"Give {folder / min(classes)}."
        )
    if all(map(_SPLIT.fullmatch, classes)) and len(classes) > 1:
        raise InputError(
            f"The folders in {folder} are splits, and not classes: {', '.join(sorted(classes))}.",
            "Give one of them as --train-data, and another as --eval-data.",
        )
    for file, parts in files:
        is_named_so = file.suffix.lower() in _SUFFIXES
        if len(parts) > 1:
            yield file, clean(parts[0].encode(errors="replace").decode()), is_named_so
        elif is_named_so:
            tally.skip(f"{file} is in no class's folder")


# What lies beside the data, and what Spark leaves beside its parts.
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|notice)(\.\w+)?|_SUCCESS|(_common)?_metadata")


def existing(given: Sequence[Location]) -> list[Location]:
    """Files and folders, with patterns expanded."""
    found: list[Location] = []
    for place in given:
        if not (matches := expand(place)):
            is_pattern = set("*?[") & set(str(place))
            fault = f"Nothing matches {place}." if is_pattern else f"{place} does not exist."
            raise InputError(fault, "Check the path.")
        found += matches
    for place in found:
        if not place.is_file() and not place.is_dir():
            raise InputError(f"{place} is not a regular file.", "Save its content to one.")
    return list(dict.fromkeys(found))


def local(place: Location) -> Path:
    return stage_file(place) if place.is_file() else stage_directory(place)


def _files(given: Sequence[Location]) -> list[Location]:
    """A folder of tables stands for the files in it."""
    found: list[Location] = []
    for place in existing(given):
        inside = [place] if place.is_file() else visible_files(place)
        if place.is_dir() and (holds_pictures(place) or any(f.parent != place for f in inside)):
            suffixes = Counter(PurePath(file.name).suffix for file in inside)
            suffix = ".csv" if holds_pictures(place) else suffixes.most_common(1)[0][0]
            raise InputError(
                f"{place} is a folder with folders or pictures in it.",
                f"For text, give tables of examples, by a pattern such as '{place}/**/*{suffix}'. "
                "Only pictures take their labels from folders, with "
                f"--task {task_for('picture', 'label').name}.",
            )
        found += (file for file in inside if not _NOT_DATA.fullmatch(file.name))
    if given and not found:
        raise InputError(f"{given[0]} is empty.", "Check the path.")
    return found


def text_files(
    inputs: Sequence[Location], targets: Sequence[Location]
) -> Iterator[tuple[Path, Path | None]]:
    """Each file, with the one that is aligned with it if there is one. They are fetched in turn."""
    files, answers = _files(inputs), _files(targets)
    if answers and len(answers) != len(files):
        raise InputError(
            f"There are {len(files)} files of inputs and {len(answers)} of targets.",
            "Give one file of targets for each, in the same order.",
        )
    for number, file in enumerate(files):
        yield stage_file(file), stage_file(answers[number]) if answers else None
