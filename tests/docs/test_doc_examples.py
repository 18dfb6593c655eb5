"""The examples in the docs work: those of this checkout, and those of the last release.

An example that is the same in both runs once. Every code block is either checked or skipped by a
rule in this file, and one that fits no rule fails. `test_walkthroughs.py` runs the blocks of
today's README and tutorial.
"""

import ast
import functools
import inspect
import json
import os
import pkgutil
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import mock

import doc_examples
import pytest
import sample_files
import tickets
import tokenizers
import yaml
from doc_examples import ROOT, Example
from helpers import as_json, in_this_process, t2tflow
from releases import FORMAT_2
from saving import as_csv, saved
from shell_commands import Command, split_commands
from stand_ins import backend, require, tracker

from benchmarks.harness import wait_for
from benchmarks.http_server import served
from t2tflow import flows, tasks
from t2tflow._cli import parse, run_command
from t2tflow._cli.prefect_run import parse as parse_prefect_run
from t2tflow._config.backends import BACKENDS, BackendEntry
from t2tflow._prefect.deployments import load_deployment_settings
from t2tflow._prefect.server import prefect_api
from t2tflow.errors import InputError
from t2tflow.params import Params, _AllParams
from t2tflow.role import find_role
from t2tflow.serving import Predictor

WALKTHROUGHS = [
    block
    for page in ("README.md", "docs/tutorial.md")
    for block in doc_examples.code_blocks(ROOT / page)
]
CURRENT = [example for example in doc_examples.current() if example not in WALKTHROUGHS]
RELEASED = doc_examples.released()

# The released examples that need an upgrade step. Each has its page, a text that identifies it
# there, a part of the error that it gets, and the words of CHANGELOG.md that say what to do.
UPGRADE_STEPS = [
    (
        "own-flows.md",
        "def best_of_two",
        "--model t2tflow_bag_of_words",
        "Give `--model t2tflow_bag_of_words`, which those used to select.",
    ),
]

# Commands that cannot run in a test, each as a pattern for its first words, with the reason.
SKIPPED_COMMANDS = {
    r"(make|pip|\S+/bin/pip|python3 -m venv|source|apt-cache)": "It installs or builds something.",
    r"(kubectl|docker|gcloud|sudo scripts/check-image)": "It needs a cluster or an image builder.",
    r"\S*python3? (-m benchmarks|benchmarks/\S+)": "It is a benchmark.",
    r"(cp|openssl)": "It is a standard tool that has nothing to do with t2tflow.",
    r"prefect (server|worker|config|deploy|deployment schedule)": "It is Prefect's own command.",
}
# Programs whose options the running text mentions.
OTHER_PROGRAMS = ("pip", "sacrebleu")
OTHER_OPTIONS = ("--no-deps",)

# What the reader is expected to fill in. Examples with an address are never really run.
IMAGE = "registry.example.com/team/t2tflow:1"
VARIABLES = {"IMAGE": IMAGE, "PREFECT_API_URL": "http://prefect.example.com/api", "PWD": "."}
PLACEHOLDERS = {
    # The reader's own problem, for which the one in the fixture `my_code` stands.
    r"\bmy_problem\b": "written_dates",
    r"REGION-docker\.pkg\.dev(/PROJECT/REPOSITORY)?": "registry.example.com",
    r"BUCKET": "bucket",
    r"--image …": f"--image {IMAGE}",
    r"s3://…": "s3://bucket/run",
    r"\bURI\b": "http://mlflow.example.com",
    r"\bN\b": "300",
    r"/abs/FILE": "FILE",
    r"/usr/share/locale/\w+/LC_MESSAGES": "LC_MESSAGES",
}
SCRIPTED_BACKEND = BackendEntry("stand_ins.backend:ScriptedBackend", "")
ADDRESS = re.compile(r"\w+://")


# Commands


def run_t2tflow(*words):
    """Run a command in this process, check that it succeeds, and return what it printed."""
    done = in_this_process(list(words))
    assert done.returncode == 0, f"t2tflow {shlex.join(words)}\n{done.stderr}"
    return done.stdout


def help_text(parser, *words):
    """Return what a parser prints for `words`, which ask for help."""
    with redirect_stdout(StringIO()) as printed, pytest.raises(SystemExit) as stopped:
        parser(words)
    assert stopped.value.code == 0
    return printed.getvalue()


def options_in_help(text):
    """Return the options that a help text lists, without those that it only mentions."""
    entries = re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE)
    return {option for entry in entries for option in re.findall(r"--[\w-]+", entry)}


