"""Tests of users' T2T code, and of directories that plain T2T wrote on TensorFlow 1.15."""

import json
import re
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, contents, options, predict, stages, steps_of, t2tflow
from PIL import Image
from saving import saved

from benchmarks.harness import read_status
from t2tflow import flows
from t2tflow.errors import InputError, RunFailedError

USR_DIR = str(FIXTURES / "usr_dir")
OWN_WAYS = {"t2t_usr_dir": str(FIXTURES / "own_ways")}
OLD = FIXTURES / "tf1_run"


@pytest.fixture
def places(tmp_path, out):
    return {"data_dir": str(tmp_path / "data"), "output_dir": str(out)}


@pytest.fixture
def old_run(tmp_path, out, places):
    shutil.copytree(OLD / "data", tmp_path / "data")
    shutil.copytree(OLD / "model", out)
    return places | {"t2t_usr_dir": USR_DIR}


@pytest.mark.slow
def test_a_dry_run_checks_names_against_the_users_code_without_a_bucket():
    given = {"problem": "written_dates", "model": "transformer", "hparams_set": "transformer_speck"}
    given |= {"t2t_usr_dir": USR_DIR, "backend": "job", "image": "example/t2tflow:1"}
    given |= {"data_dir": "s3://absent/data", "output_dir": "s3://absent/out"}
    assert "kind: Job" in t2tflow("run", *options(given), "--dry-run").stdout
    for name, typo in (("problem", "writen_dates"), ("hparams_set", "transformer_spek")):
        refusal = t2tflow("run", *options(given | {name: typo}), "--dry-run", status=2).stderr
        assert typo in refusal and given[name] in refusal


@pytest.mark.slow
def test_a_dry_run_checks_hparams(places):
    given = {"problem": "sentiment_imdb", "model": "transformer", "hparams_set": "transformer_tiny"}
    words = ("run", *options(given | places), "--hparams=hiden_size=64", "--dry-run")
    assert "hidden_size" in t2tflow(*words, status=2).stderr


@pytest.mark.slow
def test_a_tf1_run_evaluates_exports_and_resumes_training(old_run, out):
    loss = flows.evaluate(**old_run).metrics["loss"]
    assert loss == pytest.approx(float((OLD / "loss.txt").read_text()), abs=1e-4)

    inputs, expected = (
        (OLD / n).read_text().splitlines() for n in ("questions.txt", "answers.txt")
    )
    assert predict(flows.export(output_dir=str(out)).export_dir, inputs) == expected

    assert {"evaluate", "export"} == set(read_status(out)["stages"])

    pruning = {"checkpoint_steps": 2, "t2t_flag": ["keep_checkpoint_max=1"]}
    result = flows.train(output_dir=str(out), train_steps=406, **pruning)
    assert (result.global_step, result.replicas[0].steps) == (406, 6)
    assert steps_of(out) == [400, 406]
    kept = {name: data for name, data in contents(OLD / "model").items() if name != "checkpoint"}
    assert kept.items() <= contents(out).items()


@pytest.mark.slow
def test_without_the_flag_files_the_overrides_come_from_the_hparams_file(old_run, out):
    for file in out.glob("flags*.txt"):
        file.unlink()
    names = {"problem": "written_dates", "model": "transformer", "hparams_set": "transformer_speck"}
    with pytest.raises(InputError, match="hparam filter_size: was 24, now 32"):
        flows.evaluate(**old_run, **names, hparams="filter_size=32")
    done = t2tflow("evaluate", *options(old_run | names), "--no-bleu", "--json")
    assert "hparams.json changes transformer_speck: filter_size=24." in done.stderr
    loss = json.loads(done.stdout)["metrics"]["loss"]
    assert loss == pytest.approx(float((OLD / "loss.txt").read_text()), abs=1e-4)


