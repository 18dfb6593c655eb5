"""Finds the test examples that a model, or one of its ancestors, was trained on."""

import shutil

import numpy as np

from t2tflow._backends.local.one_off import run_request
from t2tflow._config.gate import SEEN_FILE
from t2tflow._config.requests import BuildTestSet
from t2tflow._config.text import Normalization
from t2tflow._data.examples import hash_rows, trained_on_mask
from t2tflow._evaluation.score_files import TestSet
from t2tflow._records.data_dir import DataDir
from t2tflow._records.evidence import find_evidence
from t2tflow._records.exports import find_export
from t2tflow._records.parent import ParentDir
from t2tflow._records.resolver import find_origin_run
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import ServingDir, model_id
from t2tflow._storage import Location, as_local_path
from t2tflow._storage.digests import value_digest
from t2tflow._storage.scratch import cache_subdirectory, scratch_directory
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

_HASHING_TIMEOUT_SECONDS = 3600


class TrainingOverlap:
    """The hashes of an export's training examples, for finding those examples in a test set.

    Creating one raises InputError if the training data is not available.
    """

    def __init__(self, export: Location) -> None:
        manifest = find_export(export)[1]
        assert manifest.interface
        # A pretrained tokenizer normalizes the text itself, and its hashes are of lowercased text.
        has_tokenizer = any(spec.kind == "pretrained" for spec in manifest.encoders.values())
        self._normalization: Normalization = (
            "lower" if has_tokenizer else manifest.interface.spelling
        )
        self._seen = training_hashes(export)

    def trained_on(self, test: TestSet) -> np.ndarray:
        """Return a mask of the examples of `test` that the model or an ancestor was trained on."""
        return trained_on_mask(hash_rows(test.examples(self._normalization)), self._seen)


def training_hashes(export: Location) -> np.ndarray:
    """Return the sorted hashes of the examples that `export` and its ancestors were trained on."""
    hashes = [np.load(stage_file(file)) for file in _training_hash_files(export)]
    return np.sort(np.concatenate(hashes))


def _training_hash_files(export: Location) -> list[Location]:
    """Return the files with the hashes of what `export` and its ancestors were trained on."""
    if stored_at_promotion := find_evidence(ServingDir(export.parent), model_id(export)).seen:
        return [stored_at_promotion]
    if (origin := find_origin_run(export)) is None:
        raise InputError("The run that it was exported from cannot be found.")

    run, settings = origin
    files = [_hash_training_data(run, settings)]
    ancestor_hashes = ParentDir(run.parent).seen
    if ancestor_hashes.is_file():
        files.append(ancestor_hashes)
    return files


def _hash_training_data(run: RunDir, settings: Settings) -> Location:
    """Return a file with the hashes of the run's training examples, computing it if necessary.

    The file is kept in this machine's cache, since scoring must not change a run's directory.
    """
    recipe, description = settings.recipe, settings.description
    file = (
        cache_subdirectory("seen") / f"{value_digest(settings.train_digest, recipe.problem)}.v2.npy"
    )
    if file.is_file():
        return file

    data = DataDir(recipe.data_dir)
    for dataset in data.datasets(description.base_problem):
        if dataset.statistics.train_digest != settings.train_digest:
            continue
        with scratch_directory() as scratch:
            request = BuildTestSet(
                recipe=recipe,
                shards=data.shards_dir(dataset),
                files=data.file_patterns(dataset, description, training=True),
                output_dir=scratch,
                test_set=scratch / "test-set",
            )
            run_request(request, _HASHING_TIMEOUT_SECONDS)
            shutil.move(as_local_path(request.test_set / SEEN_FILE), file)
        return file
    raise InputError(f"The dataset of {run.path} is no longer in {data.path}.")
