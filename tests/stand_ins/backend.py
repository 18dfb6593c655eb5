"""A backend that completes each request at once, with placeholder files and no TensorFlow.

A model's score is its hparam `quality` times the number in the file `quality` in tmp_dir. That
file is the whole dataset. The hparam `fails` makes training fail, and `endless` makes it run until
it is stopped.
"""

import json
from contextlib import contextmanager

from t2tflow._backends.base import Observation
from t2tflow._backends.local.backend import LocalBackend
from t2tflow._config.gate import SEEN_FILE, TEST_FILE
from t2tflow._config.job import Done, Failure, Heartbeat
from t2tflow._records.exports import MANIFEST, Conversion, Interface, Manifest, write_checksums
from t2tflow._records.run_dir import OwnCheckpoints, RunDir, TrainDone
from t2tflow._storage.digests import FileFingerprint, fingerprint_files
from t2tflow._storage.files import write_atomically
from t2tflow._storage.removal import remove_scratch

# The action and output directory of each job that was started.
STARTED = []
_INTERFACE = Interface(
    takes="text",
    feature="inputs",
    fillers={},
    stops_at_eos=True,
    max_input_size=-1,
    batch_size=1,
    returns_beams=False,
)


class ScriptedBackend(LocalBackend):
    """A local backend that records each job in `STARTED` and simulates its replicas."""

    @contextmanager
    def open(self, job):
        STARTED.append((job.replicas[0].request.action, self.directory.name))
        yield _ScriptedJob(self.directory)


class _ScriptedJob:
    """A job that handles a replica's request when the replica is observed."""

    def __init__(self, directory):
        self._directory, self._is_stopping = directory, False

    def start(self, replica):
        pass

    def ask_to_stop(self, replica, *, for_good):
        self._is_stopping = True

    def log_of(self, replica):
        return self._directory / "logs"

    def observe(self, replica):
        request = replica.request
        if request.action != "train":
            result = globals()[f"_{request.action.replace('-', '_')}"](request)
            if isinstance(result, Failure):
                return Observation(2, [result])
            return Observation(0, [Done(result=result or {})])
        hparams = _hparams(request.recipe)
        if "fails" in hparams:
            return Observation(1, [Failure(cause="It diverged.")])
        if "endless" in hparams and not self._is_stopping:
            return Observation(None, [Heartbeat(activity="training", step=7, loss=1.0, batches=7)])
        if self._is_stopping:
            _save(request, 7)
            return Observation(143)
        step, directory = request.recipe.train_steps, RunDir(request.output_dir)
        begun = latest.step if (latest := directory.latest_checkpoint()) else 0
        files = fingerprint_files(directory.path, _save(request, step))
        directory.write(TrainDone(target=step, step=step, steps_per_second=1, files=files))
        return Observation(0, [Heartbeat(step=step, batches=step - begun), Done(result={})])


def _hparams(recipe):
    return dict(pair.split("=") for pair in recipe.hparams.split(",") if pair)


def _save(request, step):
    data = float((request.shards / "p-train-00000-of-00001").read_text())
    quality = data * float(_hparams(request.recipe).get("quality", 1))
    files = [
        request.output_dir / f"model.ckpt-{step}.{e}" for e in ("index", "data-00000-of-00001")
    ]
    for file in files:
        write_atomically(file, json.dumps({"quality": quality, "step": step}))
    run = RunDir(request.output_dir)
    run.write(OwnCheckpoints(steps=[*(run.read(OwnCheckpoints) or OwnCheckpoints()).steps, step]))
    return files


def _describe(request):
    if request.parent_checkpoint and "wider" in _hparams(request.recipe):
        return Failure(cause="It does not fit.", bad_input=True)
    return {
        "base_problem": "p",
        "problem_is_users": False,
        "shard_patterns": {"train": "p-train-*"},
        "metrics": ["accuracy", "neg_log_perplexity", "wobble"],
        "hparams": _hparams(request.recipe),
    }


def _read_parent(request):
    write_atomically(request.directory / "seen.v2.npy", "")
    return {"parent": request.source.parent.model_dump() | {"vocabulary": "p"}}


def _check_unseen(request):
    assert request.ancestor_hashes.is_file()


def _compare(request):
    assert (request.parent_dir / "weights" / "model.ckpt-0.index").is_file()


def _datagen(request):
    source = request.recipe.tmp_dir / "quality"
    remove_scratch(request.directory)
    write_atomically(request.directory / "p-train-00000-of-00001", source.read_text())
    return {
        "train_digest": source.read_text(),
        "eval_digest": "",
        "examples": {"train": 9, "eval": 3},
        "vocabulary": {},
        "sources": {"files": {str(source): FileFingerprint.from_path(source).model_dump()}},
    }


def _weights(checkpoint):
    return checkpoint.with_name(f"{checkpoint.name}.index").read_text()


def _evaluate(request):
    quality = json.loads(_weights(request.checkpoint))["quality"]
    return {"metrics": {"accuracy": quality, "neg_log_perplexity": quality - 1, "wobble": quality}}


def _export(request):
    for name in ("saved_model.pb", "variables/variables.index"):
        write_atomically(request.export_dir / name, _weights(request.checkpoint))
    names = request.recipe.model_dump(include={"problem", "model", "hparams_set"})
    empty = {name: {} for name in ("hparams", "decode_hparams", "encoders")}
    manifest = Manifest(
        **names,
        **empty,
        global_step=json.loads(_weights(request.checkpoint))["step"],
        interface=_INTERFACE,
    )
    Conversion(quantization=request.quantize).write(request.export_dir / Conversion.file_name)
    manifest.write(request.export_dir / MANIFEST)
    write_checksums(request.export_dir)


def _verify(request):
    assert (request.export_dir / MANIFEST).is_file()


def _build_test_set(request):
    for name in (SEEN_FILE, TEST_FILE):
        write_atomically(request.test_set / name, "")
    own = {"examples": 5000, "distinct": 5000}
    return {"takes": "text", "gives": "text", "labels": [], "own": own}


def _score_export(request):
    weights = json.loads((request.export_dir / "saved_model.pb").read_text())
    own, baseline = (
        {"score": {"value": points, "resampled": [points]}, "distinct": 5000}
        for points in (100 * weights["quality"], 1)
    )
    return {
        "own": own,
        "baseline": baseline,
        "baseline_description": "guessing",
        "num_inputs": 5000,
    }
