"""Pin the digests that identify stored work.

Each value is what the release of format 2 computes. If one changes, users' datasets are generated
again, their schedules retrain, or their sweeps are refused, and no other test would fail.
"""

import json
from pathlib import Path

import filelock
import pytest
from PIL import Image
from releases import FORMAT_1, FORMAT_2

from t2tflow import flows
from t2tflow._data.examples import make_example, text_identity
from t2tflow._data.readers.reading import Example
from t2tflow._data.readers.selection import holdout_limit
from t2tflow._records.serving_dir import ServingDir, model_id
from t2tflow._records.sources import listing_digest, variable_digest
from t2tflow._storage.digests import code_digest, value_digest

MANY_SETTINGS = {
    "hparams": "quality=0.9",
    "seed": 3,
    "deterministic": True,
    "accumulate": 2,
    "eval_steps": 7,
    "decode_hparams": "beam_size=2",
    "t2t_flag": ["keep_checkpoint_max=2"],
    "gate_tolerance": 2.0,
    "gate_floor": 10.0,
}


def stored(directory, pattern):
    (file,) = Path(directory).glob(f"t2tflow/{pattern}")
    return json.loads(file.read_text())


def digests_of_a_scheduled_run(given, tmp_path):
    result = flows.retrain(**given, serving_dir=str(tmp_path / "serving"))
    decision = stored(tmp_path / "serving", "decisions/*.json")
    digests = {
        "data set": stored(given["data_dir"], "datasets/*.json")["definition"],
        "scheduled run": stored(given["output_dir"], "series.json")["members"][0]["fingerprint"],
        "evaluation": stored(result.output_dir, "evaluate.json")["fingerprint"],
        "export": stored(result.output_dir, "export.json")["fingerprint"],
        "gate": decision["terms"],
    }
    return {name: digest[:12] for name, digest in digests.items()}


def test_digests_of_a_scheduled_run_with_defaults_are_stable(given, tmp_path):
    assert digests_of_a_scheduled_run(given, tmp_path) == {
        "data set": "2839332b3cbc",
        "scheduled run": "40d7fb37396f",
        "evaluation": "f47638ca03f7",
        "export": "1037c99a229a",
        "gate": "1d5c2752d401",
    }


def test_digests_of_a_scheduled_run_with_many_settings_are_stable(given, tmp_path):
    assert digests_of_a_scheduled_run(given | MANY_SETTINGS, tmp_path) == {
        "data set": "2839332b3cbc",
        "scheduled run": "155f1c0ac391",
        "evaluation": "c5d439c60913",
        "export": "8cbeea688381",
        "gate": "46ef46bdc818",
    }


def test_digests_of_a_fine_tuned_scheduled_run_are_stable(given, tmp_path):
    parent = {"output_dir": str(tmp_path / "parent"), "data_dir": str(tmp_path / "its data")}
    flows.pipeline(**given | parent)
    child = given | {"init_from": parent["output_dir"], "freeze": ["encoder"], "train_steps": 90}
    assert digests_of_a_scheduled_run(child, tmp_path) == {
        "data set": "e5be654d0290",
        "scheduled run": "d7809c71b409",
        "evaluation": "8190d1410a6a",
        "export": "54cf8167a7c9",
        "gate": "1d5c2752d401",
    }


def test_the_digest_of_a_warm_started_scheduled_run_is_stable(given, out):
    flows.retrain(**given, warm_start=True)
    assert stored(out, "series.json")["members"][0]["fingerprint"][:12] == "4aa22cc2257f"


def test_digests_and_trial_names_of_a_periodic_sweep_are_stable(given, out):
    flows.sweep(**given, periodic=True, grid=["quality=0.5,0.9", "name=a/b"], no_export=True)
    (member,) = stored(out, "series.json")["members"]
    sweep = stored(out / member["name"], "sweep.json")
    assert member["fingerprint"][:12] == "278d12447649"
    assert value_digest(sweep["terms"])[:12] == "e887d6200cac"
    assert list(sweep["trials"]) == ["transformer_tiny+4808a19a", "transformer_tiny+23cd5964"]


@pytest.fixture
def images(tmp_path):
    """Return a folder of images at a fixed path, since a data set's digest covers the path."""
    for label in ("dark", "light"):
        (tmp_path / "images" / label).mkdir(parents=True)
        Image.new("L", (8, 8)).save(tmp_path / "images" / label / "0.png")
    link = Path("/tmp/t2tflow-pinned-images")
    with filelock.FileLock(link.with_suffix(".lock"), timeout=60):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / "images")
        yield str(link)
        link.unlink()


def test_the_digest_of_a_user_dataset_is_stable(given, images):
    places = {name: given[name] for name in ("data_dir", "tmp_dir")}
    flows.datagen(**places, train_data=images, image_size=16, max_skipped=5)
    assert stored(given["data_dir"], "datasets/*.json")["definition"][:12] == "eed5b9a1fb56"


@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2])
def test_model_ids_in_a_serving_directory_are_stable(release, tmp_path):
    serving = ServingDir(release.unpack(tmp_path / "runs") / "serving")
    recorded = {d.gate.version: d.model for d in serving.decisions() if d.gate.version}
    assert {number: model_id(serving.export(number)) for number in (1, 2, 3)} == recorded


def test_digests_of_a_problems_sources_are_stable(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("import problems\n")
    assert code_digest(package)[:12] == "421d26be3c86"
    assert listing_digest(package)[:12] == "fdac4f839009"
    assert variable_digest("CORPUS", {"CORPUS": "news"})[:12] == "d9e0dc906fd6"


def test_example_hashes_and_the_holdout_limit_are_stable():
    text = " Ein  Hund, 犬!"
    example = make_example(text, "A dog.", text_identity(text))
    assert (example.exact_hash, example.loose_hash) == (4094270313185631628, 13237012680519930825)
    examples = [
        Example(text, "a"),
        Example("Another text", "b"),
        Example("", "For a language model"),
    ]
    assert holdout_limit(examples, 0) == 0.089483555641106
