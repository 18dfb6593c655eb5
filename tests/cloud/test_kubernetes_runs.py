"""Tests of real training through a real Kubernetes API server, with injected faults."""

import json
import signal

import dates
import psutil
import pytest
from helpers import COPIER, ROOT, as_json, options, predict, t2tflow
from made_up_search import DOCUMENTS, TRAINING
from PIL import Image
from saving import as_csv, saved
from stand_ins.container import group_of
from stand_ins.kubelet import IMAGE

from benchmarks.harness import NO_AWS_FILES, OFFLINE, Background, wait_for
from t2tflow import flows
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._records.training import CheckpointScores
from t2tflow._run import datasets
from t2tflow._storage import files_under, parse_location
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError, RunFailedError
from t2tflow.serving import Predictor

CLUSTER = {"num_workers": 1, "num_ps": 1, "hparams": "nap=0.1", "checkpoint_steps": 20}
ENDLESS = CLUSTER | {"train_steps": 10**6, "checkpoint_steps": 10**6}


def directory_of(given):
    return RunDir(parse_location(given["output_dir"]))


def saved_step(given):
    latest = directory_of(given).latest_checkpoint()
    return latest.step if latest else 0


def shown_step(given):
    status = directory_of(given).read(Status)
    return (status and status.result.global_step) or 0


def delete_master_with_its_disk(namespace):
    (sandbox,) = namespace.sandboxes("-master-0")
    path = f"{namespace.path('pods')}/{sandbox.pod['metadata']['name']}"
    namespace.plane.send("DELETE", path, gracePeriodSeconds=0)
    wait_for(lambda: not sandbox.disk.exists())


def assert_good_export(result, namespace):
    replicas = {f"{r['role']}-{r['index']}": r for r in result["replicas"]}
    assert set(replicas) == {"master-0", "worker-0", "ps-0"}
    assert replicas["master-0"]["steps"] > 20 and replicas["worker-0"]["steps"] > 20
    assert replicas["master-0"]["restarts"] == 1
    assert result["export_dir"].startswith("gs://")
    assert predict(result["export_dir"], ["abcd", "ddca"]) == ["abcd", "ddca"]
    assert namespace.contents() == []


@pytest.mark.slow
def test_a_tfjob_survives_losing_its_flow_api_server_and_master(on_cluster, namespace, bucket):
    given = on_cluster | CLUSTER | {"backend": "tfjob", "train_steps": 700}
    given["data_dir"] = str(bucket / "data $(HOME) $$")
    with Background("run", "--json", *options(given)) as first:
        first.until(lambda: saved_step(given), pause=0.5)
        (job,) = namespace.items("tfjobs")
        listening = [
            found.laddr.ip
            for sandbox in namespace.sandboxes()
            for group in sandbox.containers[-1].groups()
            for member in psutil.process_iter()
            if group_of(member) == group
            for found in member.net_connections()
            if found.status == psutil.CONN_LISTEN
        ]
        assert listening == ["127.0.0.1"] * 3
        first.process.kill()
        first.wait()
    assert as_json("status", given["output_dir"])["status"] == "running"
    with pytest.raises(InputError, match=r"A job that an earlier run started \(TFJob team-"):
        flows.train(**given | {"backend": "local"})

    with Background("run", "--json", *options(given)) as again:
        again.until(lambda: "train: attached to" in again.stderr)
        assert [j["metadata"]["uid"] for j in namespace.items("tfjobs")] == [job["metadata"]["uid"]]
        again.until(lambda: "train: step" in again.stderr)
        delete_master_with_its_disk(namespace)
        again.until(lambda: "master-0 lost its pod" in again.stderr)

        def has_started_anew():
            started = (s.pod["metadata"] for s in namespace.sandboxes() if s.containers)
            owners = [metadata["ownerReferences"][0]["uid"] for metadata in started]
            return len(owners) == 3 and job["metadata"]["uid"] not in owners

        again.until(has_started_anew)
        # The new master logs the step that it resumes from while the API server is down.
        namespace.plane.stop_api_server()
        reached = saved_step(given)
        again.until(lambda: saved_step(given) > reached, pause=0.5)
        namespace.plane.start_api_server()
        result = again.result()
        assert "Reconnected." in again.stderr
        assert again.stderr.count("resuming from the checkpoint") == 1, again.stderr
    assert result["stages"]["datagen"]["status"] == "reused"
    assert_good_export(result, namespace)
    logs = t2tflow("logs", given["output_dir"], "--stage=train").stdout
    assert logs.count("train-master-0 | --- ") >= 2 and "train-ps-0 | --- " in logs


