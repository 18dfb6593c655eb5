"""Benchmarks on the tests' Kubernetes cluster: recovery from faults, and `transformer_base`."""

import io
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tarfile
import time
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cli import Command, add_corpus_and_work_arguments, add_work_argument
from benchmarks.faults import report_recoveries
from benchmarks.harness import (
    COPIER_MODEL,
    NO_AWS_FILES,
    OFFLINE,
    ROOT,
    T2TFLOW,
    Background,
    prepare_work_dir,
    run_t2tflow,
    wait_for,
)
from benchmarks.measuring import measure, print_header, table_row
from benchmarks.multi30k import TEST_SPLIT, read_bytes
from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._storage import parse_location
from t2tflow._storage.files import copy_tree
from t2tflow.serving import Predictor

# The cluster and the object stores are the tests' own, and `tests` is not a package.
sys.path.append(str(ROOT / "tests"))
from stand_ins import cluster, gcs, kubelet, s3, warm_start  # type: ignore[import-not-found]


class FaultPlan(NamedTuple):
    """How often a fault is injected into one run, and a run length that leaves time for that."""

    injections: int
    train_steps: int
    seconds_per_batch: float


# Each key is the method of the tests' `Namespace` that injects the fault.
FAULT_PLANS = {
    "evict": FaultPlan(injections=4, train_steps=600, seconds_per_batch=0.3),
    "lose_node_of": FaultPlan(injections=4, train_steps=1000, seconds_per_batch=0.6),
    "preempt": FaultPlan(injections=10, train_steps=900, seconds_per_batch=0.6),
}
CHECKPOINT_STEPS = 50
REPLICAS = ("worker-0", "evaluator-0", "ps-0", "master-0")

WMT_RECIPE = ROOT / "examples" / "wmt_en_de.yaml"
# For each archive that T2T would download: the stem of its files, and the Multi30k split for them.
WMT_ARCHIVES = {
    "training-parallel-nc-v13": ("training-parallel-nc-v13/news-commentary-v13.de-en", "train"),
    "training-parallel-commoncrawl": ("commoncrawl.de-en", "val"),
    "training-parallel-europarl-v7": ("training/europarl-v7.de-en", "val"),
    "dev": ("dev/newstest2013", TEST_SPLIT),
}
# If T2T misses an archive, its download goes to a closed port.
NO_DOWNLOADS = {
    "http_proxy": "http://127.0.0.1:9",
    "https_proxy": "http://127.0.0.1:9",
    "no_proxy": "127.0.0.1",
}
TWO_CORE_OPTIONS = (
    "--worker-gpu=0",
    "--num-workers=1",
    "--all-reduce",
    "--hparams=batch_size=512",
    "--train-steps=4",
    "--checkpoint-steps=2",
    "--average-last=2",
    "--eval-steps=1",
    "--decode-hparams=extra_length=2",
)


def set_up_namespace(namespace: Any) -> str:
    """Run `t2tflow setup` as the administrator, and return the service account's kubeconfig."""
    admin = os.environ | {"KUBECONFIG": namespace.plane.admin_config}
    command = [*T2TFLOW, "setup", f"--namespace={namespace.name}"]
    subprocess.run(command, check=True, stdout=sys.stderr, env=admin)
    return str(namespace.plane.account_config(namespace.name, "t2tflow"))


