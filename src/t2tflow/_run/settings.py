"""Checks a run's settings, and stores them in its output directory.

Before any work starts, T2T checks the recipe's names and hparams. Settings that differ from those
that an existing checkpoint was trained with are refused. Once the settings and the data have both
passed their checks, `claim_directory` ties the output directory to them.
"""

import math
from collections.abc import Mapping
from importlib import metadata

from pydantic import JsonValue

from t2tflow._config.filters import IN_EVALUATION
from t2tflow._config.hparams import parse_hparams
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.ignored import find_ignored_decode_hparams
from t2tflow._config.pretrained import encoder_folder
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import Describe
from t2tflow._records.parent import PlainRun
from t2tflow._records.run_dir import Settings
from t2tflow._records.run_files import move_run_aside
from t2tflow._records.sharing import MlflowRunLink
from t2tflow._reports.tracking.following import ensure_tracking_key
from t2tflow._run.execution import query_t2t
from t2tflow._run.parent import locate_parent_for_check, resolve_parent
from t2tflow._run.planning.defaults import check_hparams_apply
from t2tflow._run.run import DescribedRecipe, OpenRun
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.errors import InputError

SettingValues = Mapping[str, JsonValue]

# The fields of a recipe that name an entry in one of T2T's registries.
_REGISTRY_NAME_FIELDS = ("problem", "model", "hparams_set")
# The fields of a recipe that T2T's description of it depends on.
_DESCRIBED_FIELDS = {
    "problem",
    "model",
    "hparams_set",
    "adopted_hparams",
    "hparams",
    "decode_hparams",
    "flags",
}
# The fields of a recipe that say where its files are.
_PATH_FIELDS = ("own_data", "usr_dir", "data_dir", "tmp_dir")
# A group stores its data as digests under these names. Their values would tell a user nothing.
_DATA_DIGESTS = ("training data", "evaluation data")
# These hparams hold functions, which `hparams.json` cannot store.
_FUNCTION_HPARAMS = ("bottom", "loss", "name", "top", "weights_fn", "modality")
_MAX_DIFFERENCES_SHOWN = 20


def describe_and_check_recipe(run: OpenRun) -> DescribedRecipe:
    """Have T2T check and describe the run's recipe, and return the result.

    This raises InputError if the settings differ from those that the checkpoints in the output
    directory were trained with.
    """
    check_hparams_apply(run.plan.recipe, run.plan.recipe.hparams)
    existing = run.plan.existing
    trained_with = existing.settings if existing.has_trained else None
    # A sweep has already checked the parent for each of its trials.
    check_parent = not trained_with and not run.plan.trial
    described = describe_recipe(run, run.plan.recipe, check_parent=check_parent)

    differences = []
    if plain_run := existing.plain_run:
        described = _adopt_plain_run_hparams(plain_run, run, described)
        differences = _diff_from_plain_run(plain_run, described.recipe, described.description)
    elif trained_with:
        differences = _diff_from_stored(trained_with, described.recipe, described.description)
    if differences and run.plan.needs_model:
        raise settings_mismatch_error(run.directory.path, differences)
    return described


def describe_recipe(run: OpenRun, recipe: Recipe, *, check_parent: bool = False) -> DescribedRecipe:
    """Ask T2T to describe `recipe`, unless the output directory has the description stored.

    With `check_parent`, T2T also checks that the parent's weights fit the model.
    """
    recipe = resolve_parent(run, recipe)
    values = recipe.model_dump(include=_DESCRIBED_FIELDS)
    digest = value_digest(values, code_digest(recipe.usr_dir), metadata.version("t2tflow"))
    settings = run.plan.existing.settings
    # Only the runtime can tell whether a decode hparam that may be ignored needs a warning.
    ignored_decode_hparams = find_ignored_decode_hparams(recipe.decode_hparams)

    request = Describe(recipe=recipe, stored_recipe=settings.recipe if settings else None)
    if check_parent and recipe.parent:
        request.parent_dir, request.parent_checkpoint = locate_parent_for_check(
            run, recipe, recipe.parent
        )
    elif settings and settings.described_as == digest and not ignored_decode_hparams:
        return DescribedRecipe(recipe, settings.description, digest)
    return DescribedRecipe(recipe, query_t2t(run, request, Description), digest)


