"""The commands or manifests that a flow would run if it could reuse nothing."""

import json
from collections.abc import Iterator, Sequence
from typing import cast

from t2tflow._jobs.outline import jobs_of
from t2tflow._plan.flows import STAGES_OF, plan_run
from t2tflow._plan.groups import directory_of, example_plan, plan_group, trial_params
from t2tflow._plan.own_data import describe_task
from t2tflow._plan.plan import Plan, make_plan
from t2tflow._plan.trials import list_trials
from t2tflow._records.sweep import TRIALS
from t2tflow._spec.recipe import Recipe
from t2tflow._sweep.halving import rungs_for
from t2tflow.params import Params, RetrainParams, SweepParams


def dry_run(flow: str, params: Params, *, as_json: bool = False, notes: Sequence[str] = ()) -> str:
    if flow in STAGES_OF:
        first = plan_run(params, STAGES_OF[flow], offline=True)
    else:
        group = plan_group(cast(RetrainParams, params), offline=True)
        first = example_plan(params, offline=True, defaults=group.defaults)
    notes = [*notes, *_notes(first.recipe)]
    plans: dict[str | None, Plan] = {None: first}
    if isinstance(params, SweepParams):
        # Drawing from a range takes T2T's registries, which a dry run does not load.
        trials = list_trials(params, str(first.recipe.hparams_set), [])
        count = 1 if params.no_halving else len(trials) * (params.samples or 1)
        rungs = rungs_for(count, first.recipe.train_steps)
        notes.append(f"trials are scored at steps {', '.join(map(str, rungs))}")
        if params.samples:
            notes.append(f"each with {params.samples} draws from {params.hparams_range}")
        home = directory_of(params).path / TRIALS
        plans = {
            trial.name: make_plan(trial_params(params, trial, home / trial.name), offline=True)
            for trial in trials
        }
    if as_json:
        jobs = [
            {"stage": job.stage} | ({"trial": trial} if trial else {}) | plan.backend.describe(job)
            for trial, plan in plans.items()
            for job in jobs_of(plan)
        ]
        return json.dumps({"status": "dry_run", "notes": notes, "jobs": jobs})
    lines = [f"# {note}" for note in notes]
    for trial, plan in plans.items():
        lines += [f"# trial {trial}"] * bool(trial) + [*map(plan.backend.render, jobs_of(plan))]
    return "\n".join(lines)


def _notes(recipe: Recipe) -> Iterator[str]:
    if recipe.own_data:
        yield describe_task(recipe.own_data)
    if recipe.fits_steps_to_data:
        yield f"{recipe.train_steps} steps stand in for a length that datagen settles."
