"""Exports of the first release have no digests. What can be told of their damage is told."""

import json
import shutil

import pytest
from releases import FORMAT_1

from t2tflow._inference.codec import Codec
from t2tflow._inference.early_exports import find_early_damage
from t2tflow._inference.text.encoders import ByteEncoder, LabelEncoder
from t2tflow._records.manifest import MANIFEST, Interface, find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor

VOCABULARY = "assets.extra/vocab.inputs"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return FORMAT_1.unpack(tmp_path_factory.mktemp("format-1"))


def alone(run, tmp_path, **changes):
    export = shutil.copytree(find_export(run)[0], tmp_path / "export")
    (export / MANIFEST).write_text(
        json.dumps(json.loads((export / MANIFEST).read_text()) | changes)
    )
    return export


def damage(export):
    return find_early_damage(export, export, find_export(export)[1])


def test_a_sound_one_passes_wherever_it_lies(stored):
    exports = [file.parent for file in stored.rglob("saved_model.pb")]
    assert len(exports) > 5 and set(map(damage, exports)) == {None}


@pytest.mark.parametrize("kind", ["translator", "classifier"])
def test_a_vocabulary_that_is_cut_anywhere_is_refused(stored, tmp_path, kind):
    export = alone(stored / kind, tmp_path)
    whole = (export / VOCABULARY).read_bytes()
    for length in range(len(whole)):
        (export / VOCABULARY).write_bytes(whole[:length])
        assert damage(export).startswith(VOCABULARY)
    (export / VOCABULARY).write_bytes(whole + b"'more_'\n")
    with pytest.raises(InputError, match=r"is damaged.*vocab\.inputs has 6\d entries"):
        Predictor(export)


def swap_two_entries(file):
    *rest, one, other = file.read_text().splitlines(keepends=True)
    file.write_text("".join([*rest, other, one]))


def test_one_of_the_same_size_is_known_by_its_twin_or_by_the_runs_record(stored, tmp_path):
    export = alone(stored / "translator", tmp_path)
    swap_two_entries(export / VOCABULARY)
    assert "differ, and the model has one vocabulary" in damage(export)
    run = shutil.copytree(stored / "classifier", tmp_path / "run")
    swap_two_entries(find_export(run)[0] / VOCABULARY)
    with pytest.raises(InputError, match=r"is damaged.*vocab\.inputs is cut short or altered"):
        Predictor(run)


def test_a_problem_of_the_users_may_have_more_ids_than_subwords(stored, tmp_path):
    export = alone(stored / "classifier", tmp_path, problem="mine")
    lines = (export / VOCABULARY).read_text().splitlines(keepends=True)
    longest = max(lines[2:], key=len)
    (export / VOCABULARY).write_text("".join(line for line in lines if line != longest))
    assert damage(export) is None
    (export / VOCABULARY).write_text("".join(lines[:-1]))
    assert "has 64 entries, and the model was trained with 65" in damage(export)


@pytest.mark.parametrize(
    ("labels", "output"),
    [
        (False, [0.12, -0.5]),
        (False, [b"a"]),
        (True, [0.9]),
        (True, [0, 1]),
        (True, [2]),
        (True, [-1]),
    ],
)
def test_an_output_that_is_no_id_is_not_decoded(labels, output):
    fixed = {"fillers": {}, "max_input_size": -1, "batch_size": 1, "returns_beams": False}
    interface = Interface(
        takes="text", feature="inputs", gives_labels=labels, stops_at_eos=not labels, **fixed
    )
    codec = Codec(interface, {"targets": LabelEncoder(["a", "b"]) if labels else ByteEncoder(2)})
    assert codec.decode([0] if labels else [ord("a") + 2, 1]) == "a"
    with pytest.raises(InputError, match=f"output is not {'a label' if labels else 'token ids'}"):
        codec.decode(output)