@functools.cache
def options_by_command():
    """Return the options of every command of t2tflow, and those of `prefect run`."""
    overview = help_text(parse, "--help")
    options = {"prefect run": options_in_help(help_text(parse_prefect_run, "--help"))}
    for verb in re.findall(r"^    ([a-z-]+)\b", overview, re.MULTILINE):
        options[verb] = options_in_help(help_text(parse, verb, "--help"))
        if verb in COMMANDS_WITH_ALL_PARAMETERS:
            options[verb] |= options_in_help(help_text(parse, verb, "--help-all"))
    return options


def given_parameters(arguments):
    return {name: value for name, value in vars(arguments).items() if name in Params.model_fields}


def plan(words):
    """Check a command with --dry-run, which validates and plans it, and starts nothing."""
    text, more = " ".join(words), []
    if re.search(r"--train-data \w+://", text):
        # A dry run does not open a file in a bucket to infer the task.
        more = ["--task", "classify"]
    if "old_model" in words:
        # The example's first command would have recorded this, had it not been a dry run.
        more = ["--t2t-usr-dir", str(sample_files.FIXTURE_DIRECTORIES["my_code"])]
    assert run_t2tflow(*words, *more, "--dry-run").strip()


def run_unless_remote(words):
    """Really run a command, or only parse it if it would contact a bucket or a server."""
    if any(ADDRESS.search(word) for word in words):
        parse(words)
    else:
        run_t2tflow(*words)


def run_model(words):
    # On a busy machine, an engine's threads spend far longer waiting for each other than working.
    run_unless_remote([*words, "--threads", "1"])


def validate_parameters(words):
    Params(**given_parameters(parse(words)))


def validate_cluster_member(words):
    validate_parameters(words)
    arguments = vars(parse(words))
    role_options = ("job_name", "task_index", "worker_hosts", "ps_hosts")
    assert find_role(**{name: arguments[name] for name in role_options}).address


def validate_deployment(words):
    arguments = parse(words)
    if arguments.config:
        assert load_deployment_settings(arguments.deployment, arguments.config).params


def deployments():
    """Return the shipped deployments, each as FLOW/NAME."""
    listed = yaml.safe_load((ROOT / "deployments" / "prefect.yaml").read_text())["deployments"]
    return {f"{each['entrypoint'].rpartition('.')[2]}/{each['name']}" for each in listed}


FLOW_COMMANDS = (
    "run",
    "datagen",
    "train",
    "evaluate",
    "export",
    "sweep",
    "retrain",
    "schedule",
    "back-translate",
    "distill",
)
COMMANDS_WITH_ALL_PARAMETERS = (*FLOW_COMMANDS, "replica", "doctor")
# How deeply each command of t2tflow is checked.
COMMAND_CHECKS = {
    **dict.fromkeys((*FLOW_COMMANDS, "serve", "setup", "image"), plan),
    **dict.fromkeys(("predict", "score"), run_model),
    **dict.fromkeys(("preview", "runs", "clean", "rollback"), run_unless_remote),
    **dict.fromkeys(("status", "logs", "config", "completion"), run_unless_remote),
    "replica": validate_cluster_member,
    "server": validate_cluster_member,
    "doctor": validate_parameters,
    "deploy": validate_deployment,
    # The first needs a run in progress, and the second starts TensorFlow.
    "cancel": parse,
    "list": parse,
}


def fill_ellipsis(words):
    """Replace a final `…` with the options that a run needs and that the example leaves out."""
    if words[-1] != "…":
        return words
    place = "s3://bucket/" if "--backend" in words else ""
    needed = {"--train-data": "reviews.csv", "--data-dir": f"{place}data"}
    needed["--output-dir"] = f"{place}new"
    if "--backend" in words:
        needed["--image"] = IMAGE
    missing = [pair for pair in needed.items() if pair[0] not in words]
    return [*words[:-1], *(word for pair in missing for word in pair)]


def create_files_for(words, stored):
    """Create what a command reads. One that is given its data gets an empty output directory."""
    text = " ".join(words)
    if re.search(r"train.data|--problem|--config", text):
        text = re.sub(r"output.dir[ =]\S+|--serving-dir \S+", "", text)
    sample_files.create_named(
        re.split("[ =]", text)[1:],
        stored,
        wants_classifier="--probability" in words or "test.csv" in words,
        # Given a whole run, `score` would start TensorFlow to read its training data.
        only_exports=words[0] == "score",
    )


