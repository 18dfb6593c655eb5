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
    write_state,
)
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
from t2tflow._storage.files import publish, write_atomically
from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import with_addresses
from t2tflow.errors import RunFailedError, T2TFlowError


class DivergedError(RunFailedError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(
            f"{what} became NaN or infinite at step {step}. The last good checkpoint is kept.",
            "Lower the learning rate, lengthen its warm-up or set clip_grad_norm in --hparams, "
            "and give --restart.",
        )


@contextmanager
def open_checkpointer(request: Train, channel: Channel) -> Iterator["Checkpointer"]:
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
    """With an `uploader`, checkpoints are published in the background."""

    def __init__(
        self, request: Train, channel: Channel, staging: Path, uploader: ThreadPoolExecutor | None
    ) -> None:
        self._request, self._channel = request, channel
        self._run_dir = RunDir(request.output_dir)
        self._staging, self._uploader = staging, uploader
        self._uploads: dict[Future[None], Path] = {}
        self._last_kept = time.monotonic()

    def latest_values(self) -> Values | None:
        """The newest checkpoint that can be read through. Damaged ones are moved aside."""
        self.flush()
        for checkpoint in reversed(list_checkpoints(self._run_dir.path)):
            try:
                with checkpoint.on_this_disk() as prefix:
                    return read_values(prefix)
            except DamagedCheckpointError as error:
                aside = self._set_aside(checkpoint)
                self._channel.note(f"{error.cause} It is now in {aside}.", warning=True)
        return None

    def save(self, values: Values) -> CheckpointFiles:
        checkpoint = CheckpointFiles(int(values["global_step"]), self._run_dir.path)
        for name, value in values.items():
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise DivergedError(f"The variable {name}", checkpoint.step)
        staging = self._fresh_staging()
        write_values(staging / checkpoint.prefix.name, values)
        if self._uploader is None:
            self._publish(staging, checkpoint)
            return checkpoint
        # Where the network is slower than training, a checkpoint that still waits gives way.
        for upload, files in list(self._uploads.items()):
            if upload.cancel():
                remove_scratch(files)
                del self._uploads[upload]
            elif upload.done():
                del self._uploads[upload]
                upload.result()
        self._uploads[self._uploader.submit(self._publish, staging, checkpoint)] = staging
        return checkpoint

    def flush(self) -> None:
        """Wait until all that was saved is published. Each request has its own deadline."""
        while self._uploads:
            self._channel.heartbeat.activity = "uploading a checkpoint"
            self._uploads.popitem()[0].result()

    def _publish(self, staging: Path, checkpoint: CheckpointFiles) -> None:
        own, began = self._run_dir.read(OwnCheckpoints) or OwnCheckpoints(), time.monotonic()
        if checkpoint.step not in own.steps and checkpoint.files():
            self._set_aside(checkpoint)
        if not self._is_for_keeps():
            own.steps = sorted({*own.steps, checkpoint.step})
        self._run_dir.write(own)
        # The index goes last: a checkpoint without one does not exist.
        for file in sorted(staging.iterdir(), key=lambda file: file.suffix == ".index"):
            publish(file, checkpoint.directory / file.name)
        staging.rmdir()
        print(f"checkpoint {checkpoint.step} was published in {time.monotonic() - began:.1f} s")
        self._prune(own)

    def save_t2t_metadata(self, hparams: object) -> None:
        """Leave `hparams.json` and the flag files for T2T's own tools, unless they are there."""
        staging, output_dir = self._fresh_staging(), FLAGS.output_dir
        FLAGS.output_dir = str(staging)
        t2t_trainer.save_metadata(hparams)
        FLAGS.output_dir = output_dir
        for file in staging.iterdir():
            if not (self._run_dir.path / file.name).is_file():
                text = with_addresses(
                    file.read_text().replace(str(staging), str(self._run_dir.path))
                )
                write_atomically(self._run_dir.path / file.name, text)
        remove_scratch(staging)

    def _is_for_keeps(self) -> bool:
        """Whether T2T's `keep_checkpoint_every_n_hours` exempts this checkpoint from pruning."""
        due = time.monotonic() - self._last_kept >= FLAGS.keep_checkpoint_every_n_hours * 3600
        if due:
            self._last_kept = time.monotonic()
        return bool(due)

    def _fresh_staging(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._staging))

    def _set_aside(self, checkpoint: CheckpointFiles) -> Location:
        return self._run_dir.set_aside(checkpoint.files())

    def _dispensable(self, ours: list[CheckpointFiles]) -> list[CheckpointFiles]:
        recipe, keep = self._request.recipe, FLAGS.keep_checkpoint_max
        if keep > 0 and recipe.export_checkpoint == "average":
            keep = max(keep, recipe.average_last)
        old = ours[:-keep] if keep > 0 else []
        scores = self._run_dir.read(CheckpointScores) or CheckpointScores()
        if self._request.scored_as:
            # The evaluator may be reading these, and one of them may turn out best.
            scores = CheckpointScores.current(self._run_dir, self._request.scored_as)
            old = [checkpoint for checkpoint in old if checkpoint.step <= scores.last_step()]
        best = scores.best_step(recipe.best_metric)
        return [checkpoint for checkpoint in old if checkpoint.step != best]

    def _prune(self, own: OwnCheckpoints) -> None:
        present = list_checkpoints(self._run_dir.path)
        ours = [checkpoint for checkpoint in present if checkpoint.step in own.steps]
        doomed = [old for old in self._dispensable(ours) if not old.is_linked()]
        write_state(self._run_dir.path, [kept for kept in present if kept not in doomed])
        # A crash has left these without some of their files.
        partial = {CheckpointFiles(step, self._run_dir.path) for step in own.steps} - set(present)
        remove_checkpoints(self._run_dir.path, [*doomed, *partial])
        own.steps = [checkpoint.step for checkpoint in ours if checkpoint not in doomed]
        self._run_dir.write(own)
