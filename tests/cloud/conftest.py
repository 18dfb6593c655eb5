"""Fixtures for the tests that use buckets and a Kubernetes control plane on loopback."""

import json
import uuid

import pytest
from helpers import COPIER, t2tflow
from stand_ins.cluster import Namespace, running_cluster
from stand_ins.kubelet import IMAGE

from benchmarks.harness import wait_for
from t2tflow import flows
from t2tflow._storage import BucketPath


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Yield a running control plane with stand-ins for the kubelets and the TFJob operator."""
    with running_cluster(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def key_file(tmp_path):
    """Return a fake service account key whose contents must never be printed."""
    path = tmp_path / "key.json"
    path.write_text(json.dumps({"type": "service_account", "private_key": "not-to-be-printed"}))
    return path


@pytest.fixture
def namespace(plane, key_file, monkeypatch):
    """Yield a namespace prepared by `t2tflow setup`, with only the permissions that it grants."""
    made = Namespace(plane, f"team-{uuid.uuid4().hex[:6]}")
    admin = {"KUBECONFIG": plane.admin_config}
    t2tflow("setup", f"--namespace={made.name}", f"--key-file={key_file}", env=admin)
    monkeypatch.setenv("KUBECONFIG", plane.account_config(made.name, "t2tflow"))
    wait_for(lambda: len(made.items("serviceaccounts")) == 2)
    yield made
    plane.admin.delete(f"/api/v1/namespaces/{made.name}")


@pytest.fixture(scope="session")
def letters_in_bucket(gcs):
    """Return a data directory on GCS with the shards of the `letters` problem."""
    place = str(BucketPath("test-bucket", "letters"))
    flows.datagen(**COPIER, data_dir=place)
    return place


@pytest.fixture
def on_cluster(namespace, gcs, bucket, letters_in_bucket):
    """Return the parameters of a quick run on the cluster, except for `backend`."""
    return COPIER | {
        "data_dir": letters_in_bucket,
        "output_dir": str(bucket / "out"),
        "image": IMAGE,
        "namespace": namespace.name,
        "env": [f"STORAGE_EMULATOR_HOST={gcs.address}", "NO_GCE_CHECK=true"],
    }


@pytest.fixture(scope="session", autouse=True)
def _with_shared_servers(warm_start, shared_api):
    pass
