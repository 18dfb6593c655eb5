"""Has T2T check a recipe's names and settings, before any work starts.

How the settings that are asked for differ from those that a checkpoint was trained with.

Ties an output directory to a run's settings and data, once both have passed their checks.
"""

import math
from collections.abc import Mapping
from importlib import metadata

from pydantic import JsonValue

from t2tflow._config.filters import IN_EVALUATION
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.ignored import idle_for_any_model
from t2tflow._config.pretrained import folder_of
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import Describe
from t2tflow._records.parent import PlainRun
from t2tflow._records.run_dir import Settings
from t2tflow._records.run_files import move_run_aside
from t2tflow._records.sharing import Tracked
from t2tflow._reports.tracking.following import mark
from t2tflow._run.execution import ask_t2t
from t2tflow._run.parent import parent_to_check, with_parent_read
from t2tflow._run.planning.defaults import check_hparams_apply
from t2tflow._run.run import Described, OpenRun
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.errors import InputError

_NAMES = ("problem", "model", "hparams_set")
# These hold functions, which `hparams.json` cannot store.
_NOT_IN_JSON = ("bottom", "loss", "name", "top", "weights_fn", "modality")
_MOST_SHOWN = 20

Values = Mapping[str, JsonValue]


def _binding(recipe: Recipe) -> dict[str, JsonValue]:
    values: dict[str, JsonValue] = {name: getattr(recipe, name) for name in (*_NAMES, "seed")}
    if own := recipe.own_data:
        values |= own.model_dump(include={"vocab_size", "image_size"})
        # A folder may move. A change to its files shows in the data set.
        values["pretrained"] = "a folder" if folder_of(own.pretrained or "") else own.pretrained
        values["train_weights"] = [w / sum(own.train_weights) for w in own.train_weights] or None
    if recipe.parent:
        values["parent"] = f"weights with the digest {recipe.parent.digest[:12]}"
    values["freeze"] = [*sorted(recipe.freeze)] or None
    flags = recipe.flags.items()
    return values | {f"flag {k}": v for k, v in flags if k not in t2t_flags.OPERATIONAL}


def between(before: Values, now: Values, prefix: str = "") -> list[str]:
    return [
        f"{prefix}{name}: was {before.get(name)!r}, now {now.get(name)!r}"
        for name in {**before, **now}
        if before.get(name) != now.get(name)
    ]


def binding_terms(terms: Values) -> Values:
    """A sweep must be able to go on without a flag that is refused for having no effect."""
    # A parent is known by its weights, wherever it lies.
    terms = {name: value for name, value in terms.items() if name != "init_from"}
    flags = terms.get("flags")
    if not isinstance(flags, dict):
        return terms
    return {**terms, "flags": {k: v for k, v in flags.items() if k not in t2t_flags.MAY_BE_IDLE}}


def from_record(settings: Settings, recipe: Recipe, description: Description) -> list[str]:
    before, now = _binding(settings.recipe), _binding(recipe)
    # It can be given up, but the steps so far cannot be made deterministic afterwards.
    if recipe.deterministic:
        before["deterministic"], now["deterministic"] = settings.recipe.deterministic, True
    return between(before, now) + between(
        settings.description.hparams, description.hparams, "hparam "
    )


def stored_hparams(plain: PlainRun, description: Description) -> dict[str, JsonValue]:
    """The values in plain T2T's `hparams.json` that T2T itself would lay over the set."""
    return {
        name: value
        for name, value in plain.hparams.items()
        if name in description.set_hparams and name not in _NOT_IN_JSON
        # A description spells infinity as text.
        if not (value in (math.inf, -math.inf) and str(value) == description.set_hparams[name])
    }


def from_plain_run(plain: PlainRun, recipe: Recipe, description: Description) -> list[str]:
    names = {name: plain.flags[name] for name in _NAMES if name in plain.flags}
    stored = stored_hparams(plain, description)
    return between(names, {name: getattr(recipe, name) for name in names}) + between(
        stored, {name: description.hparams[name] for name in stored}, "hparam "
    )


def refusal(output_dir: object, differences: list[str], kind: str = "run") -> InputError:
    shown = differences[:_MOST_SHOWN]
    if len(differences) > _MOST_SHOWN:
        shown.append(f"and {len(differences) - _MOST_SHOWN} more")
    return InputError(
        "\n  ".join([f"{output_dir} holds a {kind} with other settings:", *shown]),
        f"Choose another --output-dir, or give --restart to move that {kind} aside.",
    )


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
        changes = from_plain_run(found.plain, described.recipe, described.description)
    elif found.settings and found.has_trained:
        changes = from_record(found.settings, described.recipe, described.description)
    if changes and run.plan.needs_model:
        raise refusal(run.directory.path, changes)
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
    stored = stored_hparams(plain, description)
    adopted = {k: v for k, v in stored.items() if v != description.set_hparams[k]}
    if adopted and "hparams_set" not in plain.flags:
        # Nothing shows that the set is the right one, and a wrong one differs in many values.
        values = ", ".join(f"{name}={value}" for name, value in adopted.items())
        run.say(f"The run's hparams.json changes {recipe.hparams_set}: {values}.")
    recipe = recipe.model_copy(update={"adopted_hparams": adopted})
    if any(description.hparams[name] != value for name, value in stored.items()):
        return describe(run, recipe)
    return described._replace(recipe=recipe)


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
