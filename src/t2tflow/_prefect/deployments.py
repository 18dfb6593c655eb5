"""The deployments that t2tflow ships, and the settings that a user gives one of them."""

from contextlib import suppress
from importlib import resources
from typing import Any, NamedTuple

import yaml

from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._run.planning.built_in_names import check_built_in_name, check_built_in_problem
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow.errors import InputError
from t2tflow.params import Params, SweepParams

_DEFAULT_DEPLOYMENT = "on-demand"


class DeploymentSettings(NamedTuple):
    """The parameters that replace those of one deployment."""

    name: str
    flow: str
    params: Params
    is_scheduled: bool


def deployment_definitions() -> list[dict[str, Any]]:
    """Return the deployments that the installed `deployments/prefect.yaml` defines."""
    text = (resources.files("t2tflow.deployments") / "prefect.yaml").read_text()
    return list(yaml.safe_load(text)["deployments"])


def load_deployment_settings(deployment: str | None, files: list[str]) -> DeploymentSettings:
    """Read the settings files for the named deployment, or else for the default one.

    Raises InputError if there is no such deployment, or if the files do not suit it.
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
        if other := next((key for key in flows if _suits_flow(files, flows[key])), None):
            raise InputError(error.cause, f"These settings suit --deployment {other}.") from None
        raise

    is_scheduled = "schedules" in definitions[name]
    if is_scheduled:
        _check_complete(params, definitions[name])
        if isinstance(params, SweepParams) and "periodic" not in params.model_fields_set:
            # A plain sweep would refuse its directory as soon as the data has changed.
            params = params.model_copy(update={"periodic": True})
    return DeploymentSettings(name, flows[name], params, is_scheduled)


def _suits_flow(files: list[str], flow: str) -> bool:
    """Return True if the settings files hold valid parameters for the named flow."""
    with suppress(InputError):
        PARAMS_CLASS_BY_FLOW[flow](config=files)
        return True
    return False


def _check_complete(params: Params, definition: dict[str, Any]) -> None:
    """Raise InputError if the parameters of a scheduled run would fail on any machine.

    This reads no file, because the worker may have other files than this machine.
    """
    required: dict[str, object] = {
        "output_dir": params.output_dir,
        "data_dir": params.data_dir,
        # A run without data takes the problem of its parent.
        "train_data or problem": params.train_data or params.problem or params.init_from,
    }
    if "backend" in definition["parameters"]:
        required["backend"] = "backend" in params.model_fields_set
    if missing := [key for key, value in required.items() if not value]:
        raise InputError(
            f"The settings have no {' and no '.join(missing)}, which {definition['name']} needs.",
            "Add what is missing: the settings replace all of the deployment's parameters.",
        )

    # Other names may come from the user's code, which a parent can bring too.
    if not (params.t2t_usr_dir or params.init_from):
        check_built_in_problem(params.problem)
        check_built_in_name("models", params.model)
        hparams_sets = params.hparams_sets if isinstance(params, SweepParams) else None
        for hparams_set in (params.hparams_set, *(hparams_sets or ())):
            check_built_in_name("hparams-sets", hparams_set)
