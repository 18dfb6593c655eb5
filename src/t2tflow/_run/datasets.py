"""Gets a run its dataset: finds a stored one, adopts shards from plain T2T, or generates one.

A dataset's *definition* is a digest of the options and code that produce it. Its *sources* are the
files and environment variables that datagen read. A stored dataset is reused if it has the run's
definition and its sources are unchanged. A dataset adopted from plain T2T has no definition.
"""

import glob
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import get_args

from t2tflow._backends.kubernetes.pod_protocol import build_id
from t2tflow._config.no_code_tasks.base import DATASET_VARIANTS
from t2tflow._config.params.t2t_flags import PASS_THROUGH_FLAGS
from t2tflow._config.recipe import SplitRule, VocabularyRule
from t2tflow._config.requests import BYTES_PER_SHARD, PREPARED, VOCABULARY_BYTES, Generate
from t2tflow._config.statistics import DatasetStatistics, Sources
from t2tflow._records import lock
from t2tflow._records.data_dir import DatasetRecord, work_unit_files
from t2tflow._records.sources import (
    find_changed_source,
    find_missing_source,
    user_data_sources,
    variable_digest,
)
from t2tflow._reports.data_summary import dataset_warnings
from t2tflow._run.execution import execute_job
from t2tflow._run.jobs import datagen_job, single_replica_job
from t2tflow._run.parent import locate_parent_dir, prepare_pretrained_encoder
from t2tflow._run.planning.defaults import steps_per_epoch
from t2tflow._run.planning.user_data import check_stored_files_exist
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, relative_name
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow._storage.removal import remove_files, removing_scratch_afterwards
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Dataset

# How long a run waits for another run that is generating data in the same directory.
_DATA_LOCK_WAIT_SECONDS = 24 * 3600
# The fields of a recipe's user data that concern only the evaluation files.
_EVALUATION_FIELDS = {"eval_data", "eval_targets", "still_holds_out"}


def find_or_generate_dataset(run: OpenRun) -> bool:
    """Give the run an up-to-date dataset, and return True if that had to be generated."""
    dataset = _find_up_to_date_dataset(run)
    was_generated = False
    if dataset is None:
        check_stored_files_exist(run.recipe.own_data, run.params)
        with _lock_data_dir(run) as confirm_lock:
            # The run that held the lock before may have generated this very dataset.
            dataset = _find_up_to_date_dataset(run) or _adopt_plain_t2t_shards(run)
            if dataset is None:
                with removing_scratch_afterwards(run.plan.data.staging):
                    dataset = _generate_dataset(run, confirm_lock)
                    was_generated = True
    _use_dataset(run, dataset)
    return was_generated


def use_given_dataset(run: OpenRun, given: Dataset) -> None:
    """Give the run the dataset that a datagen task returned, possibly for another run.

    The dataset is used even if its source files have changed since. This raises InputError if it
    is gone, or does not match the run's data options.
    """
    if run.dataset and run.dataset.id == given.id:
        return
    settings = run.plan.existing.settings
    for dataset in run.plan.data.datasets(run.description.base_problem):
        if dataset.id != given.id:
            continue
        was_trained_on = settings and settings.train_digest == dataset.statistics.train_digest
        if dataset.definition in (_definition_digest(run), None) or was_trained_on:
            run.set_dataset(dataset)
            return
        if dataset.definition in _definitions_under_any_defaults(run):
            # The files are the same, but the two runs encode them differently.
            find_or_generate_dataset(run)
            return
    raise InputError(
        f"The dataset in {given.path} is gone, or is not that of the run in {run.directory.path}.",
        "Runs that share a dataset need the same data_dir, and the same problem or data options.",
    )


