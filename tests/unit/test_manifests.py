"""Tests for Kubernetes manifests and for parsing pod statuses and logs. No cluster is needed."""

import json
import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins.container import expand

from t2tflow._backends.kubernetes import diagnosis
from t2tflow._backends.kubernetes.pod_log import LogCursor
from t2tflow._cli.admin.image import ImageBuild
from t2tflow._cli.flow_commands import dry_run
from t2tflow._run.jobs import dry_run_jobs
from t2tflow._run.planning.flows import STAGES_BY_FLOW
from t2tflow._run.planning.plan import make_plan
from t2tflow._storage import parse_location
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import find_role

BASE = {
    "problem": "image_mnist",
    "model": "transformer",
    "hparams_set": "transformer_tiny",
    "backend": "tfjob",
    "image": "cpu:1",
}
BASE |= {"data_dir": "gs://bucket/data", "output_dir": "gs://bucket/out"}
DNS_1035 = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def plan(flow="train", **given):
    return make_plan(Params(**BASE | given), STAGES_BY_FLOW[flow], offline=True)


def manifests(flow="train", **given):
    return list(yaml.safe_load_all(dry_run(flow, Params(**BASE | given))))


def containers(job):
    specs = job["spec"]["tfReplicaSpecs"]
    return {role: spec["template"]["spec"]["containers"][0] for role, spec in specs.items()}


def test_tfjob_manifest_follows_the_kubeflow_example():
    policy, job = manifests(num_workers=2, worker_gpu=4, image_gpu="gpu:1")
    specs, found = job["spec"]["tfReplicaSpecs"], containers(job)
    assert {role: spec["replicas"] for role, spec in specs.items()} == {
        "Master": 1,
        "Worker": 2,
        "PS": 1,
    }
    assert {spec["restartPolicy"] for spec in specs.values()} == {"OnFailure"}
    assert [(c["name"], c["image"], c["resources"].get("limits")) for c in found.values()] == [
        *[("tensorflow", "gpu:1", {"nvidia.com/gpu": 4})] * 2,
        ("tensorflow", "cpu:1", None),
    ]
    pod = specs["PS"]["template"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "gcp-registry-credentials"}]
    assert pod["spec"]["volumes"][1]["secret"] == {"secretName": "gcp-credentials"}
    assert found["PS"]["volumeMounts"][1]["mountPath"] == "/secret/gcp-credentials"
    key = {"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/secret/gcp-credentials/key.json"}
    assert key in found["PS"]["env"]
    (rule,) = policy["spec"]["ingress"]
    # A rule without ports admits all of them, such as NCCL's and Istio's 15008.
    assert rule == {"from": [{"podSelector": policy["spec"]["podSelector"]}]}
    assert policy["spec"]["podSelector"]["matchLabels"].items() < pod["metadata"]["labels"].items()


def test_the_other_stages_have_one_replica_and_secrets_can_be_turned_off():
    found = manifests("pipeline", num_masters=0, num_workers=1, gcp_secret="", pull_secret="")
    assert [list(containers(job)) for job in found] == [["Master"], ["Worker"], *[["Master"]] * 3]
    assert not re.search("(?i)secret|GOOGLE", json.dumps(found))


@settings(max_examples=40)
@given(
    folder=st.text(st.characters(exclude_characters="*?[]./"), min_size=1, max_size=300).filter(
        str.isprintable
    ),
    name=st.from_regex(r"[a-z]([-a-z0-9]{0,22}[a-z0-9])?", fullmatch=True),
    workers=st.sampled_from([0, 1, 2, 11, 256]),
    servers=st.sampled_from([0, 1, 101]),
    stage=st.sampled_from(["datagen", "train", "evaluate", "average", "export", "gate"]),
    backend=st.sampled_from(["tfjob", "job"]),
)
def test_any_directory_and_replica_count_give_valid_names(
    folder, name, workers, servers, stage, backend
):
    output_dir = f"gs://bucket/{folder}"
    given = {"num_workers": workers, "num_ps": servers, "evaluator": True, "name": name}
    made = plan(output_dir=output_dir, backend=backend, **given)
    job = replace(dry_run_jobs(made)[0], stage=stage)
    submission = made.backend._submission(job)
    found = submission.manifests()
    names = [manifest["metadata"]["name"] for manifest in found]
    names += [f"{submission.name}-{replica.name}" for replica in job.replicas]
    assert all(map(DNS_1035.fullmatch, names))
    spec = found[-1]["spec"].get("tfReplicaSpecs", {"Master": found[-1]["spec"]})["Master"]
    pod_request = json.loads(expand(spec["template"]["spec"]["containers"][0]["args"][1], {}))
    assert parse_location(pod_request["directory"]) == parse_location(output_dir)


def test_each_plain_job_finds_its_own_role():
    _, service, *jobs = manifests(backend="job", num_workers=2, grpc_port=3000)
    for job in jobs:
        pod = job["spec"]["template"]["spec"]
        role = find_role(environ={v["name"]: v.get("value") for v in pod["containers"][0]["env"]})
        assert role.address == f"{pod['hostname']}.{service['metadata']['name']}.t2tflow.svc:3000"
        assert pod["subdomain"] == service["metadata"]["name"] and len(role.trainers) == 3


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"output_dir": "/tmp/out"}, "Pods cannot reach --output-dir"),
        ({"t2t_flag": ["warm_start_from=/old"]}, "Pods cannot reach warm_start_from"),
        ({"data_dir": "/mnt/d", "volume": "claim:/mnt:ro"}, "Pods cannot reach --data-dir"),
        ({"image": None}, "needs --image"),
        ({"worker_gpu": 1}, "need --image-gpu"),
        ({"name": "My_Job"}, "--name"),
        ({"memory": "8"}, "such as 8Gi"),
        ({"label": "a b=c"}, "is not a valid label"),
        ({"toleration": "gpu:Never"}, "NoSchedule"),
        ({"volume": "claim"}, "CLAIM:/PATH"),
        ({"volume": "claim:/"}, "other than /scratch"),
        ({"env": "API_TOKEN=hunter2"}, "give --env-secret"),
    ],
)
def test_invalid_kubernetes_options_are_rejected_at_planning(given, message):
    with pytest.raises(InputError, match=message) as refusal:
        plan(**given)
    assert "hunter2" not in str(refusal.value)


