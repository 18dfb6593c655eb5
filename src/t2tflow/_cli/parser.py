"""The commands and their options.

The commands that look across runs, with their options. Each is imported when it is used.

`completion`: a script for the shell, made from the parser. Pressing Tab starts no Python.
"""

import argparse
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from t2tflow._cli import cluster_commands, flow_commands, inspect_commands, schedule_command
from t2tflow._cli.admin import commands as admin_commands
from t2tflow._cli.admin import commands as image_command
from t2tflow._cli.admin import worker
from t2tflow._cli.base_parser import AddCommand, Parser, new_parser, normalized, switched_off
from t2tflow._cli.config_command import add_config_command
from t2tflow._cli.file_options import add_table_options
from t2tflow._cli.model_parser import MODEL_HELP, add_engine_options, add_model_commands
from t2tflow._cli.options import add_params
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import kinds_of, option_for, parts_of, path_mark
from t2tflow._config.params.user_data import OwnFiles
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._run.planning.built_in_names import built_in
from t2tflow._run.planning.groups import MODELS
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, SweepParams


def _runs(arguments: argparse.Namespace) -> int:
    from t2tflow._cli.runs_commands import runs

    return runs(arguments)


def _score(arguments: argparse.Namespace) -> int:
    from t2tflow._cli.score_command import score

    return score(arguments)


def _clean(arguments: argparse.Namespace) -> int:
    from t2tflow._cli.runs_commands import clean

    return clean(arguments)


def add_experiment_commands(add: AddCommand) -> None:
    runs = add("runs", "List the runs below some directories, with their scores.", _runs)
    runs.add_argument("directories", nargs="+", metavar="DIR", help="Local, or in a bucket.")
    runs.add_argument("--sort", metavar="METRIC", help="The best first. Or step, or started.")
    form = runs.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="Print a JSON list.")
    form.add_argument("--csv", action="store_true", help="Print CSV, with all metrics.")
    runs.add_argument("--html", metavar="FILE", help="Also write a page with the curves.")

    score = add(
        "score",
        "Score models on whole test sets, and compare each with the first.",
        _score,
        "%(prog)s MODEL [MODEL …] --eval-data PATH [PATH …] [options]",
    )
    score.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    paths: Any = {"action": "extend", "nargs": "+", "metavar": "PATH"}
    score.add_argument("--eval-data", required=True, help="Each is one test set.", **paths)
    score.add_argument("--eval-targets", help="For aligned text: one for each test set.", **paths)
    score.add_argument(
        "--examples",
        type=int,
        default=5,
        metavar="N",
        help="Of those that differ, show N.",
    )
    score.add_argument("--json", action="store_true", help="Print one JSON object.")
    add_engine_options(score)
    tables = score.add_argument_group("tables", "By default, all this is found out.")
    add_table_options(tables)
    tables.add_argument("--target-column", metavar="COLUMN", help="That of the right answers.")

    clean = add(
        "clean",
        "List the old checkpoints and shards that can go, and this machine's downloads.",
        _clean,
    )
    clean.add_argument(
        "directories", nargs="+", metavar="DIR", help="With runs and data directories in or below."
    )
    clean.add_argument("--yes", action="store_true", help="Remove them.")
    clean.add_argument(
        "--keep",
        type=int,
        default=1,
        metavar="N",
        help="Of a run's last checkpoints, to average later.",
    )
    clean.add_argument(
        "--forget-missing", action="store_true", help="Also the shards of runs that have vanished."
    )
    clean.add_argument("--json", action="store_true", help="Print one JSON object.")


_FIELDS = RetrainParams.model_fields | SweepParams.model_fields
_REGISTERED = {
    "model": "models",
    "problem": "problems",
    "hparams_set": "hparams-sets",
    "hparams_sets": "hparams-sets",
}
Commands = Mapping[str, argparse.ArgumentParser]


