"""Tests for how config files are read, merged, validated and described by a schema."""

import io
import json
import os
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import t2tflow
from hypothesis import given, settings
from hypothesis import strategies as st

from t2tflow._cli import prefect_run
from t2tflow._cli.config_command import format_settings_file
from t2tflow._cli.flow_commands import parse_params_as
from t2tflow._cli.parser import parse
from t2tflow._config.params.base import (
    NameOrFolder,
    ParamGroup,
    field_types,
    non_default_values,
    option_for,
    path_marker,
    resolve_field_paths,
)
from t2tflow._config.params.settings_files import settings_json_schema
from t2tflow._prefect.deployments import deployment_definitions
from t2tflow._reports.repeat import Reproduction
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, SweepParams, _AllParams

YAML = """\
# A comment
train_data: [a.csv, ../b.csv]
target_column: no
input_column: 010
train-steps: 1_000
sync: yes
hparams: {learning_rate: 1e-3, sizes: [1, 2], shared: true}
t2t_flag: {keep_checkpoint_max: 3}
env: {NOTE: Süd, LEVEL: 1}
toleration: spot=true:NoSchedule
output_dir: 2027-01-03
"""
TOML = """\
train_data = ["a.csv", "../b.csv"]
target_column = "no"
input_column = "010"
train_steps = 1e3
sync = true
t2t_flag = "keep_checkpoint_max=3"
env = {NOTE = "Süd", LEVEL = 1}
toleration = [{key = "spot", value = true, effect = "NoSchedule"}]
output_dir = 2027-01-03

[hparams]
learning_rate = "1e-3"
sizes = [1, 2]
shared = true
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    """Return a function that writes a config file outside the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()

    def write(content, name="a.yaml"):
        path = tmp_path / "project" / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"project/{name}"

    return write


def params_of(*words, model=Params):
    return parse_params_as(parse(["sweep" if model is SweepParams else "run", *words]), model)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML),
        ("a.yml", f"---\n{YAML}".replace("\n", "\r\n").encode("utf-8-sig")),
        ("settings", YAML.encode("utf-16")),
        ("a.toml", TOML),
        ("A.TOML", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
)
def test_config_file_is_equivalent_to_command_line_options(file, tmp_path, name, content):
    assert params_of("--config", file(content, name)) == params_of(
        *("--train-data", f"{tmp_path}/project/a.csv", f"{tmp_path}/b.csv"),
        *("--target-column=no", "--input-column=010", "--train-steps=1000", "--sync"),
        "--hparams=learning_rate=1e-3,sizes=[1,2],shared=true",
        *("--t2t-flag=keep_checkpoint_max=3", "--env=NOTE=Süd", "--env=LEVEL=1"),
        *("--toleration=spot=true:NoSchedule", f"--output-dir={tmp_path}/project/2027-01-03"),
    )


def test_later_files_override_earlier_ones_and_options_override_both(file):
    first = file(
        "{seed: 1, model: a, eval_steps: 5, sync: true, hparams: 'a=1,b=1,c=1', label: [a=1, b=1],"
        " train_data: [/a, /b], t2t_flag: [a=1, b=1], checkpoint_steps: 9}"
    )
    second = file("{seed: 2, model: b, eval_steps: null, hparams: {b: 2, c: 2}}", "b.yaml")
    options = "--seed=3 --sync=false --hparams=c=3 --label=b=3 --train-data=/c --t2t-flag=b=3"
    assert non_default_values(
        params_of(*options.split(), "--config", first, "--config", second)
    ) == {
        **{"seed": 3, "model": "b", "hparams": "a=1,b=2,c=3", "label": {"a": "1", "b": "3"}},
        **{"train_data": "/c", "t2t_flag": ["a=1", "b=3"], "checkpoint_steps": 9},
    }


