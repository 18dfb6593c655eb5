"""Tests of `--deterministic` on a real Transformer with dropout and shuffled shards."""

import dates
import pytest
from helpers import as_json, t2tflow

from t2tflow._storage.digests import file_digest

SMALL = "hidden_size=16,filter_size=16,num_heads=2,num_hidden_layers=1,batch_size=256"


@pytest.mark.slow
def test_printed_config_reproduces_the_weights_with_new_shards_and_a_resume(tmp_path):
    texts, targets, file = (tmp_path / name for name in ("texts", "answers", "settings.yaml"))
    first, second = tmp_path / "first", tmp_path / "second"
    dates.write_pairs(dates.make_pairs(600), texts, targets)
    as_json(
        *("run", "--train-data", texts, "--train-targets", targets, "--vocab-size=64"),
        *(f"--hparams={SMALL},symbol_modality_num_shards=1", "--train-steps=60", "--deterministic"),
        *("--data-dir", first / "data", "--output-dir", first, "--no-export", "--no-bleu"),
    )
    file.write_text(t2tflow("config", first).stdout)
    again = ("--config", file, "--data-dir", second / "data", "--output-dir", second)
    assert as_json("datagen", *again)["stages"]["datagen"]["status"] == "ran"
    as_json("train", *again, "--checkpoint-steps=33")
    for lost in second.glob("model.ckpt-60.*"):
        lost.unlink()
    result = as_json("train", *again)
    assert (result["replicas"][0]["steps"], result["warnings"]) == (27, [])

    def weights(run, step):
        return file_digest(run / f"model.ckpt-{step}.data-00000-of-00001")

    assert weights(first, 60) == weights(second, 60) != weights(second, 33)
