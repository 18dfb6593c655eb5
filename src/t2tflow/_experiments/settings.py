"""A run's settings under their parameters' names, and which of them tell runs apart."""

import json
from collections.abc import Sequence

from pydantic import BaseModel, JsonValue

from t2tflow._records.run_dir import Lineage, Settings

# The directories only say where a run was made, and each hparam has a column of its own.
_NOT_COMPARED = ("data_dir", "tmp_dir", "hparams")
_SOURCES = ("problem", "task", "train_data", "train_targets", "vocab_size", "image_size")
_SOURCES_OF_EVALUATION = (*_SOURCES, "eval_data", "eval_targets")
# Each digest is shown only where the settings that it follows from fail to show the difference.
_DIGESTS = {
    "train_digest": _SOURCES,
    "eval_digest": _SOURCES_OF_EVALUATION,
    "code_digest": ("t2t_usr_dir",),
    "parent_digest": ("init_from",),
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
    """Return what the table compares of a run, given its settings and its last invocation."""
    config = settings.config
    values: dict[str, JsonValue] = {}
    for name, value in config.parameters.items():
        if name not in _NOT_COMPARED:
            values |= _flattened(name, value)
    digests = {"train_digest": settings.train_digest}
    if settings.recipe.parent:
        digests["parent_digest"] = settings.recipe.parent.digest
    if last and isinstance(survey := last.data.get("survey"), dict):
        digests |= {"eval_digest": str(survey["eval_digest"]), "code_digest": last.usr_dir_digest}
    return RunSettings(
        values=values,
        hparams=config.hparams,
        changed_hparams=list(config.changed_hparams("user", "parent", "adopted")),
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
