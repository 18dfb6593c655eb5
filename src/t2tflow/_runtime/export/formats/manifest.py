"""The manifest, with the vocabularies and whatever else it takes to rebuild the encoders."""

import shutil
from pathlib import Path

from t2tflow._config.requests import WriteExport
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.exports import ASSETS, MANIFEST, PROBLEM_CODE, PROBLEM_DATA, Manifest
from t2tflow._runtime import registries
from t2tflow._runtime.export.encoders import store_encoder
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.interface import find_interface, live_encoders
from t2tflow._runtime.shards import vocabulary_files
from t2tflow._storage import on_disk
from t2tflow._storage.digests import code_files


def write(model: ServingGraph, request: WriteExport) -> None:
    experiment = model.experiment
    recipe, export = request.recipe, on_disk(request.export_dir)
    assets = export / ASSETS
    assets.mkdir()
    for name, source in (experiment.problem.export_assets or {}).items():
        _copy(Path(source), assets / name)
    manifest = Manifest(
        problem=recipe.problem,
        model=str(recipe.model),
        hparams_set=str(recipe.hparams_set),
        hparams=registries.plain_values(registries.make_hparams(recipe)),
        decode_hparams=registries.plain_values(experiment.decode_hparams),
        global_step=CheckpointFiles.at(request.checkpoint).step,
        ancestor_steps=recipe.ancestor_steps,
        interface=find_interface(experiment),
        encoders={
            name: store_encoder(encoder, assets / f"vocab.{name}")
            for name, encoder in live_encoders(experiment).items()
        },
    )
    if any(spec.kind == "problem" for spec in manifest.encoders.values()):
        shards = on_disk(request.shards)
        for file in vocabulary_files(experiment.problem, shards):
            _copy(file, export / PROBLEM_DATA / file.relative_to(shards))
        if recipe.usr_dir:
            manifest.usr_dir = recipe.usr_dir.name
            package = on_disk(recipe.usr_dir)
            for file in code_files(package):
                _copy(file, export / PROBLEM_CODE / file.relative_to(package.parent))
    manifest.write(request.export_dir / MANIFEST)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
