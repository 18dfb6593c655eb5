"""Writes checkpoints so that each appears atomically, and prunes only those that it wrote."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from tensor2tensor.bin import t2t_trainer

from t2tflow._config.requests import Train
from t2tflow._records.checkpoints import (
    CheckpointFiles,
    list_checkpoints,
    remove_checkpoints,
    write_checkpoint_state,
)
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import OwnCheckpoints, RunDir
from t2tflow._records.training import CheckpointScores
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import (
    DamagedCheckpointError,
    Values,
    read_values,
    write_values,
)
from t2tflow._runtime.registries import FLAGS
from t2tflow._storage import Location
from t2tflow._storage.files import move_into_place, write_atomically
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import restore_bucket_addresses
from t2tflow.errors import RunFailedError, T2TFlowError


class DivergedError(RunFailedError):
    """The loss or a variable has become NaN or infinite."""

    def __init__(self, subject: str, step: int) -> None:
        super().__init__(
            f"{subject} became NaN or infinite at step {step}. The last good checkpoint is kept.",
            "Lower the learning rate, lengthen its warm-up or set clip_grad_norm in --hparams, "
            "and give --restart.",
        )


@contextmanager
def open_checkpointer(request: Train, channel: Channel) -> Iterator["Checkpointer"]:
    """Yield the run's `Checkpointer`. For a bucket, wait on exit for its pending uploads."""
    staging = RunDir(request.output_dir).staging / "checkpoints"
    if isinstance(staging, Path):
        remove_scratch(staging)
        staging.mkdir(parents=True)
        yield Checkpointer(request, channel, staging, uploader=None)
        return

    with scratch_directory() as scratch, ThreadPoolExecutor(1) as uploader:
        checkpointer = Checkpointer(request, channel, scratch, uploader)
        try:
            yield checkpointer
        finally:
            # After a failure, the last good checkpoint may still be on its way.
            with suppress(T2TFlowError):
                checkpointer.flush()


