"""A run's resolved configuration, which `config`, the report, the table of runs and MLflow show.

It holds the values of the stored recipe under the names of the parameters that set them. No default
is applied here, so it stays the same for as long as the recipe does.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, JsonValue

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.recipe import DATA_FILE_PARAMETERS, Recipe, Source, UserData

# These fields of a recipe are not parameters, or are listed in another form.
_INTERNAL_FIELDS = {
    "adopted_hparams",
    "decodes",
    "fits_steps_to_data",
    "fitted_hparams",
    "flags",
    "horizon",
    "own_data",
    "parent",
    "sources",
    "speed",
    "split_rule",
    "task_defaults",
    "usr_dir",
    "vocabulary_rule",
}


class ResolvedConfig(BaseModel, frozen=True):
    """Every setting of a run, and where each value came from."""

    parameters: dict[str, JsonValue]
    hparams: dict[str, JsonValue]
    """The final value of every hparam."""
    sources: dict[str, Source]
    """The source of each parameter, and as `hparams.NAME` of each hparam that is not the set's."""

    def changed_hparams(self, *sources: Source) -> dict[str, JsonValue]:
        """Return the hparams whose values came from one of `sources`."""
        return {
            name: value
            for name, value in self.hparams.items()
            if self.sources.get(f"hparams.{name}") in sources
        }


def resolve_config(recipe: Recipe, hparams: Mapping[str, JsonValue]) -> ResolvedConfig:
    """Return the configuration of a run, given the `hparams` that T2T described for its recipe."""
    parameters = recipe.model_dump(mode="json", exclude=_INTERNAL_FIELDS)
    if recipe.own_data:
        del parameters["problem"]
        parameters = _data_parameters(recipe.own_data, has_parent=bool(recipe.parent)) | parameters
    parameters |= {
        "init_from": str(recipe.parent.model_path) if recipe.parent else None,
        "t2t_usr_dir": str(recipe.usr_dir) if recipe.usr_dir else None,
        "t2t_flag": dict(recipe.flags),
    }
    switches = {
        "no_tuning": not recipe.speed.tuned,
        "mixed_precision": recipe.speed.mixed_precision,
        "xla": recipe.speed.xla,
        "no_bleu": not recipe.decodes,
    }
    parameters = {k: v for k, v in (parameters | switches).items() if v not in (None, "", [], {})}

    sources: dict[str, Source] = {k: recipe.sources.get(k, "automatic") for k in parameters}
    layers: list[tuple[Iterable[str], Source]] = [
        (recipe.adopted_hparams, "parent" if recipe.parent else "adopted"),
        (recipe.fitted_hparams, "automatic"),
        (parse_hparams(recipe.hparams), "user"),
    ]
    for names, source in layers:
        # `name[2]=value` sets one item of a list.
        sources |= {f"hparams.{name.partition('[')[0]}": source for name in names}
    final_hparams = {**hparams, **recipe.fitted_hparams}
    return ResolvedConfig(parameters=parameters, hparams=final_hparams, sources=sources)


def _data_parameters(data: UserData, *, has_parent: bool) -> dict[str, Any]:
    """Return the parameters that describe the user's files, without those that do not apply."""
    unused = {"still_holds_out"}
    if data.no_code_task:
        unused.add(data.no_code_task.unused_option)
    if not has_parent:
        unused.add("replay")
    if not data.synthetic_data:
        unused.add("synthetic_share")
    if not data.reverse:
        unused.add("reverse")
    if data.pretrained or not data.vocab_size:
        unused.add("vocab_size")
    parameters = data.model_dump(mode="json", exclude=unused)
    for name in DATA_FILE_PARAMETERS:
        if len(parameters[name]) == 1:
            parameters[name] = parameters[name][0]
    return parameters
