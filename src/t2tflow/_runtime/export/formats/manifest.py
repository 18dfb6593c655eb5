"""Writes an export's manifest, and the vocabularies and code that its encoders are rebuilt from."""

import shutil
from pathlib import Path

from t2tflow._config.params.t2t_flags import own_flags
from t2tflow._config.requests import WriteExport
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import (
    ASSETS,
    MANIFEST,
    PROBLEM_CODE,
    PROBLEM_DATA,
    CodeFlags,
    Manifest,
)
from t2tflow._records.text_profile import TextProfile
from t2tflow._runtime import registries
from t2tflow._runtime.export.encoders import store_encoder, to_inference_encoder
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.interface import problem_encoders, why_no_interface
from t2tflow._runtime.export.text_handling import text_profile
from t2tflow._runtime.shards import vocabulary_files
from t2tflow._storage import as_local_path
from t2tflow._storage.digests import python_files


def write(graph: ServingGraph, request: WriteExport) -> None:
    """Write the manifest, the vocabularies and any text profile into the export's assets directory.

    If the problem has a custom encoder, the user's code, its flags and its files are stored too.
    """
    experiment = graph.experiment
    recipe = request.recipe
    export = as_local_path(request.export_dir)
    assets = export / ASSETS
    assets.mkdir()
    for name, source in (experiment.problem.export_assets or {}).items():
        _copy_file(Path(source), assets / name)

    interface = graph.interface
    encoders = problem_encoders(experiment)
    if interface and interface.gives_vectors and not to_inference_encoder(encoders["targets"]):
        # An encoder that no prediction uses is no reason to carry the user's code.
        encoders = {name: encoders[name] for name in interface.text_features}

    manifest = Manifest(
        problem=recipe.problem,
        model=str(recipe.model),
        hparams_set=str(recipe.hparams_set),
        hparams=registries.hparams_to_json(registries.make_hparams(recipe)),
        decode_hparams=registries.hparams_to_json(experiment.decode_hparams),
        global_step=CheckpointFiles.from_prefix(request.checkpoint).step,
        ancestor_steps=recipe.ancestor_steps,
        interface=interface,
        why_no_interface=None if interface else why_no_interface(experiment),
        encoders={
            name: store_encoder(encoder, assets / f"vocab.{name}")
            for name, encoder in encoders.items()
        },
    )

    if profile := text_profile(experiment):
        profile.write(assets / TextProfile.file_name)

    has_custom_encoder = any(spec.kind == "problem" for spec in manifest.encoders.values())
    if has_custom_encoder:
        shards = as_local_path(request.shards)
        for file in vocabulary_files(experiment.problem, shards):
            _copy_file(file, export / PROBLEM_DATA / file.relative_to(shards))
        if recipe.usr_dir:
            manifest.usr_dir = recipe.usr_dir.name
            package = as_local_path(recipe.usr_dir)
            for file in python_files(package):
                _copy_file(file, export / PROBLEM_CODE / file.relative_to(package.parent))
            if flags := own_flags(recipe.flags):
                CodeFlags(flags=flags).write(export / CodeFlags.file_name)
    manifest.write(request.export_dir / MANIFEST)


def _copy_file(source: Path, target: Path) -> None:
    """Copy a file, creating the target's directory if it is missing."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
