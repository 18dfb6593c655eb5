"""Stages a request's inputs in and its outputs out, so that its handler sees local paths.

Only the output directory of a training job stays as it is: its records and checkpoints are
shared with other replicas as they appear. A directory that a request fills starts empty, so a
request can be repeated after any interruption.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel

from t2tflow._config.job import STARTING
from t2tflow._config.params.base import parts_of
from t2tflow._config.pretrained import ENCODER_FILES
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Describe, Generate, ModelRequest, Request, Staging, Train
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._storage import PREFIXES, BucketPath, Location, files_under, locate
from t2tflow._storage.files import copy_tree
from t2tflow._storage.mirror import mirrored
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import cached_path, stage_directory, stage_file
from t2tflow.errors import InputError


class StagedFiles:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._outputs: dict[Location, Path] = {}
        self._downloads: BucketPath | None = None
        self._local_directories: dict[Location, Path] = {}

    def stage_in(self, request: Request, channel: Channel) -> Request:
        if any(f'"{prefix}' in request.model_dump_json() for prefix in PREFIXES):
            channel.heartbeat.activity = "fetching from the bucket"
        # TensorFlow's file layer would ask Google's metadata address. This reaches only compiled
        # code: our own client has to ask there, also in a replica that starts over.
        os.putenv("NO_GCE_CHECK", "true")
        local = request.model_copy(deep=True)
        if isinstance(local, Generate):
            self._for_datagen(local)
        if isinstance(local, Describe | Generate | ModelRequest):
            local.recipe = self._staged(local.recipe)
        if isinstance(local, ModelRequest):
            self._for_model(local)
        for name, field in type(local).model_fields.items():
            marks = (*field.metadata, *parts_of(field.annotation))
            if staging := next((mark for mark in marks if isinstance(mark, Staging)), None):
                setattr(local, name, self._stage_field(getattr(local, name), staging))
        channel.heartbeat.activity = STARTING
        return local

    def send_out(self, result: BaseModel, channel: Channel) -> None:
        for target, source in self._outputs.items():
            channel.heartbeat.activity = "uploading"
            # A link to the user's file is left out, unless the data set cannot do without it.
            needed = result.vocabulary if isinstance(result, DatasetStatistics) else {}
            files = {file for file in files_under(source) if not file.is_symlink()}
            copy_tree(source, target, [*files | {source / name for name in needed}])
        if self._downloads and isinstance(result, DatasetStatistics):
            local = cached_path(self._downloads)
            there = set(map(cached_path, files_under(self._downloads)))
            copy_tree(local, self._downloads, [f for f in files_under(local) if f not in there])

    def _staged(self, recipe: Recipe) -> Recipe:
        places = {name: cached_path(getattr(recipe, name)) for name in ("data_dir", "tmp_dir")}
        usr_dir = recipe.usr_dir and stage_directory(recipe.usr_dir)
        return recipe.model_copy(update={"usr_dir": usr_dir, **places})

    def _for_datagen(self, request: Generate) -> None:
        recipe = request.recipe
        data = stage_directory(recipe.data_dir, request.entries)
        if request.statistics_only:
            request.directory = data
            return
        # The readers fetch a user's own files, one at a time.
        if isinstance(recipe.tmp_dir, BucketPath) and not recipe.own_data:
            self._downloads = recipe.tmp_dir
            stage_directory(recipe.tmp_dir)
        request.encoder = request.encoder and stage_directory(request.encoder, ENCODER_FILES)
        if request.assists:
            directory = request.directory = self._stack.enter_context(scratch_directory())
        else:
            directory = request.directory = self._empty(request.directory)
        for entry in {entry for pattern in request.entries for entry in data.glob(pattern)}:
            # Relative, and just as valid once the directory has moved under `versions`.
            (directory / entry.name).symlink_to(os.path.relpath(entry, directory))

    def _for_model(self, request: ModelRequest) -> None:
        if isinstance(request, Train) and isinstance(request.shards, BucketPath):
            request.files = [name for name in request.files if name != request.training_shards]
            request.unfetched = request.shards if request.training_shards else None
        request.shards = stage_directory(request.shards, request.files)
        request.mirror = self._stack.enter_context(mirrored(request.output_dir))
        if (origin := request.recipe.flags.get("warm_start_from", "")).startswith(PREFIXES):
            prefix = self._checkpoint(_warm_start_prefix(locate(origin)))
            flags = request.recipe.flags | {"warm_start_from": str(prefix)}
            request.recipe = request.recipe.model_copy(update={"flags": flags})

    def _stage_field(self, value: Location | list[Location] | None, staging: Staging) -> object:
        """Return the value of a request's field, with local paths."""
        if isinstance(value, list):
            return [self._stage_path(path, staging) for path in value]
        return None if value is None else self._stage_path(value, staging)

    def _stage_path(self, path: Location, staging: Staging) -> Path:
        match staging:
            case Staging.INPUT_FILE:
                return stage_file(path)
            case Staging.INPUT_DIRECTORY:
                return stage_directory(path)
            case Staging.CHECKPOINT:
                return self._checkpoint(path)
            case Staging.PARENT_METADATA:
                return stage_directory(path, ParentDir.BUT_FOR_BULK)
            case Staging.STAGED_OUTPUT:
                return self._uncached_copy(path.parent) / path.name
            case Staging.OUTPUT_DIRECTORY:
                return self._empty(path)
            case Staging.OUTPUT_FILE:
                return self._empty(path.parent) / path.name

    def _uncached_copy(self, directory: Location) -> Path:
        if isinstance(directory, Path):
            return directory
        if directory not in self._local_directories:
            local = self._stack.enter_context(scratch_directory())
            copy_tree(directory, local)
            self._local_directories[directory] = local
        return self._local_directories[directory]

    def _checkpoint(self, prefix: Location) -> Path:
        return self._stack.enter_context(CheckpointFiles.at(prefix).on_this_disk())

    def _empty(self, directory: Location) -> Path:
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
    with ExitStack() as stack:
        yield StagedFiles(stack)


def _warm_start_prefix(origin: Location) -> Location:
    """`warm_start_from` names a directory of checkpoints, or one of them."""
    named = [found for found in list_checkpoints(origin.parent) if found.prefix == origin]
    if not (candidates := named or list_checkpoints(origin)):
        raise InputError(f"There is no checkpoint at {origin}.", "Correct warm_start_from.")
    return candidates[-1].prefix
