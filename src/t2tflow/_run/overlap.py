"""Which test examples a model, or one of its ancestors, was trained on."""

import shutil

import numpy as np

from t2tflow._backends.local.one_off import ask_once
from t2tflow._config.gate import SEEN_FILE
from t2tflow._config.requests import BuildTestSet
from t2tflow._config.text import Normalization
from t2tflow._data.examples import SeenExamples
from t2tflow._evaluation.score_files import TestSet
from t2tflow._records.data_dir import DataDir
from t2tflow._records.evidence import find_evidence
from t2tflow._records.exports import find_export
from t2tflow._records.parent import ParentDir
from t2tflow._records.resolver import origin_of
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import ServingDir, model_of
from t2tflow._storage import Location, on_disk
from t2tflow._storage.digests import value_digest
from t2tflow._storage.scratch import cache_folder, scratch_directory
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

_HASHING_SECONDS = 3600


class Overlap:
    """Raises if the training data is not at hand."""

    def __init__(self, export: Location) -> None:
        manifest = find_export(export)[1]
        assert manifest.interface
        # A publisher's tokenizer normalizes the text itself, and its hashes are of lower case.
        has_tokenizer = any(spec.kind == "pretrained" for spec in manifest.encoders.values())
        self._spelling: Normalization = "lower" if has_tokenizer else manifest.interface.spelling
        hashes = [np.load(stage_file(file)) for file in _files(export)]
        self._seen = SeenExamples(np.unique(np.concatenate(hashes)))

    def count_in(self, test: TestSet) -> int:
        return sum(example in self._seen for example in test.examples(self._spelling))


def _files(export: Location) -> list[Location]:
    if promoted_with := find_evidence(ServingDir(export.parent), model_of(export)).seen:
        return [promoted_with]
    if (origin := origin_of(export)) is None:
        raise InputError("It lies apart from its run.")
    of_ancestors = ParentDir(origin[0].parent).seen
    return [_hashed(*origin), *[of_ancestors] * of_ancestors.is_file()]


def _hashed(run: RunDir, settings: Settings) -> Location:
    """In the cache, since scoring changes no run."""
    recipe, description = settings.recipe, settings.description
    file = cache_folder("seen") / f"{value_digest(settings.train_digest, recipe.problem)}.v2.npy"
    if file.is_file():
        return file
    data = DataDir(recipe.data_dir)
    for dataset in data.datasets(description.base_problem):
        if dataset.statistics.train_digest != settings.train_digest:
            continue
        with scratch_directory() as scratch:
            request = BuildTestSet(
                recipe=recipe,
                shards=data.shards_of(dataset),
                files=data.files_of(dataset, description, training=True),
                output_dir=scratch,
                test_set=scratch / "test-set",
            )
            ask_once(request, _HASHING_SECONDS)
            file.parent.mkdir(exist_ok=True)
            shutil.move(on_disk(request.test_set / SEEN_FILE), file)
        return file
    raise InputError(f"The data set of {run.path} is no longer in {data.path}.")
