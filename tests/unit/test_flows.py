"""Tests for the Prefect flows' parameters, validation, summaries and deployments."""

import inspect
import json
import pickle
import traceback

import pytest
from markdown_it import MarkdownIt
from pydantic import ValidationError

from t2tflow import flows
from t2tflow._cli import prefect_run
from t2tflow._prefect.deployments import deployment_definitions
from t2tflow._prefect.reporting import summary_markdown
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow.errors import InputError
from t2tflow.params import Params, SweepParams
from t2tflow.results import GateResult, RunResult, Sample


@pytest.mark.parametrize("name", flows.__all__)
def test_each_flow_exposes_every_parameter_to_prefect_with_a_description(name):
    flow = getattr(flows, name)
    assert flow.name == name
    assert set(inspect.signature(flow.fn).parameters) == set(
        PARAMS_CLASS_BY_FLOW[name].model_fields
    )
    shown = flow.parameters.properties
    for parameter, field in PARAMS_CLASS_BY_FLOW[name].model_fields.items():
        assert shown[parameter]["description"] == field.description
    assert shown["num_workers"]["type"] == "integer"


@pytest.mark.parametrize("flow", [flows.pipeline, flows.pipeline.with_options(name="mine")])
def test_prefect_form_lists_main_parameters_first_and_labels_the_rest_by_topic(flow):
    fields = sorted(flow.parameters.properties.values(), key=lambda field: field["position"])
    titles = [field["title"] for field in fields]
    assert titles[:3] == ["output_dir", "data_dir", "train_data"]
    assert all(": " in title for title in titles[12:]) and "Kubernetes: image" in titles


def test_the_summary_in_prefect_begins_with_the_verdict_and_the_scores():
    result = RunResult(
        status="succeeded",
        metrics={"loss": 2.0, "accuracy": 0.6, "bleu": 35.8, "chrf": 58.84},
        promoted=False,
        gate=GateResult(reason="It is worse."),
    )
    first, second, *_ = summary_markdown(result).split("\n\n")
    assert (first, second) == ("### Not promoted: BLEU 35.8, chrF 58.84", "It is worse.")


def test_a_misspelt_parameter_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean train_steps"):
        flows.pipeline(train_step=5)


def test_positional_flow_arguments_are_rejected():
    with pytest.raises(InputError, match="by name"):
        flows.pipeline("out")


def test_flow_from_with_options_validates_before_starting_a_server():
    flow = flows.sweep.with_options(name="mine", retries=2)
    assert (type(flow), flow.name, flow.retries) == (type(flows.sweep), "mine", 2)
    with pytest.raises(InputError, match="--output-dir is missing"):
        flow(grid="a=1,2")


def test_path_parameters_accept_pathlib_paths(tmp_path):
    assert Params(output_dir=tmp_path).output_dir == str(tmp_path)


def test_summary_escapes_html_and_markdown():
    sample = Sample(inputs="<img src=x> | **a**", answer="[a](http://b)\n# c", reference="`d`")
    markdown = summary_markdown(RunResult(status="succeeded", samples=[sample]))
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    for cell in ("&lt;img src=x&gt; | **a**", "[a](http://b) # c", "`d`"):
        assert f"<td>{cell}</td>" in page


@pytest.mark.parametrize("definition", deployment_definitions(), ids=lambda found: found["name"])
def test_each_deployment_has_valid_parameters(definition):
    # A deployment without an output directory has a blank one.
    given = {name: value for name, value in definition["parameters"].items() if value != ""}
    params = PARAMS_CLASS_BY_FLOW[definition["entrypoint"].rpartition(".")[2]](**given)
    assert (params.backend == "job") == definition["name"].endswith("kubernetes")


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (["train_steps=5", "sync=true"], {"train_steps": 5, "sync": True}),
        (["problem=007", 'model="m"', "seed=null"], {"problem": "007", "model": "m", "seed": None}),
        (["output-dir=[1]"], {"output_dir": "[1]"}),
        (["label=a=b", "label=c=d"], {"label": {"a": "b", "c": "d"}}),
        (['label={"a": "b"}', 'env_secret=["s"]'], {"label": {"a": "b"}, "env_secret": ["s"]}),
    ],
)
def test_prefect_run_converts_its_parameters(pairs, expected):
    parsed = vars(prefect_run.parse(["train", *(f"--param={pair}" for pair in pairs)]))
    params = Params(**{name: parsed[name] for name in expected})
    assert params.model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda values: Params(**values),
        Params.model_validate,
        lambda values: SweepParams.model_validate_json(json.dumps(values)),
    ],
)
def test_bad_value_raises_an_input_and_validation_error_without_leaking_secrets(make):
    with pytest.raises(InputError, match="--train-steps 0: Input should be greater") as caught:
        make({"train_steps": 0, "env": {"API_KEY": "hunter2"}, "volume": "nowhere"})
    error = caught.value
    assert isinstance(error, ValidationError) and error.exit_status == 2
    assert [item["loc"][0] for item in error.errors()] == ["train_steps", "env", "volume"]
    assert "hunter2" not in repr(error) + "".join(traceback.format_exception_only(error))
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_model_copy_validates_its_updates():
    params = Params(output_dir="out", volume="claim:/data")
    assert params.model_copy(update={"restart": "false"}) == Params(**dict(params))
    with pytest.raises(InputError, match="Did you mean train_steps"):
        params.model_copy(update={"train_step": 5})