def claim_directory(run: OpenRun, *, keep_stored_recipe: bool = False) -> None:
    """Store the run's settings and dataset in its output directory.

    An earlier run there is moved aside on `--restart`, or if it never trained. With
    `keep_stored_recipe`, only the paths in the stored recipe are updated, and not how the run is
    trained and exported. This raises InputError if the training data of a trained run has changed.
    """
    assert run.described and run.dataset
    directory = run.directory
    stored = run.written_settings or run.plan.existing.settings
    is_first_claim = not (run.written_settings or run.has_running_job)
    if is_first_claim and (run.params.restart or not directory.has_trained()):
        _move_previous_run_aside(run, run.dataset.id)
    elif stored and stored.train_digest != run.statistics.train_digest:
        raise InputError(
            f"The training data or its vocabulary has changed since the run in {directory.path} "
            "was trained, so that run cannot continue with it.",
            _remedy_for_changed_data(run),
        )
    elif run.plan.existing.plain_run and not run.written_settings:
        run.log(f"Adopting the run that plain T2T wrote in {directory.path}.")

    recipe = run.recipe
    if stored and keep_stored_recipe:
        paths = {name: getattr(recipe, name) for name in _PATH_FIELDS}
        recipe = stored.recipe.model_copy(update=paths)
    settings = Settings(
        recipe=recipe,
        description=run.description,
        described_as=run.described.digest,
        dataset=run.dataset.id,
        train_digest=run.statistics.train_digest,
    )
    if run.params.mlflow and run.plan.needs_model and not run.written_settings:
        ensure_tracking_key(directory)
    if settings != run.written_settings:
        directory.write(settings)
        run.written_settings = settings


def diff_settings(stored: SettingValues, current: SettingValues, prefix: str = "") -> list[str]:
    """Return a line such as "seed: was 1, now 2", after `prefix`, for each value that differs."""
    lines = []
    for name in {**stored, **current}:
        before, now = stored.get(name), current.get(name)
        if before == now:
            continue
        if name in _DATA_DIGESTS:
            lines.append(f"{name}: the examples or the vocabulary have changed")
        else:
            lines.append(f"{prefix}{name}: was {before!r}, now {now!r}")
    return lines


def fixed_sweep_settings(settings: SettingValues) -> SettingValues:
    """Return those of a sweep's `settings` that must not change once a trial has trained."""
    # A parent is identified by the digest of its weights, and not by its path.
    settings = {name: value for name, value in settings.items() if name != "init_from"}
    flags = settings.get("flags")
    if not isinstance(flags, dict):
        return settings
    # A sweep must be able to continue without a flag that is refused for having no effect.
    flags = {
        name: value for name, value in flags.items() if name not in t2t_flags.POSSIBLY_IGNORED_FLAGS
    }
    return {**settings, "flags": flags}


def settings_mismatch_error(
    output_dir: object, differences: list[str], kind: str = "run"
) -> InputError:
    """Return the error for an output directory whose run or sweep has other settings."""
    shown = differences[:_MAX_DIFFERENCES_SHOWN]
    if len(differences) > _MAX_DIFFERENCES_SHOWN:
        shown.append(f"and {len(differences) - _MAX_DIFFERENCES_SHOWN} more")
    return InputError(
        "\n  ".join([f"{output_dir} holds a {kind} with other settings:", *shown]),
        f"Choose another --output-dir, or give --restart to move that {kind} aside.",
    )


def _fixed_run_settings(recipe: Recipe) -> dict[str, JsonValue]:
    """Return the settings, other than hparams, that must not change once a run has trained."""
    names = (*_REGISTRY_NAME_FIELDS, "seed")
    values: dict[str, JsonValue] = {name: getattr(recipe, name) for name in names}
    if user_data := recipe.own_data:
        values |= user_data.model_dump(include={"vocab_size", "image_size"})
        # An encoder's folder may be moved. A change to its files shows up in the dataset.
        is_folder = encoder_folder(user_data.pretrained or "")
        values["pretrained"] = "a folder" if is_folder else user_data.pretrained
        weights = user_data.train_weights
        values["replay"] = user_data.replay
        values["synthetic_share"] = user_data.synthetic_share if user_data.synthetic_data else None
        values["reverse"] = user_data.reverse
        values["train_weights"] = [weight / sum(weights) for weight in weights] or None
    if recipe.parent:
        values["parent"] = f"weights with the digest {recipe.parent.digest[:12]}"
    values["freeze"] = [*sorted(recipe.freeze)] or None
    for name, value in recipe.flags.items():
        if name not in t2t_flags.OPERATIONAL_FLAGS:
            values[f"flag {name}"] = value
    return values


