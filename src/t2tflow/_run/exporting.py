"""The export stage: writes an export, queries it in a fresh process, and only then publishes it."""

import time
from typing import Literal

from t2tflow._config.requests import EmptyResult, Exported
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import Conversion, find_export, publish_version
from t2tflow._records.run_dir import ExportDone
from t2tflow._records.serving_dir import model_id
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._records.training import read_temperatures, store_temperatures
from t2tflow._records.verdicts import record_verdict
from t2tflow._run.execution import execute_job
from t2tflow._run.jobs import export_jobs, staged_export_path
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, parse_location
from t2tflow._storage.digests import (
    code_digest,
    fingerprint_files,
    fingerprints_match,
    value_digest,
)
from t2tflow._storage.files import write_atomically
from t2tflow._storage.removal import remove_scratch
from t2tflow.errors import InputError
from t2tflow.results import Coverage, StageResult


def export_checkpoint(run: OpenRun, checkpoint: CheckpointFiles, stage: StageResult) -> Location:
    """Export `checkpoint`, and return the export's directory.

    The run's latest export is reused if it is intact and has the same weights, code and settings.
    Otherwise `stage` is marked as having run.
    """
    recipe, exports = run.recipe, run.directory.exports
    fingerprint = value_digest(
        checkpoint.digest(), code_digest(recipe.usr_dir), recipe.decode_hparams, recipe.speed.tuned
    )
    done = run.directory.read(ExportDone)
    previous = _read_conversion(exports / str(done.version)) if done else None
    # Like the other settings, the quantization stays as it was unless the option is given.
    requested = run.params.quantize or (previous.quantization if previous else None)
    quantize = requested if requested == "int8" else None

    if not (
        done
        and done.fingerprint == fingerprint
        and _has_requested_engine(run, previous, quantize)
        and not _can_gain_text_handling(run, done)
        and fingerprints_match(exports / str(done.version), done.files)
        and not _can_gain_interface(run, exports / str(done.version))
    ):
        done = _write_and_publish_export(run, checkpoint, fingerprint, quantize)
        stage.status = "ran"
        if "datagen" not in run.plan.stages and (
            profile := TextProfile.read(exports / str(done.version) / TEXT_PROFILE)
        ):
            run.log(f"export: {profile.describe()}")

    export = exports / str(done.version)
    if conversion := _read_conversion(export):
        is_new = stage.status == "ran"
        _report_conversion(run, conversion, is_new=is_new, wants_quantization=bool(quantize))
    return export


def own_export_path(run: OpenRun, given: str) -> Location:
    """Return the path `given`, or raise InputError if it is not one of the run's exports.

    A score must leave out a model's training examples, which are known only for the run's own.
    """
    path = parse_location(given)
    if path.parent != run.directory.exports:
        raise InputError(
            f"{path} is not an export of the run in {run.directory.path}.",
            "Give each run the export that `export` returned for it.",
        )
    return path


def _read_conversion(export: Location) -> Conversion | None:
    """Return the record of the export's CTranslate2 conversion, or None if none can be read."""
    try:
        return Conversion.read(export / Conversion.file_name)
    except InputError:
        # A damaged file does not match its stored digest either, so the export is made again.
        return None


def _can_gain_interface(run: OpenRun, export: Location) -> bool:
    """Return True if the export lacks an interface for no reason, and a new one was asked for."""
    if "train" in run.plan.stages:
        return False
    manifest = find_export(export)[1]
    return not (manifest.interface or manifest.why_no_interface)


def _has_requested_engine(run: OpenRun, previous: Conversion | None, quantize: str | None) -> bool:
    """Return True if an export whose conversion record is `previous` needs no new conversion."""
    if previous is None:
        # An export without a conversion record is replaced only on request: by --quantize, or by
        # exporting without training.
        return not quantize and "train" in run.plan.stages
    return bool(previous.obstacle) or previous.quantization == quantize


def _can_gain_text_handling(run: OpenRun, done: ExportDone) -> bool:
    """Return True if the export lacks its text profile, and a new one was asked for."""
    lacks_profile = run.has_text_profile and TEXT_PROFILE not in done.files
    return lacks_profile and "train" not in run.plan.stages


def _write_and_publish_export(
    run: OpenRun, checkpoint: CheckpointFiles, fingerprint: str, quantize: Literal["int8"] | None
) -> ExportDone:
    """Write and verify an export, publish it under a new version number, and return its record."""
    directory = run.directory
    staged = staged_export_path(directory)
    temperatures = read_temperatures(directory, checkpoint)
    write_job, verify_job = export_jobs(run.model_request(), checkpoint, quantize, temperatures)
    store_temperatures(directory, checkpoint, execute_job(run, write_job, Exported).temperatures)
    execute_job(run, verify_job, EmptyResult)

    if run.params.serving_dir:
        # This comes before publishing, so that a server which follows this run waits for the gate.
        record_verdict(
            directory, model_id(staged), "pending", parse_location(run.params.serving_dir)
        )
    directory.exports.mkdir(exist_ok=True)
    versions = [int(entry.name) for entry in directory.exports.iterdir() if entry.name.isdecimal()]
    # TF Serving serves the highest number, so it must grow even if the clock has been set back.
    version = max([int(time.time()), *(number + 1 for number in versions)])
    target = directory.exports / str(version)
    write_atomically(directory.version_being_published, str(version))
    publish_version(staged, target)
    remove_scratch(staged.parent)

    files = fingerprint_files(target, files_under(target))
    done = ExportDone(fingerprint=fingerprint, version=version, files=files)
    directory.write(done)
    return done


def _report_conversion(
    run: OpenRun, conversion: Conversion, *, is_new: bool, wants_quantization: bool
) -> None:
    """Tell the user why an export has no fast engine, or how quantization changed its score.

    The change in score is also added to the run's metrics.
    """
    if conversion.obstacle and (is_new or wants_quantization):
        text = f"export: it runs on TensorFlow, since {conversion.obstacle}."
        if wants_quantization:
            text += " There is nothing to quantize."
        run.log(text, warning=wants_quantization)

    if cost := conversion.cost:
        quantization = conversion.quantization
        metric = f"{quantization}_{cost.metric}_change"
        run.result.metrics[metric] = cost.after - cost.before
        total = run.statistics.examples[run.recipe.held_out_split]
        count = f"{cost.examples:,}"
        if cost.examples < total:
            coverage = Coverage(examples=cost.examples, total=total)
            run.result.partial = (run.result.partial or {}) | {metric: coverage}
            count += f" of {total:,}"
        run.log(
            f"export: {quantization} takes {cost.metric} from {cost.before:.2f} to "
            f"{cost.after:.2f}, on {count} evaluation examples."
        )