def add_completion_command(add: AddCommand, root: argparse.ArgumentParser, all_: Commands) -> None:
    command = functools.partial(_print_script, root, all_)
    parser = add("completion", "Print a script that completes commands in a shell.", command)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def _print_script(
    root: argparse.ArgumentParser, commands: Commands, arguments: argparse.Namespace
) -> int:
    import shtab

    actions: list[Any] = [action for command in commands.values() for action in command._actions]
    for action in (action for action in actions if action.nargs != 0 and not action.choices):
        if _takes_path(action):
            action.complete = shtab.FILE
            # After an option that takes several files, shtab would offer nothing else.
            action.nargs = None if action.option_strings else action.nargs
        elif action.dest in _REGISTERED:
            action.choices = built_in(_REGISTERED[action.dest])
        elif action.dest in _FIELDS:
            parts = parts_of(_FIELDS[action.dest].annotation)
            words = [typing.get_args(p) for p in parts if typing.get_origin(p) is Literal]
            action.choices = words[0] if words else None
    print(shtab.complete(root, arguments.shell))
    return 0


def _takes_path(action: argparse.Action) -> bool:
    if not action.option_strings or action.type is Path or action.metavar in ("FILE", "DIR"):
        return True
    return (
        action.dest in _FIELDS
        and action.dest != "t2t_flag"
        and bool(path_mark(_FIELDS[action.dest]))
    )


_FLOW_COMMANDS = {
    "run": "Run the whole pipeline: datagen, train, evaluate, export.",
    "datagen": "Generate a problem's shards and vocabulary.",
    "train": "Train, from the last checkpoint if there is one.",
    "evaluate": "Score a checkpoint.",
    "export": "Export a checkpoint with its vocabulary.",
    "sweep": "Compare hparams sets by successive halving, and export the winner.",
    "retrain": "Run in a new directory under --output-dir, unless nothing has changed.",
}


def _add_role_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "role", "Without these, it comes from the variables of the same names, or from TF_CONFIG."
    )
    group.add_argument("--job-name", metavar="NAME", help="master, chief, worker, ps or evaluator.")
    group.add_argument("--task-index", metavar="N", help="Its place in its list of hosts.")
    group.add_argument("--worker-hosts", metavar="HOSTS", help="host:port,… with the leader first.")
    group.add_argument("--ps-hosts", metavar="HOSTS", help="host:port,… of the parameter servers.")


def _add_flow_options(parser: argparse.ArgumentParser, model: type[Params]) -> None:
    add_params(parser, model)
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="Print the result as JSON.")
    output.add_argument(
        "--dry-run", action="store_true", help="Print each stage's commands or manifests."
    )


def _add_unattended_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    schedule = add(
        "schedule",
        "Retrain from this machine, again and again.",
        schedule_command.schedule,
        "%(prog)s (--cron EXPRESSION | --interval SECONDS) [options]",
    )
    when = schedule.add_mutually_exclusive_group(required=True)
    when.add_argument("--cron", metavar="EXPRESSION", help="Such as '0 3 * * *'.")
    when.add_argument("--interval", type=float, metavar="SECONDS", help="The first run is at once.")
    schedule.add_argument(
        "--timezone", metavar="NAME", help="For --cron. By default the machine's."
    )
    schedule.add_argument("--runs", type=int, metavar="N", help="End after this many runs.")
    _add_flow_options(schedule, RetrainParams)
    schedule.set_defaults(json_lines=True)

    rollback = add("rollback", "Serve the previous model again.", inspect_commands.rollback)
    rollback.add_argument("serving_dir")
    which = rollback.add_mutually_exclusive_group()
    which.add_argument("--to", type=int, metavar="VERSION", help="Serve this version's model.")
    which.add_argument("--list", action="store_true", help="Only print the decisions so far.")
    rollback.add_argument("--mlflow", metavar="URI", help="Move the alias on this MLflow server.")
    rollback.add_argument("--json", action="store_true", help="Print JSON Lines.")
    rollback.set_defaults(json_lines=True)

    deploy = add("deploy", "Register the deployments with Prefect.", admin_commands.deploy)
    deploy.add_argument(
        "--pool", default=worker.POOL, metavar="NAME", help="A work pool. The default is t2tflow."
    )
    deploy.add_argument(
        "--config",
        action="append",
        metavar="FILE",
        help="A file of settings, which replace the parameters of one deployment.",
    )
    deploy.add_argument(
        "--deployment", metavar="NAME", help="The one for --config. The default is on-demand."
    )


