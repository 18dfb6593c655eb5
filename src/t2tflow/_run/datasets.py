"""A run's data set: found on disk, adopted from plain T2T, or generated."""

import glob
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import get_args

from t2tflow._backends.kubernetes.pod_protocol import build_id
from t2tflow._config.params.t2t_flags import PASSED_ON
from t2tflow._config.recipe import VocabularyRule
from t2tflow._config.requests import BYTES_PER_SHARD, PREPARED, VOCABULARY_BYTES, Generate
from t2tflow._config.statistics import DatasetStatistics, Sources
from t2tflow._records import lock
from t2tflow._records.data_dir import DatasetRecord, piece_files
from t2tflow._records.sources import first_change, first_gone, own_sources, variable_digest
from t2tflow._reports.data_summary import concerns
from t2tflow._run.execution import execute
from t2tflow._run.jobs import datagen_job, single_job
from t2tflow._run.parent import encoder_for_job, parent_dir
from t2tflow._run.planning.defaults import batches_in
from t2tflow._run.planning.user_data import check_recorded_files
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, name_under
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow._storage.removal import remove, using_scratch
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Dataset

_LOCK_SECONDS = 24 * 3600
_OF_EVALUATION = {"eval_data", "eval_targets", "still_holds_out"}


def find_or_generate(run: OpenRun) -> bool:
    """Whether the data set had to be generated."""
    dataset, is_new = _current(run), False
    if dataset is None:
        check_recorded_files(run.recipe.own_data, run.params)
        with _data_lock(run) as confirm_lock:
            # The run that held the lock may have made just this data.
            dataset = _current(run) or _adopt(run)
            if dataset is None:
                with using_scratch(run.plan.data.staging):
                    dataset, is_new = _generate(run, confirm_lock), True
    _use(run, dataset)
    return is_new


def use_given(run: OpenRun, given: Dataset) -> None:
    """Another run may have made it. It stands even if its files have changed since."""
    if run.dataset and run.dataset.id == given.id:
        return
    settings, problem = run.plan.found.settings, run.description.base_problem
    for dataset in run.plan.data.datasets(problem):
        is_trained_on = settings and settings.train_digest == dataset.statistics.train_digest
        fits = dataset.definition in (_definition(run), None) or is_trained_on
        if dataset.id == given.id and fits:
            run.take_data(dataset)
            return
        if dataset.id == given.id and dataset.definition in _definitions_by_any_rule(run):
            # The files are the same, but the two runs build their vocabularies differently.
            find_or_generate(run)
            return
    raise InputError(
        f"The data set in {given.path} is gone, or is not that of the run in {run.directory.path}.",
        "Runs that share a data set need the same data_dir, and the same problem or data options.",
    )


def use_existing(run: OpenRun, *, for_training: bool = False, for_scores: bool = False) -> None:
    """For a task that was given no data set. It generates only for new evaluation files."""
    if run.dataset:
        return
    dataset, recorded = _current(run), None if for_training else _trained_on(run)
    if dataset is None and _has_new_evaluation_files(run) and not _changed_training_file(run):
        _take_up_evaluation_files(run)
        return
    if recorded and not _continues(recorded, dataset):
        if for_scores and (change := _first_change(run, recorded)):
            run.say(
                f"{change} has changed. These scores are for the data as it was; "
                "`t2tflow run` takes up new evaluation data.",
                warning=True,
            )
        dataset = recorded
    if dataset is None and run.plan.data.foreign_shards(run.description):
        with _data_lock(run):
            dataset = _adopt(run)
    if dataset is None and _has_new_evaluation_files(run):
        raise InputError(
            f"{_changed_training_file(run)} has changed since the run was trained, and shards "
            "for --eval-data are made along with the training data's.",
            "Restore that file, or leave --eval-data out.",
        )
    if dataset is None:
        raise InputError(
            _why_no_data(run),
            "Run `t2tflow datagen` with the same options first, or use `t2tflow run`.",
        )
    _use(run, dataset)


def check_examples(run: OpenRun, *splits: str) -> None:
    for split in splits:
        if not run.statistics.examples[split]:
            raise InputError(
                f"There are no {split} examples in {run.result.data_dir}.",
                "Have the problem generate that split, or run only the stages that do without it.",
            )


def _has_new_evaluation_files(run: OpenRun) -> bool:
    """Whether they are all that this invocation changes in the data of a trained run."""
    found, own = run.plan.found, run.recipe.own_data
    before = found.settings.recipe.own_data if found.settings and found.has_trained else None
    if not (own and before and (run.params.eval_data or run.params.eval_targets)):
        return False
    return own.model_dump(exclude=_OF_EVALUATION) == before.model_dump(exclude=_OF_EVALUATION)


