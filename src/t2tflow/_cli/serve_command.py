"""The `serve` command, which runs the HTTP model server or prints its Kubernetes manifests."""

import argparse
import json
import math
import os
from dataclasses import fields

import yaml
from pydantic import ValidationError

from t2tflow._cli.predicting import load_options, prepare_process
from t2tflow._cli.printing import print_line
from t2tflow._config.params.base import option_for
from t2tflow._config.params.kubernetes import KubernetesParams
from t2tflow._inference.server import run
from t2tflow._inference.server.deployment import TOKEN_SECRET, Deployment
from t2tflow._inference.server.settings import POD_OPTIONS, TOKEN_VARIABLE, ServerSettings
from t2tflow._storage import parse_location
from t2tflow.errors import InputError

_LOCAL_IMAGE = "t2tflow-serving"
# These options are repeated on the command line of the server in each pod.
_FORWARDED_OPTIONS = (
    "name",
    "port",
    "engine",
    "beam_size",
    "max_request_bytes",
    "max_queue",
    "max_input_tokens",
    "timeout",
)


def serve(arguments: argparse.Namespace) -> int:
    """Serve a model over HTTP until stopped, or with `--dry-run` print its manifests."""
    given = {
        f.name: getattr(arguments, f.name) for f in fields(ServerSettings) if f.name != "token"
    }
    settings = ServerSettings(**given, token=os.environ.get(TOKEN_VARIABLE, "").strip() or None)
    options = load_options(arguments)
    if arguments.dry_run:
        _print_manifests(arguments, settings)
        return 0

    for name in ("replicas", *POD_OPTIONS):
        if getattr(arguments, name) is not None:
            raise InputError(f"{option_for(name)} is for a cluster's manifests.", "Add --dry-run.")

    prepare_process()
    run.serve(parse_location(arguments.model), options, settings, print_line)
    return 0


def _print_manifests(arguments: argparse.Namespace, settings: ServerSettings) -> None:
    """Print a Kubernetes Deployment and Service for the model, with notes on what they need."""
    pod = _parse_pod_options(arguments)
    replicas = 2 if arguments.replicas is None else arguments.replicas
    if replicas < 1 or settings.port < 1024:
        raise InputError(
            "A Deployment needs a replica, and a port that its user may open.",
            "Give --replicas of 1 or more, and a --port from 1024.",
        )

    values = {name: getattr(arguments, name) for name in _FORWARDED_OPTIONS}
    # A pod sees all cores of its node.
    values["threads"] = arguments.threads or math.ceil(pod.cpu or 1)
    options = [f"{option_for(name)}={value}" for name, value in values.items() if value is not None]
    for name in ("allow_unauthenticated", "trust_code", "raw"):
        if getattr(arguments, name):
            options.append(option_for(name))
    options += [f"--feature={feature}" for feature in arguments.feature]
    files = [parse_location(name) for name in (arguments.model, arguments.glossary) if name]
    options += [f"--glossary={glossary}" for glossary in files[1:]]

    deployment = Deployment(files[0], settings, pod, replicas, options)
    if arguments.image is None:
        print_line(f"Without --image, the nodes must hold one named {_LOCAL_IMAGE}.", warning=True)
    for file in files:
        if not deployment.pods_can_read(file):
            unseen = f"{file} is neither in a bucket nor on a --volume"
            print_line(f"{unseen}, so the image has to hold it.", warning=True)
    if not settings.allow_unauthenticated:
        command = f"kubectl -n {pod.namespace} create secret generic {TOKEN_SECRET}"
        print(f"# The pods need their token: {command} --from-file=token=FILE")
    if pod._gcp_secret_for(deployment.model):
        print(f"# They need the secret {pod.gcp_secret} too, unless --gcp-secret is empty.")

    # A round trip through JSON copies shared objects, which YAML would write as aliases.
    manifests = json.loads(json.dumps(deployment.manifests()))
    print(yaml.safe_dump_all(manifests, explicit_start=True, sort_keys=False), end="")


def _parse_pod_options(arguments: argparse.Namespace) -> KubernetesParams:
    """Return the validated settings of the serving pods, or raise `InputError` for a bad option."""
    given = {name: value for name in POD_OPTIONS if (value := getattr(arguments, name)) is not None}
    try:
        return KubernetesParams.model_validate({"image": _LOCAL_IMAGE, "cpu": 2} | given)
    except ValidationError as error:
        first_error = error.errors()[0]
        advice = first_error["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{option_for(str(first_error['loc'][0]))} cannot be used.",
            f"{advice[0].upper()}{advice[1:]}.",
        ) from None