@pytest.mark.slow
def test_plain_jobs_survive_a_flaky_bucket_and_a_lost_master(on_cluster, namespace, gcs):
    given = on_cluster | CLUSTER | {"backend": "job", "train_steps": 200}
    gcs.failure_rate, failures = 0.2, gcs.failures
    with Background("run", "--json", *options(given)) as run:
        run.until(lambda: saved_step(given), pause=0.5)
        assert len(namespace.items("jobs")) == 3 and len(namespace.items("networkpolicies")) == 1
        delete_master_with_its_disk(namespace)
        result = run.result()
    assert_good_export(result, namespace)
    assert gcs.failures - failures > 50


@pytest.mark.slow
def test_a_cancel_saves_and_removes_the_job_and_nothing_else(on_cluster, namespace):
    bystander = {"metadata": {"name": "bystander"}, "spec": {"clusterIP": "None"}}
    namespace.plane.send("POST", namespace.path("services"), bystander)
    given = on_cluster | ENDLESS | {"backend": "job"}
    with Background("train", "--json", *options(given)) as run:
        reached = run.until(lambda: shown_step(given), pause=0.5)
        # Unreadable logs must not be mistaken for a frozen pod.
        namespace.plane.kubelet.withholds_logs = True
        try:
            run.until(lambda: "Lost sight of the job" in run.stderr)
        finally:
            namespace.plane.kubelet.withholds_logs = False
        run.until(lambda: "Reconnected." in run.stderr)
        run.process.send_signal(signal.SIGTERM)
        assert run.wait() == 130, run.stderr
        assert json.loads(run.stdout)["global_step"] == saved_step(given) >= reached
    assert namespace.contents() == ["services/bystander"] and not namespace.sandboxes()

    given |= {"backend": "tfjob", "num_workers": 0, "num_ps": 0}
    reached = saved_step(given)
    with Background("train", *options(given)) as run:
        run.until(lambda: shown_step(given) > reached, pause=0.5)
        run.process.kill()
    assert "cancelled" in t2tflow("cancel", given["output_dir"]).stdout
    assert saved_step(given) > reached
    assert namespace.contents() == ["services/bystander"]


@pytest.mark.slow
def test_on_a_volume_a_killed_ps_is_restarted_and_the_last_checkpoint_is_evaluated(
    on_cluster, namespace, tmp_path, monkeypatch
):
    # These pods import TensorFlow themselves, without the shared fork server.
    monkeypatch.setitem(namespace.plane.kubelet.images[IMAGE], "PYTHONPATH", str(ROOT / "src"))
    given = on_cluster | CLUSTER | {"backend": "tfjob", "train_steps": 60, "evaluator": True}
    given |= {"num_masters": 0, "volume": f"shared:{tmp_path}/volume", "eval_steps": 1}
    given["output_dir"] = str(tmp_path / "volume" / "out")
    namespace.add_claim("shared")
    with Background("train", "--json", *options(given)) as run:
        run.until(lambda: saved_step(given))
        (server,) = namespace.sandboxes("-ps-0")
        server.containers[-1].process.kill()
        result = run.result()
    assert {r["role"]: r["restarts"] for r in result["replicas"]} == {
        "worker": 0,
        "ps": 1,
        "evaluator": 0,
    }
    assert 60 in directory_of(given).read(CheckpointScores).by_step
    assert namespace.contents() == []


def test_a_non_retryable_failure_ends_the_job_without_restarts(on_cluster, namespace):
    with pytest.raises(RunFailedError, match=r"NaN or infinite at step 3[\s\S]*gs://.*\.log"):
        flows.train(**on_cluster, backend="tfjob", hparams="nan_at=3")
    result = directory_of(on_cluster).current_status()
    assert (result.status, result.replicas[0].restarts) == ("failed", 0)
    assert namespace.contents() == []


@pytest.mark.slow
def test_local_files_are_uploaded_through_s3_and_changes_are_detected(
    namespace, s3, s3_bucket, tmp_path
):
    namespace.plane.send("DELETE", f"{namespace.path('secrets')}/gcp-credentials")
    keys = {"metadata": {"name": "s3-keys"}, "stringData": s3.variables | NO_AWS_FILES}
    namespace.plane.send("POST", namespace.path("secrets"), keys)
    inputs, targets = tmp_path / "in.txt", tmp_path / "out.txt"
    for file in (inputs, targets):
        file.write_text("".join(f"line {number}\n" for number in range(50)))
    given = {"image": IMAGE, "namespace": namespace.name, "env_secret": "s3-keys"}
    given |= {"train_data": str(inputs), "train_targets": str(targets), "vocab_size": 32}
    given |= {"backend": "job", "data_dir": str(s3_bucket / "data")}
    given["env"] = "AWS_EC2_METADATA_DISABLED=true"
    assert flows.datagen(**given).stages["datagen"].status == "ran"
    assert flows.datagen(**given).stages["datagen"].status == "reused"
    targets.write_text("too short\n")
    with pytest.raises(InputError, match=r"in\.txt has 50 lines, and .*out\.txt has 1"):
        flows.datagen(**given)


