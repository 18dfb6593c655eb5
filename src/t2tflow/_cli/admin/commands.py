"""The `setup`, `doctor`, `deploy` and `image` commands."""

import argparse
import shlex
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from t2tflow._backends.kubernetes.api import Api
from t2tflow._backends.kubernetes.manifests import as_yaml
from t2tflow._cli.admin import doctor as checks
from t2tflow._cli.admin import setup as objects
from t2tflow._cli.admin.image import (
    BUILD_TIMEOUT_SECONDS,
    BUILDERS,
    ImageBuild,
    installed_builders,
    write_secrets,
)
from t2tflow._cli.admin.setup import GkeCluster
from t2tflow._cli.admin.tools import run_tool
from t2tflow._cli.admin.worker import DEFAULT_POOL, WORKER_NAME, WORKER_POD_OPTIONS, Worker
from t2tflow._cli.flow_commands import check_prefect_server, dry_run, parse_params, progress_console
from t2tflow._cli.inspect_commands import registered_names
from t2tflow._cli.printing import print_line, printable
from t2tflow._config.params.base import as_list, non_default_values, option_for
from t2tflow._storage import is_accessible, parse_location
from t2tflow.errors import InputError, RunFailedError, T2TFlowError
from t2tflow.params import Params


def _gke_cluster_from_arguments(arguments: argparse.Namespace) -> GkeCluster | None:
    """Return the GKE cluster that the options name, or None if they name none."""
    given = arguments.project, arguments.zone, arguments.cluster
    if not any(given) and not arguments.cluster_only:
        return None
    if not all(given):
        raise InputError("A GKE cluster needs --project, --zone and --cluster.", "Give all three.")
    return GkeCluster(*given, arguments.machine_type, arguments.nodes)


def _worker_from_arguments(arguments: argparse.Namespace, params: Params) -> Worker | None:
    """Return the Prefect worker to install, or None without `--worker`."""
    if not arguments.worker:
        for name in (*WORKER_POD_OPTIONS, "prefect_api_url", "pool"):
            if getattr(arguments, name, None) is not None:
                raise InputError(f"{option_for(name)} applies to the worker.", "Give --worker too.")
        return None
    if arguments.cluster_only:
        raise InputError("--cluster-only would stop before the worker.", "Leave one of them out.")
    pool = DEFAULT_POOL if arguments.pool is None else arguments.pool
    return Worker(params, arguments.prefect_api_url or "", pool)


def setup(arguments: argparse.Namespace) -> int:
    """Create or update the Kubernetes objects that runs need, or with `--remove` delete them.

    Depending on the options, this also creates a GKE cluster and installs a Prefect worker.
    """
    params = parse_params(arguments)
    cluster = _gke_cluster_from_arguments(arguments)
    if arguments.registry and not arguments.key_file:
        raise InputError("--registry signs in with the key file.", "Give --key-file too.")
    if arguments.remove and arguments.worker:
        raise InputError(
            "--remove removes all that setup created, and not just the worker.",
            f"Leave out --worker, or use "
            f"`kubectl delete deployment {WORKER_NAME} -n {params.namespace}`.",
        )
    if arguments.remove:
        return _remove_setup(params, cluster, dry_run=arguments.dry_run)

    worker = _worker_from_arguments(arguments, params)
    key = objects.read_key_file(arguments.key_file) if arguments.key_file else None
    manifests = (
        [] if arguments.cluster_only else objects.setup_manifests(params, key, arguments.registry)
    )
    if arguments.dry_run:
        if cluster:
            print(f"# unless it exists: {shlex.join(cluster.create_command())}")
            print(f"# {shlex.join(cluster.command('get-credentials'))}")
        if worker:
            print("# The worker also gets the GCP and pull secrets if the namespace has them.")
            secrets = {
                manifest["metadata"]["name"]
                for manifest in manifests
                if manifest["kind"] == "Secret"
            }
            manifests.append(worker.manifest(secrets.__contains__))
        print(as_yaml(list(map(objects.redact_secret, manifests))))
        return 0
    if cluster:
        if not (existing := cluster.find()):
            cluster.create()
        _print_lines([f"{'unchanged' if existing else 'created':<10} GKE cluster {cluster.name}"])
        cluster.sign_in()
    if manifests:
        api = _connect(params, cluster)
        _print_lines(objects.apply_manifests(api, manifests))
        if worker:
            _print_lines(worker.install(api))
    return 0


def _connect(params: Params, cluster: GkeCluster | None) -> Api:
    """Return a Kubernetes client for the GKE cluster if there is one, or for `--kube-context`."""
    return Api(params.namespace, cluster.context if cluster else params.kube_context)


def _remove_setup(params: Params, cluster: GkeCluster | None, *, dry_run: bool) -> int:
    """Delete what `setup` created, including a GKE cluster of its own that holds nothing else."""
    existing = cluster.find() if cluster else None
    if cluster and not existing:
        _print_lines([f"absent     GKE cluster {cluster.name}"])
        return 0
    if cluster:
        cluster.sign_in()

    api = _connect(params, cluster)
    lines = list(objects.remove_objects(api, dry_run=dry_run))
    _print_lines(lines or ["Nothing that setup created is there."])
    if cluster and existing:
        in_use = objects.list_used_namespaces(api)
        if any(line.startswith("kept") for line in lines):
            in_use.append(api.namespace)
        if not cluster.is_ours(existing):
            _print_lines([f"kept       GKE cluster {cluster.name}: setup did not create it"])
        elif in_use:
            _print_lines(
                [f"kept       GKE cluster {cluster.name}: it also holds {', '.join(in_use)}"]
            )
        else:
            if not dry_run:
                cluster.delete()
            _print_lines(
                [f"{'would remove' if dry_run else 'removed   '} GKE cluster {cluster.name}"]
            )
    return 0


