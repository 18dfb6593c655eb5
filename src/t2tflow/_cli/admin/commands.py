"""`setup`, `doctor` and `deploy`.

`image`, and its options.
"""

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
    BUILD_SECONDS,
    BUILDERS,
    ImageBuild,
    installed_builders,
    write_secrets,
)
from t2tflow._cli.admin.setup import GkeCluster
from t2tflow._cli.admin.tools import run_tool
from t2tflow._cli.admin.worker import NAME, OPTIONS, POOL, Worker
from t2tflow._cli.flow_commands import check_server, params_from, showing_progress
from t2tflow._cli.inspect_commands import registered_names
from t2tflow._cli.printing import printable
from t2tflow._config.params.base import option_for
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params


def _gke_cluster(arguments: argparse.Namespace) -> GkeCluster | None:
    given = arguments.project, arguments.zone, arguments.cluster
    if not any(given) and not arguments.cluster_only:
        return None
    if not all(given):
        raise InputError("A GKE cluster needs --project, --zone and --cluster.", "Give all three.")
    return GkeCluster(*given, arguments.machine_type, arguments.nodes)


def _worker(arguments: argparse.Namespace, params: Params) -> Worker | None:
    if not arguments.worker:
        for name in (*OPTIONS, "prefect_api_url", "pool"):
            if getattr(arguments, name, None) is not None:
                raise InputError(f"{option_for(name)} applies to the worker.", "Give --worker too.")
        return None
    if arguments.cluster_only:
        raise InputError("--cluster-only would stop before the worker.", "Leave one of them out.")
    pool = POOL if arguments.pool is None else arguments.pool
    return Worker(params, arguments.prefect_api_url or "", pool)


def setup(arguments: argparse.Namespace) -> int:
    params, cluster = params_from(arguments), _gke_cluster(arguments)
    if arguments.registry and not arguments.key_file:
        raise InputError("--registry signs in with the key file.", "Give --key-file too.")
    if arguments.remove and arguments.worker:
        raise InputError(
            "--remove removes all that setup created, and not just the worker.",
            f"Leave out --worker, or use `kubectl delete deployment {NAME} -n {params.namespace}`.",
        )
    if arguments.remove:
        return _remove(params, cluster, dry_run=arguments.dry_run)
    worker = _worker(arguments, params)
    key = objects.read_key(arguments.key_file) if arguments.key_file else None
    wanted = [] if arguments.cluster_only else objects.manifests(params, key, arguments.registry)
    if arguments.dry_run:
        if cluster:
            print(f"# unless it exists: {shlex.join(cluster.create_command())}")
            print(f"# {shlex.join(cluster.command('get-credentials'))}")
        if worker:
            print("# The worker also gets the GCP and pull secrets if the namespace has them.")
            secrets = {each["metadata"]["name"] for each in wanted if each["kind"] == "Secret"}
            wanted.append(worker.manifest(secrets.__contains__))
        print(as_yaml(list(map(objects.without_secrets, wanted))))
        return 0
    if cluster:
        if not (found := cluster.find()):
            cluster.create()
        _show([f"{'unchanged' if found else 'created':<10} GKE cluster {cluster.name}"])
        cluster.sign_in()
    if wanted:
        _show(objects.apply(api := _api(params, cluster), wanted))
        if worker:
            _show(worker.install(api))
    return 0


def _api(params: Params, cluster: GkeCluster | None) -> Api:
    return Api(params.namespace, cluster.context if cluster else params.kube_context)


def _remove(params: Params, cluster: GkeCluster | None, *, dry_run: bool) -> int:
    found = cluster.find() if cluster else None
    if cluster and not found:
        _show([f"absent     GKE cluster {cluster.name}"])
        return 0
    if cluster:
        cluster.sign_in()
    api = _api(params, cluster)
    lines = list(objects.remove(api, dry_run=dry_run))
    _show(lines or ["Nothing that setup created is there."])
    if cluster and found:
        used = objects.other_namespaces(api)
        used += [api.namespace] if any(line.startswith("kept") for line in lines) else []
        if not cluster.is_ours(found):
            _show([f"kept       GKE cluster {cluster.name}: setup did not create it"])
        elif used:
            _show([f"kept       GKE cluster {cluster.name}: it also holds {', '.join(used)}"])
        else:
            if not dry_run:
                cluster.delete()
            _show([f"{'would remove' if dry_run else 'removed   '} GKE cluster {cluster.name}"])
    return 0


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line), flush=True)