@pytest.mark.slow
def test_a_problem_can_read_files_next_to_its_data_dir_in_every_stage(tmp_path, out):
    raw, given = tmp_path / "corpus" / "raw", OWN_WAYS | {"problem": "neighbourly"}
    given |= {"data_dir": str(raw.with_name("shards"))}
    raw.mkdir(parents=True)
    (raw / "tokens.txt").write_text("<pad>\n<EOS>\nelm\noak\nyew\n")
    with pytest.raises(RunFailedError, match=f"directory: '{raw}/trees.txt'"):
        flows.datagen(**given)
    (raw / "trees.txt").write_text("elm oak")
    assert flows.datagen(**given).data.examples["train"] == 2
    (raw / "trees.txt").write_text("elm oak yew")
    model = {"model": "pooled", "hparams_set": "pooled_small", "output_dir": str(out)}
    later = flows.datagen(**given, **model)
    assert later.data.examples["train"] == 3 and "/versions/" in later.data_dir
    assert flows.train(output_dir=str(out), train_steps=1).global_step == 1
    assert sorted(path.name for path in raw.parent.iterdir()) == ["raw", "shards"]


@pytest.mark.slow
def test_a_vocabulary_of_only_words_is_refused_at_datagen_and_in_old_shards(tmp_path, out):
    raw, given = tmp_path / "raw", OWN_WAYS | {"problem": "neighbourly"}
    raw.mkdir()
    # These shards have the ids 0 and 1 in their text, as plain T2T would write them for "elm oak".
    (raw / "tokens.txt").write_text("<pad>\n<EOS>\n")
    (raw / "trees.txt").write_text("<pad> <EOS>")
    flows.datagen(**given, data_dir=str(tmp_path / "old"))
    shutil.rmtree(tmp_path / "old" / "t2tflow")

    (raw / "tokens.txt").write_text("elm\noak\n")
    (raw / "trees.txt").write_text("elm oak")
    with pytest.raises(InputError, match="'elm' for padding"):
        flows.datagen(**given, data_dir=str(tmp_path / "new"))
    assert not list((tmp_path / "new").glob("neighbourly-*"))

    model = {"model": "pooled", "hparams_set": "pooled_small", "output_dir": str(out)}
    with pytest.raises(InputError, match="'elm' for padding and 'oak' for the end"):
        flows.train(**given, **model, data_dir=str(tmp_path / "old"), train_steps=1)


@pytest.mark.slow
def test_own_options_reach_every_stage_and_the_export_of_an_rnn_decoder(places, out):
    result = flows.pipeline(
        **places,
        t2t_usr_dir=str(FIXTURES / "own_options"),
        problem="chosen_letters",
        model="attending_decoder",
        hparams_set="lstm_seq2seq",
        hparams="hidden_size=8,batch_size=64,symbol_modality_num_shards=1",
        decode_hparams="beam_size=1,extra_length=1",
        train_steps=2,
        t2t_flag=["letters=xyz", "cell_size=5", "ending=!"],
    )
    assert result.data.examples["train"] == 3 and result.global_step == 2
    assert predict(result.export_dir, ["x"], trust_code=True)[0].endswith("!xyz")


@pytest.mark.slow
def test_vector_outputs_are_not_decoded_and_flags_reach_tensorflow(places, out):
    names = {"problem": "numerals", "model": "pooled", "hparams_set": "pooled_small"}
    flags = ["intra_op_parallelism_threads=300", "dbgprofile=true", "log_device_placement=true"]
    result = flows.pipeline(**places, **OWN_WAYS, **names, train_steps=13, t2t_flag=flags)
    assert "bleu" not in result.metrics and not result.samples
    assert len(json.loads(predict(result.export_dir, ["one"])[0])) == 8
    log = next(out.glob("logs/train-*")).read_text()
    assert int(re.search(r"(\d+) threads\n", log)[1]) > 300 and "/device:CPU:0" in log
    assert list(out.glob("timeline-*.json"))


def test_hparams_that_conflict_with_the_stored_hparams_file_are_refused(old_run):
    with pytest.raises(InputError, match="hparam filter_size: was 24, now 32"):
        flows.train(**old_run, hparams="filter_size=32")


@pytest.mark.parametrize(
    ("lost", "message"),
    [("vocab.*", "vocabulary cannot be loaded"), ("*-00001-of-*", "unfinished")],
)
def test_training_without_a_vocabulary_or_a_shard_is_refused(old_run, tmp_path, out, lost, message):
    next((tmp_path / "data").glob(lost)).unlink()
    with pytest.raises(InputError, match=message):
        flows.train(**old_run, train_steps=500)
    assert not list(out.glob("logs/train-*"))