@pytest.mark.slow
def test_an_image_folder_is_uploaded_and_a_glob_is_expanded_by_the_pod(
    on_cluster, bucket, tmp_path
):
    for shade in range(0, 250, 10):
        folder = tmp_path / "shades" / ("dark" if shade < 128 else "light")
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 9), shade).save(folder / f"{shade}.png")
        copy_file(folder / f"{shade}.png", bucket / "more-1" / folder.name / f"{shade}.png")
    given = {name: on_cluster[name] for name in ("image", "namespace", "env")}
    given |= {"train_data": str(tmp_path / "shades"), "eval_data": str(bucket / "more-*")}
    given |= {"backend": "tfjob", "data_dir": str(bucket / "data")}
    data = flows.datagen(**given).data
    assert (data.classes, data.overlap) == ({"dark": 13, "light": 12}, 25)
    assert flows.datagen(**given).stages["datagen"].status == "reused"


def test_pods_train_in_s3_with_the_keys_of_a_secret(namespace, s3, s3_bucket):
    variables = s3.variables | OFFLINE | NO_AWS_FILES
    secret = {"metadata": {"name": "s3-keys"}, "stringData": variables}
    namespace.plane.send("POST", namespace.path("secrets"), secret)
    given = COPIER | {"data_dir": str(s3_bucket / "data"), "output_dir": str(s3_bucket / "out")}
    given |= {"backend": "job", "image": IMAGE, "namespace": namespace.name}
    given |= {"env_secret": "s3-keys", "train_steps": 5}
    assert flows.datagen(**given).stages["datagen"].status == "ran"
    result = flows.train(**given)
    assert result.global_step == saved_step(given) == 5
    assert not directory_of(given).is_in_use() and namespace.contents() == []
    stored = b"".join(file.read_bytes() for file in files_under(s3_bucket))
    assert s3.variables["AWS_SECRET_ACCESS_KEY"].encode() not in stored


@pytest.mark.slow
def test_pods_fine_tune_from_a_parent_on_the_local_disk(on_cluster, copier_here):
    given = on_cluster | {"backend": "job", "init_from": copier_here, "train_steps": 1}
    result = as_json("run", *options(given), "--no-export", "--eval-steps=1")
    # After one step from random weights, the model could not copy its input.
    assert result["metrics"]["accuracy"] > 0.9
    assert result["parent"]["path"].startswith(copier_here)


@pytest.fixture
def copier_here(tmp_path):
    places = {"data_dir": str(tmp_path / "data"), "output_dir": str(tmp_path / "parent")}
    flows.pipeline(**COPIER, **places, train_steps=60, eval_steps=1, no_export=True, no_bleu=True)
    return places["output_dir"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["job", "tfjob"])
def test_pods_share_datagen_and_train_by_all_reduce_on_disjoint_shards(
    on_cluster, namespace, bucket, gcs, tmp_path, monkeypatch, backend
):
    monkeypatch.setattr(datasets, "BYTES_PER_SHARD", 4000)
    dates.write_pairs(dates.make_pairs(900), tmp_path / "a", tmp_path / "b")
    given = {k: v for k, v in on_cluster.items() if k != "problem"} | {"backend": backend}
    given |= {"train_data": tmp_path / "a", "train_targets": tmp_path / "b", "vocab_size": 64}
    given |= {"data_dir": bucket / "data", "datagen_workers": 2}
    t2tflow("datagen", *options(given))
    shards = [shard.name for shard in (bucket / "data").glob("*-train-*")]
    assert len(shards) >= 8 and not any((bucket / "data").glob("t2tflow/pieces/*"))

    gcs.requests.clear()
    result = as_json(
        "train", *options(given), "--all-reduce", "--num-workers=1", "--train-steps=20"
    )
    assert [(r["role"], r["steps"]) for r in result["replicas"]] == [("master", 20), ("worker", 20)]
    fetched = [target for _, target in gcs.requests if "alt=media" in target]
    assert [sum(name in target for target in fetched) for name in shards] == [1] * len(shards)
    assert namespace.contents() == []


def test_pods_embed_a_collection_for_an_index_in_a_bucket(on_cluster, bucket, tmp_path):
    pairs = saved(tmp_path / "pairs.csv", as_csv([("query", "document"), *TRAINING]))
    places = {"data_dir": tmp_path / "data", "output_dir": tmp_path / "out"}
    model = flows.pipeline(task="embed", train_data=str(pairs), train_steps=10, **places).export_dir
    collection = saved(tmp_path / "texts.txt", "\n".join(DOCUMENTS))
    cluster = {name: on_cluster[name] for name in ("image", "namespace", "env")}

    files = ("--input", collection, "--output", bucket / "index")
    result = as_json("index", model, *files, "--backend=job", *options(cluster))
    assert result["index"]["embedded"] == len(DOCUMENTS)
    assert Predictor(str(bucket / "index")).search([DOCUMENTS[7]])[0][0].row == 7
