"""Uploads the files of this machine that a back end's jobs cannot reach."""

from collections.abc import Sequence
from pathlib import Path

from t2tflow._backends.base import Backend
from t2tflow._config.pretrained import ENCODER_FILES
from t2tflow._config.recipe import Recipe
from t2tflow._records.data_dir import UPLOAD_MARKER, DataDir
from t2tflow._storage import Location, name_under
from t2tflow._storage.digests import file_digest, package_files, value_digest
from t2tflow._storage.files import copy_tree, write_atomically
from t2tflow._storage.listing import expand, visible_files
from t2tflow.errors import InputError

_MOST_USR_DIR_BYTES = 256 << 20


class InputUpload:
    """Each file or folder is stored in the data directory, by content."""

    def __init__(self, backend: Backend, *, dry_run: bool = False) -> None:
        self._backend, self._dry_run = backend, dry_run
        self._stored: dict[Location, Location] = {}

    def for_job(self, recipe: Recipe, *, with_data: bool = False) -> Recipe:
        """`recipe`, with the places where a job finds its files."""
        own = recipe.own_data
        if own and with_data:
            uploaded = {name: self._files(places, recipe) for name, places in own.places().items()}
            own = own.model_copy(update=uploaded)
        usr_dir = recipe.usr_dir and self._upload(recipe.usr_dir, recipe)
        return recipe.model_copy(update={"usr_dir": usr_dir, "own_data": own})

    def corpora(self, recipe: Recipe) -> list[tuple[list[Location], list[Location]]]:
        """The inputs and targets of each weighted corpus, which may be several files for a job."""
        own = recipe.own_data
        return [
            (
                self._files(own.train_data[number : number + 1], recipe),
                self._files(own.train_targets[number : number + 1], recipe),
            )
            for number in range(len(own.train_weights) if own else 0)
            if own
        ]

    def _files(self, places: list[Location], recipe: Recipe) -> list[Location]:
        return [self._upload(file, recipe) for place in places for file in self._at(place)]

    def encoder_for_job(self, folder: Location, recipe: Recipe) -> Location:
        """Only the files that are read: the folder may hold the same weights in other formats."""
        return self._upload(folder, recipe, only=ENCODER_FILES)

    def _at(self, place: Location) -> list[Location]:
        """A pattern is expanded here, unless the job can do that itself."""
        return [place] if self._backend.reaches(place) else expand(place) or [place]

    def _upload(self, source: Location, recipe: Recipe, only: Sequence[str] = ()) -> Location:
        if not isinstance(source, Path) or self._backend.reaches(source):
            return source
        if source not in self._stored:
            files: list[Location] = [source]
            if only:
                files = [source / name for name in only]
            elif source == recipe.usr_dir:
                files = [*_usr_dir_files(source)]
            elif source.is_dir():
                files = [file for file in visible_files(source) if file.is_file()]
            digests = {name_under(file, source.parent): file_digest(file) for file in files}
            # The names of the folder and its marker are those that data directories already hold.
            folder = DataDir(recipe.data_dir).uploads / value_digest(digests)[:16]
            if not self._dry_run and not (folder / UPLOAD_MARKER).is_file():
                copy_tree(source.parent, folder, files)
                write_atomically(folder / UPLOAD_MARKER, "")
            self._stored[source] = folder / source.name
        return self._stored[source]


def _usr_dir_files(package: Path) -> list[Path]:
    files = package_files(package, lambda file: file.name[0] != "." and file.suffix != ".pyc")
    if sum(file.stat().st_size for file in files) > _MOST_USR_DIR_BYTES:
        raise InputError(
            f"--t2t-usr-dir {package} holds over {_MOST_USR_DIR_BYTES >> 20} MiB, and would have "
            "to be uploaded for the job.",
            "Move its data to --tmp-dir, or put the package in a bucket or on a --volume.",
        )
    return files