def test_python_and_prefect_run_take_the_same_files(file):
    name = file("{seed: 1, num_workers: 2, keep_runs: 3}")
    params = RetrainParams(config=Path(name), seed=None, num_workers=0)
    assert params == RetrainParams(seed=1, keep_runs=3)
    for words in (["--config", name], ["--param", f"config={name}"]):
        arguments = prefect_run.parse(["retrain", *words, "--param=num_workers=0"])
        assert parse_params_as(arguments, RetrainParams) == params
    Path(name).unlink()
    assert params.model_copy(update={"seed": 2}).keep_runs == 3


def test_each_kind_of_path_is_relative_to_the_file(file, tmp_path):
    text = """{data_dir: ./d, tmp_dir: ~/t, output_dir: 'gs://b/o', train_data: '*.csv',
        pod_template: [p.yaml, worker=w.yaml], t2t_flag: [warm_start_from=old, a=b], model: m}"""
    home = tmp_path / "project"
    assert params_of("--config", file(text)).model_dump(exclude_defaults=True) == {
        **{"data_dir": f"{home}/d", "tmp_dir": "~/t", "output_dir": "gs://b/o", "model": "m"},
        "train_data": f"{home}/*.csv",
        "pod_template": [f"{home}/p.yaml", f"worker={home}/w.yaml"],
        "t2t_flag": [f"warm_start_from={home}/old", "a=b"],
    }


def test_name_resolves_to_a_folder_only_if_the_folder_exists(tmp_path):
    class Example(ParamGroup):
        encoder: NameOrFolder | None = None

    (tmp_path / "team" / "mine").mkdir(parents=True)
    found = resolve_field_paths(
        tmp_path, Example.model_fields["encoder"], ["team/mine", "a/b", "./c"]
    )
    assert found == [f"{tmp_path}/team/mine", "a/b", f"{tmp_path}/c"]


def test_parameters_with_path_like_names_have_a_path_type():
    endings = ("_dir", "_data", "_targets", "_from", "_file", "_template")
    fields = RetrainParams.model_fields | SweepParams.model_fields
    assert [
        k for k, field in fields.items() if k.endswith(endings) and not path_marker(field)
    ] == []


def test_paths_in_a_bucket_config_file_are_relative_to_the_file(bucket):
    write_atomically(bucket / "team" / "a.yaml", "{data_dir: ../data, output_dir: out}")
    params = Params(config=f"{bucket}/team/a.yaml")
    assert (params.data_dir, params.output_dir) == (f"{bucket}/data", f"{bucket}/team/out")


def test_piped_config_resolves_paths_from_the_working_directory(file, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"data_dir: d")))
    reading, writing = os.pipe()
    os.write(writing, b"output_dir: o")
    os.close(writing)
    params = params_of("--config=-", f"--config=/dev/fd/{reading}")
    os.close(reading)
    assert (params.data_dir, params.output_dir) == (f"{tmp_path}/d", f"{tmp_path}/o")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "train_stpes: 5", "Did you mean train_steps?"),
        ("a.toml", "[training]\ntrain_steps = 5", "There are no sections"),
        ("a.yaml", "batch_size: 5", "goes under hparams"),
        ("a.yaml", "random_seed: 5", "Use --seed"),
        ("a.yaml", "grid: {a: [1, 2]}", "Use `t2tflow sweep`"),
        ("a.yaml", "config: b.yaml", "Give --config on the command line"),
        ("a.yaml", "train_steps: many", "train_steps is set in"),
        ("a.yaml", "train_steps: [1]", "train_steps is set in"),
        ("a.yaml", "{problem: p, train_data: a}", "problem is set in"),
        ("a.yaml", "hparams: {a: {b: 1}}", "no plain value for a"),
        ("a.yaml", "seed: 1\n\nseed: 2", "line 3: seed appears twice"),
        ("a.yaml", "data_dir: a\ndata-dir: b", "twice"),
        ("a.yaml", "seed: 1\n\tmodel: m", "not valid YAML on line 2"),
        ("a.yaml", "train_data: *.csv", "quote a value that starts with *"),
        ("a.yaml", "seed: !!python/name:os.getcwd", "not valid YAML"),
        ("a.yaml", "seed = 1", "in a .toml file"),
        ("a.yaml", "label: &a [*a]", "anchor inside itself"),
        ("a.yaml", "model: Süd".encode("cp1252"), "UTF-8"),
        ("a.toml", "model = transformer", "text in quotes"),
        ("a.yaml", "env: {API_KEY: hunter2}", "--env-secret"),
        ("a.yaml", "env: {API_KEY: hunter2: x}", "not valid YAML"),
    ],
)
def test_invalid_config_error_names_the_file_and_the_problem(file, name, content, message):
    error = t2tflow("run", "--config", file(content, name), status=2).stderr
    assert message in error and f"project/{name}" in error and "hunter2" not in error