def _changed_training_file(run: OpenRun) -> str | None:
    own, dataset = run.recipe.own_data, _on_record(run)
    if not (own and dataset):
        return None
    names, all_sources = (
        set(map(str, own.train_data + own.train_targets)),
        dataset.statistics.sources,
    )
    sources = Sources(
        files={k: v for k, v in all_sources.files.items() if k in names},
        inventories={k: v for k, v in all_sources.inventories.items() if k in names},
    )
    return first_change(sources, run.recipe, {})


def _take_up_evaluation_files(run: OpenRun) -> None:
    with run.stage("datagen") as stage:
        if find_or_generate(run):
            stage.status = "ran"
        assert run.result.data
        for text in run.statistics.profile.warnings + concerns(run.result.data):
            run.say(text, warning=True)


def _continues(recorded: DatasetRecord, current: DatasetRecord | None) -> bool:
    return (
        current is not None and current.statistics.train_digest == recorded.statistics.train_digest
    )


def _why_no_data(run: OpenRun) -> str:
    if change := _change(run):
        return f"The data in {run.plan.data.path} is out of date: {change} has changed."
    if run.plan.data.datasets(run.description.base_problem):
        return f"The data in {run.plan.data.path} was generated from other files, options or code."
    return f"There is no data for this problem in {run.plan.data.path}, or it is incomplete."


def _use(run: OpenRun, dataset: DatasetRecord) -> None:
    if run.params.tmp_dir and (gone := first_gone(dataset.statistics.sources, run.recipe)):
        run.say(f"{gone} is gone. Using the data that was generated from it.", warning=True)
    run.take_data(dataset)
    if run.plan.recipe.fits_steps_to_data:
        _say_length(run, dataset.statistics)


def _say_length(run: OpenRun, statistics: DatasetStatistics) -> None:
    steps, batches = run.recipe.train_steps, batches_in(run.recipe, run.description, statistics)
    params = run.params
    together = params.num_masters + params.num_workers if params.sync or params.all_reduce else 1
    if batches <= steps * run.recipe.accumulate * together:
        run.say(f"{steps:,} steps suit this data. --train-steps changes that.")
        return
    text = f"The default is {steps:,} steps, and this data makes about {batches:,} batches."
    run.say(f"{text} To learn from all of it, give more --train-steps.", warning=True)


def _definition(run: OpenRun, rule: VocabularyRule | None = None) -> str:
    """Return a digest of the options and code that make the run's data set."""
    recipe, description = run.recipe, run.description
    digest = value_digest(
        description.base_problem,
        # Without defaults, so that a new option leaves existing data sets current.
        recipe.own_data and recipe.own_data.model_dump(exclude_defaults=True),
        code_digest(recipe.usr_dir) if description.problem_is_users else "",
        {name: value for name, value in recipe.flags.items() if name not in PASSED_ON},
        *([recipe.parent.vocabulary] if recipe.parent else []),
    )
    rule = rule or recipe.vocabulary_rule
    # Stored definitions depend on this formula, which `migrations._dataset_to_3` repeats.
    if not recipe.builds_vocabulary or rule == "whole_text":
        return digest
    return value_digest(digest, rule)


def _candidates(run: OpenRun) -> list[DatasetRecord]:
    """Return the data sets that have the run's definition, with those that it trained on first."""
    found, definitions = run.plan.found, (_definition(run), None)
    trained_on = found.settings.train_digest if found.settings and found.has_trained else None
    by_any_rule = _definitions_by_any_rule(run)
    own, others = [], []
    for dataset in run.plan.data.datasets(run.description.base_problem):
        if dataset.statistics.train_digest == trained_on:
            # Its vocabulary is the run's, whichever rule built it.
            if dataset.definition in (*by_any_rule, None):
                own.append(dataset)
        elif dataset.definition in definitions:
            others.append(dataset)
    return own + others


def _definitions_by_any_rule(run: OpenRun) -> list[str]:
    return [_definition(run, rule) for rule in get_args(VocabularyRule)]


def _first_change(run: OpenRun, dataset: DatasetRecord) -> str | None:
    return first_change(dataset.statistics.sources, run.recipe, run.plan.backend.environment)


def _current(run: OpenRun) -> DatasetRecord | None:
    """Return the best data set for the run whose sources are unchanged."""
    current = (d for d in _candidates(run) if not d.is_outdated and not _first_change(run, d))
    return next(current, None)


def _change(run: OpenRun) -> str | None:
    changes = (_first_change(run, dataset) for dataset in _candidates(run))
    return next(changes, None)


