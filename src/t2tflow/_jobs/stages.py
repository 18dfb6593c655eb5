"""The jobs of each stage."""

from collections.abc import Sequence
from typing import Literal

from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import ANSWERS, RunDir
from t2tflow._spec.environment import runtime_environment
from t2tflow._spec.job import Job, Replica
from t2tflow._spec.recipe import Speed
from t2tflow._spec.requests import (
    BuildTestSet,
    CompareWithParent,
    Evaluate,
    ModelRequest,
    Request,
    ScoreExport,
    Verify,
    WriteExport,
)
from t2tflow._spec.statistics import Temperatures
from t2tflow._storage import Location


def single_job(stage: str, request: Request, speed: Speed, gpus: Sequence[str] = ()) -> Job:
    environment = runtime_environment(speed) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    return Job(stage, (Replica("master", 0, request, environment, gpus=len(gpus)),), speed=speed)


def staged_answers(directory: RunDir) -> Location:
    return directory.staging / "evaluation" / ANSWERS


def evaluate_job(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    gpus: Sequence[str],
    temperatures: Temperatures | None = None,
) -> Job:
    request = Evaluate(
        **model.on_gpus(len(gpus)),
        checkpoint=checkpoint.prefix,
        answers=staged_answers(RunDir(model.output_dir)),
        temperatures=temperatures,
    )
    return single_job("evaluate", request, model.recipe.speed, gpus)


def compare_job(model: ModelRequest, checkpoint: CheckpointFiles) -> Job:
    parent_dir = RunDir(model.output_dir).parent
    request = CompareWithParent(**dict(model), checkpoint=checkpoint.prefix, parent_dir=parent_dir)
    return single_job("evaluate", request, model.recipe.speed)


def staged_export(directory: RunDir) -> Location:
    return directory.staging / "export" / "model"


def export_jobs(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    quantize: Literal["int8"] | None,
    temperatures: Temperatures | None = None,
) -> tuple[Job, Job]:
    staged = staged_export(RunDir(model.output_dir))
    probes = staged.with_name("probes.json")
    write = WriteExport(
        **model.on_gpus(0),
        checkpoint=checkpoint.prefix,
        export_dir=staged,
        probes=probes,
        quantize=quantize,
        temperatures=temperatures,
    )
    verify = Verify(export_dir=staged, probes=probes)
    speed = model.recipe.speed
    return single_job("export", write, speed), single_job("export", verify, speed)


def staged_test_set(directory: RunDir) -> Location:
    return directory.staging / "test-set"


def build_test_set_job(
    model: ModelRequest,
    *,
    seen_by_served: Location | None = None,
    seen_by_ancestors: Location | None = None,
    loosely: bool = True,
    earlier_test: Location | None = None,
    allowed_lost: Sequence[str] = (),
) -> Job:
    request = BuildTestSet(
        **model.on_gpus(0),
        test_set=staged_test_set(RunDir(model.output_dir)),
        seen_by_served=seen_by_served,
        seen_by_ancestors=seen_by_ancestors,
        loosely=loosely,
        earlier_test=earlier_test,
        allowed_lost=list(allowed_lost),
    )
    return single_job("gate", request, model.recipe.speed)


def score_export_job(
    directory: RunDir, export: Location, speed: Speed, *, is_new: bool, trusts_code: bool = False
) -> Job:
    request = ScoreExport(
        export_dir=export,
        test_set=staged_test_set(directory),
        is_new=is_new,
        trusts_code=trusts_code,
    )
    return single_job("gate", request, speed)