def _add_worker_options(setup: argparse.ArgumentParser) -> None:
    group: Any = setup.add_argument_group(
        "worker",
        f"These apply to the worker's pod. It asks for {worker.CPU:g} core and {worker.MEMORY} by "
        "default. Prefect's PREFECT_API_KEY or PREFECT_API_AUTH_STRING comes from --env-secret.",
    )
    group.add_argument(
        "--worker", action="store_true", help="Install a Prefect worker for the deployments."
    )
    group.add_argument("--prefect-api-url", metavar="URL", help="As a pod reaches it.")
    group.add_argument("--pool", metavar="NAME", help=f"A work pool. The default is {worker.POOL}.")
    add_params(group, only=worker.OPTIONS)


def _add_admin_commands(add: Callable[..., argparse.ArgumentParser]) -> None:
    doctor = add(
        "doctor",
        "Check this machine, the bucket and the cluster, for the options of a run.",
        admin_commands.doctor,
        "%(prog)s [options]",
    )
    add_params(doctor)

    setup = add(
        "setup",
        "Prepare a cluster's namespace, role and secrets, and a Prefect worker if you want one.",
        admin_commands.setup,
        "%(prog)s [options]",
    )
    add_params(setup, only=("namespace", "kube_context", "gcp_secret", "pull_secret"))
    setup.add_argument("--key-file", type=Path, metavar="FILE", help="A service account's key.")
    setup.add_argument(
        "--registry",
        metavar="HOST",
        help="Make the pull secret for this host too, such as europe-docker.pkg.dev.",
    )
    setup.add_argument("--remove", action="store_true", help="Remove what setup created.")
    setup.add_argument("--dry-run", action="store_true", help="Say what would be done.")
    _add_worker_options(setup)
    gke = setup.add_argument_group("GKE", "Create or find this cluster first, through gcloud.")
    for name in ("project", "zone", "cluster"):
        gke.add_argument(f"--{name}", metavar="NAME")
    gke.add_argument("--machine-type", default="e2-standard-4", help="The default is %(default)s.")
    gke.add_argument("--nodes", type=int, default=3, metavar="N", help="The default is 3.")
    gke.add_argument("--cluster-only", action="store_true", help="Stop once the cluster is there.")

    image = add("image", "Build the image for the Kubernetes back ends.", image_command.image)
    image_command.add_options(image)


