"""A requested GPU is used, or the run explains why not. No test here needs a GPU."""

from types import SimpleNamespace

import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.utils import devices

from t2tflow._config.requests import BareServers, Evaluate, Membership, Train
from t2tflow._runtime import gpus, trainer
from t2tflow._runtime.distributed.link import ClusterLink
from t2tflow._runtime.evaluation.evaluate import evaluate
from t2tflow.errors import InputError
from t2tflow.role import Role

SERVERS = ("127.0.0.1:2", "127.0.0.1:3")


class Notes(list):
    heartbeat = SimpleNamespace(activity="")

    def note(self, text, warning=False):
        self.append(text)


@pytest.fixture
def link(monkeypatch):
    """Return a factory for a leader's link to two parameter servers, with no real servers."""
    module = "t2tflow._runtime.distributed.link"
    monkeypatch.setattr(f"{module}.start_server", lambda *_, **__: SimpleNamespace(target=""))
    monkeypatch.setattr(f"{module}._is_listening", lambda _: True)

    def make(ps_gpus, notes=None):
        request = Train.model_construct(membership=Membership(ps_gpus=ps_gpus))
        role = Role(master="127.0.0.1:1", parameter_servers=SERVERS)
        return ClusterLink(request, role, tf.ConfigProto(), notes)

    return make


def test_evaluation_does_not_fall_back_to_the_cpu():
    with pytest.raises(InputError, match="given 64 GPUs"):
        evaluate(Evaluate.model_construct(gpus=64), Notes())


@pytest.mark.parametrize(
    ("found", "is_built", "has_driver", "reason"),
    [
        (0, False, True, "built without CUDA"),
        (0, True, False, "driver"),
        (0, True, True, "CUDA libraries"),
        (1, True, True, "Ask for fewer"),
    ],
)
def test_a_missing_gpu_is_explained(monkeypatch, found, is_built, has_driver, reason):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["GPU"] * found)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: is_built)
    monkeypatch.setattr(gpus, "_has_driver", lambda: has_driver)
    with pytest.raises(InputError, match=reason):
        gpus.require_gpus(2)


@pytest.mark.parametrize(
    ("cudnn", "capability", "warns"),
    [("9.11.0.98", (7, 0), True), ("9.10.2.21", (7, 0), False), ("9.29.0.40", (7, 5), False)],
)
def test_gpu_unsupported_by_cudnn_triggers_a_warning(monkeypatch, cudnn, capability, warns):
    details, notes = {"compute_capability": capability, "device_name": "Tesla"}, Notes()
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["GPU"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    monkeypatch.setattr(gpus.metadata, "version", lambda _: cudnn)
    gpus.require_gpus(1, notes)
    assert ["does not support the Tesla" in note for note in notes] == [True] * warns


@pytest.mark.parametrize(("count", "kinds"), [(0, ["CPU:0"]), (2, ["GPU:0", "GPU:1"])])
def test_variables_go_to_every_gpu_of_every_parameter_server(link, count, kinds):
    with tf.Graph().as_default(), tf.device(link(count).device_function()), tf.device("gpu:1"):
        variables = [tf.get_variable(f"v{number}", [8]) for number in range(4)]
        computed = tf.add_n(variables)
    assert {variable.device for variable in variables} == {
        f"/job:ps/task:{task}/device:{kind}" for task in range(2) for kind in kinds
    }
    assert computed.device == "/job:worker/task:0/device:GPU:1"


@pytest.mark.parametrize(("asked", "warns"), [(1, True), (2, False)])
def test_unrequested_parameter_server_gpus_trigger_one_warning(link, asked, warns):
    notes = Notes()
    leader = link(asked, notes)
    leader._list_devices = lambda _: [
        tf.DeviceSpec(job="ps", task=task, device_type="GPU", device_index=index)
        for task in range(2)
        for index in range(2)
    ]
    for _ in range(2):
        with tf.Graph().as_default(), leader.session():
            pass
    assert ["same --ps-gpu" in note for note in notes] == [True] * warns


@pytest.mark.parametrize(
    ("given", "warns"),
    [({}, False), ({"no_data_parallelism": True}, True), ({"gpu_order": "0 5"}, True)],
)
def test_model_that_leaves_a_gpu_unused_triggers_a_warning(link, given, warns):
    notes = Notes()
    with tf.Graph().as_default() as graph, tf.device(link(2).device_function()):
        weights = [tf.get_variable(f"v{number}", [8]) for number in range(4)]
        devices.data_parallelism(worker_gpu=2, **given)(lambda: tf.add_n(weights))
    gpus.warn_about_unused_gpus(graph, 2, notes)
    assert ["uses 1 of each trainer's 2 GPUs" in note for note in notes] == [True] * warns


@pytest.mark.parametrize(("count", "says"), [(0, False), (1, True)])
def test_gpu_run_on_bare_servers_notes_that_evaluation_uses_the_cpu(count, says):
    notes = Notes()
    request = Train.model_construct(gpus=count, bare_servers=BareServers(container="c", num_ps=1))
    trainer._report_unused_gpus(request, notes)
    assert ["Evaluation runs on this machine's CPU" in note for note in notes] == [True] * says