def use_existing_dataset(
    run: OpenRun, *, for_training: bool = False, for_evaluation: bool = False
) -> None:
    """Find a stored dataset for a task that was not given one, or raise InputError.

    Data is generated only if a trained run has been given new evaluation files. Unless the dataset
    is `for_training`, the one that the run was trained on will do even if its sources have
    changed. With `for_evaluation`, the user is warned of such a change.
    """
    if run.dataset:
        return
    dataset = _find_up_to_date_dataset(run)
    stored = None if for_training else _stored_dataset_if_same_options(run)
    if dataset is None and _has_new_evaluation_files(run) and not _changed_training_file(run):
        _generate_for_new_evaluation_files(run)
        return

    if stored and not _has_same_training_data(stored, dataset):
        if for_evaluation and (change := _first_changed_source(run, stored)):
            run.log(
                f"{change} has changed. These scores are for the data as it was; "
                "`t2tflow run` picks up new evaluation data.",
                warning=True,
            )
        dataset = stored
    if dataset is None and run.plan.data.foreign_shards(run.description):
        with _lock_data_dir(run):
            dataset = _adopt_plain_t2t_shards(run)

    if dataset is None and _has_new_evaluation_files(run):
        raise InputError(
            f"{_changed_training_file(run)} has changed since the run was trained, and shards "
            "for --eval-data are made along with the training data's.",
            "Restore that file, or leave --eval-data out.",
        )
    if dataset is None:
        raise InputError(
            _explain_missing_dataset(run),
            "Run `t2tflow datagen` with the same options first, or use `t2tflow run`.",
        )
    _use_dataset(run, dataset)


def check_splits_have_examples(run: OpenRun, *splits: str) -> None:
    """Raise InputError if one of `splits` of the run's dataset is empty."""
    for split in splits:
        if not run.statistics.examples[split]:
            raise InputError(
                f"There are no {split} examples in {run.result.data_dir}.",
                "Have the problem generate that split, or run only the stages that do without it.",
            )


def _has_new_evaluation_files(run: OpenRun) -> bool:
    """Return True if a trained run is given evaluation files, and no other data option changes."""
    existing = run.plan.existing
    if not (existing.settings and existing.has_trained):
        return False
    current, stored = run.recipe.own_data, existing.settings.recipe.own_data
    if not (current and stored and (run.params.eval_data or run.params.eval_targets)):
        return False
    current_options = current.model_dump(exclude=_EVALUATION_FIELDS)
    return current_options == stored.model_dump(exclude=_EVALUATION_FIELDS)


def _changed_training_file(run: OpenRun) -> str | None:
    """Return a training file that has changed since the run's stored dataset was made, or None."""
    user_data, dataset = run.recipe.own_data, _stored_dataset(run)
    if not (user_data and dataset):
        return None
    paths = set(map(str, user_data.train_data + user_data.train_targets))
    sources = dataset.statistics.sources
    training_sources = Sources(
        files={path: stamp for path, stamp in sources.files.items() if path in paths},
        inventories={path: value for path, value in sources.inventories.items() if path in paths},
    )
    return find_changed_source(training_sources, run.recipe, {})


def _generate_for_new_evaluation_files(run: OpenRun) -> None:
    """Run the datagen stage from within a later task, and show its warnings about the data."""
    with run.stage("datagen") as stage:
        if find_or_generate_dataset(run):
            stage.status = "ran"
        assert run.result.data
        for text in run.statistics.profile.warnings + dataset_warnings(run.result.data):
            run.log(text, warning=True)


def _has_same_training_data(stored: DatasetRecord, current: DatasetRecord | None) -> bool:
    """Return True if `current` exists and has the training examples and vocabulary of `stored`."""
    return current is not None and current.statistics.train_digest == stored.statistics.train_digest


def _explain_missing_dataset(run: OpenRun) -> str:
    """Return a sentence on why the data directory holds no dataset that the run can use."""
    if change := _changed_source_of_best_candidate(run):
        return f"The data in {run.plan.data.path} is out of date: {change} has changed."
    if run.plan.data.datasets(run.description.base_problem):
        return f"The data in {run.plan.data.path} was generated from other files, options or code."
    return f"There is no data for this problem in {run.plan.data.path}, or it is incomplete."