def _build() -> tuple[Parser, dict[str, argparse.ArgumentParser]]:
    parser, add, commands = new_parser(
        "Takes a Tensor2Tensor model from raw data to a running service."
    )
    for name, text in _FLOW_COMMANDS.items():
        flow = add(name, text, flow_commands.run_flow, "%(prog)s [options]")
        _add_flow_options(flow, MODELS.get(name, Params))
    _add_unattended_commands(add)

    preview = add(
        "preview",
        "Print the examples that your own files yield, as JSON Lines.",
        inspect_commands.preview,
        "%(prog)s --train-data PATH [options]",
    )
    preview.add_argument("--limit", type=int, default=10, metavar="N", help="0 prints all.")
    preview.add_argument("--split", choices=("train", "eval"), default="train", help="Which files.")
    # It takes all options of `run`, so that only the verb has to change.
    preview.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    add_params(preview, shown={*OwnFiles.model_fields, "config"})

    add_model_commands(add)
    add_experiment_commands(add)

    names = add("list", "Print registered names, one a line.", inspect_commands.list_names)
    names.add_argument("kind", choices=("models", "problems", "hparams-sets"))
    names.add_argument("--t2t-usr-dir", metavar="DIR", help="Include your own.")

    status = add("status", "Show the run in an output directory.", inspect_commands.status)
    status.add_argument("output_dir")
    status.add_argument("--json", action="store_true", help="Print it as JSON.")

    add_config_command(add)

    logs = add("logs", "Print a run's logs.", inspect_commands.logs)
    logs.add_argument("output_dir")
    logs.add_argument("--replica", metavar="NAME", help="Only this one, such as worker-0 or ps.")
    logs.add_argument("--stage", metavar="NAME", help="Only this stage, such as train.")
    logs.add_argument("-f", "--follow", action="store_true", help="Go on until the run ends.")

    cancel = add("cancel", "Stop a run, after a checkpoint.", inspect_commands.cancel)
    cancel.add_argument("output_dir")

    replica = add(
        "replica",
        "Be one member of a training cluster.",
        cluster_commands.replica,
        "%(prog)s [options]",
    )
    _add_role_options(replica)
    add_params(replica)
    replica.add_argument("--json", action="store_true", help="Print the result as JSON.")

    server = add(
        "server",
        "Run TensorFlow's unauthenticated gRPC server, for training with --servers. "
        + cluster_commands.NOT_FOR_MODELS,
        cluster_commands.server,
    )
    _add_role_options(server)
    server.add_argument(
        "--allow-open-ports",
        action="store_true",
        help=Params.model_fields["allow_open_ports"].description,
    )
    _add_admin_commands(add)
    add_completion_command(add, parser, commands)
    return parser, dict(commands)


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser, commands = _build()
    if words and not words[0].startswith("-") and words[0] not in commands:
        raise unknown_name("command", words[0], commands, "See `t2tflow --help`.")
    fields = (SweepParams.model_fields | RetrainParams.model_fields).items()
    switches = {option_for(name) for name, field in fields if bool in kinds_of(field)}
    arguments, unknown = parser.parse_known_args(list(normalized(words or ["--help"], switches)))
    if unknown and arguments.verb == "server":
        raise InputError(
            f"`t2tflow server` is a part of a training cluster, and takes no {unknown[0]!r}.",
            f"{cluster_commands.NOT_FOR_MODELS} See `t2tflow server --help`.",
        )
    if unknown:
        raise _unknown_option(unknown[0], commands[arguments.verb])
    vars(arguments).update(dict.fromkeys(switched_off(words, switches), False))
    return arguments


def _unknown_option(word: str, command: argparse.ArgumentParser) -> InputError:
    option, see_help = word.partition("=")[0], f"See `{command.prog} --help`."
    if not option.startswith("-"):
        return InputError(f"{word!r} belongs to no option.", see_help)
    flag = option.lstrip("-").replace("-", "_")
    advice = t2t_flags.advice_for(flag)
    if flag in SweepParams.model_fields.keys() - Params.model_fields.keys():
        return InputError(f"{option} does not apply to this command.", "Use `t2tflow sweep`.")
    if flag in RetrainParams.model_fields.keys() - SweepParams.model_fields.keys():
        remedy = "Use `t2tflow retrain` or `schedule`. One run takes --init-from."
        return InputError(f"{option} does not apply to this command.", remedy)
    if flag in t2t_flags.PASSED_ON:
        advice = f"Use --t2t-flag {flag}=VALUE."
    elif flag.startswith("hp_"):
        advice = f"Use --hparams {flag.removeprefix('hp_')}=VALUE."
    if advice:
        return InputError(f"--{flag} is a flag of t2t-trainer, and not of t2tflow.", advice)
    return unknown_name("option", option, command._option_string_actions, see_help)
