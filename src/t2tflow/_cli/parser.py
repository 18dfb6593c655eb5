"""The full command-line parser, with every command and its options.

The shell completion script is generated from this parser, so pressing Tab starts no Python process.
"""

import argparse
import functools
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from t2tflow._cli import cluster_commands, flow_commands, inspect_commands, schedule_command
from t2tflow._cli.admin import commands as admin_commands
from t2tflow._cli.admin import worker
from t2tflow._cli.base_parser import (
    AddCommand,
    Parser,
    find_disabled_switches,
    new_parser,
    normalize_arguments,
)
from t2tflow._cli.config_command import add_config_command
from t2tflow._cli.file_options import add_table_options
from t2tflow._cli.model_parser import (
    MODEL_HELP,
    add_engine_options,
    add_feature_option,
    add_loading_options,
    add_model_commands,
)
from t2tflow._cli.options import add_params
from t2tflow._config.params import t2t_flags
from t2tflow._config.params.base import field_types, option_for, path_marker, walk_annotation
from t2tflow._config.params.kubernetes import KubernetesParams
from t2tflow._config.params.settings_files import COMMANDS_BY_PARAMETER
from t2tflow._config.params.user_data import UserDataParams
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._run.planning.built_in_names import list_built_in_names
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, _AllParams

_FLOW_COMMANDS = {
    "run": "Run the whole pipeline: datagen, train, evaluate, export.",
    "datagen": "Generate a problem's shards and vocabulary.",
    "train": "Train, from the last checkpoint if there is one.",
    "evaluate": "Score a checkpoint.",
    "export": "Export a checkpoint with its vocabulary.",
    "sweep": "Search for the best settings, and export the winner.",
    "retrain": "Run in a new directory under --output-dir, unless nothing has changed.",
    "back-translate": "Train a translator on its pairs and on text in the target language.",
    "distill": "Train a smaller, faster translator on a teacher's translations.",
}
_RUN_HELP = "The --output-dir of a run, a sweep or a retraining history."
_PARAMETER_FIELDS = _AllParams.model_fields
# For each parameter that takes a registered name, the T2T registry that lists its choices.
_REGISTRY_BY_PARAMETER = {
    "model": "models",
    "problem": "problems",
    "hparams_set": "hparams-sets",
    "hparams_sets": "hparams-sets",
}

Commands = Mapping[str, argparse.ArgumentParser]


def _runs_command(arguments: argparse.Namespace) -> int:
    """Import and run the `runs` command, which other commands need not load."""
    from t2tflow._cli.runs_commands import runs

    return runs(arguments)


def _score_command(arguments: argparse.Namespace) -> int:
    """Import and run the `score` command, which other commands need not load."""
    from t2tflow._cli.score_command import score

    return score(arguments)


def _clean_command(arguments: argparse.Namespace) -> int:
    """Import and run the `clean` command, which other commands need not load."""
    from t2tflow._cli.runs_commands import clean

    return clean(arguments)


def _index_command(arguments: argparse.Namespace) -> int:
    """Import and run the `index` command, which other commands need not load."""
    from t2tflow._cli.search_commands import index

    return index(arguments)


def _search_command(arguments: argparse.Namespace) -> int:
    """Import and run the `search` command, which other commands need not load."""
    from t2tflow._cli.search_commands import search

    return search(arguments)


