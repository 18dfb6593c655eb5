"""Tests for what `--pretrained` accepts, pins and rejects before any job starts."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import t2tflow
from hypothesis import given
from hypothesis import strategies as st
from saving import as_csv, saved
from stand_ins import publisher
from stand_ins.publisher import labelled, published, running_hub, tensors

from t2tflow._config.no_code_tasks.base import TrainingSetup
from t2tflow._config.no_code_tasks.classify import CLASSIFY_PRETRAINED
from t2tflow._config.no_code_tasks.embed import EMBED
from t2tflow._config.recipe import Description
from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._data.pretrained.folder import check_folder, read_architecture, read_vocabulary
from t2tflow._data.pretrained.hub import download
from t2tflow._data.pretrained.weights import read_weights
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._records.groups import Member, RetrainingHistory, SweepState, Trial
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.sources import find_changed_source, user_data_sources
from t2tflow._reports.repeat import Reproduction, format_reproduction_command, parameters_for_recipe
from t2tflow._run.planning.groups import plan_group
from t2tflow._run.planning.plan import make_plan
from t2tflow._run.planning.recipe import inherit_from_stored_recipe, make_recipe
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, SweepParams

WORDS = "embeddings.word_embeddings.weight"


@pytest.fixture
def folder(tmp_path):
    return published(tmp_path / "encoder")


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hub-cache") as hub:
        yield hub


@pytest.fixture
def files(tmp_path):
    table = saved(tmp_path / "a.csv", as_csv([("text", "label"), *labelled(30)]))
    return {
        "train_data": str(table),
        "data_dir": str(tmp_path / "d"),
        "output_dir": str(tmp_path / "o"),
    }


def recipe_of(files, **more):
    return make_plan(Params(**files, **more)).recipe


def resumed(recipe, files, **more):
    params = Params(output_dir=files["output_dir"], **more)
    inherited = inherit_from_stored_recipe(recipe, params, has_trained=True)
    return make_recipe(params, inherited, needs_model=True, offline=False)


def test_local_encoder_folder_determines_the_task_and_model(files, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    recipe = recipe_of(files, pretrained=folder.name)
    assert (recipe.own_data.task, recipe.own_data.pretrained) == ("classify", str(folder))
    assert (recipe.model, recipe.own_data.input_column) == ("t2tflow_bert", "text")
    sources = user_data_sources(recipe.own_data)
    assert find_changed_source(sources, recipe, {}) is None
    published(folder, tensors(seed=1))
    assert find_changed_source(sources, recipe, {}) == str(folder / "model.safetensors")
    shutil.rmtree(folder)
    assert resumed(recipe, files).own_data == recipe.own_data


def test_hub_model_stays_pinned_until_another_revision_is_requested(files, folder, hub):
    first = f"a/b@{hub.push('a/b', folder)}"
    recipe = recipe_of(files, pretrained="a/b")
    assert recipe.own_data.pretrained == first
    second = f"a/b@{hub.push('a/b', published(folder, tensors(seed=1)))}"
    hub.requests.clear()
    for options in ({}, {"pretrained": "a/b"}, {"pretrained": first}):
        assert resumed(recipe, files, **options).own_data.pretrained == first
    assert hub.requests == []
    assert resumed(recipe, files, pretrained="a/b@main").own_data.pretrained == second
    words = shlex.split(
        format_reproduction_command(
            Reproduction("run", parameters_for_recipe(recipe, {})), RunDir(recipe.data_dir)
        )
    )
    assert f"--pretrained={first}" in words
    t2tflow(*(word for word in words[1:] if word.strip()), "--dry-run")


@pytest.mark.parametrize("kind", [SweepParams, RetrainParams])
def test_sweep_or_retraining_history_stays_on_one_commit(files, folder, hub, kind):
    def commit(**options):
        plan = plan_group(kind(**files, **{"pretrained": "a/b"} | options, **more))
        assert plan.shared_data.recipe.own_data.pretrained == plan.params.pretrained
        return plan.params.pretrained.removeprefix("a/b@")

    more = {"grid": ["dropout=0,0.1"]} if kind is SweepParams else {}
    first, group = hub.push("a/b", folder), RunDir(Path(files["output_dir"]))
    assert commit() == first
    recipe = recipe_of(files, pretrained="a/b")
    if kind is SweepParams:
        group.write(SweepState(terms={}, trials={"one": Trial(name="one", hparams_set="")}))
    else:
        group.write(RetrainingHistory(flow="retrain", members=[Member(name="one", fingerprint="")]))
    description = Description(base_problem="", problem_is_users=False, shard_patterns={})
    rest = {"description": description, "described_as": "", "dataset": "", "train_digest": ""}
    RunDir(group.path / ("trials/one" if more else "one")).write(Settings(recipe=recipe, **rest))
    second = hub.push("a/b", published(folder, tensors(seed=1)))
    assert [commit(), commit(restart=True), commit(pretrained="a/b@main")] == [
        first,
        second,
        second,
    ]


@pytest.mark.parametrize("is_mirror", [False, True])
def test_an_optional_file_may_be_missing_but_not_out_of_reach(folder, hub, is_mirror):
    (folder / "modules.json").write_text("[]")
    source = f"a/b@{hub.push('a/b', folder)}"
    hub.is_mirror = is_mirror
    assert (download(source, ["missing.json", "modules.json"]) / "modules.json").is_file()
    hub.is_down = True
    with pytest.raises(InputError, match="could not be fetched"):
        download(source, ["unknown.json"])


@pytest.mark.parametrize(("length", "pairs"), [(5, 128), (77, 64), (5000, 16)])
def test_an_embedders_batch_has_as_many_pairs_as_fit_a_fixed_memory(length, pairs):
    statistics = DatasetStatistics(
        train_digest="",
        eval_digest="",
        examples={"train": 1000},
        vocabulary={},
        profile=Profile(lengths={"longer": {length: 1000}}),
    )
    assert EMBED.pretrained._suitable_batch_size(statistics) == 256 * pairs


def test_hub_outage_uses_the_cache_or_explains_the_remedy(files, folder, hub):
    source = f"a/b@{hub.push('a/b', folder)}"
    hub.is_down = True
    with pytest.raises(InputError, match=r"could not be fetched(?s:.*)into a folder"):
        recipe_of(files, pretrained="a/b")
    hub.is_down = False
    cached = download(recipe_of(files, pretrained="a/b").own_data.pretrained)
    assert (cached / "model.safetensors").read_bytes() == (
        folder / "model.safetensors"
    ).read_bytes()
    hub.is_down = True
    assert recipe_of(files, pretrained="a/b").own_data.pretrained == source


def test_a_pickle_is_never_fetched(files, folder, hub):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    commit = hub.push("a/b", folder)
    for source in (str(folder), "a/b"):
        with pytest.raises(InputError, match=r"only as a pickle, pytorch_model\.bin"):
            recipe_of(files, pretrained=source)
    with pytest.raises(InputError, match="only as a pickle"):
        download(f"a/b@{commit}")
    assert not any(".bin" in path for path in hub.requests)


def test_dry_run_does_not_contact_the_hub(files, hub):
    words = [f"--{name}={value}" for name, value in files.items()]
    assert "t2tflow_bert" in t2tflow("run", *words, "--pretrained=a/b", "--dry-run").stdout
    assert hub.requests == []


def test_hugging_face_libraries_are_not_imported_without_pretrained(files):
    script = f"""
