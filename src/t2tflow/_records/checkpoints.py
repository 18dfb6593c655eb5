"""Finds checkpoints without TensorFlow.

The `checkpoint` file is not consulted: in a copied directory it may point at the original.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow._storage.files import copy_tree, write_atomically
from t2tflow._storage.removal import remove
from t2tflow._storage.scratch import scratch_directory

CHECKPOINT_FILE = re.compile(r"model\.ckpt-\d+\.(index|meta|data-\d{5}-of-\d{5})")
_SHARD = re.compile(r"model\.ckpt-(\d+)\.data-\d{5}-of-(\d{5})")


@dataclass(frozen=True, order=True)
class CheckpointFiles:
    step: int
    directory: Location

    @classmethod
    def at(cls, prefix: Location) -> Self:
        return cls(int(prefix.name.rpartition("-")[2]), prefix.parent)

    @property
    def prefix(self) -> Location:
        return self.directory / f"model.ckpt-{self.step}"

    @property
    def index(self) -> Location:
        return self.directory / f"{self.prefix.name}.index"

    def files(self) -> list[Location]:
        """Return TensorFlow's files of this checkpoint, and no others that are named after it."""
        named = self.directory.glob(f"{self.prefix.name}.*")
        return sorted((file for file in named if CHECKPOINT_FILE.fullmatch(file.name)), key=str)

    def is_linked(self) -> bool:
        """Return True if the user keeps any of its files elsewhere, and has linked it here."""
        return any(file.is_symlink() for file in self.files())

    def digest(self) -> str:
        """The index holds a checksum of every tensor, so it stands for the whole."""
        return file_digest(self.index)

    @contextmanager
    def on_this_disk(self) -> Iterator[Path]:
        """A prefix that TensorFlow can read."""
        if isinstance(self.prefix, Path):
            yield self.prefix
            return
        with scratch_directory() as scratch:
            copy_tree(self.directory, scratch, self.files())
            yield scratch / self.prefix.name


def write_state(directory: Location, kept: list[CheckpointFiles]) -> None:
    """The `checkpoint` file, for TensorFlow's own tools."""
    lines = [f'model_checkpoint_path: "{kept[-1].prefix.name}"']
    lines += [f'all_model_checkpoint_paths: "{each.prefix.name}"' for each in kept]
    write_atomically(directory / "checkpoint", "\n".join(lines) + "\n")


def remove_checkpoints(root: Location, checkpoints: Iterable[CheckpointFiles]) -> None:
    """Delete checkpoints that lie below `root`."""
    files = [file for checkpoint in checkpoints for file in checkpoint.files()]
    # A checkpoint without its index does not exist, so none is ever found half removed.
    remove(root, [file for file in files if file.match("*.index")])
    remove(root, [file for file in files if not file.match("*.index")])


def list_checkpoints(directory: Location) -> list[CheckpointFiles]:
    """The checkpoints whose files are all there, oldest first."""
    names = {path.name for path in directory.glob("model.ckpt-*")}
    shards = Counter(match.groups() for name in names if (match := _SHARD.fullmatch(name)))
    steps = {
        int(step)
        for (step, wanted), count in shards.items()
        if count >= int(wanted) and f"model.ckpt-{step}.index" in names
    }
    return [CheckpointFiles(step, directory) for step in sorted(steps)]
