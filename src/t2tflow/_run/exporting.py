"""Writes an export, has a fresh process query it, and only then publishes it."""

import time
from typing import Literal

from t2tflow._config.requests import Exported, Nothing
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import Conversion, publish_version
from t2tflow._records.run_dir import ExportDone
from t2tflow._records.serving_dir import model_of
from t2tflow._records.training import keep_temperatures, temperatures_of
from t2tflow._records.verdicts import note_verdict
from t2tflow._run.execution import execute
from t2tflow._run.jobs import export_jobs, staged_export
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, locate
from t2tflow._storage.digests import all_match, code_digest, stamp_files, value_digest
from t2tflow._storage.files import write_atomically
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import InputError
from t2tflow.results import Coverage, StageResult


def export_checkpoint(run: OpenRun, checkpoint: CheckpointFiles, stage: StageResult) -> Location:
    recipe, exports = run.recipe, run.directory.exports
    fingerprint = value_digest(
        checkpoint.digest(), code_digest(recipe.usr_dir), recipe.decode_hparams, recipe.speed.tuned
    )
    done = run.directory.read(ExportDone)
    last = _conversion(exports / str(done.version)) if done else None
    # Like the other settings, it stays as it was unless it is given.
    wanted = run.params.quantize or (last and last.quantization)
    quantize = wanted if wanted == "int8" else None
    if not (
        done
        and done.fingerprint == fingerprint
        and _has_engine_wanted(run, last, quantize)
        and all_match(exports / str(done.version), done.files)
    ):
        done = _publish_new(run, checkpoint, fingerprint, quantize)
        stage.status = "ran"
    export = exports / str(done.version)
    if conversion := _conversion(export):
        _report(run, conversion, is_new=stage.status == "ran", was_asked=bool(quantize))
    return export


def _conversion(export: Location) -> Conversion | None:
    try:
        return Conversion.read(export / Conversion.file_name)
    except InputError:
        # Its stamp no longer matches either, so the export is made again.
        return None


def _has_engine_wanted(run: OpenRun, last: Conversion | None, quantize: str | None) -> bool:
    if last is None:
        # An export from before the fast engine is replaced only on request.
        return not quantize and "train" in run.plan.stages
    return bool(last.obstacle) or last.quantization == quantize


def _publish_new(
    run: OpenRun, checkpoint: CheckpointFiles, fingerprint: str, quantize: Literal["int8"] | None
) -> ExportDone:
    directory = run.directory
    staged = staged_export(directory)
    fitted = temperatures_of(directory, checkpoint)
    write, verify = export_jobs(run.model_request(), checkpoint, quantize, fitted)
    keep_temperatures(directory, checkpoint, execute(run, write, Exported).temperatures)
    execute(run, verify, Nothing)

    if run.params.serving_dir:
        # Before it appears, so that a server which follows this run waits for the gate.
        note_verdict(directory, model_of(staged), "pending", locate(run.params.serving_dir))
    directory.exports.mkdir(exist_ok=True)
    taken = [int(entry.name) for entry in directory.exports.iterdir() if entry.name.isdecimal()]
    # TF Serving serves the highest number, even if the clock has been set back.
    version = max([int(time.time()), *(number + 1 for number in taken)])
    target = directory.exports / str(version)
    write_atomically(directory.version_being_published, str(version))
    publish_version(staged, target)
    remove_scratch(staged.parent)
    files = stamp_files(target, files_under(target))
    done = ExportDone(fingerprint=fingerprint, version=version, files=files)
    directory.write(done)
    return done


def _report(run: OpenRun, conversion: Conversion, *, is_new: bool, was_asked: bool) -> None:
    if conversion.obstacle and (is_new or was_asked):
        unused = " There is nothing to quantize." * was_asked
        run.say(
            f"export: it runs on TensorFlow, since {conversion.obstacle}.{unused}",
            warning=was_asked,
        )
    if cost := conversion.cost:
        kind = conversion.quantization
        name = f"{kind}_{cost.metric}_change"
        run.result.metrics[name] = cost.after - cost.before
        total = run.statistics.examples[run.recipe.held_out_split]
        if cost.examples < total:
            part = Coverage(examples=cost.examples, total=total)
            run.result.partial = (run.result.partial or {}) | {name: part}
        run.say(
            f"export: {kind} takes {cost.metric} from {cost.before:.2f} to {cost.after:.2f}, "
            f"on {cost.examples:,}{f' of {total:,}' * (cost.examples < total)} evaluation examples."
        )