@pytest.mark.parametrize(("name", "message"), [("b.yaml", "not exist"), (".", "t2tflow config")])
def test_config_path_that_is_not_a_file_is_rejected(file, name, message):
    with pytest.raises(InputError, match=message):
        Params(config=name)


_texts = st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1) | st.sampled_from(
    ["no", "null", "~", "010", "1:30", "1e3", "2027-01-03", "a: b", "#", "<<", "="]
)


@settings(max_examples=60)
@given(_texts, st.sampled_from("\t ,;|#'"), st.floats(0, 100))
def test_printed_settings_round_trip(tmp_path_factory, text, separator, share):
    params = SweepParams(
        **{"input_column": text, "separator": separator, "max_skipped": share, "gcp_secret": ""},
        **{"train_data": [f"/a/{text}", "/b"], "hparams": f"a={text}", "grid": "b=1,[2,3]"},
        **{"env": {"A": text}, "volume": "secret:certs:/certs:ro", "header_line": 0},
    )
    file = tmp_path_factory.getbasetemp() / "printed.yaml"
    file.write_text(format_settings_file(Reproduction("sweep", non_default_values(params))))
    assert SweepParams(config=file) == params


def test_the_schema_validates_config_files():
    text = t2tflow("config", "--schema").stdout
    assert text == settings_json_schema(_AllParams)
    jsonschema.Draft7Validator.check_schema(schema := json.loads(text))
    is_valid = jsonschema.Draft7Validator(schema).is_valid
    valid = yaml.safe_load(YAML.replace("train-steps", "train_steps").replace("2027-01-03", "out"))
    assert is_valid(valid) and all(
        is_valid(d.get("parameters", {})) for d in deployment_definitions()
    )
    assert is_valid({"grid": {"a": [1, 2]}, "seed": None, "volume": [{"name": "a", "path": "/a"}]})
    for invalid in ({"train_stpes": 1}, {"train_steps": 0}, {"task": "sing"}, {"sync": [True]}):
        assert not is_valid(invalid)


def test_repeated_hparams_are_merged_under_prefect_run():
    words = ["pipeline", "--param=hparams=a=1,b=2", "--param=hparams=b=3"]
    given = prefect_run.parse([*words, '--params={"hparams": "c=4,a=0"}'])
    assert given.hparams == "c=4,a=1,b=3"


def test_every_repeatable_parameter_means_the_same_under_prefect_run_as_its_option():
    pairs = ("a=1", "b=2", "a=3")
    repeatable = [
        name
        for name, field in SweepParams.model_fields.items()
        if field_types(field) & {list, dict} or name.endswith("hparams")
    ]
    assert {"hparams", "decode_hparams", "t2t_flag", "env", "grid", "train_data"} < {*repeatable}
    for name in repeatable:
        options = parse(["sweep", *(f"{option_for(name)}={pair}" for pair in pairs)])
        params = prefect_run.parse(["sweep", *(f"--param={name}={pair}" for pair in pairs)])
        assert getattr(params, name) == getattr(options, name), name
        assert "b=2" in getattr(params, name), name