def _trained_on(run: OpenRun) -> DatasetRecord | None:
    """The data set on record. A checkpoint can be scored and exported after its sources change."""
    settings = run.plan.found.settings
    if not settings or settings.recipe.own_data != run.recipe.own_data:
        return None
    return _on_record(run)


def _on_record(run: OpenRun) -> DatasetRecord | None:
    settings = run.plan.found.settings
    datasets = run.plan.data.datasets(run.description.base_problem)
    return next((d for d in datasets if settings and d.id == settings.dataset), None)


def _data_lock(run: OpenRun) -> AbstractContextManager[Callable[[], None]]:
    said = set()

    def meanwhile(holder: str) -> None:
        waiting = f"waiting for {holder}, which is generating data in {run.plan.data.path}"
        if reason := run.stopping.reason(waiting):
            raise reason
        if holder not in said:
            said.add(holder)
            run.say(f"datagen: {waiting}")

    return lock.await_turn(run.plan.data.lock, _LOCK_SECONDS, meanwhile)


def _offered(run: OpenRun) -> list[str]:
    return [glob.escape(name) for name in run.plan.data.offered_entries(run.description)]


def _run_datagen(run: OpenRun, request: Generate) -> DatasetStatistics:
    return execute(run, single_job("datagen", request, run.recipe.speed), DatasetStatistics)


def _adopt(run: OpenRun) -> DatasetRecord | None:
    if run.recipe.own_data or not run.plan.data.foreign_shards(run.description):
        return None
    shards = run.description.shard_patterns.values()
    request = Generate(
        recipe=run.upload.for_job(run.recipe),
        directory=run.plan.data.path,
        statistics_only=True,
        entries=[*_offered(run), *shards],
    )
    dataset = run.plan.data.adopt(run.description, _run_datagen(run, request))
    run.say(
        f"Using the shards that were already in {run.plan.data.path}. What they were made from is "
        "unknown: if that has changed, give an empty --data-dir.",
        warning=True,
    )
    return dataset


def _generate(run: OpenRun, confirm_lock: Callable[[], None]) -> DatasetRecord:
    if change := _change(run):
        run.say(f"datagen: {change} has changed")
    run.plan.data.remove_unfinished()
    before = own_sources(run.recipe.own_data) if run.recipe.own_data else None
    request = Generate(
        recipe=run.upload.for_job(run.recipe, with_data=True),
        directory=run.plan.data.staging,
        entries=[] if run.recipe.own_data else _offered(run),
        parent_dir=parent_dir(run, run.recipe.parent) if run.recipe.parent else None,
        corpora=run.upload.corpora(run.recipe),
        encoder=encoder_for_job(run),
        pieces=(pieces := _place_of_pieces(run, before)),
        piece_bytes=BYTES_PER_SHARD,
        vocabulary_bytes=VOCABULARY_BYTES,
    )
    remove(pieces, [pieces / PREPARED])
    statistics = execute(run, datagen_job(run.params, request), DatasetStatistics)
    if before and (change := first_change(before, run.recipe, {})):
        remove(pieces.parent, piece_files(pieces))
        raise RunFailedError(f"{change} changed while it was read.", "Run the command again.")
    sources = statistics.sources = before or statistics.sources
    # Changes are looked for from here, so the variables are noted as this machine sees them.
    sources.environment = {
        v: variable_digest(v, run.plan.backend.environment) for v in sources.environment
    }
    confirm_lock()
    problem = run.description.base_problem
    dataset = run.plan.data.publish_staging(problem, _definition(run), statistics)
    remove(pieces.parent, piece_files(pieces))
    if run.description.problem_is_users:
        _keep_neighbours(run, dataset)
    return dataset


def _place_of_pieces(run: OpenRun, sources: Sources | None) -> Location:
    """Another for other files or options. A problem's pieces each note what they have read."""
    state = sources and ({k: v.sha256 for k, v in sources.files.items()}, sources.inventories)
    return run.plan.data.pieces / value_digest(_definition(run), state, build_id())[:16]


def _keep_neighbours(run: OpenRun, dataset: DatasetRecord) -> None:
    """A problem that reads `../vocab` does so in every stage, and later data sets lie deeper."""
    top, shards = run.plan.data.path, run.plan.data.shards_of(dataset)
    if not (isinstance(top, Path) and isinstance(shards, Path)) or shards == top:
        return
    for file in map(Path, dataset.statistics.sources.files):
        if (name := name_under(file, top.parent)) and name_under(file, top) is None:
            neighbour = top.parent / name.partition("/")[0]
            with suppress(OSError):
                link = shards.parent / neighbour.name
                link.symlink_to(os.path.relpath(neighbour.resolve(), shards.parent.resolve()))
