"""Tests that a run which requests GPUs fails on real servers that have none."""

from contextlib import ExitStack

import pytest
from helpers import options

from benchmarks.harness import Background
from t2tflow import flows
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._run.planning.plan import make_plan
from t2tflow._run.training import train_as_cluster_member
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role


@pytest.mark.slow
def test_servers_without_the_requested_gpus_are_refused(copier):
    with reserved_ports(3) as ports, ExitStack() as stack:
        worker, ps, leader = (f"127.0.0.1:{port}" for port in ports)
        hosts = options({"worker_hosts": worker, "ps_hosts": ps})
        for job in ("worker", "ps"):
            command = ("server", f"--job_name={job}", *hosts)
            server = stack.enter_context(Background(*command, env={"CUDA_VISIBLE_DEVICES": ""}))
            server.until(lambda server=server: "Serving on" in server.stderr)
        given = copier | {"train_steps": 5}
        bare = given | {"servers": f"grpc://{worker}", "num_ps": 1}
        with pytest.raises(InputError, match=f"--worker-gpu is 1.* 0 GPUs on grpc://{worker}"):
            flows.train(**bare, worker_gpu=1)
        with pytest.raises(InputError, match=r"--ps-gpu is 2.* 0 GPUs on ps-0"):
            flows.train(**bare, ps_gpu=2)

        # A manually started replica must also notice that its parameter server has no GPU.
        role = Role(master=leader, parameter_servers=(ps,))
        with pytest.raises(InputError, match=r"--ps-gpu is 1.* 0 GPUs on ps-0"):
            train_as_cluster_member(make_plan(Params(**given, ps_gpu=1), ["train"], role=role))
        with pytest.raises(InputError, match="no parameter server to apply to"):
            make_plan(Params(**given, ps_gpu=1), ["train"], role=Role(master=leader))