def doctor(arguments: argparse.Namespace) -> int:
    # The checks need no image, so none has to be named.
    params = params_from(arguments, defaults={"image": "unused", "image_gpu": "unused"})
    problems = 0
    for check in checks.examine(
        params, lambda: len(registered_names("models", params.t2t_usr_dir))
    ):
        problems += check.verdict == "problem"
        lines = [f"{check.verdict:<8} {check.subject:<12} {check.text}"]
        _show(lines + [f"{'':<21} {check.remedy}"] * bool(check.remedy))
    return int(problems > 0)


def deploy(arguments: argparse.Namespace) -> int:
    if arguments.deployment and not arguments.config:
        raise InputError("--deployment says which one gets the settings.", "Give --config too.")
    with showing_progress():
        from t2tflow._prefect.deploying import register_all, settings_for

        chosen = arguments.deployment or "on-demand"
        settings = settings_for(chosen, arguments.config) if arguments.config else {}
        check_server()
        lines = register_all(arguments.pool, settings)
    _show(lines)
    return 0


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image", metavar="NAME", help="What to call it: REGISTRY/REPOSITORY:TAG.")
    parser.add_argument("--gpu", action="store_true", help="Include the CUDA libraries.")
    parser.add_argument("--serving", action="store_true", help="Build the small one, for `serve`.")
    parser.add_argument(
        "--builder", choices=BUILDERS, help="By default the first of these that is on the PATH."
    )
    parser.add_argument(
        "--base-image", metavar="NAME", help="Start from this, and not from python:3.11-slim."
    )
    parser.add_argument("--tensorflow-wheel", metavar="WHEEL", help="The path or URL of your own.")
    parser.add_argument("--no-cache", action="store_true", help="Build every layer anew.")
    parser.add_argument("--push", action="store_true", help="Push it when it is built.")
    parser.add_argument("--source", type=Path, metavar="DIR", help="A checkout of t2tflow.")
    parser.add_argument("--dry-run", action="store_true", help="Print the commands.")


def image(arguments: argparse.Namespace) -> int:
    tag = params_from(arguments).image
    if tag is None:
        raise InputError("--image is missing.", "Give the name to build: REGISTRY/REPOSITORY:TAG.")
    installed = installed_builders()
    names = ("source", "gpu", "serving", "tensorflow_wheel", "no_cache", "push", "base_image")
    build = ImageBuild(
        tag,
        builder=arguments.builder or (installed or BUILDERS)[0],
        **{name: getattr(arguments, name) for name in names},
    )
    with tempfile.TemporaryDirectory() as private, tempfile.TemporaryDirectory() as wheels:
        secrets = write_secrets(Path(private))
        if arguments.dry_run:
            _print_commands(build, secrets, Path(private))
            return 0
        commands = build.commands(Path(wheels), secrets)
        if not installed:
            raise InputError(
                "None of docker, podman and buildah is on the PATH.",
                "Install one, or see the commands with --dry-run. Buildah needs no daemon.",
            )
        if wheel := build.local_wheel():
            shutil.copy(wheel, wheels)
        _run(commands, [] if arguments.builder else installed[1:])
    print(tag)
    return 0


def _print_commands(build: ImageBuild, secrets: dict[str, Path], private: Path) -> None:
    shown = {
        name: Path("FILE_WITH_THE_PIP_SETTINGS") if path.parent == private else path
        for name, path in secrets.items()
    }
    print("\n".join(map(shlex.join, build.commands(Path("DIRECTORY_WITH_ONLY_THE_WHEEL"), shown))))


def _run(commands: list[list[str]], other_builders: list[str]) -> None:
    build, *push = commands
    try:
        run_tool(build, BUILD_SECONDS)
    except RunFailedError as error:
        if not other_builders:
            raise
        # Docker's client is often installed where no engine runs.
        advice = f"If {build[0]} cannot build on this machine, give --builder {other_builders[0]}."
        raise RunFailedError(error.cause, f"{error.remedy} {advice}".strip()) from None
    for command in push:
        run_tool(command, BUILD_SECONDS)