@dataclass
class FaultScenario:
    """One run, in which one role after another meets the same kind of fault."""

    namespace: Any
    backend: str
    fault: str

    def _pods_if_training(self) -> dict[str, Any] | None:
        """Return the pod of each replica, or None unless all are up and training has begun."""
        pods = {name: self.namespace.working(name) for name in REPLICAS}
        is_training = all(pods.values()) and cluster.step_of(pods["master-0"])
        return pods if is_training else None

    def _inject(self, run: Background, replica: str, rng: random.Random) -> int:
        """Inject the fault, wait for the recovery, and return the steps that had to be redone."""
        before = run.until(self._pods_if_training, pause=0.5)
        due_step = cluster.step_of(before["master-0"]) + rng.randrange(5, CHECKPOINT_STEPS)
        run.until(lambda: cluster.step_of(before["master-0"]) >= due_step)
        getattr(self.namespace, self.fault)(before[replica])

        def pods_if_recovered() -> dict[str, Any] | None:
            pods = self._pods_if_training()
            return pods if pods and pods[replica] is not before[replica] else None

        after = wait_for(pods_if_recovered, seconds=600, pause=0.5)
        if after["master-0"] is before["master-0"]:
            return 0
        reached = max(cluster.step_of(before[name]) for name in ("master-0", "worker-0"))
        return int(max(0, reached - cluster.resumed_at(after["master-0"])))

    def run(self, options: list[str], work: Path) -> tuple[bool, str]:
        """Return whether the run recovered from every fault, and its row of the table."""
        name = self.namespace.name
        plan = FAULT_PLANS[self.fault]
        account = {"KUBECONFIG": set_up_namespace(self.namespace)}
        options = [*options, f"--backend={self.backend}", f"--namespace={name}"]
        options += [f"--output-dir=gs://{gcs.BUCKET}/{name}", f"--train-steps={plan.train_steps}"]
        options += [f"--hparams=nap={plan.seconds_per_batch}"]
        rng = random.Random(name)
        lost = dict.fromkeys(REPLICAS, 0)
        with Background("run", "--json", *options, env=account) as run:
            try:
                for replica in itertools.islice(itertools.cycle(REPLICAS), plan.injections):
                    lost[replica] = max(lost[replica], self._inject(run, replica, rng))
                run.process.wait(1200)
                predictions = Predictor(run.result()["export_dir"]).predict(["abcd"])
            except (RuntimeError, TimeoutError, subprocess.TimeoutExpired) as error:
                return False, table_row(self.backend, self.fault, repr(str(error)[:60]))
            finally:
                (work / f"{name}.log").write_text(run.stderr)
        is_correct = predictions == ["abcd"]
        objects_left = len(self.namespace.contents())
        recovered = is_correct and objects_left == 0 and max(lost.values()) <= CHECKPOINT_STEPS
        outcome = (*lost.values(), "verified" if is_correct else "wrong", objects_left)
        return recovered, table_row(self.backend, self.fault, plan.injections, *outcome)


def add_faults_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--at-once", type=int, default=3, help="runs side by side")
    parser.add_argument(
        "--only", default="", help="a pattern for BACKEND-FAULT, such as ^job-evict"
    )


def run_faults(arguments: Namespace) -> bool:
    """Evict each role of a training job, lose its node and preempt it, on both back ends.

    The cluster is that of the tests, with Kubernetes' own time-outs.
    """
    work = prepare_work_dir(arguments.work)
    (work / "apart.yaml").write_text(cluster.APART)
    with closing(gcs.Gcs()) as bucket, warm_start.shared_fork_server() as relay:
        os.environ["STORAGE_EMULATOR_HOST"] = bucket.address
        search_path = filter(None, (relay, os.environ.get("PYTHONPATH")))
        os.environ["PYTHONPATH"] = os.pathsep.join(search_path)
        options = [*COPIER_MODEL, f"--data-dir=gs://{gcs.BUCKET}/data"]
        run_t2tflow("datagen", *options)
        options += [f"--checkpoint-steps={CHECKPOINT_STEPS}"]
        options += ["--num-workers=1", "--num-ps=1", "--evaluator", "--eval-steps=1"]
        options += [f"--image={kubelet.IMAGE}", f"--pod-template={work}/apart.yaml"]
        options += ["--max-restarts=0", "--gcp-secret=", "--env=NO_GCE_CHECK=true"]
        options += [f"--env=STORAGE_EMULATOR_HOST={bucket.address}"]
        with cluster.running_cluster(work, 5 * arguments.at_once, node_grace=50) as plane:
            scenarios = []
            for fault, backend in itertools.product(FAULT_PLANS, ("job", "tfjob")):
                name = f"{backend}-{fault}".replace("_", "-")
                if re.search(arguments.only, name):
                    scenarios.append(FaultScenario(cluster.Namespace(plane, name), backend, fault))
            print_header("back end", "fault", "times", *REPLICAS, "export", "objects left")
            with ThreadPoolExecutor(arguments.at_once) as pool:
                results = pool.map(lambda scenario: scenario.run(options, work), scenarios)
                return report_recoveries(results)


