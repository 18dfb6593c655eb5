"""A parent's encoders: from its problem, from its export, or from a file of the right size."""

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
from t2tflow._runtime.export.interface import live_encoders
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.shards import vocabulary_files
from t2tflow._storage import Location, files_under
from t2tflow._storage.digests import file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.staging import stage_directory, stage_file
from t2tflow.errors import InputError

VOCABULARY_FILES = "*vocab*"
# What T2T's encoders raise for a file that is not there.
NO_VOCABULARY = (ValueError, OSError, tf.errors.NotFoundError)
_SPACES = ("input_space_id", "target_space_id")
_EMBEDDING = re.compile(r"(?:^|/)symbol_modality_(\d+)_\d+/(\w+)/")


def of_experiment(experiment: Experiment, directory: Path) -> Encoders:
    problem, shards = experiment.problem, Path(experiment.hparams.data_dir)
    copy_tree(shards, directory / ORIGINALS, vocabulary_files(problem, shards))
    spaces = {name: int(experiment.hparams.problem_hparams.get(name)) for name in _SPACES}
    return Encoders(
        features={
            name: store_encoder(encoder, directory / f"vocab.{name}")
            for name, encoder in live_encoders(experiment).items()
        },
        spelling=problem.normalization if isinstance(problem, NoCodeProblem) else "given",
        spaces={name: value for name, value in spaces.items() if value},
    )


def of_export(location: Location, directory: Path) -> Encoders:
    export, manifest = stage_directory(location), find_export(location)[1]
    if damage := find_damage(location, export):
        raise InputError(f"The parent {location} is damaged. {damage}", "Copy it again.")
    for spec in manifest.encoders.values():
        if spec.file:
            shutil.copyfile(export / ASSETS / spec.file, directory / spec.file)
    copy_tree(export / PROBLEM_DATA, directory / ORIGINALS)
    return Encoders(
        features=manifest.encoders,
        spelling=manifest.interface.spelling if manifest.interface else "given",
        spaces=_spaces_in(export),
    )


def _spaces_in(export: Path) -> dict[str, int]:
    """The manifest lacks them, and the graph has each as a constant of that name."""
    saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    return {
        name: value
        for node in saved.meta_graphs[0].graph_def.node
        if node.op == "Const" and (name := node.name.rpartition("/")[2]) in _SPACES
        if (value := int(tf.make_ndarray(node.attr["value"].tensor)))
    }


def by_size(
    shapes: Mapping[str, object], places: Sequence[Location], directory: Path
) -> tuple[Encoders, Location]:
    """For a problem that is not registered: the one list of subwords that suits the embeddings."""
    embeddings = {match.groups() for name in shapes if (match := _EMBEDDING.search(name))}
    sizes = {int(size) for size, _ in embeddings}
    if len(sizes) != 1 or any("class_label_modality" in name for name in shapes):
        raise InputError(
            "The parent has labels, or not just one vocabulary, which only its problem can supply.",
            "Give its --t2t-usr-dir, and put its vocabulary beside the checkpoint.",
        )
    for place in dict.fromkeys(places):
        entries: list[Location] = sorted(place.glob(VOCABULARY_FILES), key=str)
        files = [entry for entry in entries if entry.is_file()]
        fitting = {file_digest(file): file for file in files if _subwords_in(file) in sizes}
        if len(fitting) > 1:
            raise InputError(
                f"{' and '.join(map(str, fitting.values()))} both have the parent's size.",
                "Put the right one beside the checkpoint, or give the parent's --t2t-usr-dir.",
            )
        for file in fitting.values():
            encoder = text_encoder.SubwordTextEncoder(str(stage_file(file)))
            has_inputs = any("/encoder/" in name or "/input_emb/" in name for name in shapes)
            names = ["inputs"] * has_inputs + ["targets"]
            features = {name: store_encoder(encoder, directory / f"vocab.{name}") for name in names}
            return Encoders(features=features), file
    raise InputError(
        f"The parent's vocabulary, of {min(sizes):,} subwords, is not in "
        f"{' or '.join(map(str, dict.fromkeys(places)))}.",
        "Put that vocab.* file beside the checkpoint, or into --data-dir.",
    )


def _subwords_in(file: Location) -> int:
    lines = stage_file(file).read_bytes().splitlines()
    return len(lines) if lines[:1] == [b"'<pad>_'"] or lines[:1] == [b"'<pad>'"] else 0


def text_digests(encoders: Encoders, directory: Path) -> dict[str, str]:
    """For each feature but labels, which a child may change."""
    return {
        name: value_digest(spec.model_dump(), spec.file and file_digest(directory / spec.file))
        for name, spec in encoders.features.items()
        if spec.kind != "labels"
    }


def digest_of(encoders: Encoders, directory: Path) -> str:
    has_own = any(spec.kind == "problem" for spec in encoders.features.values())
    own = [*map(file_digest, files_under(directory / ORIGINALS))] if has_own else []
    return value_digest(text_digests(encoders, directory), own, encoders.spelling, encoders.spaces)
