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

from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._spec.events import STARTING
from t2tflow._spec.pretrained import ENCODER_FILES
from t2tflow._spec.recipe import Recipe
from t2tflow._spec.requests import (
    Average,
    BuildTestSet,
    CheckParent,
    CompareWithParent,
    Describe,
    DescribeRange,
    Evaluate,
    Generate,
    ListNames,
    ModelRequest,
    ReadParent,
    Request,
    ScoreExport,
    Train,
    Verify,
    WriteExport,
)
from t2tflow._spec.statistics import DatasetStatistics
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

    def stage_in(self, request: Request, channel: Channel) -> Request:
        if any(f'"{prefix}' in request.model_dump_json() for prefix in PREFIXES):
            channel.heartbeat.activity = "fetching from the bucket"
        # TensorFlow's file layer would ask Google's metadata address. This reaches only compiled
        # code: our own client has to ask there, also in a replica that starts over.
        os.putenv("NO_GCE_CHECK", "true")
        local = request.model_copy(deep=True)
        if isinstance(local, Generate):
            self._for_datagen(local)
        if isinstance(local, Describe | CheckParent | Generate | ModelRequest):
            local.recipe = self._staged(local.recipe)
        if isinstance(local, ModelRequest):
            self._for_model(local)
        self._for_the_rest(local)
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
        if isinstance(request, Evaluate | WriteExport | CompareWithParent):
            request.checkpoint = self._checkpoint(request.checkpoint)

    def _for_the_rest(self, request: Request) -> None:
        match request:
            case Evaluate():
                request.answers = self._empty(request.answers.parent) / request.answers.name
            case WriteExport():
                directory = self._empty(request.probes.parent)
                request.export_dir = directory / request.export_dir.name
                request.probes = directory / request.probes.name
            case Verify(probes=BucketPath()):
                directory = self._stack.enter_context(scratch_directory())
                copy_tree(request.probes.parent, directory)
                request.export_dir = directory / request.export_dir.name
                request.probes = directory / request.probes.name
            case Average():
                request.checkpoints = [self._checkpoint(part) for part in request.checkpoints]
                request.target = self._empty(request.target.parent) / request.target.name
            case BuildTestSet():
                request.test_set = self._empty(request.test_set)
                request.seen_by_served = request.seen_by_served and stage_file(
                    request.seen_by_served
                )
                request.earlier_test = request.earlier_test and stage_file(request.earlier_test)
                request.seen_by_ancestors = request.seen_by_ancestors and stage_file(
                    request.seen_by_ancestors
                )
            case ReadParent():
                request.directory = self._empty(request.directory)
            case Generate() | CheckParent() if request.parent_dir:
                request.parent_dir = stage_directory(request.parent_dir, ParentDir.BUT_FOR_BULK)
            case CompareWithParent():
                request.parent_dir = stage_directory(request.parent_dir)
            case ScoreExport():
                request.export_dir = stage_directory(request.export_dir)
                request.test_set = stage_directory(request.test_set)
            case ListNames() | DescribeRange():
                request.usr_dir = request.usr_dir and stage_directory(request.usr_dir)

    def _checkpoint(self, prefix: Location) -> Path:
        return self._stack.enter_context(CheckpointFiles.at(prefix).on_this_disk())

    def _empty(self, directory: Location) -> Path:
        remove_scratch(directory)
        if isinstance(directory, Path):
            directory.mkdir(parents=True)
            return directory
        self._outputs[directory] = self._stack.enter_context(scratch_directory())
        return self._outputs[directory]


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
