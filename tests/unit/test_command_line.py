"""Tests for the parsing, validation and dry runs that the CLI does before it starts a flow."""

import json
import shlex
import signal
import sys

import pytest

from t2tflow import _cli

COMMON_OPTIONS = "--problem image_mnist --model transformer --data-dir data --output-dir out"
MODEL_OPTIONS = f"{COMMON_OPTIONS} --hparams-set transformer_tiny"
USER_DATA_OPTIONS = "--data-dir data --output-dir out --train-data a --train-targets a"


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
        (f"run {MODEL_OPTIONS} --model transfromer", "Did you mean transformer"),
        (f"run {MODEL_OPTIONS} --gate-floor 5", "Give --serving-dir"),
        (f"run {MODEL_OPTIONS} --serving-dir s --gate-floor 0.9", "0.9 means 90%"),
        (f"run {MODEL_OPTIONS} --serving-dir out/export", "a directory of its own"),
        (f"run {MODEL_OPTIONS} --grid a=1,2", "Use `t2tflow sweep`"),
        (f"sweep {MODEL_OPTIONS}", "nothing to sweep"),
        (
            f"sweep {COMMON_OPTIONS} --hparams-sets transformer_tiny,transformer_bse",
            "transformer_base",
        ),
        (f"sweep {MODEL_OPTIONS} --grid a=1,b=2", "give it again for another hparam"),
        (f"sweep {MODEL_OPTIONS} --grid a=1,2 --rank-by loss", "depends on batch_size"),
        (f"schedule {MODEL_OPTIONS}", "--cron --interval is required"),
        (f"schedule {MODEL_OPTIONS} --cron '0 3 31 2 *'", "names no time"),
        (f"schedule {MODEL_OPTIONS} --cron '0 3 * * *' --timezone Mars/Tharsis", "no time zone"),
        (f"schedule {MODEL_OPTIONS} --interval nan", "out of range"),
        ("rollback nowhere", "holds no version"),
        (f"run {MODEL_OPTIONS} --train-stesp 5", "Did you mean --train-steps"),
        (f"run {MODEL_OPTIONS} --train-steps many", "--train-steps 'many'"),
        (f"run {MODEL_OPTIONS} --train-steps 0", "greater than or equal to 1"),
        (f"run {MODEL_OPTIONS} --timeout nan", "--timeout"),
        (f"run {MODEL_OPTIONS} --schedule=train", "Use `t2tflow run`"),
        (f"run {MODEL_OPTIONS} --worker_replicas=2", "Use --num-workers"),
        (f"run {MODEL_OPTIONS} --random_seed=2", "Use --seed"),
        (f"run {MODEL_OPTIONS} --keep_checkpoint_max=2", "Use --t2t-flag keep_checkpoint_max="),
        (f"run {MODEL_OPTIONS} --t2t-flag use_tpu=true", "not on TPUs"),
        (f"run {MODEL_OPTIONS} --t2t-flag train_steps=5", "Use --train-steps"),
        (
            f"run {MODEL_OPTIONS} --decode-hparams eos_penalty=2",
            "T2T defines it and never reads it",
        ),
        (
            f"run {MODEL_OPTIONS} --decode-hparams alpha=1,decode_to_file=x",
            "`t2tflow predict --input",
        ),
        (f"run {MODEL_OPTIONS} --decode-hparams write_beam_scores=True", "add return_beams=True"),
        (
            f"sweep {COMMON_OPTIONS} --hparams-sets transformer_tiny --decode-hparams shards=2",
            "no effect",
        ),
        (f"run {MODEL_OPTIONS} --t2t-flag xla_jit_level=1", "only for GPUs"),
        (f"run {MODEL_OPTIONS} --t2t-flag gpu_order=0", "this run has none"),
        (f"run {MODEL_OPTIONS} --t2t-flag gpu_automatic_mixed_precision=true", "this run has none"),
        (f"run {MODEL_OPTIONS} --worker-gpu 2 --t2t-flag gpu_order=1,0", "each number from 0 to 1"),
        (f"run {MODEL_OPTIONS} --t2t-flag oops", "NAME=VALUE"),
        (f"run {MODEL_OPTIONS} --train-data a --train-targets a", "--problem brings its own data"),
        (f"run {MODEL_OPTIONS} --t2t-usr-dir nowhere", "__init__.py"),
        (f"run {MODEL_OPTIONS} --output-dir a/b", "is a file"),
        (f"run {MODEL_OPTIONS} --output-dir ''", "it is empty"),
        (f"run {MODEL_OPTIONS} --t2t-usr-dir . --data-dir 'd[1]'", "take for a pattern"),
        (f"run {MODEL_OPTIONS} --num-masters 0", "There is no trainer"),
        (f"run {MODEL_OPTIONS} --num-workers 1 --worker-gpu 1", "ask for 2 GPUs in all"),
        (f"run {MODEL_OPTIONS} --deterministic --num-workers 1 --sync", "with several trainers"),
        (
            f"run {MODEL_OPTIONS} --deterministic --evaluator --early-stopping-patience 2",
            "cannot be guaranteed",
        ),
        (f"run {MODEL_OPTIONS} --deterministic --backend job --image i", "land on any machine"),
        (f"run {MODEL_OPTIONS} --ps-gpu 1", "no parameter server"),
        (f"run {MODEL_OPTIONS} --early-stopping-patience 2", "Add --evaluator"),
        (f"run {MODEL_OPTIONS} --export-checkpoint best", "Add --evaluator"),
        (f"run {MODEL_OPTIONS} --servers grpc://a:1", "needs --num-ps"),
        (f"run {MODEL_OPTIONS} --servers http://a --num-ps 1", "--servers holds"),
        (f"evaluate {MODEL_OPTIONS}", "no trained checkpoint"),
        (f"export {MODEL_OPTIONS} --restart", "--restart does not apply"),
        (f"run {USER_DATA_OPTIONS} --model transfomer", "Did you mean transformer"),
        ("run --train-data . --task classify-images --data-dir d --output-dir o", "read as data"),
        (f"run {USER_DATA_OPTIONS} --eval-data a", "--eval-targets"),
        (f"run {USER_DATA_OPTIONS} --train-data missing", "does not exist"),
        ("run --problem p --data-dir data --output-dir out", "--model is missing"),
        ("run --data-dir data --output-dir out", "no data to learn from"),
        ("run --problem p", "--output-dir is missing"),
        ("replica --job_name=boss", "--job_name is 'boss'"),
        ("replica --num-workers 2", "applies to a whole run"),
        ("server", "Give --job-name"),
        (f"export {MODEL_OPTIONS} --no-export", "nothing to do"),
        (f"run {MODEL_OPTIONS} --output-dir {'x' * 300}", "name too long"),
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
def test_run_refuses_to_overwrite_a_user_file_in_the_output_dir(command, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, err = command(f"run {MODEL_OPTIONS} --output-dir . --restart")
    assert (status, (tmp_path / name).read_text()) == (2, "mine")
    assert f"{name} belongs to no run" in err


@pytest.mark.parametrize(
    "line", [f"run {MODEL_OPTIONS} --header-colour x", f"run {MODEL_OPTIONS} -x", "test"]
)
def test_no_suggestion_is_made_without_a_similar_name(command, line):
    status, _, err = command(line)
    assert status == 2 and "There is no" in err and "Did you mean" not in err


def test_json_is_printed_for_bad_input_too(command):
    status, out, _ = command("run --json --bogus 1")
    assert (status, json.loads(out)["status"]) == (2, "failed")


def commands_in(dry_run):
    """Parse dry run output into a map from replica name to (environment, request)."""
    lines, found = dry_run.splitlines(), {}
    for title, line in zip(lines[::2], lines[1::2], strict=True):
        words = shlex.split(line)
        environment = dict(word.split("=", 1) for word in words[: words.index(sys.executable)])
        found[title.removeprefix("# ")] = environment, json.loads(words[-1])
    return found


@pytest.fixture
def any_hparams(monkeypatch):
    """Let a dry run take made-up hparams, which T2T would refuse."""
    monkeypatch.setattr("t2tflow._cli.flow_commands._check_names_with_t2t", lambda _: None)


def test_dry_run_prints_each_stage_and_quotes_shell_characters(command, tmp_path, any_hparams):
    hostile = "a='; touch b; $(c)"
    status, out, _ = command(
        f"run {MODEL_OPTIONS} --dry_run --train_steps=7 --hparams={shlex.quote(hostile)}"
    )
    found = commands_in(out)
    assert status == 0
    assert [name.split(":")[0] for name in found] == ["datagen", "train", "evaluate", "export"]
    recipe = found["train: master-0"][1]["recipe"]
    assert (recipe["hparams"], recipe["train_steps"]) == (hostile, 7)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_repeated_hparams_are_merged_and_boolean_flags_accept_t2t_syntax(command, any_hparams):
    hparams = "--hparams a=1,b=1 --hparams b=2"
    line = f"train {MODEL_OPTIONS} --dry-run {hparams} --sync=True --evaluator=false"
    ((_, request),) = commands_in(command(line)[1]).values()
    assert (request["recipe"]["hparams"], request["sync"]) == ("a=1,b=2", True)


def test_each_replica_gets_its_own_role_and_gpus(command):
    cluster = "--num-masters 0 --num-workers 2 --worker-gpu 2 --ps-gpu 1 --evaluator"
    found = commands_in(command(f"train {MODEL_OPTIONS} {cluster} --dry-run")[1])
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


@pytest.mark.parametrize(
    "line", ["run", "sweep --grid seed=1", "retrain", "schedule --interval 60", "train --sync"]
)
def test_dry_run_json_has_the_same_commands_as_the_text_output(command, line):
    text, as_json = (
        command(f"{line} {MODEL_OPTIONS} --dry-run {more}")[1] for more in ("", "--json")
    )
    replicas = [replica for job in json.loads(as_json)["jobs"] for replica in job["replicas"]]
    printed = [shlex.split(line)[-1] for line in text.splitlines() if not line.startswith("#")]
    assert [replica["command"][-1] for replica in replicas] == printed != []


def test_json_output_is_not_enabled_by_a_positional_argument(command):
    assert command("status -- --json")[:2] == (2, "")
    assert json.loads(command("run --json --trian-steps 1")[1])["status"] == "failed"