def _add_search_commands(add: AddCommand) -> None:
    """Add `index` and `search`."""
    index = add(
        "index",
        "Embed a collection of texts, and write an index to search it by.",
        _index_command,
        "%(prog)s MODEL --input FILE [FILE …] --output DIR [options]",
    )
    option = index.add_argument
    option("indexed_model", metavar="MODEL", help=MODEL_HELP)
    option(
        "--input",
        required=True,
        action="extend",
        nargs="+",
        metavar="FILE",
        help="Files with a text in each line or row.",
    )
    option(
        "--input-column",
        dest="column",
        metavar="COLUMN",
        help="The column of a table. By default it is that of the model's documents.",
    )
    option("--output", required=True, metavar="DIR", help="The index's directory, or a bucket's.")
    add_feature_option(index)
    option(
        "--trust-code",
        dest="trusts_code",
        action="store_true",
        help="Run any code that the export contains.",
    )
    option("--json", action="store_true", help="Print the result as JSON.")
    option("--dry-run", action="store_true", help="Print the job's commands or manifests.")
    backend: Any = index.add_argument_group("where it runs", "These are as for `t2tflow run`.")
    add_params(backend, only=("backend", "num_workers", "timeout", *KubernetesParams.model_fields))

    search = add(
        "search",
        "Print the best hits in an index for each line of standard input.",
        _search_command,
        "%(prog)s DIR [-k N] [options]",
    )
    search.add_argument("index", metavar="DIR", help="The --output of `t2tflow index`.")
    search.add_argument(
        "-k", type=int, default=10, metavar="N", help="The number of hits. The default is 10."
    )
    add_feature_option(search)
    add_loading_options(search)


def add_experiment_commands(add: AddCommand) -> None:
    """Add the commands that work across runs: `runs`, `score` and `clean`."""
    runs = add("runs", "List the runs below some directories, with their scores.", _runs_command)
    runs.add_argument("directories", nargs="+", metavar="DIR", help="Local, or in a bucket.")
    runs.add_argument(
        "--sort", metavar="METRIC", help="Sort best first. Also takes step or started."
    )
    output_format = runs.add_mutually_exclusive_group()
    output_format.add_argument("--json", action="store_true", help="Print a JSON list.")
    output_format.add_argument("--csv", action="store_true", help="Print CSV, with all metrics.")
    runs.add_argument("--html", metavar="FILE", help="Also write a page with the curves.")

    score = add(
        "score",
        "Score models on whole test sets, and compare each with the first.",
        _score_command,
        "%(prog)s MODEL [MODEL …] --eval-data PATH [PATH …] [options]",
    )
    score.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    path_options: Any = {"action": "extend", "nargs": "+", "metavar": "PATH"}
    score.add_argument("--eval-data", required=True, help="Each is one test set.", **path_options)
    score.add_argument(
        "--eval-targets",
        help="For aligned text: one for each test set, or one set's references.",
        **path_options,
    )
    score.add_argument(
        "--examples",
        type=int,
        default=5,
        metavar="N",
        help="Show N of the examples on which the predictions differ.",
    )
    score.add_argument("--json", action="store_true", help="Print one JSON object.")
    add_engine_options(score)
    tables = score.add_argument_group("tables", "By default, these are detected from the file.")
    add_table_options(tables)
    tables.add_argument("--target-column", metavar="COLUMN", help="The column of references.")

    clean = add(
        "clean",
        "List reclaimable checkpoints and shards, and this machine's downloads.",
        _clean_command,
    )
    clean.add_argument(
        "directories", nargs="+", metavar="DIR", help="Search these for runs and data directories."
    )
    clean.add_argument("--yes", action="store_true", help="Remove what is listed.")
    clean.add_argument(
        "--keep",
        type=int,
        default=1,
        metavar="N",
        help="Keep each run's last N checkpoints, to average them later.",
    )
    clean.add_argument(
        "--forget-missing", action="store_true", help="Include the shards of runs that are missing."
    )
    clean.add_argument("--json", action="store_true", help="Print one JSON object.")


def add_completion_command(
    add: AddCommand, root: argparse.ArgumentParser, commands: Commands
) -> None:
    """Add `completion`, which prints a shell completion script for the root parser."""
    command = functools.partial(_print_completion_script, root, commands)
    parser = add("completion", "Print a script that completes commands in a shell.", command)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="The shell.")


