"""Keeps a trained run on its vocabulary.

The first release kept text without spaces in whole runs, and took its subwords from all of a large
corpus. So the same files may have a data set of either kind, and only one fits a checkpoint.
"""

import re

from t2tflow._metrics.scripts import UNSPACED
from t2tflow._records.data_dir import DatasetRecord
from t2tflow._records.run_dir import Settings
from t2tflow._run.run import OpenRun

_WHOLE_RUN = re.compile(f"[{UNSPACED}]{{7,}}_")
# A large corpus may have a few long words that are frequent.
_FEWEST_RUNS = 10


def _trained_with(run: OpenRun) -> Settings | None:
    found = run.plan.found
    return (
        found.settings
        if found.has_trained and run.recipe.own_data and not run.recipe.parent
        else None
    )


def _is_of_later_kind(dataset: DatasetRecord) -> bool:
    return dataset.statistics.splits_runs or dataset.statistics.sampled


def _has_later_kind(run: OpenRun, settings: Settings) -> bool:
    """By the data set on record, which may be gone."""
    datasets = run.plan.data.datasets(run.description.base_problem)
    return any(_is_of_later_kind(d) for d in datasets if d.id == settings.dataset)


def in_order(run: OpenRun, datasets: list[DatasetRecord]) -> list[DatasetRecord]:
    """Those that `run` may take, the most fitting first."""
    if (settings := _trained_with(run)) is None:
        return sorted(datasets, key=lambda dataset: not _is_of_later_kind(dataset))
    own = [d for d in datasets if d.statistics.train_digest == settings.train_digest]
    if own == datasets:
        return own
    # One of the same kind shows that the data has changed. One of the other kind shows nothing.
    kind = _has_later_kind(run, settings)
    return own + [d for d in datasets if d not in own and _is_of_later_kind(d) == kind]


def digest_to_keep(run: OpenRun) -> str | None:
    settings = _trained_with(run)
    return settings.train_digest if settings and not _has_later_kind(run, settings) else None


def warn_of_whole_runs(run: OpenRun, dataset: DatasetRecord) -> None:
    is_built_here = run.recipe.own_data and not run.recipe.parent
    if not is_built_here or dataset.statistics.splits_runs or "train" not in run.plan.stages:
        return
    for name in (name for name in dataset.statistics.vocabulary if name.endswith(".subwords")):
        file = run.plan.data.shards_of(dataset) / name
        if len(runs := _WHOLE_RUN.findall(file.read_bytes().decode())) >= _FEWEST_RUNS:
            run.say(
                f"An earlier t2tflow made {file} with whole clauses like {runs[-1][:-1][:40]!r}, "
                "from which a model learns little. For a better one, give a new --data-dir and "
                "--output-dir.",
                warning=True,
            )
