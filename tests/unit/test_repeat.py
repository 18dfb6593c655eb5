"""A run's reproduction settings recreate its whole recipe."""

import pytest

from t2tflow._config.recipe import Recipe, Speed, UserData
from t2tflow._reports.repeat import parameters_for_recipe
from t2tflow._run.planning.plan import make_plan
from t2tflow.params import Params

# No parameter sets these fields: they are derived, or are reproduced in another form.
DERIVED = {
    Recipe: {
        "sources",
        "adopted_hparams",
        "fitted_hparams",
        "fits_steps_to_data",
        "horizon",
        "split_rule",
        "task_defaults",
        "vocabulary_rule",
    },
    UserData: {"still_holds_out", "keeps_inline_codes"},
    Speed: set(),
}
# This maps a field to the parameter that sets it, where their names differ.
RENAMED = {"usr_dir": "t2t_usr_dir", "flags": "t2t_flag", "tuned": "no_tuning"}
RENAMED |= {"decodes": "no_bleu", "own_data": "train_data", "speed": "xla", "parent": "init_from"}


@pytest.mark.parametrize("model", DERIVED)
def test_every_recipe_field_is_derived_or_has_a_parameter(model):
    """A new field needs its parameter's name, or a line in `resolve_config` and a case below."""
    unknown = model.model_fields.keys() - DERIVED[model] - Params.model_fields.keys()
    assert unknown <= RENAMED.keys()


CASES = [
    {
        **{"problem": "p", "model": "m", "hparams_set": "h", "t2t_usr_dir": "code", "seed": 0},
        **{"hparams": "a=1", "decode_hparams": "alpha=1", "t2t_flag": ["keep_checkpoint_max=2"]},
        **{"tmp_dir": "t", "train_steps": 7, "eval_steps": 8, "checkpoint_steps": 9},
        **{"evaluator": True, "best_metric": "accuracy", "export_checkpoint": "average"},
        **{"average_last": 3, "no_tuning": True, "xla": True, "no_bleu": True},
        **{"worker_gpu": 1, "mixed_precision": True, "deterministic": True},
    },
    {
        **{"train_data": ["a.csv", "b.csv"], "eval_data": "a.csv", "vocab_size": 99},
        **{"header_line": 1, "separator": ";", "quotes": "text", "encoding": "cp1250"},
        **{"max_skipped": 0, "task": "translate", "train_steps": 5},
    },
    {"train_data": "a.csv", "train_targets": "b.csv", "train_steps": 5},
]


@pytest.mark.parametrize("given", CASES)
def test_reproduced_recipe_is_the_same_in_another_directory(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "__init__.py").touch()
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("source;target\nA dog runs.;Ein Hund rennt.\n")
    first = make_plan(Params(**given, data_dir="d", output_dir="o"), offline=True).recipe
    beside = {name: given[name] for name in ("evaluator", "worker_gpu") if name in given}
    monkeypatch.chdir(tmp_path / "code")
    again = make_plan(
        Params(**parameters_for_recipe(first, beside), output_dir="n"), offline=True
    ).recipe
    assert again.model_dump(exclude={"sources"}) == first.model_dump(exclude={"sources"})


def test_hparams_adopted_from_plain_t2t_are_reproduced():
    adopted = {"a": 1.5, "b": [1, 2], "c": True}
    recipe = Recipe(
        problem="p", data_dir="/d", tmp_dir="/t", adopted_hparams=adopted, hparams="a=2"
    )
    assert parameters_for_recipe(recipe, {})["hparams"] == "a=2,b=[1,2],c=True"
