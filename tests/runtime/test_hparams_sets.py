"""The no-code tasks' hparams sets are built from the values that a run has stored."""

from releases import FORMAT_1, FORMAT_2
from tensor2tensor.utils import registry

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._records.run_dir import Settings
from t2tflow._runtime import registries
from t2tflow._runtime.problems.base import NoCodeProblem


def stored_settings(tmp_path):
    roots = [release.unpack(tmp_path / str(n)) for n, release in enumerate((FORMAT_1, FORMAT_2))]
    files = (file for root in roots for file in root.glob("**/t2tflow/settings.json"))
    return [settings for settings in map(Settings.read, files) if settings.recipe.own_data]


def test_a_stored_run_keeps_its_hparams_when_the_defaults_change(tmp_path, monkeypatch):
    for task in NO_CODE_PROBLEMS.values():
        for values in task.defaults.hparams_sets.values():
            monkeypatch.setitem(values, "batch_size", 7)
            monkeypatch.setitem(values, "a_new_hparam", 1)
    monkeypatch.setattr(NoCodeProblem, "defaults", None)
    assert registry.hparams("t2tflow_translate").batch_size == 7

    all_settings = stored_settings(tmp_path)
    for settings in all_settings:
        NoCodeProblem.defaults = settings.recipe.task_defaults
        hparams = registries.hparams_to_json(registries.make_hparams(settings.recipe))
        assert hparams == settings.config.hparams, settings.recipe.hparams_set
    assert len({settings.recipe.hparams_set for settings in all_settings}) >= 5
