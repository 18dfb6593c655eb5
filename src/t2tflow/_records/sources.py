"""Detects changes to the files and variables that a dataset was generated from."""

from collections.abc import Mapping
from pathlib import Path

from t2tflow._config.pretrained import EMBEDDING_FILES, ENCODER_FILES, encoder_folder
from t2tflow._config.recipe import Recipe, UserData
from t2tflow._config.statistics import Sources
from t2tflow._storage import Location, parse_location, relative_name
from t2tflow._storage.digests import FileFingerprint, value_digest
from t2tflow._storage.listing import inventory_digest
from t2tflow._storage.staging import original_location


def _directory_placeholders(recipe: Recipe) -> dict[str, Location]:
    """Map placeholders such as `$data_dir` to the recipe's directories."""
    anchors = {"$tmp_dir": recipe.tmp_dir, "$usr_dir": recipe.usr_dir, "$data_dir": recipe.data_dir}
    return {name: path for name, path in anchors.items() if path}


def portable_name(path: Location, recipe: Recipe) -> str:
    """Return a name for `path`, such as `$data_dir/x`, that survives moving the directories."""
    for name, anchor in _directory_placeholders(recipe).items():
        if (inner := relative_name(path, anchor)) is not None:
            return f"{name}/{inner}".removesuffix("/")
    return str(original_location(path))


def _resolve_portable_name(name: str, recipe: Recipe) -> Location:
    """Return the path that a result of `portable_name` stands for under `recipe`."""
    first, _, rest = name.partition("/")
    anchor = _directory_placeholders(recipe).get(first)
    return anchor / rest if anchor else parse_location(name)


def listing_digest(directory: Location) -> str:
    """Return a digest of the names of the entries in `directory`."""
    return value_digest(sorted(path.name for path in directory.iterdir()))


def variable_digest(name: str, environment: Mapping[str, str]) -> str:
    """Return a digest of an environment variable's name and value."""
    return value_digest(name, environment.get(name))


def user_data_sources(data: UserData) -> Sources:
    """Return the current state of the user's data files, and of a pretrained encoder's folder.

    Only single local files are hashed. Hashing a folder or a bucket would take as long as datagen,
    so those get a digest of their listing.
    """
    paths = [path for group in data.paths_by_parameter().values() for path in group]
    if folder := encoder_folder(data.pretrained or ""):
        paths += [folder / name for name in ENCODER_FILES]

    sources = Sources()
    if folder and data.gives == "vector":
        paths += [folder / name for name in EMBEDDING_FILES]
        if isinstance(folder, Path) and folder.is_dir():
            # This shows that one of those optional files has been added or removed.
            sources.listings[str(folder)] = listing_digest(folder)
    for path in paths:
        if isinstance(path, Path) and path.is_file():
            sources.files[str(path)] = FileFingerprint.from_path(path)
        elif digest := inventory_digest(path):
            sources.inventories[str(path)] = digest
    return sources


def find_changed_source(
    sources: Sources, recipe: Recipe, environment: Mapping[str, str]
) -> str | None:
    """Return a description of the first source that has changed since datagen, or None.

    A missing file counts as unchanged, since people delete their downloads.
    """
    for name, digest in sources.environment.items():
        if variable_digest(name, environment) != digest:
            return f"the variable {name}"
    for name, stamp in sources.files.items():
        path = _resolve_portable_name(name, recipe)
        if not stamp.matches(path) and path.exists():
            return str(path)
    for name, digest in sources.inventories.items():
        if inventory_digest(parse_location(name)) not in (digest, None):
            return name
    for name, digest in sources.listings.items():
        path = _resolve_portable_name(name, recipe)
        if path.is_dir() and listing_digest(path) != digest:
            return f"the list of files in {path}"
    return None


def find_missing_source(sources: Sources, recipe: Recipe) -> Location | None:
    """Return the first source file that does not exist any more, or None."""
    paths = (_resolve_portable_name(name, recipe) for name in sources.files)
    return next((path for path in paths if not path.exists()), None)