@given(st.lists(st.integers(0, 2_500), max_size=30), st.lists(st.integers(0, 2000), max_size=8))
def test_interrupted_log_stream_resumes_without_lost_or_repeated_lines(milliseconds, cuts):
    stamps = [f"2026-01-01T00:00:0{t // 1000}.{t % 1000 // 300}Z" for t in sorted(milliseconds)]
    lines, cursor, read = [f"{stamp} line {n}\n" for n, stamp in enumerate(stamps)], LogCursor(), []
    for cut in [*cuts, None]:
        resent = "".join(line for line in lines if line[:19] >= (cursor.since or "")[:19])
        read += cursor.new_lines(resent[:cut].encode())
    assert read == [f"line {n}" for n in range(len(lines))]


@pytest.mark.parametrize(
    ("status", "terminated", "words", "cause", "retryable"),
    [
        ({}, {"exitCode": 137, "reason": "OOMKilled"}, [], "ran out of memory", True),
        ({"phase": "Failed", "reason": "Evicted"}, {"exitCode": 137}, [], "evicted", True),
        ({}, {"exitCode": 128, "reason": "StartError"}, [], "cannot run its command", False),
        ({}, {"exitCode": 1}, ["No module named t2tflow"], "No module named", False),
    ],
)
def test_container_exit_is_diagnosed(status, terminated, words, cause, retryable):
    fault = diagnosis.diagnose_exit({"status": status}, terminated, words)
    assert cause in fault.description and fault.retryable == retryable
    assert diagnosis.diagnose_exit({}, {"exitCode": 137, "reason": "Error"}, []) is None


@pytest.mark.parametrize(
    "message",
    [
        "Pod ephemeral local storage usage exceeds the total limit of containers 10Gi. ",
        "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi.",
        'Usage of EmptyDir volume "scratch" exceeds the limit "10Gi". ',
    ],
)
def test_an_eviction_for_disk_suggests_an_ephemeral_volume(message):
    pod = {"status": {"phase": "Failed", "reason": "Evicted", "message": message}}
    assert "scratch an ephemeral volume" in diagnosis.diagnose_exit(pod, {}, []).remedy


@pytest.mark.parametrize(
    ("message", "is_brief"),
    [
        ('running PreFilter plugin "VolumeBinding": error getting PVC "team/pod-scratch"', True),
        ("0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims.", True),
        ('0/1 nodes are available: persistentvolumeclaim "data" not found.', False),
    ],
)
def test_a_new_claim_gets_time_before_a_warning_but_a_missing_one_does_not(message, is_brief):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    fault = diagnosis.diagnose_pending({"status": {"conditions": [condition]}}, [])
    assert diagnosis.is_often_brief(fault) == is_brief


def test_a_failure_to_create_a_pod_is_outdated_by_a_later_pod():
    job = {"metadata": {"uid": "1"}}
    event = {"involvedObject": {"uid": "1"}, "reason": "FailedCreate", "message": "exceeded quota"}
    event["lastTimestamp"] = "2026-01-01T00:00:05Z"
    assert diagnosis.diagnose_missing_pod(job, [event], "2026-01-01T00:00:04Z")
    assert not diagnosis.diagnose_missing_pod(job, [event], "2026-01-01T00:00:05Z")


def test_image_build_commands_include_the_given_options(tmp_path):
    wheel = tmp_path / "tensorflow-2.22.0-cp311-none-any.whl"
    wheel.touch()
    options = {"gpu": True, "no_cache": True, "push": True, "tensorflow_wheel": str(wheel)}
    build, push = ImageBuild("r/i:1", **options).commands(tmp_path)
    assert {"--target=gpu", "--no-cache", f"--build-context=wheels={tmp_path}"} < set(build)
    assert push == ["docker", "push", "r/i:1"]
    (build,) = ImageBuild("i", tensorflow_wheel="https://host.test/t.whl").commands(tmp_path)
    assert "--build-arg=TENSORFLOW_WHEEL_URL=https://host.test/t.whl" in build
    with pytest.raises(InputError, match="credentials"):
        ImageBuild("i", tensorflow_wheel="https://u:p@host.test/t.whl").commands(tmp_path)


def test_a_dry_run_notes_what_it_cannot_check_and_pods_without_a_request():
    printed = dry_run("train", Params(**BASE, t2t_usr_dir="gs://bucket/code"))
    assert "names are not checked" in printed and "starve or evict" in printed
    assert "not checked" in dry_run("train", Params(**BASE, init_from="gs://team/a", hparams="a=1"))
    assert dry_run("train", Params(**BASE, cpu=3, memory="8Gi")).startswith("# train: master-0\n")


def test_a_dry_run_notes_that_pods_have_no_keys_for_s3():
    on_s3 = BASE | {"output_dir": "s3://bucket/out"}
    assert "give --env-secret" in dry_run("train", Params(**on_s3))
    assert "give --env-secret" not in dry_run("train", Params(**on_s3, env_secret="keys"))


def test_a_dry_run_gives_the_same_manifests_as_json():
    (job,) = json.loads(dry_run("train", Params(**BASE), as_json=True))["jobs"]
    assert (job["stage"], job["manifests"]) == ("train", manifests())
