"""The Multi30k corpus, the training recipe that other benchmarks share, and its BLEU score."""

import bisect
import functools
import gzip
import hashlib
import json
import shutil
import sys
import time
from argparse import Namespace
from pathlib import Path

import sacrebleu

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import T2TFLOW, prepare_work_dir
from benchmarks.measuring import Measurement, measure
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
TEST_SPLIT = "test_2016_flickr"
SMALL_CORPUS_PAIRS = 5000
MIN_BLEU = 32.0
# The benchmark reports how long training takes to reach this score.
USEFUL_BLEU = 30.0
MAX_GIGABYTES = 2.5


def read_bytes(corpus: Path, split: str, language: str) -> bytes:
    """Return one file of the corpus, decompressed."""
    return gzip.decompress((corpus / f"{split}.{language}.gz").read_bytes())


def read_lines(corpus: Path, split: str, language: str) -> list[str]:
    """Return the sentences of one file of the corpus."""
    return read_bytes(corpus, split, language).decode().split("\n")[:-1]


def read_pairs(corpus: Path, split: str) -> list[tuple[str, str]]:
    """Return the English and German sentence pairs of a split."""
    return list(zip(read_lines(corpus, split, "en"), read_lines(corpus, split, "de"), strict=True))


def file_options(training: Path, validation: Path) -> tuple[str, ...]:
    """Return the options that name two splits, given each one's path without `.en.gz`."""
    return (
        f"--train-data={training}.en.gz",
        f"--train-targets={training}.de.gz",
        f"--eval-data={validation}.en.gz",
        f"--eval-targets={validation}.de.gz",
    )


def small_corpus_options(corpus: Path, work: Path) -> tuple[str, ...]:
    """Write the first training pairs to `work`, and return the options that train on only them."""
    for language in ("en", "de"):
        lines = read_lines(corpus, "train", language)[:SMALL_CORPUS_PAIRS]
        text = "".join(f"{line}\n" for line in lines)
        (work / f"small.{language}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    return file_options(work / "small", corpus / "val")


def data_options(corpus: Path, data_dir: Path) -> tuple[str, ...]:
    """Return the options with which t2tflow trains and evaluates on the corpus."""
    return (*file_options(corpus / "train", corpus / "val"), f"--data-dir={data_dir}")


def bleu_on_test_set(corpus: Path, model: Path, work: Path) -> tuple[float, Measurement]:
    """Translate the test set with `t2tflow predict`, and return the BLEU and what it took."""
    inputs = work / "test.en"
    inputs.write_bytes(read_bytes(corpus, TEST_SPLIT, "en"))
    output = work / "predict.out"
    decoding = measure([*T2TFLOW, "predict", model], output, stdin=inputs)
    translations = output.read_bytes().decode().split("\n")[:-1]
    references = read_lines(corpus, TEST_SPLIT, "de")
    return sacrebleu.corpus_bleu(translations, [references]).score, decoding


def bleu_of_checkpoint(corpus: Path, work: Path, checkpoint: CheckpointFiles) -> float:
    """Return a checkpoint's test BLEU, by exporting a copy of the run without the later ones."""
    copy = shutil.copytree(work / "model", work / f"at-{checkpoint.step}" / "model")
    for later in list_checkpoints(copy):
        if later.step > checkpoint.step:
            for file in copy.glob(f"{later.prefix.name}.*"):
                file.unlink()
    output = copy.parent / "export"
    measure([*T2TFLOW, "export", "--json", f"--output-dir={copy}"], output)
    exported = json.loads(output.read_text())
    if exported["global_step"] != checkpoint.step:
        raise RuntimeError(f"Another checkpoint was exported. See {output}.")
    return bleu_on_test_set(corpus, exported["export_dir"], copy.parent)[0]


def first_useful_checkpoint(corpus: Path, work: Path, began: float) -> dict[str, float] | None:
    """Return the step, score and time of the first checkpoint that reaches `USEFUL_BLEU`.

    The search is a bisection, which assumes that the score rises. The time counts from `began`.
    """
    checkpoints = [each for each in list_checkpoints(work / "model") if each.step]
    bleu = functools.cache(functools.partial(bleu_of_checkpoint, corpus, work))
    index = bisect.bisect_left(checkpoints, USEFUL_BLEU, key=bleu)
    if index == len(checkpoints):
        return None
    first = checkpoints[index]
    written = Path(str(first.index)).stat().st_mtime
    return {"step": first.step, "bleu": round(bleu(first), 2), "seconds": round(written - began)}


def run(arguments: Namespace) -> bool:
    """Train English to German on Multi30k's raw files, and score the export on the test set.

    Other options go to `t2tflow run`, and override the recipe's.
    """
    corpus = arguments.corpus
    work = prepare_work_dir(arguments.work)
    command = [*T2TFLOW, "run", "--json", *RECIPE, "--checkpoint-steps=100"]
    command += [*data_options(corpus, work / "data"), f"--output-dir={work}/model"]
    print(f"Training. The progress is in {work / 'run.log'}.", file=sys.stderr)
    began = time.time()
    training = measure([*command, *arguments.t2tflow_options], work / "run.json")
    result = json.loads((work / "run.json").read_text())
    bleu, decoding = bleu_on_test_set(corpus, result["export_dir"], work)
    peak = max(training.largest_gigabytes, decoding.largest_gigabytes)
    (vocabulary,) = Path(result["data_dir"]).glob("vocab.*")
    figures = {
        "test_bleu": round(bleu, 2),
        "first_useful_checkpoint": first_useful_checkpoint(corpus, work, began),
        "largest_process_gigabytes": round(peak, 2),
        "run_seconds": round(training.seconds),
        "predict_seconds": round(decoding.seconds),
        "vocabulary_sha256": hashlib.sha256(vocabulary.read_bytes()).hexdigest(),
        **{key: result[key] for key in ("steps_per_second", "stages", "replicas", "metrics")},
    }
    print(json.dumps(figures, indent=2))
    return bleu >= MIN_BLEU and 0 < peak < MAX_GIGABYTES


MULTI30K = Command(add_corpus_and_work_arguments, run, forwards_options=True)
