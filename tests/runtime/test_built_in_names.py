"""Tests for the shipped list of T2T's problem, model and hparams set names."""

import json
import subprocess
import sys

import built_in_names
import pytest
from tensor2tensor.utils import registry

from t2tflow._config.metrics import DIRECTIONS
from t2tflow._config.recipe import Recipe, UserData
from t2tflow._run.planning.built_in_names import check_built_in_names
from t2tflow.errors import InputError

NAMES = {"problem": "image_mnist", "model": "transformer", "hparams_set": "transformer_tiny"}


def check(**changes):
    check_built_in_names(Recipe(**NAMES | changes, data_dir="data", tmp_dir="tmp"))


def test_shipped_name_list_matches_the_registries():
    lookups = {
        "problems": registry.base_problem,
        "models": registry.model,
        "hparams-sets": registry.Registries.hparams._registry.get,
    }
    lists = json.loads(built_in_names.render())
    for kind, names in lists.items():
        # Other tests register names of their own in this process.
        modules = {name: lookups[kind](name).__module__ for name in names["registered"]}
        names["registered"] = [
            n for n, m in modules.items() if m.startswith(("tensor2t", "t2tflow"))
        ]
    assert lists == json.loads(built_in_names.LIST.read_text()), "run scripts/built_in_names.py"


@pytest.mark.parametrize(
    ("change", "meant"),
    [
        ({"problem": "image_minst_rev"}, "image_mnist"),
        ({"model": "transfromer"}, "transformer"),
        ({"hparams_set": "transformer_tinny"}, "transformer_tiny"),
    ],
)
def test_misspelt_name_is_rejected_unless_a_usr_dir_is_given(change, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        check(**change)
    check(**change, usr_dir="code")


def test_names_resolved_at_runtime_pass_without_heavy_imports():
    check(problem="translate_ende_wmt32k_rev_copy")
    check(
        problem="t2tflow_classify", own_data=UserData(train_data=[]), model=None, hparams_set=None
    )
    code = "import sys, t2tflow._run.planning.built_in_names; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"prefect", "tensorflow"} & set(imported)


@pytest.mark.parametrize(
    ("change", "piece"),
    [({"model": "mtf_transformer"}, "mesh_t"), ({"problem": "gym_pong-v0_random"}, "gym")],
)
def test_unsupported_name_is_rejected_with_its_missing_dependency(change, piece):
    with pytest.raises(InputError, match=f"needs {piece}"):
        check(**change)


def test_every_t2t_metric_has_a_direction():
    from tensor2tensor.utils import metrics

    names = {value for name, value in vars(metrics.Metrics).items() if name.isupper()}
    assert names - DIRECTIONS.keys() == {metrics.Metrics.IMAGE_SUMMARY}
