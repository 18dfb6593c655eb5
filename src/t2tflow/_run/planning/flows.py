"""Lists the flows with their parameters, and plans any of them.

The commands call `plan_flow` too, since they plan before Prefect is loaded.
"""

from contextlib import suppress
from typing import Any

from t2tflow._records.groups import RetrainingHistory, record_early_failure
from t2tflow._run.planning.chains import ChainPlan, plan_chain
from t2tflow._run.planning.groups import GroupPlan, plan_group, plan_run, require_output_dir
from t2tflow._run.planning.plan import STAGES, Plan, Stage
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.params import BackTranslateParams, DistillParams, Params, RetrainParams, SweepParams

# The stages of each flow that makes a single run.
STAGES_BY_FLOW: dict[str, tuple[Stage, ...]] = {
    "pipeline": STAGES,
    "datagen": ("datagen",),
    "train": ("train",),
    "evaluate": ("evaluate",),
    "export": ("export", "gate"),
}
PARAMS_CLASS_BY_FLOW: dict[str, type[Params]] = {
    **dict.fromkeys(STAGES_BY_FLOW, Params),
    "retrain": RetrainParams,
    "sweep": SweepParams,
    "back_translate": BackTranslateParams,
    "distill": DistillParams,
}

FlowPlan = Plan | GroupPlan[Any] | ChainPlan


def plan_flow(flow: str, params: Params) -> FlowPlan:
    """Return the plan for the flow with the name `flow`, or raise InputError."""
    if isinstance(params, SweepParams):
        return plan_group(params)
    if isinstance(params, BackTranslateParams | DistillParams):
        return plan_chain(params)
    if isinstance(params, RetrainParams):
        return plan_history(params)
    return plan_run(params, STAGES_BY_FLOW[flow])


def plan_history(params: RetrainParams) -> GroupPlan[RetrainParams]:
    """Return the plan for a retraining. An existing history stores an InputError as its status."""
    try:
        return plan_group(params)
    except InputError as error:
        # Otherwise a history whose data files have broken would keep showing its last success.
        with suppress(T2TFlowError, OSError):
            if require_output_dir(params).read(RetrainingHistory):
                record_early_failure(require_output_dir(params), error)
        raise