def _use_dataset(run: OpenRun, dataset: DatasetRecord) -> None:
    """Set the run's dataset, and tell the user of missing sources and automatic training steps."""
    if run.params.tmp_dir and (
        missing := find_missing_source(dataset.statistics.sources, run.recipe)
    ):
        run.log(f"{missing} is gone. Using the data that was generated from it.", warning=True)
    run.set_dataset(dataset)
    if run.plan.recipe.fits_steps_to_data:
        _log_automatic_train_steps(run, dataset.statistics)


def _log_automatic_train_steps(run: OpenRun, statistics: DatasetStatistics) -> None:
    """Log the number of steps that was chosen, as a warning if they cover less than an epoch."""
    params, recipe = run.params, run.recipe
    if recipe.time_budget:
        run.log(f"The plan is up to {recipe.train_steps:,} steps, within {recipe.time_budget}.")
        return
    is_synchronous = params.sync or params.all_reduce
    trainers_per_step = params.num_masters + params.num_workers if is_synchronous else 1
    batches = recipe.train_steps * recipe.accumulate * trainers_per_step
    epochs = batches / (steps_per_epoch(run.fitted_description, statistics) or batches)
    text = f"The plan is {recipe.train_steps:,} steps"
    if recipe.replay_share:
        run.log(f"{text}. --train-steps or --time-budget changes that.")
    elif epochs < 1:
        run.log(
            f"{text}, which see about {epochs:.0%} of this data. To learn from all of it, give "
            "more --train-steps.",
            warning=True,
        )
    else:
        passes = "one pass" if round(epochs) == 1 else f"{epochs:,.0f} passes"
        run.log(
            f"{text}, about {passes} over the data. --train-steps or --time-budget changes that."
        )


def _definition_digest(
    run: OpenRun,
    rule: VocabularyRule | None = None,
    *,
    variant: str | None = None,
    split_rule: SplitRule | None = None,
) -> str:
    """Return a digest of the options and code that produce the run's dataset.

    `rule` replaces the recipe's vocabulary rule, `variant` its `dataset_variant`, and
    `split_rule` its split rule.
    """
    recipe, description = run.recipe, run.description
    inputs: list[object] = [
        description.base_problem,
        # Defaults are left out, so that adding an option does not invalidate existing datasets.
        recipe.own_data.model_dump(exclude_defaults=True) if recipe.own_data else None,
        code_digest(recipe.usr_dir) if description.problem_is_users else "",
        {name: value for name, value in recipe.flags.items() if name not in PASS_THROUGH_FLAGS},
    ]
    if recipe.parent:
        inputs.append(recipe.parent.vocabulary)
    if recipe.parent and recipe.own_data and recipe.own_data.replay:
        # The dataset then holds this parent's labels and examples.
        inputs += [recipe.parent.digest, recipe.parent.has_examples]
    if variant is None and recipe.task_defaults:
        variant = recipe.task_defaults.dataset_variant
    if variant:
        inputs.append(variant)
    split_rule = split_rule or recipe.split_rule
    has_text = recipe.task and recipe.task.takes != "picture"
    if has_text and split_rule != "exact":
        inputs.append(split_rule)
    digest = value_digest(*inputs)

    rule = rule or recipe.vocabulary_rule
    # Stored definitions depend on this formula, which `_records/migrations.py` repeats.
    if not recipe.builds_vocabulary or rule == "whole_text":
        return digest
    return value_digest(digest, rule)


def _definitions_under_any_defaults(run: OpenRun) -> list[str]:
    """Return the definitions that the run's dataset would have under any release's defaults."""
    return [
        _definition_digest(run, rule, variant=variant, split_rule=split_rule)
        for rule in get_args(VocabularyRule)
        for variant in DATASET_VARIANTS
        for split_rule in get_args(SplitRule)
    ]


