"""Takes the paper's recipe through every stage for a few steps: on two pods, to MinIO.

Multi30k stands in for WMT, in archives with the names that T2T would download. The cluster is that
of the tests, so put `tests` on PYTHONPATH.
"""

import argparse
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from harness import NO_AWS_FILES, OFFLINE, T2TFLOW, go_offline
from stand_ins import cluster, kubelet, s3  # type: ignore[import-not-found]
from stopwatch import measure

from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._storage import locate
from t2tflow._storage.files import copy_tree

RECIPE = Path(__file__).resolve().parents[1] / "examples" / "wmt_en_de.yaml"
_ARCHIVES = {
    "training-parallel-nc-v13": ("training-parallel-nc-v13/news-commentary-v13.de-en", "train"),
    "training-parallel-commoncrawl": ("commoncrawl.de-en", "val"),
    "training-parallel-europarl-v7": ("training/europarl-v7.de-en", "val"),
    "dev": ("dev/newstest2013", "test_2016_flickr"),
}
# Should T2T miss an archive, its download goes nowhere.
_NO_WEB = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9") | {
    "no_proxy": "127.0.0.1"
}
_ON_TWO_CORES = (
    *("--worker-gpu=0", "--num-workers=1", "--all-reduce", "--hparams=batch_size=512"),
    *("--train-steps=4", "--checkpoint-steps=2", "--average-last=2", "--eval-steps=1"),
    "--decode-hparams=extra_length=2",
)


def write_archives(corpus: Path, downloads: Path) -> None:
    downloads.mkdir()
    for name, (stem, part) in _ARCHIVES.items():
        with tarfile.open(downloads / f"{name}.tgz", "w:gz") as archive:
            for language in ("en", "de"):
                text = gzip.decompress((corpus / f"{part}.{language}.gz").read_bytes())
                member = tarfile.TarInfo(f"{stem}.{language}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))


def join_cluster(plane: Any, keys: dict[str, str]) -> list[str]:
    """Become the flow's service account, and give the options that reach its namespace."""
    namespace = cluster.Namespace(plane, "base-model")
    admin = os.environ | {"KUBECONFIG": plane.admin_config}
    setup = [*T2TFLOW, "setup", f"--namespace={namespace.name}"]
    subprocess.run(setup, check=True, stdout=sys.stderr, env=admin)
    secret = {"metadata": {"name": "keys"}, "stringData": keys | OFFLINE | NO_AWS_FILES | _NO_WEB}
    plane.send("POST", namespace.path("secrets"), secret)
    os.environ["KUBECONFIG"] = plane.account_config(namespace.name, "t2tflow")
    where = ["--backend=tfjob", f"--namespace={namespace.name}", f"--image={kubelet.IMAGE}"]
    return [*where, f"--image-gpu={kubelet.IMAGE}", "--env-secret=keys"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="Multi30k")
    parser.add_argument("work", type=Path, help="a new directory")
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    go_offline(work / "prefect")
    write_archives(arguments.corpus, work / "downloads")
    places = ("--data-dir=s3://test-bucket/data", "--output-dir=s3://test-bucket/out")
    words = ["run", "--json", f"--config={RECIPE}", *places, "--tmp-dir=s3://test-bucket/downloads"]
    with closing(s3.S3()) as minio, cluster.running_cluster(work) as plane:
        os.environ |= minio.variables
        archives = list((work / "downloads").iterdir())
        copy_tree(work / "downloads", locate("s3://test-bucket/downloads"), archives)
        words += join_cluster(plane, minio.variables)
        measure([*T2TFLOW, *words, "--dry-run"], work / "dry-run.json")
        # The pods descend from this process, as its kubelet starts them.
        run = measure([*T2TFLOW, *words, *_ON_TWO_CORES], work / "run.json", watched=os.getpid())
        last, began = list_checkpoints(locate("s3://test-bucket/out"))[-1], time.monotonic()
        copy_tree(last.directory, work / "checkpoint", last.files())
        fetched = time.monotonic() - began
        log = locate("s3://test-bucket/out/logs/train-master-0.log").read_text()
    result = json.loads((work / "run.json").read_text())
    figures = {
        "stages": result["stages"],
        "largest_process_gigabytes": round(run.largest_gigabytes, 2),
        "checkpoint_megabytes": sum(f.stat().st_size for f in work.glob("checkpoint/*")) // 10**6,
        "checkpoints": [line for line in log.splitlines() if line.startswith("checkpoint ")],
        "download_seconds": round(fetched, 1),
    }
    print(json.dumps(figures, indent=2))
    return 0 if result["status"] == "succeeded" and result["export_dir"] else 1


if __name__ == "__main__":
    sys.exit(main())
