"""The steps of datagen that T2T problems and user data have in common."""

from pathlib import Path
from typing import Any

from tensor2tensor.utils import trainer_lib

from t2tflow._config.requests import Generate
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.parent.vocabulary import copy_parent_vocabulary, fragmentation_warnings

# Datagen does not use the run's seed. Runs share datasets, so a problem that generates random
# examples must generate the same ones for every run.
_DATA_SEED = 429459


def set_data_seed(offset: int = 0) -> None:
    """Seed the random number generators with datagen's fixed seed plus `offset`."""
    trainer_lib.set_random_seed(_DATA_SEED + offset)


def inherit_vocabulary(problem: Any, directory: Path, request: Generate) -> None:
    """Copy the parent's vocabulary into `directory`, if the run has a parent."""
    if request.parent_dir:
        copy_parent_vocabulary(ParentDir(request.parent_dir), problem, directory)


def add_fragmentation_warnings(
    statistics: DatasetStatistics, problem: Any, directory: Path, request: Generate
) -> None:
    """Add warnings to `statistics` if a parent's vocabulary splits the new text too finely."""
    if request.parent_dir:
        parent = ParentDir(request.parent_dir)
        statistics.profile.warnings += fragmentation_warnings(parent, problem, directory)
