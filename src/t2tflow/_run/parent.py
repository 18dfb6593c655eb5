"""A run's parent: read once, checked before any job, copied into the run, and scored beside it."""

import uuid

from t2tflow._jobs.stages import compare_job
from t2tflow._plan.parent_source import find_parent, index_of
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.parent import ComparisonDone, Comparisons, ParentDir, ParentFound
from t2tflow._run.execution import ask_t2t, execute
from t2tflow._run.pretrained import check_is_parents
from t2tflow._run.run import OpenRun
from t2tflow._spec.recipe import Parent, Recipe
from t2tflow._spec.requests import ParentSource, ReadParent
from t2tflow._storage import Location, files_under
from t2tflow._storage.digests import code_digest, file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.removal import remove, remove_scratch
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError, RunFailedError, _ContactLostError
from t2tflow.results import ParentResult


def with_parent_read(run: OpenRun, recipe: Recipe) -> Recipe:
    """`recipe`, with what only T2T can say of its parent."""
    if not (parent := recipe.parent):
        return recipe
    if not parent.key:
        parent = _read(run, recipe, parent)
    hparams = parent.hparams if recipe.hparams_set == parent.hparams_set else {}
    return recipe.model_copy(update={"parent": parent, "adopted_hparams": hparams})


def _read(run: OpenRun, recipe: Recipe, planned: Parent) -> Parent:
    source = find_parent(planned.checkpoint)
    if source.parent.digest != planned.digest:
        raise _changed(planned)
    is_gated = bool(run.params.serving_dir)
    key = value_digest(_terms(source, recipe), is_gated)[:16]
    kept = ParentDir(run.plan.data.parent(key))
    if not (found := kept.found()):
        staging = kept.path.with_name(f"new-{uuid.uuid4().hex[:8]}")
        try:
            request = ReadParent(source=source, child=recipe, directory=staging, is_gated=is_gated)
            found = ask_t2t(run, request, ParentFound)
            # Runs that read it side by side write the same bytes.
            copy_tree(staging, kept.path)
        finally:
            remove_scratch(staging)
        found.parent = found.parent.model_copy(update={"key": key})
        found.write(kept.path / ParentFound.file_name)
    if not run.plan.trial and not run.result.parent:
        for text in found.notes:
            run.say(text)
        for text in found.warnings:
            run.say(text, warning=True)
    return found.parent.model_copy(update={"given": planned.given})


def _terms(source: ParentSource, child: Recipe) -> list[object]:
    """All that the reading depends on. Only plain T2T leaves it open which vocabulary it had."""
    places = [] if source.train_digest or source.export else [*source.data_dirs, child.data_dir]
    files = (file for place in places for file in place.glob("*vocab*") if file.is_file())
    return [
        source.model_dump(mode="json", exclude={"parent": {"given"}}),
        sorted(map(file_digest, files if source.parent.problem != child.problem else ())),
        code_digest(child.usr_dir or source.usr_dir),
        [child.model, child.hparams_set] if source.parent.hparams_set is None else None,
        child.task_defaults.hparams_sets if child.task_defaults else None,
    ]


def _changed(parent: Parent) -> InputError:
    return InputError(
        f"The parent's weights, {parent.checkpoint}, have changed or gone since this run began.",
        "Run the command again, with --restart if it has a checkpoint.",
    )


def parent_dir(run: OpenRun, parent: Parent) -> Location:
    """The run's own copy, or before it has one, that in the data directory."""
    own = ParentDir(run.directory.parent).found()
    is_own = own and own.parent.key == parent.key
    return run.directory.parent if is_own else run.plan.data.parent(parent.key)


def parent_to_check(run: OpenRun, recipe: Recipe, parent: Parent) -> tuple[Location, Location]:
    """Return the parent's directory and its checkpoint, for T2T to check that they fit `recipe`."""
    kept = ParentDir(parent_dir(run, parent))
    checkpoint = kept.weights.prefix if kept.weights.index.is_file() else parent.checkpoint
    if not index_of(checkpoint).is_file():
        raise _changed(parent)
    if recipe.own_data and recipe.own_data.pretrained:
        check_is_parents(recipe.own_data.pretrained, kept)
    return kept.path, checkpoint


def announce_parent(run: OpenRun) -> None:
    if parent := run.recipe.parent:
        path = parent.place
        run.result.parent = ParentResult(path=str(path), step=parent.step, digest=parent.digest)
        if "train" in run.plan.stages and not run.plan.trial:
            run.say(f"The parent is {path}, a {parent.model} at step {parent.step:,}.")


def keep_parent(run: OpenRun) -> None:
    """From here on the run needs neither the parent, nor this machine's way to it."""
    parent, own = run.recipe.parent, ParentDir(run.directory.parent)
    if not parent or (read := parent_dir(run, parent)) == own.path or run.directory.has_trained():
        return
    remove(run.directory.records, own.files())
    prefix, record = parent.checkpoint, read / ParentFound.file_name
    endings = (".data-?????-of-?????", ".index")
    files = [file for ending in endings for file in prefix.parent.glob(prefix.name + ending)]
    for file in files:
        ending = file.name.removeprefix(prefix.name)
        copy_file(file, own.weights.directory / f"{own.weights.prefix.name}{ending}")
    if not own.weights.index.is_file() or own.weights.digest() != parent.digest:
        raise _changed(parent)
    copy_tree(read, own.path, [file for file in files_under(read) if file != record])
    copy_file(record, own.path / record.name)


def seen_by_ancestors(run: OpenRun) -> Location | None:
    parent = run.recipe.parent
    seen = ParentDir(parent_dir(run, parent)).seen if parent else None
    return seen if seen and seen.is_file() else None


def compare_with_parent(run: OpenRun, checkpoint: CheckpointFiles, evaluated_as: str) -> bool:
    """Whether a job had to run. The model is no worse for a comparison that fails."""
    result, done = run.result.parent, run.directory.read(ComparisonDone)
    if not result or not run.recipe.decodes:
        return False
    if is_new := not done or done.fingerprint != evaluated_as:
        try:
            job = compare_job(run.model_request(training=True), checkpoint)
            done = ComparisonDone(fingerprint=evaluated_as, scores=execute(run, job, Comparisons))
        except (InputError, RunFailedError) as error:
            if isinstance(error, _ContactLostError) or run.stopping.reason("evaluate"):
                raise
            run.say(f"The parent could not be scored. {error.cause}", warning=True)
            return False
        run.directory.write(done)
    assert done
    result.new_data, result.parent_data = done.scores.new_data, done.scores.parent_data
    return is_new
