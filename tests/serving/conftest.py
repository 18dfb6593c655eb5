"""These tests share one real model: a TensorFlow 1.15 checkpoint that is exported once."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import filelock
import pytest
from helpers import FIXTURES

from t2tflow import flows
from t2tflow._records.exports import MANIFEST, write_checksums

TF1_RUN = FIXTURES / "tf1_run"


class Exported(NamedTuple):
    run: Path
    export: Path
    questions: list[str]
    answers: list[str]
    """These are the predictions that `t2t-decoder` gave on TensorFlow 1.15."""

    def copy(self, target, **decoding):
        """Copy the export. New decode hparams make it a new model to CTranslate2 and the gate."""
        shutil.copytree(self.export, target)
        manifest = json.loads((target / MANIFEST).read_text())
        manifest["decode_hparams"] |= decoding
        (target / MANIFEST).write_text(json.dumps(manifest))
        write_checksums(target)
        return target


@pytest.fixture(scope="session")
def exported(tmp_path_factory, worker_id, warm_start, shared_api):
    base = tmp_path_factory.getbasetemp()
    home = (base if worker_id == "master" else base.parent) / "exported"
    with filelock.FileLock(home.with_suffix(".lock"), timeout=500):
        if not home.exists():
            shutil.copytree(TF1_RUN, home)
            flows.export(
                t2t_usr_dir=str(FIXTURES / "usr_dir"),
                data_dir=str(home / "data"),
                output_dir=str(home / "model"),
            )
    (export,) = home.glob("model/export/*")
    lines = ((home / name).read_text().splitlines() for name in ("questions.txt", "answers.txt"))
    return Exported(home / "model", export, *lines)
