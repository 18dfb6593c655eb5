"""Registers the deployments of `deployments/prefect.yaml`, from the installed package."""

from importlib import resources
from typing import Any

import yaml
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import (
    DeploymentScheduleCreate,
    DeploymentUpdate,
    WorkPoolCreate,
)
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound, ObjectUnsupported, PrefectHTTPStatusError
from prefect.utilities.importtools import import_object
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from t2tflow._config.params.base import given_in
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning.groups import MODELS
from t2tflow.errors import InputError, RunFailedError

_WITHOUT_A_POOL = "Or use `t2tflow schedule`, which needs no pool. Its runs show in Prefect too."


def definitions() -> list[dict[str, Any]]:
    text = (resources.files("t2tflow.deployments") / "prefect.yaml").read_text()
    return list(yaml.safe_load(text)["deployments"])


def settings_for(deployment: str, files: list[str]) -> dict[str, dict[str, Any]]:
    """From the deployment's name to its parameters. The worker need not see the files."""
    flows = {d["name"]: d["entrypoint"].rpartition(".")[2] for d in definitions()}
    flow, _, name = deployment.rpartition("/")
    if name not in flows or flow not in ("", flows[name]):
        raise unknown_name("deployment", deployment, flows, f"There are {', '.join(flows)}.")
    return {name: given_in(MODELS[flows[name]](config=files))}


def register_all(pool: str, settings: dict[str, dict[str, Any]]) -> list[str]:
    """What was done, a line for each thing."""
    try:
        template = ProcessWorker.get_default_base_job_template()
        wanted = WorkPoolCreate(
            name=pool.strip() or "/", type="process", base_job_template=template
        )
    except ValidationError:
        raise InputError(f"{pool!r} cannot name a pool.", "Use letters, digits and -.") from None
    with prefect_api(), get_client(sync_client=True) as client:
        try:
            return [
                _pool(client, wanted),
                *(_register(client, d, wanted.name, settings) for d in definitions()),
            ]
        except PrefectHTTPStatusError as error:
            raise RunFailedError(f"Prefect refused: {error.response.text[:500]}") from None


def _pool(client: SyncPrefectClient, pool: WorkPoolCreate) -> str:
    try:
        kind = client.read_work_pool(pool.name).type
    except ObjectNotFound:
        _create_pool(client, pool)
        return f"created    pool {pool.name}"
    if kind == "prefect:managed":
        raise InputError(
            f"The pool {pool.name} runs flows on Prefect's machines, which do not have t2tflow.",
            f"Give another --pool, of the type process. {_WITHOUT_A_POOL}",
        )
    return f"unchanged  pool {pool.name}"


def _create_pool(client: SyncPrefectClient, pool: WorkPoolCreate) -> None:
    try:
        client.create_work_pool(pool)
    except ObjectUnsupported:
        raise InputError(
            "This Prefect Cloud plan has no process pools, which the deployments need. The free "
            "plan has only managed ones.",
            f"Change the plan, or use a server of your own. {_WITHOUT_A_POOL}",
        ) from None


def _register(
    client: SyncPrefectClient,
    definition: dict[str, Any],
    pool: str,
    settings: dict[str, dict[str, Any]],
) -> str:
    """A deployment's schedules and limit stay, and so do its parameters, but for `settings`."""
    flow = import_object(definition["entrypoint"])
    title = f"{flow.name}/{definition['name']}"
    ours = {
        "entrypoint": definition["entrypoint"],
        "work_pool_name": pool,
        "parameter_openapi_schema": flow.parameters.model_dump_for_openapi(),
    }
    if (parameters := settings.get(definition["name"])) is not None:
        ours["parameters"] = parameters
    try:
        found = client.read_deployment_by_name(title)
    except ObjectNotFound:
        _create(client, definition, flow_id=client.create_flow(flow), **ours)
        return f"created    {title}" + ", with its schedule paused" * ("schedules" in definition)
    if all(getattr(found, name) == value for name, value in ours.items()):
        return f"unchanged  {title}"
    if not (found.entrypoint or "").startswith("t2tflow."):
        if parameters is not None:
            raise InputError(f"{title} runs code of your own.", "Set its parameters in Prefect.")
        return f"kept       {title}: it runs code of your own"
    # Without a queue's name, the server would move it to the pool's default one.
    queue = found.work_queue_name if found.work_pool_name == pool else "default"
    client.update_deployment(found.id, DeploymentUpdate(**ours, work_queue_name=queue))
    return f"updated    {title}" + ", with the parameters in --config" * (parameters is not None)


def _create(client: SyncPrefectClient, definition: dict[str, Any], **ours: Any) -> None:
    client.create_deployment(
        name=definition["name"],
        description=definition["description"],
        schedules=[
            DeploymentScheduleCreate(
                schedule=CronSchedule(cron=schedule["cron"], timezone=schedule["timezone"]),
                active=schedule["active"],
                slug=schedule["slug"],
            )
            for schedule in definition.get("schedules", ())
        ],
        pull_steps=[],
        **{"parameters": definition.get("parameters", {})} | ours,
    )