def _print_completion_script(
    root: argparse.ArgumentParser, commands: Commands, arguments: argparse.Namespace
) -> int:
    """Print a shell script that completes commands, options, paths and known option values."""
    import shtab

    actions: list[Any] = [action for command in commands.values() for action in command._actions]
    for action in actions:
        if action.nargs == 0 or action.choices:
            continue
        if _takes_path(action):
            action.complete = shtab.FILE
            # After an option that takes several files, shtab would offer nothing else.
            if action.option_strings:
                action.nargs = None
        elif action.dest in _REGISTRY_BY_PARAMETER:
            action.choices = list_built_in_names(_REGISTRY_BY_PARAMETER[action.dest])
        elif action.dest in _PARAMETER_FIELDS:
            parts = walk_annotation(_PARAMETER_FIELDS[action.dest].annotation)
            literals = [
                typing.get_args(part) for part in parts if typing.get_origin(part) is Literal
            ]
            action.choices = literals[0] if literals else None

    print(shtab.complete(root, arguments.shell))
    return 0


def _takes_path(action: argparse.Action) -> bool:
    """Return True if the shell should complete this argument with file names."""
    if not action.option_strings or action.type is Path or action.metavar in ("FILE", "DIR"):
        return True
    return (
        action.dest in _PARAMETER_FIELDS
        and action.dest != "t2t_flag"
        and bool(path_marker(_PARAMETER_FIELDS[action.dest]))
    )


def _add_role_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that identify this process within a training cluster."""
    group = parser.add_argument_group(
        "role", "By default, the role comes from environment variables of these names or TF_CONFIG."
    )
    group.add_argument("--job-name", metavar="NAME", help="master, chief, worker, ps or evaluator.")
    group.add_argument("--task-index", metavar="N", help="Its index in its list of hosts.")
    group.add_argument("--worker-hosts", metavar="HOSTS", help="host:port,… with the leader first.")
    group.add_argument("--ps-hosts", metavar="HOSTS", help="host:port,… of the parameter servers.")


def _add_flow_options(
    parser: argparse.ArgumentParser,
    model: type[Params],
    json_help: str = "Print the result as JSON.",
) -> None:
    """Add an option for each of a flow's parameters, and `--json` and `--dry-run`."""
    add_params(parser, model)
    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help=json_help)
    output.add_argument(
        "--dry-run", action="store_true", help="Print each stage's commands or manifests."
    )


def _add_unattended_commands(add: AddCommand) -> None:
    """Add the commands for unattended retraining: `schedule`, `rollback` and `deploy`."""
    schedule = add(
        "schedule",
        "Retrain on a schedule from this machine.",
        schedule_command.schedule,
        "%(prog)s (--cron EXPRESSION | --interval SECONDS) [options]",
    )
    when = schedule.add_mutually_exclusive_group(required=True)
    when.add_argument("--cron", metavar="EXPRESSION", help="When to run, as in '0 3 * * *'.")
    when.add_argument(
        "--interval",
        type=float,
        metavar="SECONDS",
        help="The time between runs. The first is at once.",
    )
    schedule.add_argument(
        "--timezone", metavar="NAME", help="The time zone of --cron. By default the machine's."
    )
    schedule.add_argument("--runs", type=int, metavar="N", help="End after this many runs.")
    _add_flow_options(schedule, RetrainParams, "Print each run's result as one line of JSON.")
    schedule.set_defaults(json_lines=True)

    rollback = add("rollback", "Serve the previous model again.", inspect_commands.rollback)
    rollback.add_argument("serving_dir", help="The --serving-dir of the runs.")
    which = rollback.add_mutually_exclusive_group()
    which.add_argument("--to", type=int, metavar="VERSION", help="Serve this version's model.")
    which.add_argument("--list", action="store_true", help="Only print the decisions so far.")
    rollback.add_argument("--mlflow", metavar="URI", help="Move the alias on this MLflow server.")
    rollback.add_argument("--json", action="store_true", help="Print JSON Lines.")
    rollback.set_defaults(json_lines=True)

    deploy = add("deploy", "Register the deployments with Prefect.", admin_commands.deploy)
    deploy.add_argument(
        "--pool",
        default=worker.DEFAULT_POOL,
        metavar="NAME",
        help="A work pool. The default is t2tflow.",
    )
    deploy.add_argument(
        "--config",
        action="append",
        metavar="FILE",
        help="A file of settings, which replace the parameters of one deployment.",
    )
    deploy.add_argument(
        "--deployment",
        metavar="NAME",
        help="The deployment for --config. The default is on-demand.",
    )


