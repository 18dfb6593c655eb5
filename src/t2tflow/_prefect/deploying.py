"""Registers the deployments of `deployments/prefect.yaml`, from the installed package."""

from collections.abc import Callable
from importlib import resources
from typing import Any

import yaml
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

from t2tflow._config.params.base import non_default_values
from t2tflow._config.recipe import DATA_FILE_PARAMETERS
from t2tflow._data.readers.places import expand_paths
from t2tflow._diagnostics.explanations import translate_os_errors, unknown_name_error
from t2tflow._prefect.flow import BLANK
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning.built_in_names import check_built_in_name, check_built_in_problem
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow._run.planning.user_data import given_user_data_options
from t2tflow._storage import is_accessible
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params, SweepParams

_DEFAULT_DEPLOYMENT = "on-demand"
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


def deployment_definitions() -> list[dict[str, Any]]:
    """Return the deployments that the installed `deployments/prefect.yaml` defines."""
    text = (resources.files("t2tflow.deployments") / "prefect.yaml").read_text()
    return list(yaml.safe_load(text)["deployments"])


def load_deployment_parameters(
    deployment: str | None, files: list[str], warn: Callable[[str], None]
) -> dict[str, dict[str, Any]]:
    """Read settings files, and return their values as `{deployment name: parameters}`.

    The values are stored in Prefect, so the worker need not see the files. Raises InputError if
    there is no such deployment, or if it has a schedule that could not run with these values.
    """
    definitions = {definition["name"]: definition for definition in deployment_definitions()}
    flows = {name: each["entrypoint"].rpartition(".")[2] for name, each in definitions.items()}
    flow, _, name = (deployment or _DEFAULT_DEPLOYMENT).rpartition("/")
    if name not in flows or flow not in ("", flows[name]):
        hint = f"There are {', '.join(flows)}."
        raise unknown_name_error("deployment", str(deployment), flows, hint)
    try:
        params = PARAMS_CLASS_BY_FLOW[flows[name]](config=files)
    except InputError as error:
        if deployment:
            raise
        hint = f"The settings are for {name}, unless you name another, as in --deployment nightly."
        raise InputError(error.cause, f"{hint}\n{error.remedy}") from None
    if "schedules" in definitions[name]:
        _check_scheduled_settings(params, name, warn)
    return {name: non_default_values(params)}


def _check_scheduled_settings(params: Params, name: str, warn: Callable[[str], None]) -> None:
    """Raise InputError for settings that no worker could run, since a schedule adds none.

    Data that is missing gets only a warning: it may be on the worker's machine, or yet to come.
    """
    required: dict[str, object] = {"output_dir": params.output_dir}
    # A parent brings data and code of its own.
    if not params.init_from:
        required["data_dir"] = params.data_dir
        required["train_data or problem"] = params.train_data or params.problem
    if missing := [key for key, value in required.items() if not value]:
        raise InputError(
            f"The settings have no {' and no '.join(missing)}, so {name} could not run.",
            "Add what is missing: the settings replace all of the deployment's parameters.",
        )
    if not (params.init_from or params.t2t_usr_dir):
        check_built_in_problem(params.problem)
        check_built_in_name("models", params.model)
        hparams_sets = params.hparams_sets if isinstance(params, SweepParams) else None
        for hparams_set in (params.hparams_set, *(hparams_sets or ())):
            check_built_in_name("hparams-sets", hparams_set)

    given = given_user_data_options(params)
    paths = (path for key in DATA_FILE_PARAMETERS for path in given.get(key, ()))
    try:
        with translate_os_errors():
            expand_paths([path for path in paths if is_accessible(path, offline=True)])
    except InputError as error:
        warn(f"{error.cause} The worker will need it.")


def register_all(pool: str, settings: dict[str, dict[str, Any]]) -> list[str]:
    """Create or update the work pool and all deployments, and return a status line for each.

    `settings` maps a deployment's name to the parameters to set on it.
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
    if parameters is not None:
        return f"updated    {title}, with the parameters in --config"
    return f"updated    {title}"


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