def check_t2tflow(command, stored):
    words = fill_ellipsis(command.words[1:])
    if "--help" in words or "--help-all" in words:
        assert options_in_help(help_text(parse, *words))
        return
    assert words[0] in COMMAND_CHECKS, f"COMMAND_CHECKS has no entry for {words[0]!r}."
    create_files_for(words, stored)
    Path("stdin").write_text(command.piped_text or "")
    with Path(command.input_file or "stdin").open() as stdin, mock.patch("sys.stdin", stdin):
        COMMAND_CHECKS[words[0]](words)


def check_prefect_run(words, stored):
    create_files_for(words, stored)
    # The command would otherwise replace this process's handlers of Ctrl-C and SIGTERM.
    with mock.patch("signal.signal"):
        assert run_command(parse_prefect_run, [*words, "--dry-run"]) == 0


def check_curl(command, request):
    """Send the request of a `curl` command to a real server, which has a port of its own."""
    *options, url = command.words[1:]
    given = dict(zip(options[::2], options[1::2], strict=True))
    assert given.keys() <= {"-d", "-H"}, "The tests do not know this option of curl."
    host, _, path = url.partition("/")
    assert host.endswith(":8501")
    server = request.getfixturevalue("server_with_token")(command.environment.get("T2TFLOW_TOKEN"))
    headers = dict([given["-H"].split(": ")]) if "-H" in given else {}
    if "-d" in given:
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        response = server.client.post(f"/{path}", content=given["-d"], headers=headers)
    else:
        response = server.client.get(f"/{path}", headers=headers)
    assert response.status_code == 200, response.text


def check_command(command, request):
    words, stored = command.words, request.getfixturevalue("stored")
    if words[0] == "curl":
        check_curl(command, request)
        return
    if words[1:2] == ["rollback"]:
        shutil.copytree(request.getfixturevalue("four_versions"), words[2])
    with mock.patch.dict(os.environ, command.environment), without_network():
        if Path(words[0]).name == "t2tflow":
            check_t2tflow(command, stored)
        elif words[:2] == ["prefect", "run"]:
            check_prefect_run(words[2:], stored)
        elif words[:3] == ["prefect", "deployment", "run"]:
            # A worker would call the deployment's flow with these parameters.
            assert words[3] in deployments()
            parameters = [word for word in words[4:] if word != "--watch"]
            if words[3] == "retrain/nightly":
                # The example has stored this file's settings in the deployment.
                parameters += ["--config", "deployed.yaml"]
            check_prefect_run([words[3].partition("/")[0], *parameters], stored)
        else:
            pytest.fail(f"The tests do not know how to check `{shlex.join(words)}`.")


def without_network():
    """Return a context in which this process fails the test if it looks up a host or connects."""

    def refuse(*arguments, **_keywords):
        pytest.fail(f"The example tried to use the network: {arguments}")

    stack = ExitStack()
    stack.enter_context(mock.patch.object(socket, "getaddrinfo", refuse))
    stack.enter_context(mock.patch.object(socket.socket, "connect", refuse))
    return stack


def commands_of(example):
    text = example.text
    for placeholder, value in PLACEHOLDERS.items():
        text = re.sub(placeholder, value, text)
    return split_commands(text, VARIABLES)


def is_skipped(command):
    return any(re.match(rf"{start}( |$)", " ".join(command.words)) for start in SKIPPED_COMMANDS)


def check_shell(example, request):
    commands = [command for command in commands_of(example) if not is_skipped(command)]
    for command in commands:
        request.getfixturevalue("enter_new_directory")()
        check_command(command, request)


def check_search_story(example, _request):
    """Really run each step from pairs to a nightly refresh, with the server running throughout."""
    train, index, search, serve, curl, schedule = commands_of(example)
    query = search.piped_text.strip()
    tickets.main(Path.cwd())
    articles = [("document",), *((problem.article,) for problem in tickets.PROBLEMS)]
    run_t2tflow(*train.words[1:])
    run_t2tflow(*index.words[1:])
    printed = t2tflow(*search.words[1:], stdin=query).stdout

    words = schedule.words[1:]
    plan(words)
    # The test cannot wait until three o'clock.
    words[words.index("--cron") : words.index("--cron") + 2] = ["--interval=1", "--runs=1"]
    with served(*serve.words[2:]) as server:

        def ask():
            _, _, body, url = curl.words
            return server.client.post(url.partition(":8501")[2], content=body).json()["predictions"]

        def run_one_night():
            result = json.loads(t2tflow(*words, "--json").stdout)
            wait_for(lambda: server.version() == int(Path(result["index"]["path"]).name))
            return result

        assert ask() == [json.loads(printed)["hits"]] and "password" in ask()[0][0]["text"]
        run_one_night()
        saved(Path("articles.csv"), as_csv([*articles, (query,)]))
        result = run_one_night()
        assert result["index"]["embedded"] == 1 and result["stages"]["train"]["status"] != "ran"
        assert ask()[0][0]["text"] == query

        saved(Path("articles.csv"), as_csv(articles[:5]))
        assert "cut short" in in_this_process(words).stderr
        assert ask()[0][0]["text"] == query
    refused = in_this_process([*words, "--collection-column=body", "--dry-run"])
    assert refused.returncode == 2 and "Give --collection-column" in refused.stderr