def _add_worker_options(setup: argparse.ArgumentParser) -> None:
    """Add the options with which `setup` installs a Prefect worker."""
    group: Any = setup.add_argument_group(
        "worker",
        f"These apply to the worker's pod. It asks for {worker.DEFAULT_CPU:g} core and "
        f"{worker.DEFAULT_MEMORY} by default. Prefect's PREFECT_API_KEY or "
        "PREFECT_API_AUTH_STRING comes from --env-secret.",
    )
    group.add_argument(
        "--worker", action="store_true", help="Install a Prefect worker for the deployments."
    )
    group.add_argument("--prefect-api-url", metavar="URL", help="The URL as seen from a pod.")
    group.add_argument(
        "--pool", metavar="NAME", help=f"A work pool. The default is {worker.DEFAULT_POOL}."
    )
    add_params(group, only=worker.WORKER_POD_OPTIONS)


def _add_admin_commands(add: AddCommand) -> None:
    """Add the commands that prepare and check a cluster: `doctor`, `setup` and `image`."""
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
    setup.add_argument("--dry-run", action="store_true", help="Print what would be done.")
    _add_worker_options(setup)
    gke = setup.add_argument_group("GKE", "Create or find this cluster first, through gcloud.")
    for name in ("project", "zone", "cluster"):
        gke.add_argument(f"--{name}", metavar="NAME", help=f"The {name} on GKE.")

    gke.add_argument(
        "--machine-type",
        default="e2-standard-4",
        help="Of a new GKE cluster. The default is %(default)s.",
    )
    gke.add_argument(
        "--nodes", type=int, default=3, metavar="N", help="Of a new GKE cluster. The default is 3."
    )
    gke.add_argument("--cluster-only", action="store_true", help="Stop once the cluster exists.")

    image = add("image", "Build the image for the Kubernetes back ends.", admin_commands.image)
    admin_commands.add_image_options(image)


def build_parser() -> tuple[Parser, dict[str, argparse.ArgumentParser]]:
    """Return the root parser, and the parser of each command by name."""
    parser, add, commands = new_parser(
        "Takes a Tensor2Tensor model from raw data to a running service."
    )
    for name, text in _FLOW_COMMANDS.items():
        flow = add(name, text, flow_commands.run_flow, "%(prog)s [options]")
        _add_flow_options(flow, PARAMS_CLASS_BY_FLOW[flow_commands.flow_for_command(name)])

    _add_unattended_commands(add)
    _add_preview_command(add)
    add_model_commands(add)
    _add_search_commands(add)
    add_experiment_commands(add)
    _add_inspection_commands(add)
    _add_cluster_commands(add)
    _add_admin_commands(add)
    add_completion_command(add, parser, commands)
    return parser, dict(commands)


def _add_preview_command(add: AddCommand) -> None:
    preview = add(
        "preview",
        "Print the examples that your own files yield, as JSON Lines.",
        inspect_commands.preview,
        "%(prog)s --train-data PATH [options]",
    )
    preview.add_argument(
        "--limit",
        type=int,
        default=10,
        metavar="N",
        help="The examples to print. The default is 10, and 0 prints all.",
    )
    preview.add_argument(
        "--split",
        choices=("train", "eval"),
        default="train",
        help="The split to read. The default is train.",
    )
    # It takes all options of `run`, so that only the command's name has to change.
    preview.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    add_params(preview, shown={*UserDataParams.model_fields, "config"})


