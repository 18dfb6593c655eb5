"""Downloads a request's inputs and uploads its outputs, so that its handler sees local paths.

Only the output directory of a training job is not staged: its records and checkpoints are shared
with other replicas as they appear. A directory that a request fills starts empty, so a request can
be repeated after any interruption.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel

from t2tflow._config.job import STARTING
from t2tflow._config.params.base import walk_annotation
from t2tflow._config.pretrained import EMBEDDING_FILES, ENCODER_FILES
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Describe, Generate, ModelRequest, Request, Staging, Train
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._storage import PREFIXES, BucketPath, Location, files_under, parse_location
from t2tflow._storage.files import copy_tree
from t2tflow._storage.mirror import mirrored_directory
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import cached_path, stage_directory, stage_file
from t2tflow._storage.wildcards import has_wildcards, without_wildcards
from t2tflow.errors import InputError


class StagedFiles:
    """The local copies of one request's files. They last until `stack` is closed."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._outputs: dict[Location, Path] = {}
        """Maps each output directory in a bucket to the local directory that is uploaded to it."""
        self._bucket_tmp_dir: BucketPath | None = None
        """Datagen's --tmp-dir if it is in a bucket, to which new downloads are uploaded."""
        self._local_directories: dict[Location, Path] = {}

    def stage_in(self, request: Request, channel: Channel) -> Request:
        """Fetch the request's inputs, and return a copy of the request with local paths."""
        if any(f'"{prefix}' in request.model_dump_json() for prefix in PREFIXES):
            channel.heartbeat.activity = "fetching from the bucket"

        # This keeps TensorFlow's file layer from querying Google's metadata server. `putenv` only
        # affects compiled code. Our own client must still query it, also after a process restart.
        os.putenv("NO_GCE_CHECK", "true")

        local = request.model_copy(deep=True)
        if isinstance(local, Generate):
            self._stage_datagen_inputs(local)
        if isinstance(local, Describe | Generate | ModelRequest):
            local.recipe = self._stage_recipe(local.recipe)
        if isinstance(local, ModelRequest):
            self._stage_model_inputs(local)

        for name, field in type(local).model_fields.items():
            annotations = (*field.metadata, *walk_annotation(field.annotation))
            if staging := next(
                (annotation for annotation in annotations if isinstance(annotation, Staging)), None
            ):
                setattr(local, name, self._stage_field(getattr(local, name), staging))

        channel.heartbeat.activity = STARTING
        return local

    def stage_out(self, result: BaseModel, channel: Channel) -> None:
        """Upload the handler's outputs, and any files that datagen has downloaded to --tmp-dir."""
        for target, source in self._outputs.items():
            channel.heartbeat.activity = "uploading"
            # A symlink to a user's file is left out, unless it is part of the vocabulary.
            needed = result.vocabulary if isinstance(result, DatasetStatistics) else {}
            files = {file for file in files_under(source) if not file.is_symlink()}
            copy_tree(source, target, [*files | {source / name for name in needed}])

        if self._bucket_tmp_dir and isinstance(result, DatasetStatistics):
            local = cached_path(self._bucket_tmp_dir)
            already_uploaded = set(map(cached_path, files_under(self._bucket_tmp_dir)))
            copy_tree(
                local,
                self._bucket_tmp_dir,
                [f for f in files_under(local) if f not in already_uploaded],
            )

    def _stage_recipe(self, recipe: Recipe) -> Recipe:
        """Return a copy of the recipe with a local `usr_dir`, `data_dir` and `tmp_dir`."""
        directories = {name: cached_path(getattr(recipe, name)) for name in ("data_dir", "tmp_dir")}
        usr_dir = recipe.usr_dir and stage_directory(recipe.usr_dir)
        return recipe.model_copy(update={"usr_dir": usr_dir, **directories})

    def _stage_datagen_inputs(self, request: Generate) -> None:
        """Fetch what datagen reads, and point `request` at a local directory to write to.

        That directory gets a symlink to each entry of the data directory that the problem may read.
        """
        recipe = request.recipe
        data = stage_directory(recipe.data_dir, request.entries)
        if request.statistics_only:
            request.directory = data
            return
        # User data needs no staging here, because the readers fetch its files one at a time.
        if isinstance(recipe.tmp_dir, BucketPath) and not recipe.own_data:
            self._bucket_tmp_dir = recipe.tmp_dir
            stage_directory(recipe.tmp_dir)

        entries = [name.partition("/")[0] for name in (*ENCODER_FILES, *EMBEDDING_FILES)]
        request.encoder = request.encoder and stage_directory(request.encoder, entries)
        if request.assists:
            directory = request.directory = self._stack.enter_context(scratch_directory())
        else:
            directory = request.directory = self._empty_output_directory(request.directory)

        for entry in {entry for pattern in request.entries for entry in data.glob(pattern)}:
            # The link is relative, and stays valid once the directory has moved under `versions`.
            (directory / entry.name).symlink_to(os.path.relpath(entry, directory))

    def _stage_model_inputs(self, request: ModelRequest) -> None:
        """Fetch the shards and any warm-start checkpoint, and point `request` at the copies.

        Training shards in a bucket are left for each trainer to fetch.
        """
        if isinstance(request, Train) and isinstance(request.shards, BucketPath):
            request.files = [name for name in request.files if name != request.training_shards]
            request.unfetched = request.shards if request.training_shards else None
        request.shards = stage_directory(request.shards, request.files)
        request.mirror = self._stack.enter_context(mirrored_directory(request.output_dir))
        origin = request.recipe.flags.get("warm_start_from", "")
        if origin.startswith(PREFIXES) or has_wildcards(origin):
            if Path(f"{origin}.index").is_file():
                prefix = self._stack.enter_context(without_wildcards(Path(origin)))
            else:
                prefix = self._stage_checkpoint(_warm_start_prefix(parse_location(origin)))
            flags = request.recipe.flags | {"warm_start_from": str(prefix)}
            request.recipe = request.recipe.model_copy(update={"flags": flags})

    def _stage_field(self, value: Location | list[Location] | None, staging: Staging) -> object:
        """Return the value of a request's field, with local paths."""
        if isinstance(value, list):
            return [self._stage_path(path, staging) for path in value]
        return None if value is None else self._stage_path(value, staging)

    def _stage_path(self, path: Location, staging: Staging) -> Path:
        """Return the local path for one input or output, fetched or prepared as `staging` says."""
        match staging:
            case Staging.INPUT_FILE:
                return stage_file(path)
            case Staging.INPUT_DIRECTORY:
                return stage_directory(path)
            case Staging.CHECKPOINT:
                return self._stage_checkpoint(path)
            case Staging.PARENT_METADATA:
                return stage_directory(path, ParentDir.METADATA_GLOBS)
            case Staging.STAGED_OUTPUT:
                return self._uncached_copy(path.parent) / path.name
            case Staging.OUTPUT_DIRECTORY:
                return self._empty_output_directory(path)
            case Staging.OUTPUT_FILE:
                return self._empty_output_directory(path.parent) / path.name

    def _uncached_copy(self, directory: Location) -> Path:
        """Return `directory` if it is local, or else a temporary copy that bypasses the cache."""
        if isinstance(directory, Path):
            return directory
        if directory not in self._local_directories:
            local = self._stack.enter_context(scratch_directory())
            copy_tree(directory, local)
            self._local_directories[directory] = local
        return self._local_directories[directory]

    def _stage_checkpoint(self, prefix: Location) -> Path:
        """Return a local prefix for the checkpoint at `prefix`, downloading it if necessary."""
        return self._stack.enter_context(CheckpointFiles.from_prefix(prefix).local_prefix())

    def _empty_output_directory(self, directory: Location) -> Path:
        """Return an empty local directory whose files end up in `directory`."""
        if directory not in self._local_directories:
            remove_scratch(directory)
            if isinstance(directory, Path):
                directory.mkdir(parents=True)
                local = directory
            else:
                local = self._outputs[directory] = self._stack.enter_context(scratch_directory())
            self._local_directories[directory] = local
        return self._local_directories[directory]


@contextmanager
def staged_files() -> Iterator[StagedFiles]:
    """Yield a `StagedFiles`, and delete its temporary files on exit."""
    with ExitStack() as stack:
        yield StagedFiles(stack)


def _warm_start_prefix(origin: Location) -> Location:
    """Return the checkpoint prefix that the flag `warm_start_from` refers to.

    The flag names either one checkpoint, or a directory whose latest checkpoint is meant. Raise
    `InputError` if there is none.
    """
    siblings = list_checkpoints(origin.parent)
    candidates = [checkpoint for checkpoint in siblings if checkpoint.prefix == origin]
    if not candidates:
        candidates = list_checkpoints(origin)
    if not candidates:
        raise InputError(f"There is no checkpoint at {origin}.", "Correct warm_start_from.")
    return candidates[-1].prefix
