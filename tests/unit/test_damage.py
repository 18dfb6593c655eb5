"""Corrupted exports and invalid model outputs are rejected."""

import shutil

import pytest
from releases import FORMAT_1, FORMAT_2

from t2tflow._inference.codec import Codec
from t2tflow._inference.encoders import ByteEncoder, LabelEncoder
from t2tflow._records.exports import Checksums, Interface, find_damage, find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor


@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2])
def test_intact_export_passes_verification_in_any_location(release, tmp_path):
    exports = [file.parent for file in release.unpack(tmp_path / "all").rglob("saved_model.pb")]
    exports.append(shutil.copytree(exports[0], tmp_path / "copy"))
    assert len(exports) > 5 and set(map(find_damage, exports)) == {None}


@pytest.mark.parametrize("release", [FORMAT_1, FORMAT_2])
def test_a_vocabulary_with_two_entries_swapped_is_refused(release, tmp_path):
    run = release.unpack(tmp_path) / "classifier"
    vocabulary = find_export(run)[0] / "assets.extra/vocab.inputs"
    *rest, one, other = vocabulary.read_text().splitlines(keepends=True)
    vocabulary.write_text("".join([*rest, other, one]))
    with pytest.raises(InputError, match=r"is damaged.*vocab\.inputs is truncated or altered"):
        Predictor(run)


def test_export_without_its_checksums_file_is_rejected(tmp_path):
    export = find_export(FORMAT_2.unpack(tmp_path) / "classifier")[0]
    (export / Checksums.file_name).unlink()
    assert find_damage(export) == "assets.extra/checksums.json is missing."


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
def test_decoding_rejects_output_that_is_not_valid_ids(labels, output):
    fixed = {"fillers": {}, "max_input_size": -1, "batch_size": 1, "returns_beams": False}
    interface = Interface(
        takes="text", feature="inputs", gives_labels=labels, stops_at_eos=not labels, **fixed
    )
    codec = Codec(interface, {"targets": LabelEncoder(["a", "b"]) if labels else ByteEncoder(2)})
    assert codec.decode([0] if labels else [ord("a") + 2, 1]) == "a"
    with pytest.raises(InputError, match=f"output is not {'a label' if labels else 'token ids'}"):
        codec.decode(output)
