"""Registers the deployments of `deployments/prefect.yaml`, from the installed package."""

from typing import Any

from prefect import Flow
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

from t2tflow._prefect.deployments import deployment_definitions
from t2tflow._prefect.flow import BLANK
from t2tflow._prefect.server import prefect_api
from t2tflow.errors import InputError, RunFailedError

_SCHEDULE_HINT = "Or use `t2tflow schedule`, which needs no pool. Its runs show in Prefect too."
# With this in its schema, Prefect's form marks `output_dir` as required, and the server refuses a
# run without one. A `config` file may hold it instead. So a deployment without one gets a blank
# one, which satisfies `required`, and which only a run with a `config` may leave blank.
_NEEDS_OUTPUT_DIR = {
    "required": ["output_dir"],
    # When it saves a deployment, Prefect drops every `required`, which makes this false.
    "if": {"not": {"required": ["config"]}},
    "then": {"properties": {"output_dir": {"type": "string", "minLength": 1}}},
}


def register_all(pool: str, settings: dict[str, dict[str, Any]]) -> list[str]:
    """Create or update the work pool and all deployments, and return a status line for each.

    `settings` maps a deployment's name to the parameters to set on it. They are stored in Prefect,
    so the worker need not see the files that they came from.
    """
    try:
        template = ProcessWorker.get_default_base_job_template()
        new_pool = WorkPoolCreate(
            name=pool.strip() or "/", type="process", base_job_template=template
        )
    except ValidationError:
        raise InputError(f"{pool!r} cannot name a pool.", "Use letters, digits and -.") from None

    with prefect_api(), get_client(sync_client=True) as client:
        try:
            return [
                _ensure_pool(client, new_pool),
                *(
                    _register_deployment(client, definition, new_pool.name, settings)
                    for definition in deployment_definitions()
                ),
            ]
        except PrefectHTTPStatusError as error:
            raise RunFailedError(f"Prefect refused: {error.response.text[:500]}") from None


def _ensure_pool(client: SyncPrefectClient, pool: WorkPoolCreate) -> str:
    """Create the work pool unless it exists, and return a status line.

    Raises InputError for a pool that Prefect manages, whose machines do not have t2tflow.
    """
    try:
        pool_type = client.read_work_pool(pool.name).type
    except ObjectNotFound:
        _create_pool(client, pool)
        return f"created    pool {pool.name}"
    if pool_type == "prefect:managed":
        raise InputError(
            f"The pool {pool.name} runs flows on Prefect's machines, which do not have t2tflow.",
            f"Give another --pool, of the type process. {_SCHEDULE_HINT}",
        )
    return f"unchanged  pool {pool.name}"


def _create_pool(client: SyncPrefectClient, pool: WorkPoolCreate) -> None:
    """Create a work pool, or raise InputError if the Prefect Cloud plan has no process pools."""
    try:
        client.create_work_pool(pool)
    except ObjectUnsupported:
        raise InputError(
            "This Prefect Cloud plan has no process pools, which the deployments need. The free "
            "plan has only managed ones.",
            f"Change the plan, or use a server of your own. {_SCHEDULE_HINT}",
        ) from None


def _register_deployment(
    client: SyncPrefectClient,
    definition: dict[str, Any],
    pool: str,
    settings: dict[str, dict[str, Any]],
) -> str:
    """Create or update one deployment, and return a status line.

    An existing deployment keeps its schedules and its concurrency limit. It also keeps its
    parameters, unless `settings` has an entry for it. One that runs the user's own code is left
    unchanged.
    """
    flow = import_object(definition["entrypoint"])
    title = f"{flow.name}/{definition['name']}"
    try:
        existing = client.read_deployment_by_name(title)
    except ObjectNotFound:
        existing = None
    parameters = settings.get(definition["name"])
    values = existing.parameters if existing else definition["parameters"]
    managed_fields = {
        "entrypoint": definition["entrypoint"],
        "work_pool_name": pool,
        "parameter_openapi_schema": _form_schema(flow),
        "parameters": {"output_dir": BLANK} | (values if parameters is None else parameters),
    }

    if existing is None:
        _create_deployment(client, definition, flow_id=client.create_flow(flow), **managed_fields)
        if "schedules" in definition:
            return f"created    {title}, with its schedule paused"
        return f"created    {title}"

    if all(getattr(existing, name) == value for name, value in managed_fields.items()):
        return f"unchanged  {title}"
    if not (existing.entrypoint or "").startswith("t2tflow."):
        if parameters is not None:
            raise InputError(f"{title} runs code of your own.", "Set its parameters in Prefect.")
        return f"kept       {title}: it runs code of your own"

    # Without a queue name, the server would move the deployment to the pool's default queue.
    queue = existing.work_queue_name if existing.work_pool_name == pool else "default"
    client.update_deployment(existing.id, DeploymentUpdate(**managed_fields, work_queue_name=queue))
    if parameters is None:
        return f"updated    {title}"
    line = f"updated    {title}, with the parameters in --config"
    if removed := sorted(existing.parameters.keys() - managed_fields["parameters"].keys()):
        line += f". It no longer has {', '.join(removed)}."
    return line


def _form_schema(flow: Flow[..., Any]) -> dict[str, Any]:
    """Return the schema of a deployment's parameters, in which `output_dir` is required."""
    schema = flow.parameters.model_dump_for_openapi()
    schema["properties"]["output_dir"]["title"] += " (required)"
    return schema | _NEEDS_OUTPUT_DIR


def _create_deployment(
    client: SyncPrefectClient, definition: dict[str, Any], **managed_fields: Any
) -> None:
    """Create a deployment from its YAML definition, with `managed_fields` taking precedence."""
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
        **managed_fields,
    )