def _print_lines(lines: Iterable[str]) -> None:
    """Print each line to standard output as soon as it is available."""
    for line in lines:
        print(printable(line), flush=True)


def doctor(arguments: argparse.Namespace) -> int:
    """Print the result of each environment check, and return 1 if any found a problem."""
    # The checks need no image, so none has to be named.
    params = parse_params(arguments, defaults={"image": "unused", "image_gpu": "unused"})
    problems = 0
    for check in checks.run_checks(
        params, lambda: len(registered_names("models", params.t2t_usr_dir))
    ):
        if check.verdict == "problem":
            problems += 1
        lines = [f"{check.verdict:<8} {check.subject:<12} {check.text}"]
        if check.remedy:
            lines.append(f"{'':<21} {check.remedy}")
        _print_lines(lines)

    return 1 if problems else 0


def deploy(arguments: argparse.Namespace) -> int:
    """Register the project's deployments with the Prefect server."""
    if arguments.deployment and not arguments.config:
        raise InputError("--deployment says which one gets the settings.", "Give --config too.")
    with progress_console():
        from t2tflow._prefect.deploying import register_all
        from t2tflow._prefect.deployments import load_deployment_settings

        settings = {}
        if arguments.config:
            given = load_deployment_settings(arguments.deployment, arguments.config)
            if given.is_scheduled:
                _warn_if_dry_run_fails(given.flow, given.params)
            settings[given.name] = non_default_values(given.params)
        check_prefect_server()
        lines = register_all(arguments.pool, settings)
    _print_lines(lines)
    return 0


def _warn_if_dry_run_fails(flow: str, params: Params) -> None:
    """Warn if this machine would refuse the flow's parameters. A worker's machine might not."""
    files = map(parse_location, as_list(params.train_data or []))
    has_task = params.task or params.train_targets
    if not has_task and not all(is_accessible(file, offline=True) for file in files):
        # A dry run cannot infer the task from a file in a bucket.
        return
    try:
        dry_run(flow, params)
    except T2TFlowError as error:
        print_line(f"On this machine, a run with these settings would fail. {error}", warning=True)


def add_image_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of the `image` command."""
    parser.add_argument("--image", metavar="NAME", help="The name: REGISTRY/REPOSITORY:TAG.")
    parser.add_argument("--gpu", action="store_true", help="Include the CUDA libraries.")
    parser.add_argument("--serving", action="store_true", help="Build the image for `serve`.")
    parser.add_argument(
        "--builder", choices=BUILDERS, help="By default the first of these that is on the PATH."
    )
    parser.add_argument(
        "--base-image", metavar="NAME", help="Build on this image, in place of python:3.11-slim."
    )
    parser.add_argument("--tensorflow-wheel", metavar="WHEEL", help="A custom wheel's path or URL.")
    parser.add_argument("--no-cache", action="store_true", help="Rebuild every layer.")
    parser.add_argument("--push", action="store_true", help="Push it when it is built.")
    parser.add_argument("--source", type=Path, metavar="DIR", help="A checkout of t2tflow.")
    parser.add_argument("--dry-run", action="store_true", help="Print the commands.")


def image(arguments: argparse.Namespace) -> int:
    """Build the container image, push it if asked to, and print its name."""
    tag = parse_params(arguments).image
    if tag is None:
        raise InputError("--image is missing.", "Give the name to build: REGISTRY/REPOSITORY:TAG.")

    installed = installed_builders()
    names = ("source", "gpu", "serving", "tensorflow_wheel", "no_cache", "push", "base_image")
    build = ImageBuild(
        tag,
        builder=arguments.builder or (installed or BUILDERS)[0],
        **{name: getattr(arguments, name) for name in names},
    )
    with tempfile.TemporaryDirectory() as secrets_dir, tempfile.TemporaryDirectory() as wheels_dir:
        secrets = write_secrets(Path(secrets_dir))
        if arguments.dry_run:
            _print_build_commands(build, secrets, Path(secrets_dir))
            return 0
        commands = build.commands(Path(wheels_dir), secrets)
        if not installed:
            raise InputError(
                "None of docker, podman and buildah is on the PATH.",
                "Install one, or see the commands with --dry-run. Buildah needs no daemon.",
            )
        if wheel := build.local_wheel():
            shutil.copy(wheel, wheels_dir)
        _build_and_push(commands, [] if arguments.builder else installed[1:])

    print(tag)
    return 0


def _print_build_commands(build: ImageBuild, secrets: dict[str, Path], secrets_dir: Path) -> None:
    """Print the build commands for a dry run, with placeholders for temporary paths."""
    shown = {
        name: Path("FILE_WITH_THE_PIP_SETTINGS") if path.parent == secrets_dir else path
        for name, path in secrets.items()
    }
    print("\n".join(map(shlex.join, build.commands(Path("DIRECTORY_WITH_ONLY_THE_WHEEL"), shown))))


def _build_and_push(commands: list[list[str]], other_builders: list[str]) -> None:
    """Run the build command and any push command, suggesting another builder if the build fails."""
    build, *push = commands
    try:
        run_tool(build, BUILD_TIMEOUT_SECONDS)
    except RunFailedError as error:
        if not other_builders:
            raise
        # Docker's client is often installed where no engine runs.
        advice = f"If {build[0]} cannot build on this machine, give --builder {other_builders[0]}."
        raise RunFailedError(error.cause, f"{error.remedy} {advice}".strip()) from None
    for command in push:
        run_tool(command, BUILD_TIMEOUT_SECONDS)
