"""Ties an output directory to a run's settings and data, once both have passed their checks."""

from t2tflow._records.run_dir import Settings
from t2tflow._records.run_files import move_run_aside
from t2tflow._records.tracking import Tracked
from t2tflow._run.run import OpenRun
from t2tflow._spec.filters import IN_EVALUATION
from t2tflow._tracking.marks import mark
from t2tflow.errors import InputError

_PLACES = ("own_data", "usr_dir", "data_dir", "tmp_dir")


def _remedy_for_other_data(run: OpenRun) -> str:
    remedy = "Choose another --output-dir, or give --restart to move that run aside."
    if (own := run.recipe.own_data) and IN_EVALUATION in own.drop:
        return (
            f"With --drop {IN_EVALUATION}, other --eval-data changes the training data. To score "
            f"this model on it, use `t2tflow score`. To train anew: {remedy}"
        )
    return remedy


def claim_directory(run: OpenRun, *, keeps_recipe: bool = False) -> None:
    """With `keeps_recipe`, how the run is trained and exported stays as it is on record."""
    assert run.described and run.dataset
    directory, before = run.directory, run.claimed or run.plan.found.settings
    if not (run.claimed or run.has_job) and (run.params.restart or not directory.has_trained()):
        _clear(run, run.dataset.id)
    elif before and before.train_digest != run.statistics.train_digest:
        raise InputError(
            f"The training data or its vocabulary has changed since the run in {directory.path} "
            "was trained, so that run cannot go on with it.",
            _remedy_for_other_data(run),
        )
    elif run.plan.found.plain and not run.claimed:
        run.say(f"Adopting the run that plain T2T wrote in {directory.path}.")
    recipe = run.recipe
    if before and keeps_recipe:
        recipe = before.recipe.model_copy(update={name: getattr(recipe, name) for name in _PLACES})
    settings = Settings(
        recipe=recipe,
        description=run.description,
        described_as=run.described.digest,
        dataset=run.dataset.id,
        train_digest=run.statistics.train_digest,
    )
    if run.params.mlflow and run.plan.needs_model and not run.claimed:
        mark(directory)
    if settings != run.claimed:
        directory.write(settings)
        run.claimed = settings


def _clear(run: OpenRun, dataset: str) -> None:
    """Move an old run aside. One that never trained is in the way only if its settings differ."""
    before = run.plan.found.settings
    same = before and (before.recipe, before.dataset) == (run.recipe, dataset)
    if not same and (aside := move_run_aside(run.directory)):
        run.say(f"Moved the previous run to {aside}.")
        run.save_status()
    elif not same:
        run.directory.forget(Tracked)