def _candidate_datasets(run: OpenRun) -> list[DatasetRecord]:
    """Return the datasets that have the run's definition, with those that it trained on first."""
    existing = run.plan.existing
    train_digest = None
    if existing.settings and existing.has_trained:
        train_digest = existing.settings.train_digest
    definition = _definition_digest(run)
    definitions_for_any_rule = _definitions_under_any_defaults(run)

    trained_on, others = [], []
    for dataset in run.plan.data.datasets(run.description.base_problem):
        if dataset.statistics.train_digest == train_digest:
            # This dataset has the run's vocabulary, whichever rule built it.
            if dataset.definition in (*definitions_for_any_rule, None):
                trained_on.append(dataset)
        elif dataset.definition in (definition, None):
            others.append(dataset)
    return trained_on + others


def _first_changed_source(run: OpenRun, dataset: DatasetRecord) -> str | None:
    """Return the name of a source that has changed since `dataset` was generated, or None."""
    return find_changed_source(dataset.statistics.sources, run.recipe, run.plan.backend.environment)


def _find_up_to_date_dataset(run: OpenRun) -> DatasetRecord | None:
    """Return the best stored dataset for the run whose sources are unchanged, or None."""
    for dataset in _candidate_datasets(run):
        if not dataset.is_outdated and not _first_changed_source(run, dataset):
            return dataset
    return None


def _changed_source_of_best_candidate(run: OpenRun) -> str | None:
    """Return a changed source of the stored dataset that matches the run best, or None."""
    candidates = _candidate_datasets(run)
    return _first_changed_source(run, candidates[0]) if candidates else None


def _stored_dataset_if_same_options(run: OpenRun) -> DatasetRecord | None:
    """Return the dataset in the run's stored settings, unless the data options have changed.

    Its sources are not checked: a checkpoint can be evaluated and exported after they change.
    """
    settings = run.plan.existing.settings
    if not settings or settings.recipe.own_data != run.recipe.own_data:
        return None
    return _stored_dataset(run)


def _stored_dataset(run: OpenRun) -> DatasetRecord | None:
    """Return the dataset that the run's stored settings name, if it still exists."""
    settings = run.plan.existing.settings
    for dataset in run.plan.data.datasets(run.description.base_problem):
        if settings and dataset.id == settings.dataset:
            return dataset
    return None


def _lock_data_dir(run: OpenRun) -> AbstractContextManager[Callable[[], None]]:
    """Return a context that waits for the data directory's lock, and then holds it.

    The context yields a function that raises if the lock has been lost.
    """
    announced_holders = set()

    def while_waiting(holder: str) -> None:
        """Raise if the run has to stop, and tell the user once whom it is waiting for."""
        activity = f"waiting for {holder}, which is generating data in {run.plan.data.path}"
        if reason := run.stop_controller.stop_reason(activity):
            raise reason
        if holder not in announced_holders:
            announced_holders.add(holder)
            run.log(f"datagen: {activity}")

    return lock.wait_for_lock(run.plan.data.lock, _DATA_LOCK_WAIT_SECONDS, while_waiting)


def _visible_entry_patterns(run: OpenRun) -> list[str]:
    """Return glob patterns for the data directory's entries that a problem may read in datagen."""
    return [glob.escape(name) for name in run.plan.data.visible_entries(run.description)]


def _adopt_plain_t2t_shards(run: OpenRun) -> DatasetRecord | None:
    """Record shards that plain T2T wrote as a dataset and return it, or None if there are none."""
    if run.recipe.own_data or not run.plan.data.foreign_shards(run.description):
        return None
    shard_patterns = run.description.shard_patterns.values()
    request = Generate(
        recipe=run.uploader.recipe_for_job(run.recipe),
        directory=run.plan.data.path,
        statistics_only=True,
        entries=[*_visible_entry_patterns(run), *shard_patterns],
    )
    job = single_replica_job("datagen", request, run.recipe.speed)
    dataset = run.plan.data.adopt(run.description, execute_job(run, job, DatasetStatistics))
    run.log(
        f"Using the shards that were already in {run.plan.data.path}. What they were made from is "
        "unknown: if that has changed, give an empty --data-dir.",
        warning=True,
    )
    return dataset