# Running text


def check_options(example, _request):
    """Check that the options exist: on the command that the text names, or else on any."""
    words = example.text.removeprefix("t2tflow ").replace("prefect run", "prefect-run").split()
    known = options_by_command()
    if not words[0].startswith("--"):
        verb = words[0].replace("prefect-run", "prefect run")
        assert verb in known, f"There is no command {verb!r}."
        known = {verb: known[verb]}
    options = {word.split("=")[0].replace("_", "-") for word in words if word.startswith("--")}
    assert options - set().union(*known.values()) == set()
    if example.page == "parameters.md":
        fields = _AllParams.model_fields
        for option in options - {"--json", "--dry-run"}:
            assert option.removeprefix("--").replace("-", "_") in fields
            assert any(option in known[verb] for verb in FLOW_COMMANDS)


def is_fragment(example):
    """Return True if inline code names a command and perhaps an option, and is not complete."""
    fragment = r"(t2tflow [a-z-]+|prefect run)( --(?!help|schema)[\w-]+( \d+)?)?"
    return re.fullmatch(fragment, example.text) is not None


def check_name(example, _request):
    assert pkgutil.resolve_name(example.text)


def public_callables():
    names = ("predict", "candidates", "score", "embed", "labels", "search")
    methods = {name: getattr(Predictor, name, None) for name in names}
    classes = {"Predictor": Predictor, "Params": Params}
    stages = ("open_run", "datagen", "train", "evaluate", "export", "gate")
    stages += ("index", "compare", "train_and_export", "open_chain", "open_history")
    return methods | classes | {name: getattr(tasks, name, None) for name in stages}


def check_call(example, _request):
    """Check that a call or signature, such as `train(run, dataset)`, fits the real signature."""
    call = ast.parse(example.text.replace(" *,", ""), mode="eval").body
    is_task = example.text.startswith("predict(run")
    function = tasks.predict if is_task else public_callables()[call.func.id]
    assert function, f"{call.func.id} does not exist."
    keywords = {keyword.arg: None for keyword in call.keywords}
    if function is Params:
        assert keywords.keys() <= Params.model_fields.keys()
    else:
        signature = inspect.signature(function)
        instance = [None] if "self" in signature.parameters else []
        signature.bind(*instance, *call.args, **keywords)


# Settings files


def check_settings(example, _request):
    Path(f"settings.{example.kind}").write_text(example.text)
    with without_network():
        command = "retrain" if "keep_runs" in example.text else "run"
        plan([command, "--config", f"settings.{example.kind}"])


def check_pod_template(example, _request):
    """Plan a job with GPUs, using the option that the example's first line shows."""
    option = example.text.splitlines()[0].removeprefix("# ").split()
    Path(option[1].rpartition("=")[2]).write_text(example.text)
    job = ["run", "--backend", "job", "--worker-gpu", "1", "--image-gpu", IMAGE, *option, "…"]
    with without_network():
        manifests = run_t2tflow(*fill_ellipsis(job), "--dry-run")
    assert all(f"{key}:" in manifests for key in yaml.safe_load(example.text)["spec"])


# Python


def execute(example, **names):
    """Execute a Python example as a script. `names` are those that its page leaves implied."""
    with mock.patch.object(sys, "argv", [example.page]):
        exec(compile(example.text, example.page, "exec"), {"__name__": "__main__", **names})


def check_predictor(example, request):
    is_classifier = example.page == "README.md"
    stored = request.getfixturevalue("stored")
    sample_files.create_named(["out"], stored, wants_classifier=is_classifier)
    execute(example)


def check_role(example, _request):
    execute(example)


