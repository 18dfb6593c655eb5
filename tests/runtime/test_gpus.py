"""A requested GPU is used, or the run explains why not. No test here needs a GPU."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tensorflow.compat.v1 as tf
from helpers import FIXTURES
from stand_ins import cuda
from tensor2tensor.layers import common_attention, common_hparams
from tensor2tensor.utils import devices, optimize
from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
from tensorflow.python.grappler import cluster, tf_optimizer

from t2tflow._config.recipe import Speed
from t2tflow._config.requests import CLUSTER_ENVIRONMENT, BareServers, Evaluate, Membership, Train
from t2tflow._runtime import gpus, speedups, trainer
from t2tflow._runtime.distributed.link import ClusterLink
from t2tflow._runtime.distributed.nccl import configure_nccl
from t2tflow._runtime.evaluation.evaluate import evaluate
from t2tflow._runtime.speedups import precision
from t2tflow._runtime.training.gradients import GradientPipeline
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
    ("found", "is_built", "missing", "reason"),
    [
        (0, False, None, "built without CUDA"),
        (0, True, "libcuda.so.1", "driver library libcuda"),
        (0, True, "libnvidia-ml.so.1", "driver library libnvidia-ml"),
        (0, True, None, "CUDA libraries"),
        (1, True, None, "Ask for fewer"),
    ],
)
def test_a_missing_gpu_is_explained(monkeypatch, found, is_built, missing, reason):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["GPU"] * found)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: is_built)
    monkeypatch.setattr(gpus, "_can_load", lambda library: library != missing)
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


@pytest.mark.parametrize(
    ("own_ip", "given", "interface", "family"),
    [
        ("10.0.0.7", {}, "=eth1", "AF_INET"),
        ("fd00::7", {}, "=eth1", "AF_INET6"),
        ("127.0.1.1", {}, "=lo", "AF_INET"),
        ("::1", {}, "=lo", "AF_INET6"),
        ("10.0.0.7", {"NCCL_SOCKET_IFNAME": "ib0"}, "ib0", None),
        ("10.9.9.9", {}, None, None),
        (None, {}, None, None),
    ],
)
def test_nccl_uses_the_interface_of_the_replicas_address(
    monkeypatch, own_ip, given, interface, family
):
    ips = {"lo": ["127.0.0.1", "::1"], "eth0": ["192.0.2.7"], "eth1": ["10.0.0.7", "fd00::7"]}
    addresses = {
        name: [
            SimpleNamespace(address=ip, family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
            for ip in listed
        ]
        for name, listed in ips.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    monkeypatch.setattr(os, "environ", dict(given))
    configure_nccl(own_ip)
    assert os.environ.get("NCCL_SOCKET_IFNAME") == interface
    assert os.environ.get("NCCL_SOCKET_FAMILY") == family


def test_mixed_precision_keeps_attention_finite_where_a_whole_row_is_masked():
    speedups.set_environment()
    with tf.Graph().as_default(), tf.device("/device:GPU:0"):
        states = tf.placeholder(tf.float32, [1, 1, 2, 8], "states")
        segments = tf.placeholder(tf.int32, [1, 2], "segments")
        # In a packed batch, a target's padding is in a segment that no input may be in.
        bias = common_attention.attention_bias_same_segment(segments, tf.ones_like(segments))
        # The rewrite leaves a fetched op as it is, so that must not be the last product.
        attended = tf.identity(common_attention.dot_product_attention(states, states, states, bias))
        tf.add_to_collection(tf.GraphKeys.TRAIN_OP, attended)
        graph = tf.train.export_meta_graph()

    # TensorFlow rewrites the graph for a GPU that is only described, and the CPU runs the result.
    releases = {"architecture": "8", "cuda": "12090", "cudnn": "91002"}
    gpu = NamedDevice(name="/device:GPU:0", properties={"type": "GPU", "environment": releases})
    config = precision.configure_session(tf.ConfigProto(), Speed(mixed_precision=True))
    rewritten = tf_optimizer.OptimizeGraph(config, graph, cluster=cluster.Cluster(devices=[gpu]))
    products = [node.attr["T"].type for node in rewritten.node if "MatMul" in node.op]
    assert products == [tf.float16.as_datatype_enum] * 2

    on_cpu = tf.ConfigProto(allow_soft_placement=True)
    with tf.Graph().as_default(), tf.Session(config=on_cpu) as session:
        tf.import_graph_def(rewritten, name="")
        feed = {states.name: np.ones([1, 1, 2, 8]), segments.name: [[1, 0]]}
        np.testing.assert_array_equal(session.run(attended.name, feed), 1)


@pytest.mark.parametrize("option", ["--sync", "--all-reduce", "--accumulate"])
def test_t2ts_mixed_precision_is_refused_where_a_cluster_could_not_run_its_update(option):
    pipeline = GradientPipeline()
    pipeline.add_stage(option, lambda gradients: gradients)
    refusal = pytest.raises(InputError, match=f"{option} .* gpu_automatic_mixed_precision")
    expectation = nullcontext() if option == "--accumulate" else refusal
    with tf.Graph().as_default(), expectation, pipeline.build_scope():
        weight = tf.get_variable("weight", [])
        inner = optimize.ConditionalOptimizer("adam", 0.1, common_hparams.basic_params1())
        # T2T's flag wraps its optimizer in this way.
        inner._use_locking, inner._name = True, "ConditionalOptimizer"
        scaling = tf.train.experimental.MixedPrecisionLossScaleOptimizer(inner, "dynamic")
        scaling.minimize(tf.square(weight), var_list=[weight])


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("cc") and cuda.HEADERS.is_dir()),
    reason="The stand-in needs a C compiler, and a TensorFlow that is built for CUDA.",
)
def test_tensorflows_gpu_code_on_a_stand_in_driver(tmp_path):
    environment = os.environ | CLUSTER_ENVIRONMENT | cuda.build(tmp_path)
    command = [sys.executable, "-m", "pytest", "--tb=short", FIXTURES / "on_stand_in_gpus.py"]
    # After NCCL fails to connect, TensorFlow's `NcclCommunicator::Enqueue` sometimes uses the
    # executor that the failed step has freed. Like a trainer, the process is then started again.
    for _ in range(10):
        status = subprocess.run(command, env=environment, check=False, timeout=500).returncode
        if status != -signal.SIGSEGV:
            break
    assert status == 0