def _generate_dataset(run: OpenRun, confirm_lock: Callable[[], None]) -> DatasetRecord:
    """Run the datagen job, and publish its output as a new dataset.

    The data directory's lock must be held. This raises RunFailedError if one of the user's files
    changes while the job runs.
    """
    recipe = run.recipe
    if change := _changed_source_of_best_candidate(run):
        run.log(f"datagen: {change} has changed")
    run.plan.data.remove_unfinished()

    sources_at_start = user_data_sources(recipe.own_data) if recipe.own_data else None
    request = Generate(
        recipe=run.uploader.recipe_for_job(recipe, with_data=True),
        directory=run.plan.data.staging,
        entries=[] if recipe.own_data else _visible_entry_patterns(run),
        parent_dir=locate_parent_dir(run, recipe.parent) if recipe.parent else None,
        corpora=run.uploader.corpora_for_job(recipe),
        encoder=prepare_pretrained_encoder(run),
        work_units_dir=(work_units := _work_units_directory(run, sources_at_start)),
        work_unit_bytes=BYTES_PER_SHARD,
        vocabulary_bytes=VOCABULARY_BYTES,
    )
    remove_files(work_units, [work_units / PREPARED])
    statistics = execute_job(run, datagen_job(run.params, request), DatasetStatistics)

    if sources_at_start and (change := find_changed_source(sources_at_start, recipe, {})):
        remove_files(work_units.parent, work_unit_files(work_units))
        raise RunFailedError(f"{change} changed while it was read.", "Run the command again.")
    sources = statistics.sources = sources_at_start or statistics.sources
    # Later checks for changes run on this machine, so store the variables as it sees them.
    sources.environment = {
        name: variable_digest(name, run.plan.backend.environment) for name in sources.environment
    }

    confirm_lock()
    problem = run.description.base_problem
    dataset = run.plan.data.publish_staging(problem, _definition_digest(run), statistics)
    remove_files(work_units.parent, work_unit_files(work_units))
    if run.description.problem_is_users:
        _link_sibling_sources(run, dataset)
    return dataset


def _work_units_directory(run: OpenRun, sources: Sources | None) -> Location:
    """Return the directory that keeps datagen's finished work units, so that it can resume.

    Other files or options give another directory. For a T2T problem `sources` is None, and each
    work unit records what it has read.
    """
    file_state = None
    if sources:
        digests = {path: stamp.sha256 for path, stamp in sources.files.items()}
        file_state = (digests, sources.inventories)
    key = value_digest(_definition_digest(run), file_state, build_id())[:16]
    return run.plan.data.work_units / key


def _link_sibling_sources(run: OpenRun, dataset: DatasetRecord) -> None:
    """Link the siblings of the data directory that datagen read next to the dataset's shards.

    A problem that reads `../vocab` does so in every stage. Later datasets are stored in
    subdirectories of the data directory, from which that relative path would not resolve.
    """
    data_dir, shards = run.plan.data.path, run.plan.data.shards_dir(dataset)
    if not (isinstance(data_dir, Path) and isinstance(shards, Path)) or shards == data_dir:
        return
    for file in map(Path, dataset.statistics.sources.files):
        name = relative_name(file, data_dir.parent)
        if name and relative_name(file, data_dir) is None:
            sibling = data_dir.parent / name.partition("/")[0]
            with suppress(OSError):
                link = shards.parent / sibling.name
                link.symlink_to(os.path.relpath(sibling.resolve(), shards.parent.resolve()))