import sys
from t2tflow._run.planning.plan import make_plan
from t2tflow._run import datasets
from t2tflow.params import Params
make_plan(Params(**{files}))
print({{"huggingface_hub", "tokenizers", "safetensors"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"set()\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pretrained": "a/missing"}, "neither a folder nor a model"),
        ({"pretrained": "a/b/c d"}, "neither a folder nor a model"),
        ({"pretrained": "a/b@v9"}, "no revision v9"),
        ({"pretrained": "./missing"}, "does not exist"),
        ({"pretrained": __file__}, "is a file"),
        ({"pretrained": "https://huggingface.co/a/b"}, "only its name, such as a/b"),
        ({"task": "translate"}, "does not apply to the task translate"),
        ({"vocab_size": 100}, "--vocab-size does not apply to a pretrained encoder"),
        ({"model": "lstm_encoder"}, "brings its own model"),
        ({"hparams_set": "transformer_tiny"}, "brings its own hparams set"),
        ({"pretrained": None, "model": "t2tflow_bert"}, "Give --pretrained"),
    ],
)
def test_options_that_cannot_work_are_refused(files, folder, hub, options, cause):
    hub.push("a/b", folder)
    with pytest.raises(InputError, match=cause):
        recipe_of(files, **{"pretrained": str(folder)} | options)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "mpnet"}, "of the type 'mpnet'"),
        ({"position_embedding_type": "relative_key"}, "sets position_embedding_type"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "sets auto_map"),
        ({"hidden_act": "swish"}, "sets hidden_act to 'swish'"),
        ({"num_attention_heads": 3}, "sets num_attention_heads to 3"),
        ({"num_hidden_layers": 3}, "lacks encoder.layer.2"),
        ({"intermediate_size": 8}, r"has the shape \(24, 16\), and config.json asks for \(8, 16\)"),
        ({"weights": tensors() | {WORDS: tensors()[WORDS].astype("int8")}}, "of the type I8"),
        ({"tokenizer": {}}, "tokenizer.json of .* cannot be read"),
        ({"tokenizer": publisher.TOKENIZER | {"post_processor": None}}, "one token before a text"),
        (
            {"vocab_size": 9, "weights": tensors() | {WORDS: tensors()[WORDS][:9]}},
            "has 88 tokens, and its model 9",
        ),
    ],
)
def test_unsupported_or_inconsistent_encoder_is_rejected(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_vocabulary(published(tmp_path, **changes), "it")


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [None, lambda _: b"", lambda b: b[:-9], lambda b: b"\xff" + b])
def test_a_file_that_is_missing_or_damaged_is_named(folder, name, damage):
    file = folder / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(InputError, match=name):
        read_vocabulary(folder, "it")


