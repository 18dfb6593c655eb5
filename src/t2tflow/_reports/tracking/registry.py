"""Keeps a registered model in step with a serving directory.

Each promoted model is one version. An alias names the one being served, so a rollback moves the
alias and uploads nothing.
"""

import json
import platform
import re
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from t2tflow._records import lock
from t2tflow._records.exports import find_export
from t2tflow._records.run_dir import RunDir
from t2tflow._records.serving_dir import Decision, ServingDir
from t2tflow._records.sharing import Registered, Tracked
from t2tflow._reports.tracking.entries import flattened
from t2tflow._reports.tracking.runs import KEY, PREFIX, Server, is_taken, tag_is
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import stage_directory

ALIAS = "served"
_MODEL, _VERSION = f"{PREFIX}model", f"{PREFIX}serving_version"
_EXPORT = "export"
_LOCK_SECONDS = 15


def register(server: Server, serving: ServingDir, versions: list[int], experiment: str) -> None:
    """`experiment` takes the models that come from no tracked run."""
    decisions = [d for d in serving.decisions() if d.gate.version in versions]
    if not decisions:
        return
    # Another run, or a rollback, may be at this too.
    with lock.await_turn(serving.own_file("mlflow.lock"), _LOCK_SECONDS):
        registered = _registered_model(server, serving)
        name = registered.name
        Registered(name=name).write(serving.own_file(Registered.file_name))
        known = _versions_of(server, name)
        newest = max((int(version.tags.get(_VERSION, 0)) for version in known.values()), default=0)
        served = serving.served()
        for decision in decisions:
            is_served = bool(served and decision.model == served[1])
            is_new = (decision.gate.version or 0) > newest
            if decision.model in known or not (is_served or is_new):
                continue
            origin = _origin(serving, decision)
            # What was promoted before MLflow came into use is not worth its upload.
            if is_served or origin:
                source = _log_model(server, serving, decision, origin, experiment)
                known[decision.model] = _add_version(server, name, decision, source)
        now = known.get(served[1]) if served else None
        if now and str(registered.aliases.get(ALIAS)) != str(now.version):
            server.ask().set_registered_model_alias(name, ALIAS, now.version)
            server.say(f"In MLflow, models:/{name}@{ALIAS} is now version {now.version}.")


def _registered_model(server: Server, serving: ServingDir) -> Any:
    """Found by a tag: it may have been renamed, and many directories are called `serving`."""
    key = value_digest(str(serving.path), serving.decisions()[0].made.isoformat())[:16]
    if found := server.ask().search_registered_models(tag_is(KEY, key)):
        return server.ask().get_registered_model(found[0].name)
    name = re.sub(r"[^\w-]", "-", serving.path.name, flags=re.ASCII) or "t2tflow"
    about = {KEY: key, f"{PREFIX}serving_dir": str(serving.path)}
    try:
        return server.ask().create_registered_model(name, about)
    except MlflowException as error:
        if not is_taken(error):
            raise
    if (taken := server.ask().get_registered_model(name)).tags.get(KEY) == key:
        return taken
    return server.ask().create_registered_model(f"{name}-{key[:6]}", about)


def _versions_of(server: Server, name: str) -> dict[str, Any]:
    """By the model that each holds."""
    quote = '"' if "'" in name else "'"
    named = f"name = {quote}{name}{quote}"
    versions = list(page := server.ask().search_model_versions(named))
    while page.token:
        versions += (page := server.ask().search_model_versions(named, page_token=page.token))
    # Of two with the same model, the first counts.
    versions.sort(key=lambda version: -int(version.version))
    return {version.tags[_MODEL]: version for version in versions if _MODEL in version.tags}


def _origin(serving: ServingDir, decision: Decision) -> Tracked | None:
    export = serving.export_now(decision)
    if export is None or export.parent == serving.path:
        return None
    return RunDir(export.parent.parent).read(Tracked)


def _log_model(
    server: Server, serving: ServingDir, decision: Decision, origin: Tracked | None, default: str
) -> Any:
    """An upload that broke off is made again, to the same model."""
    experiment = server.experiment(origin.experiment if origin else default)
    runs = server.runs_with(origin.key, experiment) if origin else []
    run_id = runs[0].info.run_id if runs else None
    found = server.ask().search_logged_models([experiment], tag_is(_MODEL, decision.model))
    logged = next((model for model in found if model.source_run_id == run_id), None)
    logged = logged or server.ask().create_logged_model(
        experiment, "model", run_id, tags={_MODEL: decision.model}
    )
    if logged.status == "READY":
        return logged
    export = serving.export(decision.gate.version or 0)
    _upload(server, logged.model_id, export)
    outputs = server.ask().get_run(run_id).outputs.model_outputs if run_id else []
    if run_id and logged.model_id not in {output.model_id for output in outputs}:
        step = find_export(export)[1].global_step
        server.ask().log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
    return server.ask().finalize_logged_model(logged.model_id, "READY")


def _upload(server: Server, model_id: str, export: Location) -> None:
    local = stage_directory(export)
    with scratch_directory() as scratch:
        _describe(model_id, local, scratch / "MLmodel")
        server.ask().log_model_artifacts(model_id, str(scratch))
    size = sum(file.stat().st_size for file in local.rglob("*") if file.is_file())
    server.ask(size).log_model_artifacts(model_id, str(local), _EXPORT)


def _describe(model_id: str, export: Path, file: Path) -> None:
    """`mlflow.pyfunc` would write this, but needs pandas, which the client comes without."""
    model = Model(model_id=model_id, model_uuid=model_id)
    model.add_flavor(
        "python_function",
        loader_module="t2tflow._pyfunc",
        data=_EXPORT,
        python_version=platform.python_version(),
    )
    interface = find_export(export)[1].interface
    takes = "binary" if interface and interface.takes == "image" else "string"
    columns = {"inputs": takes, "outputs": "string"}
    signature = {side: json.dumps([{"type": kind}]) for side, kind in columns.items()}
    file.write_text(yaml.safe_dump(model.to_dict() | {"signature": signature}))


def _add_version(server: Server, name: str, decision: Decision, logged: Any) -> Any:
    gate = decision.gate.model_dump(include={"metric", "score", "examples"})
    tags = flattened(gate, f"{PREFIX}gate.")
    return server.ask().create_model_version(
        name,
        f"models:/{logged.model_id}",
        logged.source_run_id,
        tags | {_MODEL: decision.model, _VERSION: str(decision.gate.version)},
        description=decision.gate.reason,
        model_id=logged.model_id,
    )