def _add_inspection_commands(add: AddCommand) -> None:
    """Add `list`, `status`, `config`, `logs` and `cancel`."""
    names = add("list", "Print registered names, one a line.", inspect_commands.list_names)
    names.add_argument("kind", choices=("models", "problems", "hparams-sets"), help="The registry.")
    names.add_argument("--t2t-usr-dir", metavar="DIR", help="Include the names from your code.")

    status = add("status", "Show the run in an output directory.", inspect_commands.status)
    status.add_argument("output_dir", help=_RUN_HELP)
    status.add_argument("--json", action="store_true", help="Print it as JSON.")

    add_config_command(add)

    logs = add("logs", "Print a run's logs.", inspect_commands.logs)
    logs.add_argument("output_dir", help=_RUN_HELP)
    logs.add_argument(
        "--replica", metavar="NAME", help="Only this replica, such as worker-0 or ps."
    )
    logs.add_argument("--stage", metavar="NAME", help="Only this stage, such as train.")
    logs.add_argument("-f", "--follow", action="store_true", help="Follow until the run ends.")

    cancel = add("cancel", "Stop a run, after a checkpoint.", inspect_commands.cancel)
    cancel.add_argument("output_dir", help=_RUN_HELP)


def _add_cluster_commands(add: AddCommand) -> None:
    """Add `replica` and `server`, which each run one process of a training cluster."""
    replica = add(
        "replica",
        "Run one replica of a training cluster.",
        cluster_commands.replica,
        "%(prog)s [options]",
    )
    _add_role_options(replica)
    add_params(replica)
    replica.add_argument("--json", action="store_true", help="Print the result as JSON.")

    server = add(
        "server",
        "Run TensorFlow's unauthenticated gRPC server, for training with --servers. "
        + cluster_commands.USE_SERVE_HINT,
        cluster_commands.server,
    )
    _add_role_options(server)
    server.add_argument(
        "--allow-open-ports",
        action="store_true",
        help=Params.model_fields["allow_open_ports"].description,
    )


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Parse the command line of any command, or raise `InputError` with a remedy."""
    parser, commands = build_parser()
    if argv and not argv[0].startswith("-") and argv[0] not in commands:
        raise unknown_name_error("command", argv[0], commands, "See `t2tflow --help`.")

    fields = _PARAMETER_FIELDS.items()
    switches = {option_for(name) for name, field in fields if bool in field_types(field)}
    arguments, unknown = parser.parse_known_args(
        list(normalize_arguments(argv or ["--help"], switches))
    )
    if unknown and arguments.verb == "server":
        raise InputError(
            f"`t2tflow server` is a part of a training cluster, and takes no {unknown[0]!r}.",
            f"{cluster_commands.USE_SERVE_HINT} See `t2tflow server --help`.",
        )
    if unknown:
        raise _unknown_option_error(unknown[0], commands[arguments.verb])

    vars(arguments).update(dict.fromkeys(find_disabled_switches(argv, switches), False))
    return arguments


def _unknown_option_error(argument: str, command: argparse.ArgumentParser) -> InputError:
    """Return the error for an unrecognized argument, with advice on what to use instead.

    The argument may be a misspelling, an option of another command, or a flag of t2t-trainer.
    """
    option = argument.partition("=")[0]
    see_help = f"See `{command.prog} --help`."
    if not option.startswith("-"):
        return InputError(f"{argument!r} belongs to no option.", see_help)

    flag = option.lstrip("-").replace("-", "_")
    advice = t2t_flags.replacement_advice(flag)
    if flag in COMMANDS_BY_PARAMETER:
        remedy = f"Use {COMMANDS_BY_PARAMETER[flag]}."
        if flag == "warm_start":
            remedy += " One run takes --init-from."
        return InputError(f"{option} does not apply to this command.", remedy)
    if flag in t2t_flags.PASS_THROUGH_FLAGS:
        advice = f"Use --t2t-flag {flag}=VALUE."
    elif flag.startswith("hp_"):
        advice = f"Use --hparams {flag.removeprefix('hp_')}=VALUE."
    if advice:
        return InputError(f"--{flag} is a flag of t2t-trainer, and not of t2tflow.", advice)
    return unknown_name_error("option", option, command._option_string_actions, see_help)