def check_problem(example, _request):
    """Save the example as its first line says, and have T2T find its problem."""
    file = Path(example.text.splitlines()[0].removeprefix("# "))
    file.parent.mkdir()
    file.write_text(example.text)
    words = (f"--t2t-usr-dir={file.parent}", "--problem=written_dates", "--data-dir=data")
    assert as_json("datagen", *words)["status"] == "succeeded"


def check_tokenizing(example, request):
    (export,) = request.getfixturevalue("stored").glob("pretrained/export/*")
    execute(example, json=json, tokenizers=tokenizers, Path=Path, export=export, text="An apple.")


def check_flow(example, request):
    """Execute an example of flows or tasks on the scripted back end."""
    started = request.getfixturevalue("scripted_backend")
    # The scripted back end takes a model's accuracy from this file in the data directory.
    for data_dir in ("data", "shards", "best-of-two/data"):
        Path(data_dir, "tmp").mkdir(parents=True, exist_ok=True)
        Path(data_dir, "tmp", "quality").write_text("0.95")
    params = Params(train_data="reviews.csv", data_dir="data", output_dir="out", train_steps=10)
    if 'output_dir="out"' in example.text:
        # The example continues a run.
        flows.pipeline(**params.model_dump(exclude_unset=True))
    started.clear()
    implied = {name: getattr(tasks, name) for name in tasks.__all__}
    implied |= {"params": params, "Params": Params, "pipeline": flows.pipeline}
    # Prefect would otherwise start a second API for a flow that the example defines.
    with prefect_api():
        execute(example, **({} if "import " in example.text else implied))
    assert "export" in {action for action, _ in started}


def check_mlflow_model(example, request):
    """Register the fixture's served model with a real MLflow server, and load it from there."""
    require(tracker.PACKAGES.is_dir(), "MLflow's server, which `make test` gets,")
    sample_files.create_named(["reviews"], request.getfixturevalue("stored"))
    with closing(tracker.Tracker(Path.cwd())) as server:
        run_t2tflow("rollback", "reviews", "--list", "--mlflow", server.uri)
        script, replaced = re.subn(r"http://[\w.:]+", server.uri, example.text)
        assert replaced == 1
        # Loading a model takes all of MLflow, which only a process of its own can import.
        environment = tracker.with_full_mlflow() | {"TMPDIR": str(Path.cwd())}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)


# Which check an example gets

# A Python example gets the check of the first of these texts that it contains.
PYTHON_CHECKS = {
    "import mlflow": check_mlflow_model,
    "@registry.": check_problem,
    "Predictor(": check_predictor,
    "find_role(": check_role,
    "tokenizers.": check_tokenizing,
    "open_run(": check_flow,
    "pipeline(": check_flow,
}
SLOW_CHECKS = (check_mlflow_model, check_problem, check_search_story)


def is_exempt(example):
    """Return True if there is nothing in the example that a test can check."""
    first_word = example.text.split()[0]
    if example.kind == "":
        # A block without a language is exempt only if it is a listing of directories.
        return first_word.endswith("/")
    if example.kind in ("sh", "inline command"):
        return all(is_skipped(command) for command in commands_of(example))
    if example.kind == "inline options":
        return first_word in (*OTHER_PROGRAMS, *OTHER_OPTIONS)
    if example.kind == "inline call":
        return example.text.partition("(")[0] not in public_callables()
    return example.kind in ("dockerfile", "text")


def check_for(example):
    """Return the function that checks an example, or None if it is of an unknown kind."""
    if example.kind == "python":
        return next((check for text, check in PYTHON_CHECKS.items() if text in example.text), None)
    if example.kind == "sh" and "t2tflow index" in example.text:
        return check_search_story
    if example.kind == "inline command":
        return check_options if is_fragment(example) else check_shell
    if example.kind == "yaml" and example.text.startswith("# --pod-template"):
        return check_pod_template
    checks = {
        "sh": check_shell,
        "yaml": check_settings,
        "toml": check_settings,
        "inline options": check_options,
        "inline name": check_name,
        "inline call": check_call,
    }
    return checks.get(example.kind)


def check(example, request):
    function = check_for(example)
    if function is None:
        pytest.fail(f"The tests do not know this kind of example: {example}")
    if function not in (check_options, check_name, check_call, check_shell):
        request.getfixturevalue("enter_new_directory")()
    function(example, request)


def released_example(page, text):
    (example,) = [each for each in RELEASED if each.page == page and text in each.text]
    return example