def write_wmt_archives(corpus: Path, downloads: Path) -> None:
    """Write Multi30k into archives with the names and layout of WMT's."""
    downloads.mkdir()
    for name, (stem, split) in WMT_ARCHIVES.items():
        with tarfile.open(downloads / f"{name}.tgz", "w:gz") as archive:
            for language in ("en", "de"):
                text = read_bytes(corpus, split, language)
                member = tarfile.TarInfo(f"{stem}.{language}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))


def join_cluster(plane: Any, keys: dict[str, str]) -> list[str]:
    """Become the flow's service account, and return the options that reach its namespace."""
    namespace = cluster.Namespace(plane, "base-model")
    os.environ["KUBECONFIG"] = set_up_namespace(namespace)
    variables = keys | OFFLINE | NO_AWS_FILES | NO_DOWNLOADS
    secret = {"metadata": {"name": "keys"}, "stringData": variables}
    plane.send("POST", namespace.path("secrets"), secret)
    images = (f"--image={kubelet.IMAGE}", f"--image-gpu={kubelet.IMAGE}")
    return ["--backend=tfjob", f"--namespace={namespace.name}", *images, "--env-secret=keys"]


def run_base_model(arguments: Namespace) -> bool:
    """Take the paper's recipe through every stage for a few steps, on two pods and MinIO.

    Multi30k stands in for WMT, in archives with the names that T2T would download. The cluster is
    that of the tests.
    """
    work = prepare_work_dir(arguments.work)
    write_wmt_archives(arguments.corpus, work / "downloads")
    command = [*T2TFLOW, "run", "--json", f"--config={WMT_RECIPE}"]
    command += ["--data-dir=s3://test-bucket/data", "--output-dir=s3://test-bucket/out"]
    command += ["--tmp-dir=s3://test-bucket/downloads"]
    with closing(s3.S3()) as minio, cluster.running_cluster(work) as plane:
        os.environ |= minio.variables
        archives = list((work / "downloads").iterdir())
        copy_tree(work / "downloads", parse_location("s3://test-bucket/downloads"), archives)
        command += join_cluster(plane, minio.variables)
        measure([*command, "--dry-run"], work / "dry-run.json")
        # The pods descend from this process, as its kubelet starts them.
        run = measure([*command, *TWO_CORE_OPTIONS], work / "run.json", watched=os.getpid())
        last = list_checkpoints(parse_location("s3://test-bucket/out"))[-1]
        began = time.monotonic()
        copy_tree(last.directory, work / "checkpoint", last.files())
        download_seconds = time.monotonic() - began
        log = parse_location("s3://test-bucket/out/logs/train-master-0.log").read_text()
    result = json.loads((work / "run.json").read_text())
    checkpoint_bytes = sum(file.stat().st_size for file in work.glob("checkpoint/*"))
    figures = {
        "stages": result["stages"],
        "largest_process_gigabytes": round(run.largest_gigabytes, 2),
        "checkpoint_megabytes": checkpoint_bytes // 10**6,
        "checkpoints": [line for line in log.splitlines() if line.startswith("checkpoint ")],
        "download_seconds": round(download_seconds, 1),
    }
    print(json.dumps(figures, indent=2))
    return result["status"] == "succeeded" and bool(result["export_dir"])


KUBERNETES_FAULTS = Command(add_faults_arguments, run_faults)
BASE_MODEL = Command(add_corpus_and_work_arguments, run_base_model)