def _diff_from_stored(settings: Settings, recipe: Recipe, description: Description) -> list[str]:
    """Return a line for each fixed setting or hparam that differs from the stored `settings`."""
    stored, current = _fixed_run_settings(settings.recipe), _fixed_run_settings(recipe)
    # Determinism can be switched off, but the steps so far cannot be made deterministic afterwards.
    if recipe.deterministic:
        stored["deterministic"] = settings.recipe.deterministic
        current["deterministic"] = True
    # An hparam that the user sets now has to equal the automatic value that was trained with.
    given = parse_hparams(recipe.hparams)
    replaced = {name: v for name, v in settings.recipe.fitted_hparams.items() if name in given}
    trained_hparams = settings.description.hparams | replaced
    hparam_differences = diff_settings(trained_hparams, description.hparams, "hparam ")
    return diff_settings(stored, current) + hparam_differences


def _plain_run_hparams(plain_run: PlainRun, description: Description) -> dict[str, JsonValue]:
    """Return the values in plain T2T's `hparams.json` that T2T would apply over the hparams set."""
    return {
        name: value
        for name, value in plain_run.hparams.items()
        if name in description.set_hparams and name not in _FUNCTION_HPARAMS
        # A description stores infinity as a string, which would look like a difference.
        if not (value in (math.inf, -math.inf) and str(value) == description.set_hparams[name])
    }


def _diff_from_plain_run(
    plain_run: PlainRun, recipe: Recipe, description: Description
) -> list[str]:
    """Return a line for each name or hparam that differs from the run that plain T2T wrote."""
    flags = plain_run.flags
    stored_names = {name: flags[name] for name in _REGISTRY_NAME_FIELDS if name in flags}
    current_names = {name: getattr(recipe, name) for name in stored_names}
    stored_hparams = _plain_run_hparams(plain_run, description)
    current_hparams = {name: description.hparams[name] for name in stored_hparams}
    return [
        *diff_settings(stored_names, current_names),
        *diff_settings(stored_hparams, current_hparams, "hparam "),
    ]


def _adopt_plain_run_hparams(
    plain_run: PlainRun, run: OpenRun, described: DescribedRecipe
) -> DescribedRecipe:
    """Return `described` with the hparams that a plain T2T run had changed from its hparams set.

    `t2t-trainer` keeps those too when it resumes a run.
    """
    recipe, description = described.recipe, described.description
    if plain_run.flags.get("hparams_set", recipe.hparams_set) != recipe.hparams_set:
        return described

    stored = _plain_run_hparams(plain_run, description)
    adopted = {
        name: value for name, value in stored.items() if value != description.set_hparams[name]
    }
    if adopted and "hparams_set" not in plain_run.flags:
        # Nothing confirms that this is the right set. A wrong one shows as many changed values.
        values = ", ".join(f"{name}={value}" for name, value in adopted.items())
        run.log(f"The run's hparams.json changes {recipe.hparams_set}: {values}.")

    recipe = recipe.model_copy(update={"adopted_hparams": adopted})
    if any(description.hparams[name] != value for name, value in stored.items()):
        return describe_recipe(run, recipe)
    return described._replace(recipe=recipe)


def _remedy_for_changed_data(run: OpenRun) -> str:
    """Return what the user can do when the training data of a trained run has changed."""
    remedy = "Choose another --output-dir, or give --restart to move that run aside."
    user_data = run.recipe.own_data
    if not (user_data and user_data.eval_data):
        return remedy
    if not (user_data.synthetic_data or IN_EVALUATION in user_data.drop):
        return remedy
    cause = "synthetic pairs" if user_data.synthetic_data else f"--drop {IN_EVALUATION}"
    return (
        f"With {cause}, other --eval-data changes the training data. To score this model on it, "
        f"use `t2tflow score`. To train a new model: {remedy}"
    )


def _move_previous_run_aside(run: OpenRun, dataset_id: str) -> None:
    """Move an earlier run in the output directory aside, unless it has this recipe and dataset."""
    stored = run.plan.existing.settings
    if stored and stored.recipe.has_same_values(run.recipe) and stored.dataset == dataset_id:
        return
    if destination := move_run_aside(run.directory):
        run.log(f"Moved the previous run to {destination}.")
        run.save_status()
    else:
        run.directory.remove_record(MlflowRunLink)
