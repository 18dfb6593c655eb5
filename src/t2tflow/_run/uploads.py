"""Uploads the local files that a back end's jobs cannot reach, such as the user's data and code."""

from collections.abc import Sequence
from pathlib import Path

from t2tflow._backends.base import Backend
from t2tflow._config.pretrained import ENCODER_FILES
from t2tflow._config.recipe import Recipe
from t2tflow._records.data_dir import UPLOAD_MARKER, DataDir
from t2tflow._storage import Location, relative_name
from t2tflow._storage.digests import file_digest, package_files, value_digest
from t2tflow._storage.files import copy_tree, write_atomically
from t2tflow._storage.listing import expand_glob, visible_files
from t2tflow.errors import InputError

_MAX_USR_DIR_BYTES = 256 << 20  # 256 MiB


class InputUploader:
    """Copies local files and folders to the data directory, under a digest of their content.

    Paths that the back end's jobs can already reach are left as they are. With `dry_run`, the
    methods return the same paths but copy nothing.
    """

    def __init__(self, backend: Backend, *, dry_run: bool = False) -> None:
        self._backend = backend
        self._dry_run = dry_run
        self._uploaded: dict[Location, Location] = {}

    def recipe_for_job(self, recipe: Recipe, *, with_data: bool = False) -> Recipe:
        """Upload the user's code, and return `recipe` with the paths where a job finds it.

        With `with_data`, the same is done for the user's data files.
        """
        user_data = recipe.own_data
        if user_data and with_data:
            uploaded = {
                name: self._upload_all(paths, recipe)
                for name, paths in user_data.paths_by_parameter().items()
            }
            user_data = user_data.model_copy(update=uploaded)
        usr_dir = self._upload(recipe.usr_dir, recipe) if recipe.usr_dir else None
        return recipe.model_copy(update={"usr_dir": usr_dir, "own_data": user_data})

    def corpora_for_job(self, recipe: Recipe) -> list[tuple[list[Location], list[Location]]]:
        """Upload each weighted corpus, and return its input files and its target files.

        A corpus that was given as a glob pattern may become several files.
        """
        user_data = recipe.own_data
        if not user_data:
            return []
        return [
            (
                self._upload_all(user_data.train_data[index : index + 1], recipe),
                self._upload_all(user_data.train_targets[index : index + 1], recipe),
            )
            for index in range(len(user_data.train_weights))
        ]

    def encoder_for_job(
        self, folder: Location, recipe: Recipe, optional_files: Sequence[str] = ()
    ) -> Location:
        """Upload a pretrained encoder, and return the folder where a job finds it.

        Only the files that are read are copied: `folder` may hold the weights in other formats too.
        """
        present = [name for name in optional_files if (folder / name).is_file()]
        return self._upload(folder, recipe, only=[*ENCODER_FILES, *present])

    def export_for_job(self, export: Location, recipe: Recipe) -> Location:
        """Upload an export, and return the folder where a job finds it."""
        return self._upload(export, recipe)

    def _upload_all(self, paths: list[Location], recipe: Recipe) -> list[Location]:
        """Upload everything that `paths` match, and return the paths for the job."""
        return [self._upload(file, recipe) for path in paths for file in self._expand_pattern(path)]

    def _expand_pattern(self, path: Location) -> list[Location]:
        """Return the files that a glob pattern matches, unless the job can expand it itself."""
        if self._backend.reaches(path):
            return [path]
        return expand_glob(path) or [path]

    def _upload(self, source: Location, recipe: Recipe, only: Sequence[str] = ()) -> Location:
        """Upload a file or folder if the job cannot reach it, and return its path for the job.

        `only` limits a folder to the files with those names.
        """
        if not isinstance(source, Path) or self._backend.reaches(source):
            return source
        if source not in self._uploaded:
            files: list[Location] = [source]
            if only:
                files = [source / name for name in only]
            elif source == recipe.usr_dir:
                files = [*_list_usr_dir_files(source)]
            elif source.is_dir():
                files = [file for file in visible_files(source) if file.is_file()]

            digests = {relative_name(file, source.parent): file_digest(file) for file in files}
            # Existing data directories rely on these names for the folder and its marker.
            folder = DataDir(recipe.data_dir).uploads / value_digest(digests)[:16]
            if not self._dry_run and not (folder / UPLOAD_MARKER).is_file():
                copy_tree(source.parent, folder, files)
                write_atomically(folder / UPLOAD_MARKER, "")
            self._uploaded[source] = folder / source.name
        return self._uploaded[source]


def _list_usr_dir_files(package: Path) -> list[Path]:
    """Return the files to upload from `--t2t-usr-dir`. Raise InputError if they are too large."""
    files = package_files(package, lambda file: file.name[0] != "." and file.suffix != ".pyc")
    if sum(file.stat().st_size for file in files) > _MAX_USR_DIR_BYTES:
        raise InputError(
            f"--t2t-usr-dir {package} holds over {_MAX_USR_DIR_BYTES >> 20} MiB, and would have "
            "to be uploaded for the job.",
            "Move its data to --tmp-dir, or put the package in a bucket or on a --volume.",
        )
    return files