class Checkpointer:
    """Saves, restores and prunes the checkpoints in a run's output directory.

    A checkpoint is written under the local directory `staging`, and then published, which means
    moved or uploaded into the output directory. With an `uploader`, that happens in the background.
    """

    def __init__(
        self, request: Train, channel: Channel, staging: Path, uploader: ThreadPoolExecutor | None
    ) -> None:
        self._request = request
        self._channel = channel
        self._run_dir = RunDir(request.output_dir)
        self._staging = staging
        self._uploader = uploader
        self._uploads: dict[Future[None], Path] = {}
        """Maps each pending upload to the local directory that holds its files."""
        self._last_exempted_at = time.monotonic()

    def latest_values(self) -> Values | None:
        """Return the values of the newest intact checkpoint, or None. Move damaged ones aside."""
        self.flush()
        for checkpoint in reversed(list_checkpoints(self._run_dir.path)):
            try:
                with checkpoint.local_prefix() as prefix:
                    return read_values(prefix)
            except DamagedCheckpointError as error:
                new_directory = self._set_aside(checkpoint)
                self._channel.note(f"{error.cause} It is now in {new_directory}.", warning=True)
        return None

    def save(self, values: Values) -> CheckpointFiles:
        """Write and publish a checkpoint. Raise `DivergedError` if a value is not finite."""
        checkpoint = CheckpointFiles(int(values["global_step"]), self._run_dir.path)
        for name, value in values.items():
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise DivergedError(f"The variable {name}", checkpoint.step)

        staging = self._new_staging_directory()
        write_values(staging / checkpoint.prefix.name, values)
        if self._uploader is None:
            self._publish(staging, checkpoint)
            return checkpoint

        # If the network is slower than training, an upload that has not started is dropped.
        for upload, files in list(self._uploads.items()):
            if upload.cancel():
                remove_scratch(files)
                del self._uploads[upload]
            elif upload.done():
                del self._uploads[upload]
                upload.result()

        self._uploads[self._uploader.submit(self._publish, staging, checkpoint)] = staging
        return checkpoint

    def save_earlier(self, values: Values) -> None:
        """Publish a checkpoint of an earlier step than the latest, unless it exists already."""
        self.flush()
        if not CheckpointFiles(int(values["global_step"]), self._run_dir.path).index.is_file():
            self.save(values)
            self.flush()

    def flush(self) -> None:
        """Wait until all saved checkpoints are published, and raise any upload's error.

        This needs no timeout, because each request to the bucket has its own deadline.
        """
        while self._uploads:
            self._channel.heartbeat.activity = "uploading a checkpoint"
            self._uploads.popitem()[0].result()

    def _publish(self, staging: Path, checkpoint: CheckpointFiles) -> None:
        """Move a checkpoint's files from `staging` to the output directory, and prune old ones.

        A checkpoint of the same step that is not recorded as the run's own is first moved aside.
        """
        own = self._run_dir.read(OwnCheckpoints) or OwnCheckpoints()
        started_at = time.monotonic()
        if checkpoint.step not in own.steps and checkpoint.files():
            self._set_aside(checkpoint)
        if not self._is_exempt_from_pruning():
            own.steps = sorted({*own.steps, checkpoint.step})

        self._run_dir.write(own)
        # The index goes last: a checkpoint without one does not exist.
        for file in sorted(staging.iterdir(), key=lambda file: file.suffix == ".index"):
            move_into_place(file, checkpoint.directory / file.name)

        staging.rmdir()
        print(
            f"checkpoint {checkpoint.step} was published in {time.monotonic() - started_at:.1f} s"
        )
        self._prune(own)

    def save_t2t_metadata(self, hparams: object) -> None:
        """Write `hparams.json` and the flag files for T2T's own tools, unless they exist."""
        staging = self._new_staging_directory()
        output_dir = FLAGS.output_dir
        FLAGS.output_dir = str(staging)
        t2t_trainer.save_metadata(hparams)
        FLAGS.output_dir = output_dir

        for file in staging.iterdir():
            if not (self._run_dir.path / file.name).is_file():
                text = restore_bucket_addresses(
                    file.read_text().replace(str(staging), str(self._run_dir.path))
                )
                write_atomically(self._run_dir.path / file.name, text)
        remove_scratch(staging)

    def _is_exempt_from_pruning(self) -> bool:
        """Return True, and restart the timer, if `keep_checkpoint_every_n_hours` has elapsed."""
        due = (
            time.monotonic() - self._last_exempted_at >= FLAGS.keep_checkpoint_every_n_hours * 3600
        )
        if due:
            self._last_exempted_at = time.monotonic()
        return bool(due)

    def _new_staging_directory(self) -> Path:
        """Create and return an empty directory under the staging directory."""
        return Path(tempfile.mkdtemp(dir=self._staging))

    def _set_aside(self, checkpoint: CheckpointFiles) -> Location:
        """Move a checkpoint's files out of the way, and return the directory that holds them."""
        return self._run_dir.set_aside(checkpoint.files())

    def _prunable(self, own_checkpoints: list[CheckpointFiles]) -> list[CheckpointFiles]:
        """Return the checkpoints that are older than those to keep, and so may be deleted.

        The best-scoring checkpoint is kept.
        With an evaluator, so is any that is later than the last one it has scored.
        """
        recipe = self._request.recipe
        keep = FLAGS.keep_checkpoint_max
        if keep > 0 and recipe.export_checkpoint == "average":
            keep = max(keep, recipe.average_last)

        old = own_checkpoints[:-keep] if keep > 0 else []
        scores = self._run_dir.read(CheckpointScores) or CheckpointScores()
        if self._request.scored_as:
            # The evaluator may be reading these, and one of them may turn out best.
            scores = CheckpointScores.current(self._run_dir, self._request.scored_as)
            old = [checkpoint for checkpoint in old if checkpoint.step <= scores.last_step()]

        curve = self._run_dir.read(ValidationCurve) or ValidationCurve()
        most_accurate = curve.most_accurate({checkpoint.step for checkpoint in own_checkpoints})
        best = (scores.best_step(recipe.best_metric), most_accurate and most_accurate.step)
        return [checkpoint for checkpoint in old if checkpoint.step not in best]

    def _prune(self, own: OwnCheckpoints) -> None:
        """Delete the run's own prunable and incomplete checkpoints, and update the records."""
        present = list_checkpoints(self._run_dir.path)
        own_checkpoints = [checkpoint for checkpoint in present if checkpoint.step in own.steps]
        to_delete = [old for old in self._prunable(own_checkpoints) if not old.is_linked()]
        write_checkpoint_state(
            self._run_dir.path, [kept for kept in present if kept not in to_delete]
        )

        # A crash has left these without some of their files.
        partial = {CheckpointFiles(step, self._run_dir.path) for step in own.steps} - set(present)
        remove_checkpoints(self._run_dir.path, [*to_delete, *partial])
        own.steps = [
            checkpoint.step for checkpoint in own_checkpoints if checkpoint not in to_delete
        ]
        self._run_dir.write(own)
