"""Trains English to German on Multi30k from its raw files, and scores the export on the test set.

Options after the two directories go to `t2tflow run`, and override the recipe's.
"""

import argparse
import bisect
import functools
import gzip
import hashlib
import json
import shutil
import sys
import time
from pathlib import Path

import sacrebleu
from harness import T2TFLOW, go_offline
from stopwatch import Measurement, measure

from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints

RECIPE = (
    "--model=transformer",
    "--hparams-set=transformer_tiny",
    "--hparams=batch_size=2048,learning_rate_warmup_steps=500,learning_rate_constant=0.7",
    "--decode-hparams=beam_size=4,alpha=0.6",
    "--vocab-size=8192",
    "--train-steps=1500",
    "--seed=1",
)
LOWEST_BLEU, USEFUL_BLEU, MOST_GIGABYTES = 32.0, 30.0, 2.5


def data_options(corpus: Path, data_dir: Path) -> tuple[str, ...]:
    return (
        f"--train-data={corpus}/train.en.gz",
        f"--train-targets={corpus}/train.de.gz",
        f"--eval-data={corpus}/val.en.gz",
        f"--eval-targets={corpus}/val.de.gz",
        f"--data-dir={data_dir}",
    )


def bleu_on_test_set(corpus: Path, model: Path, work: Path) -> tuple[float, Measurement]:
    english, german = (
        gzip.decompress((corpus / f"test_2016_flickr.{language}.gz").read_bytes())
        for language in ("en", "de")
    )
    questions, answers = work / "test.en", work / "predict.out"
    questions.write_bytes(english)
    decoding = measure([*T2TFLOW, "predict", model], answers, stdin=questions)
    ours, theirs = (text.decode().split("\n")[:-1] for text in (answers.read_bytes(), german))
    return sacrebleu.corpus_bleu(ours, [theirs]).score, decoding


def bleu_of_checkpoint(corpus: Path, work: Path, checkpoint: CheckpointFiles) -> float:
    """From a copy of the run that ends with it."""
    copy = shutil.copytree(work / "model", work / f"at-{checkpoint.step}" / "model")
    for later in list_checkpoints(copy):
        if later.step > checkpoint.step:
            for file in copy.glob(f"{later.prefix.name}.*"):
                file.unlink()
    measure([*T2TFLOW, "export", "--json", f"--output-dir={copy}"], out := copy.parent / "export")
    exported = json.loads(out.read_text())
    if exported["global_step"] != checkpoint.step:
        raise RuntimeError(f"Another checkpoint was exported. See {out}.")
    return bleu_on_test_set(corpus, exported["export_dir"], copy.parent)[0]


def first_useful(corpus: Path, work: Path, began: float) -> dict[str, float] | None:
    """By bisection, which takes the score to rise. The time counts from the command's start."""
    checkpoints = [each for each in list_checkpoints(work / "model") if each.step]
    bleu = functools.cache(functools.partial(bleu_of_checkpoint, corpus, work))
    if (place := bisect.bisect_left(checkpoints, USEFUL_BLEU, key=bleu)) == len(checkpoints):
        return None
    first = checkpoints[place]
    written = Path(str(first.index)).stat().st_mtime
    return {"step": first.step, "bleu": round(bleu(first), 2), "seconds": round(written - began)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds {train,val,test_2016_flickr}.{en,de}.gz")
    parser.add_argument("work", type=Path, help="a new directory")
    arguments, options = parser.parse_known_args()
    corpus, work = arguments.corpus, arguments.work

    go_offline(work / "prefect")
    files = (*data_options(corpus, work / "data"), f"--output-dir={work}/model")
    print(f"Training. The progress is in {work / 'run.log'}.", file=sys.stderr)
    words, began = ("run", "--json", *RECIPE, "--checkpoint-steps=100"), time.time()
    run = measure([*T2TFLOW, *words, *files, *options], work / "run.json")
    result = json.loads((work / "run.json").read_text())
    bleu, decoding = bleu_on_test_set(corpus, result["export_dir"], work)
    peak = max(run.largest_gigabytes, decoding.largest_gigabytes)
    (vocabulary,) = Path(result["data_dir"]).glob("vocab.*")
    figures = {
        "test_bleu": round(bleu, 2),
        "first_useful_checkpoint": first_useful(corpus, work, began),
        "largest_process_gigabytes": round(peak, 2),
        "run_seconds": round(run.seconds),
        "predict_seconds": round(decoding.seconds),
        "vocabulary_sha256": hashlib.sha256(vocabulary.read_bytes()).hexdigest(),
        **{key: result[key] for key in ("steps_per_second", "stages", "replicas", "metrics")},
    }
    print(json.dumps(figures, indent=2))
    return 0 if bleu >= LOWEST_BLEU and 0 < peak < MOST_GIGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
