"""Has T2T check a recipe's names and settings, before any work starts."""

from importlib import metadata

from t2tflow._params.decode_hparams import idle_for_any_model
from t2tflow._plan.defaults import check_hparams_apply
from t2tflow._records.plain_t2t import PlainRun
from t2tflow._run import differences
from t2tflow._run.execution import ask_t2t
from t2tflow._run.parent import parent_to_check, with_parent_read
from t2tflow._run.run import Described, OpenRun
from t2tflow._spec.recipe import Description, Recipe
from t2tflow._spec.requests import Describe
from t2tflow._storage.digests import code_digest, value_digest

_DESCRIBED = {
    "problem",
    "model",
    "hparams_set",
    "adopted_hparams",
    "hparams",
    "decode_hparams",
    "flags",
}


def checked_description(run: OpenRun) -> Described:
    """Refuses settings that differ from those of the checkpoints in the output directory."""
    check_hparams_apply(run.plan.recipe, run.plan.recipe.hparams)
    found, changes = run.plan.found, []
    # A sweep has checked its trials.
    checks_parent = not (found.settings and found.has_trained) and not run.plan.trial
    described = describe(run, run.plan.recipe, checks_parent=checks_parent)
    if found.plain:
        described = _with_hparams_of(found.plain, run, described)
        changes = differences.from_plain_run(found.plain, described.recipe, described.description)
    elif found.settings and found.has_trained:
        changes = differences.from_record(found.settings, described.recipe, described.description)
    if changes and run.plan.needs_model:
        raise differences.refusal(run.directory.path, changes)
    return described


def describe(run: OpenRun, recipe: Recipe, *, checks_parent: bool = False) -> Described:
    """Ask T2T about `recipe`, unless the output directory has the answer on record."""
    recipe = with_parent_read(run, recipe)
    given = recipe.model_dump(include=_DESCRIBED)
    digest = value_digest(given, code_digest(recipe.usr_dir), metadata.version("t2tflow"))
    settings = run.plan.found.settings
    # Only the runtime can say whether such a setting needs a warning.
    is_in_doubt = idle_for_any_model(recipe.decode_hparams)
    request = Describe(recipe=recipe, on_record=settings.recipe if settings else None)
    if checks_parent and recipe.parent:
        request.parent_dir, request.parent_checkpoint = parent_to_check(run, recipe, recipe.parent)
    elif settings and settings.described_as == digest and not is_in_doubt:
        return Described(recipe, settings.description, digest)
    return Described(recipe, ask_t2t(run, request, Description), digest)


def _with_hparams_of(plain: PlainRun, run: OpenRun, described: Described) -> Described:
    """Keep what the old run changed in its hparams set, as `t2t-trainer` would on resuming."""
    recipe, description, _ = described
    if plain.flags.get("hparams_set", recipe.hparams_set) != recipe.hparams_set:
        return described
    stored = differences.stored_hparams(plain, description)
    adopted = {k: v for k, v in stored.items() if v != description.set_hparams[k]}
    if adopted and "hparams_set" not in plain.flags:
        # Nothing shows that the set is the right one, and a wrong one differs in many values.
        values = ", ".join(f"{name}={value}" for name, value in adopted.items())
        run.say(f"The run's hparams.json changes {recipe.hparams_set}: {values}.")
    recipe = recipe.model_copy(update={"adopted_hparams": adopted})
    if any(description.hparams[name] != value for name, value in stored.items()):
        return describe(run, recipe)
    return described._replace(recipe=recipe)
