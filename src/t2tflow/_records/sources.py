"""Whether what a problem read, when it generated its data, is still the same."""

from collections.abc import Mapping
from pathlib import Path

from t2tflow._config.pretrained import ENCODER_FILES, folder_of
from t2tflow._config.recipe import OwnData, Recipe
from t2tflow._config.statistics import Sources
from t2tflow._storage import Location, locate, name_under
from t2tflow._storage.digests import Stamp, value_digest
from t2tflow._storage.listing import inventory
from t2tflow._storage.staging import original_of


def _anchors(recipe: Recipe) -> dict[str, Location]:
    anchors = {"$tmp_dir": recipe.tmp_dir, "$usr_dir": recipe.usr_dir, "$data_dir": recipe.data_dir}
    return {name: path for name, path in anchors.items() if path}


def portable_name(path: Location, recipe: Recipe) -> str:
    """A name for `path` that follows the recipe's directories when they move."""
    for name, anchor in _anchors(recipe).items():
        if (inner := name_under(path, anchor)) is not None:
            return f"{name}/{inner}".removesuffix("/")
    return str(original_of(path))


def _locate(name: str, recipe: Recipe) -> Location:
    first, _, rest = name.partition("/")
    anchor = _anchors(recipe).get(first)
    return anchor / rest if anchor else locate(name)


def listing_digest(directory: Location) -> str:
    return value_digest(sorted(path.name for path in directory.iterdir()))


def variable_digest(name: str, environment: Mapping[str, str]) -> str:
    return value_digest(name, environment.get(name))


def own_sources(own: OwnData) -> Sources:
    """Only a single local file is hashed: a folder or a bucket would take as long as datagen."""
    sources = Sources()
    folder = folder_of(own.pretrained or "")
    of_encoder = [folder / name for name in ENCODER_FILES] if folder else []
    for place in (place for places in (*own.places().values(), of_encoder) for place in places):
        if isinstance(place, Path) and place.is_file():
            sources.files[str(place)] = Stamp.of(place)
        elif digest := inventory(place):
            sources.inventories[str(place)] = digest
    return sources


def first_change(sources: Sources, recipe: Recipe, environment: Mapping[str, str]) -> str | None:
    """The first source that differs now, or None.

    A file that is gone counts as unchanged: people clear their downloads away.
    """
    for name, digest in sources.environment.items():
        if variable_digest(name, environment) != digest:
            return f"the variable {name}"
    for name, stamp in sources.files.items():
        path = _locate(name, recipe)
        if not stamp.matches(path) and path.exists():
            return str(path)
    for name, digest in sources.inventories.items():
        if inventory(locate(name)) not in (digest, None):
            return name
    for name, digest in sources.listings.items():
        path = _locate(name, recipe)
        if path.is_dir() and listing_digest(path) != digest:
            return f"the list of files in {path}"
    return None


def first_gone(sources: Sources, recipe: Recipe) -> Location | None:
    return next(
        (path for name in sources.files if not (path := _locate(name, recipe)).exists()), None
    )