@pytest.mark.slow
def test_a_problems_changed_source_is_regenerated_and_old_shards_are_kept(tmp_path):
    source = tmp_path / "tmp" / "dates.tsv"
    source.parent.mkdir()
    given = {"problem": "written_dates", "t2t_usr_dir": USR_DIR, "tmp_dir": str(source.parent)}
    given |= {"data_dir": str(tmp_path / "data"), "output_dir": str(tmp_path / "out")}
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "origin.txt").write_text("the user's")
    source.write_text("one\t1\n" * 20)
    first, shards = flows.datagen(**given), contents(tmp_path / "data")
    source.write_text("two\t2\n" * 20)
    second = flows.datagen(output_dir=given["output_dir"])
    assert (tmp_path / "data" / "origin.txt").read_text() == "the user's"
    assert stages(first) == stages(second) == {"datagen": "ran"}
    assert shards.items() - contents(tmp_path / "data").items() == set()
    (vocabulary,) = (tmp_path / second.data_dir).glob("vocab.*")
    assert "'two_'" in vocabulary.read_text() and "'one_'" not in vocabulary.read_text()


def test_a_tf1_style_model_classifies_with_a_user_vocabulary(places, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "digits.txt").write_text("\n".join(["<pad>", "<EOS>", *"?0123456"]))
    names = {"problem": "parity", "model": "bag_of_words", "hparams_set": "bag_small"}
    result = flows.pipeline(**places, **names, t2t_usr_dir=USR_DIR, train_steps=300)
    assert result.metrics["accuracy"] == 1 and "bleu" not in result.metrics
    assert predict(result.export_dir, ["3", "4", "5"]) == ["odd", "even", "odd"]


@pytest.mark.slow
def test_a_model_that_relies_on_autograph_trains(copier):
    assert flows.train(**copier | {"model": "branching_copier"}, train_steps=2).global_step == 2


@pytest.mark.slow
def test_a_custom_encoder_is_bundled_with_the_export_and_teaches_only_if_trusted(places, tmp_path):
    code = shutil.copytree(USR_DIR, tmp_path / "my_code")
    names = {
        "problem": "shouted_letters",
        "model": "transformer",
        "hparams_set": "transformer_speck",
    }
    result = flows.pipeline(**places, **names, t2t_usr_dir=str(code), train_steps=100, seed=1)
    shutil.rmtree(code)
    shutil.rmtree(tmp_path / "data")
    assert predict(result.export_dir, ["b", "a"], trust_code=True) == ["B!", "A!"]

    files = {"train_data": "a\tA!\nb\tB!\n" * 20, "eval_data": "c\tC!\n" * 3}
    student = {
        name: saved(tmp_path / f"{name}.tsv", f"source\ttarget\n{text}")
        for name, text in files.items()
    }
    student |= {"task": "translate", "teacher": result.export_dir, "train_steps": 5}
    student |= {"data_dir": tmp_path / "data", "output_dir": tmp_path / "student"}
    with pytest.raises(InputError, match="--trust-code"):
        flows.distill(**student)
    assert flows.distill(**student, trust_code=True).comparison.other.metrics["chrf"] == 100


@pytest.mark.slow
def test_an_image_model_predicts_labels_for_file_paths(places, tmp_path):
    names = {"problem": "stripes", "model": "basic_fc_relu", "hparams_set": "basic_fc_small"}
    result = flows.pipeline(
        **places,
        **names,
        hparams="batch_size=16,batch_shuffle_size=0,dropout=0,"
        "learning_rate_schedule=constant,learning_rate_constant=0.001",
        t2t_usr_dir=str(FIXTURES / "odd_cases"),
        train_steps=200,
        seed=1,
    )
    down = np.tile(np.arange(8, dtype="uint8") % 2 * 200, (8, 1))
    Image.fromarray(down).save(tmp_path / "down.png")
    Image.fromarray(down.T).convert("RGB").save(tmp_path / "across.bmp")
    paths = [tmp_path / "down.png", tmp_path / "across.bmp"]
    assert predict(result.export_dir, paths) == ["down", "across"]


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["bahdanau", "luong"])
def test_a_tf1_lstm_with_attention_reproduces_its_loss(places, out, attention):
    old = FIXTURES / "tf1_attention" / attention
    shutil.copytree(OLD / "data", places["data_dir"])
    shutil.copytree(old, out)
    loss = flows.evaluate(**places, t2t_usr_dir=USR_DIR, no_bleu=True).metrics["loss"]
    assert loss == pytest.approx(float(old.with_suffix(".loss").read_text()), abs=1e-4)
