"""A run's settings under their parameters' names, and which of them tell runs apart."""

import json
from collections.abc import Sequence

from pydantic import BaseModel, JsonValue

from t2tflow._params.hparams import as_mapping
from t2tflow._records.run_dir import Lineage, Settings

# These say where a run was made, or how a value was arrived at.
_NO_SETTINGS = {
    *("chosen", "adopted_hparams", "hparams", "fitted_hparams", "data_dir", "tmp_dir"),
    *("fits_steps_to_data", "horizon", "decodes", "still_holds_out", "task_defaults"),
    "vocabulary_rule",
}
_RENAMED = {"usr_dir": "t2t_usr_dir", "flags": "t2t_flag"}
_SOURCES = ("problem", "task", "train_data", "train_targets", "vocab_size", "image_size")
_SOURCES_OF_EVALUATION = (*_SOURCES, "eval_data", "eval_targets")
# Each digest is shown only where the settings that it follows from fail to show the difference.
_DIGESTS = {
    "train_digest": _SOURCES,
    "eval_digest": _SOURCES_OF_EVALUATION,
    "code_digest": ("t2t_usr_dir",),
}
_DIGEST_LETTERS = 8


class RunSettings(BaseModel):
    values: dict[str, JsonValue]
    hparams: dict[str, JsonValue]
    """All, resolved."""
    changed_hparams: list[str]
    """Those that were given on top of the hparams set."""
    digests: dict[str, str]


def settings_of(settings: Settings, last: Lineage | None) -> RunSettings:
    recipe = settings.recipe
    stored = recipe.model_dump(mode="json")
    own, speed = stored.pop("own_data") or {}, stored.pop("speed")
    if recipe.own_data and recipe.own_data.kind:
        del stored["problem"], own[recipe.own_data.kind.unused_option]
    values: dict[str, JsonValue] = {}
    for name, value in (own | stored | speed).items():
        if name not in _NO_SETTINGS:
            values |= _flattened(_RENAMED.get(name, name), value)
    if "tuned" in values:
        values["no_tuning"] = not values.pop("tuned")
    digests = {"train_digest": settings.train_digest}
    if last and isinstance(survey := last.data.get("survey"), dict):
        digests |= {"eval_digest": str(survey["eval_digest"]), "code_digest": last.usr_dir_digest}
    return RunSettings(
        values=values,
        hparams={**settings.description.hparams, **recipe.fitted_hparams},
        changed_hparams=[*as_mapping(recipe.hparams), *recipe.adopted_hparams],
        digests={name: digest[:_DIGEST_LETTERS] for name, digest in digests.items() if digest},
    )


def _flattened(name: str, value: JsonValue) -> dict[str, JsonValue]:
    if isinstance(value, dict):
        inner = (_flattened(f"{name}.{key}", item) for key, item in value.items())
        return {key: item for part in inner for key, item in part.items()}
    if value in (None, "", []):
        return {}
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value}


def _count(values: Sequence[object]) -> int:
    return len({json.dumps(value, sort_keys=True) for value in values})


def differing(runs: Sequence[RunSettings]) -> list[dict[str, JsonValue]]:
    """For each run, the settings that are not the same in all."""
    changed = sorted({name for run in runs for name in run.changed_hparams})
    rows = [run.values | {f"hparams.{n}": run.hparams.get(n) for n in changed} for run in runs]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    for name, sources in _DIGESTS.items():
        known = [run for run in runs if name in run.digests]
        keys = [[run.values.get(source) for source in sources] for run in known]
        pairs = [[key, run.digests[name]] for key, run in zip(keys, known, strict=True)]
        if _count(pairs) > _count(keys):
            columns[name] = [run.digests.get(name) for run in runs]
    columns = {name: column for name, column in columns.items() if _count(column) > 1}
    return [{name: column[n] for name, column in columns.items()} for n in range(len(runs))]
