"""All that the command decides before it starts a flow."""

import json
import shlex
import signal
import sys

import parameters_page
import pytest

from t2tflow import _cli

SHARED = "--problem image_mnist --model transformer --data-dir data --output-dir out"
WHAT = f"{SHARED} --hparams-set transformer_tiny"
OWN = "--data-dir data --output-dir out --train-data a --train-targets a"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "a").write_text("text\n")

    def run(line):
        return _cli.run_command(_cli.parse, shlex.split(line)), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        (f"run {WHAT} --model transfromer", "Did you mean transformer"),
        (f"run {WHAT} --gate-floor 5", "Give --serving-dir"),
        (f"run {WHAT} --serving-dir out/export", "a directory of its own"),
        (f"run {WHAT} --grid a=1,2", "Use `t2tflow sweep`"),
        (f"sweep {WHAT}", "nothing to sweep"),
        (f"sweep {SHARED} --hparams-sets transformer_tiny,transformer_bse", "transformer_base"),
        (f"sweep {WHAT} --grid a=1,b=2", "give it again for another hparam"),
        (f"sweep {WHAT} --grid a=1,2 --rank-by loss", "depends on batch_size"),
        (f"schedule {WHAT}", "--cron --interval is required"),
        (f"schedule {WHAT} --cron '0 3 31 2 *'", "names no time"),
        (f"schedule {WHAT} --cron '0 3 * * *' --timezone Mars/Tharsis", "no time zone"),
        (f"schedule {WHAT} --interval nan", "out of range"),
        ("rollback nowhere", "holds no version"),
        (f"run {WHAT} --train-stesp 5", "Did you mean --train-steps"),
        (f"run {WHAT} --train-steps many", "--train-steps 'many'"),
        (f"run {WHAT} --train-steps 0", "greater than or equal to 1"),
        (f"run {WHAT} --timeout nan", "--timeout"),
        (f"run {WHAT} --schedule=train", "Use `t2tflow run`"),
        (f"run {WHAT} --worker_replicas=2", "Use --num-workers"),
        (f"run {WHAT} --random_seed=2", "Use --seed"),
        (f"run {WHAT} --keep_checkpoint_max=2", "Use --t2t-flag keep_checkpoint_max="),
        (f"run {WHAT} --t2t-flag use_tpu=true", "not on TPUs"),
        (f"run {WHAT} --t2t-flag train_steps=5", "Use --train-steps"),
        (f"run {WHAT} --decode-hparams eos_penalty=2", "T2T defines it and never reads it"),
        (f"run {WHAT} --decode-hparams alpha=1,decode_to_file=x", "`t2tflow predict --input"),
        (f"run {WHAT} --decode-hparams write_beam_scores=True", "add return_beams=True"),
        (f"sweep {SHARED} --hparams-sets transformer_tiny --decode-hparams shards=2", "no effect"),
        (f"run {WHAT} --t2t-flag xla_jit_level=1", "only for GPUs"),
        (f"run {WHAT} --t2t-flag gpu_order=0", "this run has none"),
        (f"run {WHAT} --t2t-flag gpu_automatic_mixed_precision=true", "this run has none"),
        (f"run {WHAT} --worker-gpu 2 --t2t-flag gpu_order=1,0", "each number from 0 to 1"),
        (f"run {WHAT} --t2t-flag oops", "NAME=VALUE"),
        (f"run {WHAT} --train-data a --train-targets a", "--problem brings its own data"),
        (f"run {WHAT} --t2t-usr-dir nowhere", "__init__.py"),
        (f"run {WHAT} --output-dir a/b", "is a file"),
        (f"run {WHAT} --output-dir ''", "it is empty"),
        (f"run {WHAT} --data-dir 'd[1]'", "takes for a pattern"),
        (f"run {WHAT} --num-masters 0", "There is no trainer"),
        (f"run {WHAT} --num-workers 1 --worker-gpu 1", "ask for 2 GPUs in all"),
        (f"run {WHAT} --deterministic --num-workers 1 --sync", "with several trainers"),
        (
            f"run {WHAT} --deterministic --evaluator --early-stopping-patience 2",
            "cannot be guaranteed",
        ),
        (f"run {WHAT} --deterministic --backend job --image i", "land on any machine"),
        (f"run {WHAT} --ps-gpu 1", "no parameter server"),
        (f"run {WHAT} --early-stopping-patience 2", "Add --evaluator"),
        (f"run {WHAT} --export-checkpoint best", "Add --evaluator"),
        (f"run {WHAT} --servers grpc://a:1", "needs --num-ps"),
        (f"run {WHAT} --servers http://a --num-ps 1", "--servers holds"),
        (f"evaluate {WHAT}", "no trained checkpoint"),
        (f"export {WHAT} --restart", "--restart does not apply"),
        (f"run {OWN} --model transfomer", "Did you mean transformer"),
        ("run --train-data . --task classify-images --data-dir d --output-dir o", "read as data"),
        (f"run {OWN} --eval-data a", "--eval-targets"),
        (f"run {OWN} --train-data missing", "does not exist"),
        ("run --problem p --data-dir data --output-dir out", "--model is missing"),
        ("run --data-dir data --output-dir out", "no data to learn from"),
        ("run --problem p", "--output-dir is missing"),
        ("replica --job_name=boss", "--job_name is 'boss'"),
        ("replica --num-workers 2", "applies to a whole run"),
        ("server", "Give --job-name"),
        (f"export {WHAT} --no-export", "nothing to do"),
        (f"run {WHAT} --output-dir {'x' * 300}", "name too long"),
        ("predict .", "no export"),
        ("status out", "no stored run"),
        ("cancel out", "no stored run"),
        ("list colours", "invalid choice"),
    ],
)
def test_bad_input_exits_with_2_says_why_and_writes_nothing(command, tmp_path, line, message):
    status, out, err = command(line)
    assert (status, out) == (2, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


@pytest.mark.parametrize("name", ["checkpoint", "hparams.json"])
def test_a_file_of_the_users_that_training_would_take_is_refused(command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, err = command(f"run {WHAT} --output-dir . --restart")
    assert (status, (tmp_path / name).read_text()) == (2, "mine")
    assert f"{name} belongs to no run" in err


@pytest.mark.parametrize("line", [f"run {WHAT} --header-colour x", f"run {WHAT} -x", "test"])
def test_nothing_is_suggested_where_nothing_is_close(command, line):
    status, _, err = command(line)
    assert status == 2 and "There is no" in err and "Did you mean" not in err


def test_json_is_printed_for_bad_input_too(command):
    status, out, _ = command("run --json --bogus 1")
    assert (status, json.loads(out)["status"]) == (2, "failed")


def commands_in(dry_run):
    """From each replica's name to its environment and its request."""
    lines, found = dry_run.splitlines(), {}
    for title, line in zip(lines[::2], lines[1::2], strict=True):
        words = shlex.split(line)
        environment = dict(word.split("=", 1) for word in words[: words.index(sys.executable)])
        found[title.removeprefix("# ")] = environment, json.loads(words[-1])
    return found


def test_a_dry_run_prints_each_stage_and_keeps_text_as_text(command, tmp_path):
    hostile = "a='; touch b; $(c)"
    status, out, _ = command(
        f"run {WHAT} --dry_run --train_steps=7 --hparams={shlex.quote(hostile)}"
    )
    found = commands_in(out)
    assert status == 0
    assert [name.split(":")[0] for name in found] == ["datagen", "train", "evaluate", "export"]
    recipe = found["train: master-0"][1]["recipe"]
    assert (recipe["hparams"], recipe["train_steps"]) == (hostile, 7)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_repeated_hparams_add_up_and_switches_take_t2ts_spelling(command):
    hparams = "--hparams a=1,b=1 --hparams b=2"
    line = f"train {WHAT} --dry-run {hparams} --sync=True --evaluator=false"
    ((_, request),) = commands_in(command(line)[1]).values()
    assert (request["recipe"]["hparams"], request["sync"]) == ("a=1,b=2", True)


def test_each_replica_gets_its_own_role_and_gpus(command):
    cluster = "--num-masters 0 --num-workers 2 --worker-gpu 2 --ps-gpu 1 --evaluator"
    found = commands_in(command(f"train {WHAT} {cluster} --dry-run")[1])
    assert {name: env["CUDA_VISIBLE_DEVICES"] for name, (env, _) in found.items()} == {
        "train: worker-0": "0,1",
        "train: worker-1": "2,3",
        "train: ps-0": "4",
        "train: evaluator-0": "",
    }
    assert json.loads(found["train: worker-1"][0]["TF_CONFIG"]) == {
        "cluster": {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"], "ps": ["127.0.0.1:2224"]},
        "task": {"type": "worker", "index": 1},
    }


def test_the_parameters_page_is_up_to_date():
    written = parameters_page.PAGE.read_text().partition(parameters_page.MARKER)[2]
    assert written == parameters_page.tables()


@pytest.mark.parametrize(
    "line", ["run", "sweep --grid a=1,2", "retrain", "schedule --interval 60", "train --sync"]
)
def test_a_dry_run_gives_as_json_the_commands_that_it_prints(command, line):
    text, as_json = (command(f"{line} {WHAT} --dry-run {more}")[1] for more in ("", "--json"))
    replicas = [replica for job in json.loads(as_json)["jobs"] for replica in job["replicas"]]
    printed = [shlex.split(line)[-1] for line in text.splitlines() if not line.startswith("#")]
    assert [replica["command"][-1] for replica in replicas] == printed != []


def test_json_is_chosen_by_the_option_and_not_by_a_value_that_looks_like_it(command):
    assert command("status -- --json")[:2] == (2, "")
    assert json.loads(command("run --json --trian-steps 1")[1])["status"] == "failed"
