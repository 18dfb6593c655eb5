"""Recovers a parent's encoders: from its problem, its export, or a vocabulary of the right size.

Each of the three functions writes the vocabulary files into a directory, and returns an `Encoders`
record that describes them.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder
from tensorflow.core.protobuf import saved_model_pb2

from t2tflow._records.exports import ASSETS, PROBLEM_DATA, find_damage, find_export
from t2tflow._records.parent import ORIGINALS, Encoders
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.encoders import store_encoder
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.shards import vocabulary_files
from t2tflow._storage import Location, files_under
from t2tflow._storage.digests import file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.staging import stage_directory, stage_file
from t2tflow.errors import InputError

VOCABULARY_GLOB = "*vocab*"
# T2T's encoders raise one of these if their file does not exist.
MISSING_VOCABULARY_ERRORS = (ValueError, OSError, tf.errors.NotFoundError)
_SPACE_ID_NAMES = ("input_space_id", "target_space_id")
# Captures the vocabulary size from the name of an embedding variable.
_EMBEDDING_NAME = re.compile(r"(?:^|/)symbol_modality_(\d+)_\d+/\w+/")
# A T2T subword vocabulary starts with one of these lines.
_FIRST_SUBWORD_LINES = (b"'<pad>_'", b"'<pad>'")


def encoders_from_experiment(experiment: Experiment, directory: Path) -> Encoders:
    """Store the encoders of the parent's problem in `directory`, with the files that it read."""
    problem = experiment.problem
    data_dir = Path(experiment.hparams.data_dir)
    copy_tree(data_dir, directory / ORIGINALS, vocabulary_files(problem, data_dir))
    problem_hparams = experiment.hparams.problem_hparams
    space_ids = {name: int(problem_hparams.get(name)) for name in _SPACE_ID_NAMES}
    return Encoders(
        features={
            name: store_encoder(encoder, directory / f"vocab.{name}")
            for name, encoder in problem_encoders(experiment).items()
        },
        spelling=problem.normalization if isinstance(problem, NoCodeProblem) else "given",
        spaces={name: value for name, value in space_ids.items() if value},
    )


def encoders_from_export(location: Location, directory: Path) -> Encoders:
    """Copy an export's encoders into `directory`. Raises `InputError` if the export is damaged."""
    export = stage_directory(location)
    _, manifest = find_export(location)
    if damage := find_damage(location, export):
        raise InputError(f"The parent {location} is damaged. {damage}", "Copy it again.")

    for spec in manifest.encoders.values():
        if spec.file:
            shutil.copyfile(export / ASSETS / spec.file, directory / spec.file)
    copy_tree(export / PROBLEM_DATA, directory / ORIGINALS)
    return Encoders(
        features=manifest.encoders,
        spelling=manifest.interface.spelling if manifest.interface else "given",
        spaces=_read_space_ids(export),
    )


def _read_space_ids(export: Path) -> dict[str, int]:
    """Return an export's `input_space_id` and `target_space_id`, where they are not 0.

    The manifest lacks them, but the graph has each as a constant of that name.
    """
    saved_model = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    space_ids = {}
    for node in saved_model.meta_graphs[0].graph_def.node:
        name = node.name.rpartition("/")[2]
        if node.op == "Const" and name in _SPACE_ID_NAMES:
            value = int(tf.make_ndarray(node.attr["value"].tensor))
            if value:
                space_ids[name] = value
    return space_ids


def encoders_from_embedding_size(
    shapes: Mapping[str, object], search_dirs: Sequence[Location], directory: Path
) -> tuple[Encoders, Location]:
    """Find the subword vocabulary that has the size of a checkpoint's embeddings, and store it.

    This serves a parent whose problem is not registered. `shapes` has the checkpoint's variable
    names as its keys. Returns the encoders and the vocabulary file that was found. Raises
    `InputError` if no file fits, or if several different files in one directory do.
    """
    sizes = {int(match[1]) for name in shapes if (match := _EMBEDDING_NAME.search(name))}
    if len(sizes) != 1 or any("class_label_modality" in name for name in shapes):
        raise InputError(
            "The parent has labels, or not just one vocabulary, which only its problem can supply.",
            "Give its --t2t-usr-dir, and put its vocabulary beside the checkpoint.",
        )

    (size,) = sizes
    file = _find_vocabulary_of_size(size, list(dict.fromkeys(search_dirs)))
    encoder = text_encoder.SubwordTextEncoder(str(stage_file(file)))
    has_inputs = any("/encoder/" in name or "/input_emb/" in name for name in shapes)
    names = ["inputs", "targets"] if has_inputs else ["targets"]
    features = {name: store_encoder(encoder, directory / f"vocab.{name}") for name in names}
    return Encoders(features=features), file


def _find_vocabulary_of_size(size: int, search_dirs: Sequence[Location]) -> Location:
    """Return the vocabulary file with `size` subwords from the first directory that has one.

    Raises `InputError` if there is none, or if that directory has several different ones.
    """
    for search_dir in search_dirs:
        entries: list[Location] = sorted(search_dir.glob(VOCABULARY_GLOB), key=str)
        files = [entry for entry in entries if entry.is_file()]
        by_digest = {file_digest(file): file for file in files if _count_subwords(file) == size}
        if len(by_digest) > 1:
            raise InputError(
                f"{' and '.join(map(str, by_digest.values()))} both have the parent's size.",
                "Put the right one beside the checkpoint, or give the parent's --t2t-usr-dir.",
            )
        if by_digest:
            return next(iter(by_digest.values()))
    raise InputError(
        f"The parent's vocabulary, of {size:,} subwords, is not in "
        f"{' or '.join(map(str, search_dirs))}.",
        "Put that vocab.* file beside the checkpoint, or into --data-dir.",
    )


def _count_subwords(file: Location) -> int:
    """Return the size of a T2T subword vocabulary file, or 0 if the file is something else."""
    lines = stage_file(file).read_bytes().splitlines()
    return len(lines) if lines and lines[0] in _FIRST_SUBWORD_LINES else 0


def encoder_digests(encoders: Encoders, directory: Path) -> dict[str, str]:
    """Return a digest of each feature's encoder, except for labels, which a child may change."""
    return {
        name: value_digest(spec.model_dump(), spec.file and file_digest(directory / spec.file))
        for name, spec in encoders.features.items()
        if spec.kind != "labels"
    }


def vocabulary_digest(encoders: Encoders, directory: Path) -> str:
    """Return one digest of everything that decides how the parent encodes text."""
    has_custom = any(spec.kind == "problem" for spec in encoders.features.values())
    custom_files = [*map(file_digest, files_under(directory / ORIGINALS))] if has_custom else []
    return value_digest(
        encoder_digests(encoders, directory), custom_files, encoders.spelling, encoders.spaces
    )