def test_a_clone_without_git_lfs_is_recognized(folder):
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid …")
    with pytest.raises(InputError, match="git lfs pull"):
        check_folder(folder, "it")


JSON_VALUES = st.none() | st.integers(-2, 99) | st.floats() | st.text(max_size=3) | st.just([{}])


@given(
    st.sampled_from(["bert", "roberta"]),
    st.dictionaries(st.sampled_from([*publisher.CONFIG, "pad_token_id"]), JSON_VALUES, max_size=2),
)
def test_any_config_is_refused_or_can_be_built(family, changes):
    content = json.dumps(publisher.CONFIG | {"model_type": family} | changes).encode()
    try:
        shape = read_architecture(content, "it")
    except InputError:
        return
    assert shape.width % shape.heads == 0 and shape.positions - shape.skipped_positions > 2


def weights_in(folder):
    return read_weights(folder / "model.safetensors", check_folder(folder, "it"), "it")


def renamed(weights, prefix, changes):
    for old, new in changes.items():
        weights = {name.replace(old, new): value for name, value in weights.items()}
    return {prefix + name: value for name, value in weights.items()}


def test_bert_roberta_and_distilbert_layouts_load_the_same_weights(tmp_path, folder):
    bert, positions = tensors(), "embeddings.position_embeddings.weight"
    early = renamed(bert, "bert.", {"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"})
    roberta = renamed(bert | {positions: np.pad(bert[positions], [[2, 0], [0, 0]])}, "roberta.", {})
    segments = bert.pop("embeddings.token_type_embeddings.weight")
    distilled = {"encoder.": "transformer.", "attention.output.LayerNorm": "sa_layer_norm"}
    distilled |= {f"self.{part}": f"{part[0]}_lin" for part in ("query", "key", "value")}
    distilled |= {"attention.output.dense": "attention.out_lin", "intermediate.dense": "ffn.lin1"}
    distilled |= {"output.dense": "ffn.lin2", "output.LayerNorm": "output_layer_norm"}
    others = [
        published(tmp_path / "early", early),
        published(tmp_path / "x", roberta, model_type="xlm-roberta", max_position_embeddings=26),
        published(
            tmp_path / "distilled",
            renamed(bert | {positions: bert[positions] + segments[0]}, "distilbert.", distilled),
            **{
                "model_type": "distilbert",
                "dim": 16,
                "hidden_dim": 24,
                "n_layers": 2,
                "n_heads": 2,
            },
        ),
    ]
    for other in others:
        np.testing.assert_equal(weights_in(other), weights_in(folder))


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights_are_converted_to_float32(tmp_path, kind):
    halved = {name: value.astype(kind) for name, value in tensors().items()}
    found = weights_in(published(tmp_path, halved))["embeddings/words"]
    assert found.dtype == np.float32 and (found == halved[WORDS].astype(np.float32)).all()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = published(tmp_path_factory.mktemp("encoder"))
    read_vocabulary(folder, "it").write(folder / "vocabulary")
    return PretrainedEncoder(folder / "vocabulary")


@given(st.lists(st.text(st.characters()) | st.sampled_from(["[SEP]", "[CLS]", "[PAD]", "\ud800"])))
def test_text_never_encodes_to_special_tokens(encoder, parts):
    ids = encoder.encode(" ".join([*parts, *["owl"] * 9]))
    assert all(2 <= number < encoder.vocab_size for number in ids)
    assert {publisher.TOKENS[number - 2] for number in ids}.isdisjoint(["[PAD]", "[CLS]", "[SEP]"])
    assert encoder.decode(ids).endswith(" ".join(["owl"] * 9))


@given(st.integers(1, 10**7), st.integers(1, 5000))
def test_default_training_length_is_three_epochs_within_limits(examples, length):
    profile = Profile(lengths={"longer": {length: examples}})
    statistics = DatasetStatistics(
        train_digest="",
        eval_digest="",
        examples={"train": examples},
        vocabulary={},
        profile=profile,
    )
    setup = TrainingSetup(
        defaults=CLASSIFY_PRETRAINED.defaults,
        model=CLASSIFY_PRETRAINED.defaults.model,
        hparams_set=CLASSIFY_PRETRAINED.defaults.hparams_set,
        hparams={},
        user_hparams=(),
        has_parent=False,
        image_size=32,
        statistics=statistics,
    )
    steps = CLASSIFY_PRETRAINED.auto_steps(setup)
    batch = CLASSIFY_PRETRAINED.auto_hparams(setup, steps)["batch_size"]
    tokens = examples * min(length, 256)
    assert 256 <= batch <= 2048 and steps >= 30
    assert max(tokens, min(3 * tokens, 1_200_000)) <= steps * batch < max(1_300_000, 1.3 * tokens)