def cases():
    """Yield each example that should work, with an id that says where it comes from."""
    upgraded = {released_example(page, text) for page, text, *_ in UPGRADE_STEPS} - set(CURRENT)
    seen = set()
    for example in (*CURRENT, *RELEASED):
        # The reference page promises more about an option than other pages do.
        key = (example.kind, example.text, example.page == "parameters.md")
        if key in seen or example in upgraded or is_exempt(example):
            continue
        seen.add(key)
        origin = "current" if example in CURRENT else "released"
        summary = "_".join(re.findall(r"[\w.-]+", example.text, re.ASCII))[:50]
        marks = [pytest.mark.slow] if check_for(example) in SLOW_CHECKS else []
        yield pytest.param(example, id=f"{origin}:{example.page}:{summary}", marks=marks)


# Fixtures


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Real runs, exports and a serving directory, of which each example gets copies."""
    return FORMAT_2.unpack(tmp_path_factory.mktemp("stored"), as_if_made_there=True)


@pytest.fixture
def enter_new_directory(tmp_path_factory, monkeypatch):
    """A function that changes to a new directory with the sample files and the docs' settings."""

    def enter():
        directory = tmp_path_factory.mktemp("example")
        monkeypatch.chdir(directory)
        monkeypatch.setenv("T2TFLOW_CACHE", str(directory / "cache"))
        sample_files.write_text_files()
        # A settings example whose first line is `# NAME.yaml` is a file that others use.
        for example in (*RELEASED, *CURRENT):
            if named := re.match(r"# (\w+\.(yaml|toml))\n", example.text):
                Path(named[1]).write_text(example.text)

    return enter


@pytest.fixture(scope="module")
def server_with_token(stored):
    """A function that returns a server of the translator, which asks for the token if any."""
    with ExitStack() as servers:

        @functools.cache
        def start(token):
            environment = {"T2TFLOW_TOKEN": token or ""}
            return servers.enter_context(
                served(stored / "translator", "--threads=1", env=environment)
            )

        yield start


@pytest.fixture
def scripted_backend(monkeypatch, shared_api):
    monkeypatch.setitem(BACKENDS, "local", SCRIPTED_BACKEND)
    return backend.STARTED


@pytest.fixture(scope="module")
def four_versions(tmp_path_factory, shared_api):
    """A serving directory to which four scripted models were promoted in turn."""
    home = tmp_path_factory.mktemp("promotions")
    (home / "quality").write_text("0.2")
    with mock.patch.dict(BACKENDS, local=SCRIPTED_BACKEND):
        for version in (1, 2, 3, 4):
            flows.pipeline(
                problem="image_mnist",
                model="transformer",
                hparams_set="transformer_tiny",
                hparams=f"quality={version}",
                train_steps=10,
                tmp_dir=str(home),
                data_dir=str(home / "data"),
                output_dir=str(home / f"run-{version}"),
                serving_dir=str(home / "serving"),
            )
    return home / "serving"


# Tests


@pytest.mark.parametrize("example", list(cases()))
def test_the_example_works(example, request):
    check(example, request)


@pytest.mark.parametrize(
    ("page", "text", "error", "step"), UPGRADE_STEPS, ids=[row[0] for row in UPGRADE_STEPS]
)
def test_a_released_example_that_is_refused_has_an_upgrade_step(page, text, error, step, request):
    assert step in (ROOT / "CHANGELOG.md").read_text()
    with pytest.raises((InputError, AssertionError)) as refusal:
        check(released_example(page, text), request)
    assert error in f"{refusal.value} {getattr(refusal.value, 'remedy', '')}"


@pytest.mark.parametrize(
    ("kind", "text"),
    [("ruby", "puts 1"), ("", "t2tflow run"), ("python", "print(1)"), ("sh", "make && rsync a b")],
)
def test_an_example_of_an_unknown_kind_fails(kind, text, request):
    example = Example("new.md", kind, text)
    assert not is_exempt(example)
    with pytest.raises(pytest.fail.Exception, match="do not know"):
        check(example, request)


def test_a_script_is_split_into_the_commands_that_a_shell_would_run():
    script = """
        export KEY=1
        RUN=(--cpu 3
             --image $IMAGE)
        echo "A dog." | first "${RUN[@]}" \\
            --cron '0 3 * * *' > out.txt && second < in.txt &  # a comment
    """
    assert split_commands(script, {"IMAGE": "a"}) == [
        Command(
            ["first", "--cpu", "3", "--image", "a", "--cron", "0 3 * * *"], {"KEY": "1"}, "A dog.\n"
        ),
        Command(["second"], {"KEY": "1"}, None, "in.txt"),
    ]
