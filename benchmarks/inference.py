"""Accuracy, speed and size of the engines, the small install and the server."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import ctranslate2
import sacrebleu

from benchmarks.cli import Command, add_corpus_argument, add_work_argument
from benchmarks.harness import (
    FIXTURES,
    ROOT,
    STANDALONE,
    predict,
    prepare_work_dir,
    run_json,
    run_t2tflow,
    wait_for,
)
from benchmarks.http_server import LoadResult, send_load, served
from benchmarks.multi30k import TEST_SPLIT, read_lines
from t2tflow._config.cores import core_count
from t2tflow._records.exports import CTRANSLATE2
from t2tflow._records.serving_dir import Decision, ServingDir, model_id
from t2tflow.results import GateResult
from t2tflow.serving import Predictor

CLIENTS = 16
REPETITIONS = 3
VERSION_CHANGES = 20
UNUSUAL_TEXTS = [
    "A dog_runs __ over a_ _fence.",
    "C:\\dogs\\u\\95; runs \\ and \\\\ jumps\\",
    "A dog 🐕 runs 👨‍👩‍👧 to 🇩🇪.",
    "一只狗在跑。 犬が走る 개가 달린다",
    "كلب يركض, собака бежит, कुत्ता दौड़ता है, ᚠᚢᚦ",
    "  Two  spaces,\ta tab and a no-break\u00a0space. ",
    "",
]
KSERVE_CLIENT = """
import asyncio, json, sys
from kserve import InferenceRESTClient, RESTConfig

async def ask(url, text):
    client = InferenceRESTClient(RESTConfig(protocol="v1"))
    response = await client.infer(url, {"instances": [text]}, model_name="model")
    print(json.dumps([response["predictions"], await client.is_model_ready(url, "model")]))

asyncio.run(ask(*sys.argv[1:]))
"""


class Checked(NamedTuple):
    """A figure that has a target, and whether it meets it."""

    value: object
    is_met: bool


# A figure with a target is a `Checked`. Any other value is only reported.
Figures = dict[str, object]


def run_program(*command: object, stdin: str = "", cwd: Path | None = None) -> str:
    """Return a program's standard output, or raise an error with all that it printed."""
    argv = list(map(str, command))
    done = subprocess.run(
        argv, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=1800, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{argv} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def count_equal(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the number of positions at which two lists of predictions agree."""
    return sum(one == other for one, other in zip(first, second, strict=False))


def median_seconds(*actions: Callable[[], object]) -> list[float]:
    """Return each action's median time. They alternate, so that a busy minute slows all alike."""

    def timed(action: Callable[[], object]) -> float:
        began = time.monotonic()
        action()
        return time.monotonic() - began

    rounds = [list(map(timed, actions)) for _ in range(REPETITIONS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def promote(serving: ServingDir, export: Path) -> None:
    """Make an export the served version, without scoring it."""
    decision = Decision(
        kind="promoted",
        model=model_id(export),
        source=str(export),
        served_model=None,
        gate=GateResult(reason="The benchmark skips the scoring."),
    )
    serving.add_version(export, decision)


class InferenceBenchmark:
    """The parts of the benchmark, which share their exports of one trained run."""

    def __init__(self, corpus: Path, trained: Path, work: Path, kserve: Path | None) -> None:
        self.trained = trained
        self.work = work
        self.kserve = kserve
        self.english = read_lines(corpus, TEST_SPLIT, "en")
        self.german = read_lines(corpus, TEST_SPLIT, "de")

    def export(self, name: str, source: Path, *options: str) -> Path:
        """Export a copy of a run, so that the run itself stays as it is."""
        if not (self.work / name).exists():
            shutil.copytree(source, self.work / name, ignore=shutil.ignore_patterns("export"))
        return Path(run_json("export", f"--output-dir={self.work / name}", *options)["export_dir"])

    @cached_property
    def model(self) -> Path:
        return self.export("beam", self.trained)

    @cached_property
    def int8_model(self) -> Path:
        return self.export("int8", self.trained, "--quantize=int8")

    @cached_property
    def tensorflow_predictions(self) -> list[str]:
        """The TensorFlow engine's translations of the test set."""
        return predict(self.model, self.english, "--engine=tensorflow")

    def bleu(self, translations: list[str]) -> float:
        return sacrebleu.corpus_bleu(translations, [self.german]).score

    def predictions(self) -> Figures:
        """Compare the predictions of the engines with each other and with the original stack's."""
        greedy = self.export("greedy", self.trained, "--decode-hparams=beam_size=1")
        equal = count_equal(
            predict(greedy, self.english, "--engine=ctranslate2"),
            predict(greedy, self.english, "--engine=tensorflow"),
        )
        equal_share = equal / len(self.english)
        tensorflow_bleu = self.bleu(self.tensorflow_predictions)
        float_bleu = self.bleu(predict(self.model, self.english))
        int8_bleu = self.bleu(predict(self.int8_model, self.english))

        tf1_run = FIXTURES / "tf1_run"
        data = shutil.copytree(tf1_run / "data", self.work / "tf1-data", dirs_exist_ok=True)
        options = (f"--data-dir={data}", f"--t2t-usr-dir={FIXTURES / 'usr_dir'}")
        inputs = (tf1_run / "questions.txt").read_text().splitlines()
        expected = (tf1_run / "answers.txt").read_text().splitlines()
        tf1_export = self.export("tf1", tf1_run / "model", *options)
        actual = predict(tf1_export, inputs, "--engine=ctranslate2")
        return {
            "same_greedy_predictions": Checked(equal_share, equal_share >= 0.99),
            "bleu_tensorflow": tensorflow_bleu,
            "bleu_ctranslate2": Checked(float_bleu, float_bleu >= tensorflow_bleu - 0.3),
            "bleu_int8": Checked(int8_bleu, int8_bleu >= float_bleu - 0.5),
            "model_megabytes": [
                (model / CTRANSLATE2 / "model.bin").stat().st_size // 10**5 / 10
                for model in (self.model, self.int8_model)
            ],
            "same_as_original_stack": Checked(count_equal(actual, expected), actual == expected),
        }

    def speed(self) -> Figures:
        """Time `t2tflow predict` on each engine, and `Predictor` against bare CTranslate2."""
        # The exports are made here, so that making them is not timed.
        model = self.model
        int8_model = self.int8_model
        texts = self.english
        default, tensorflow, int8, first, tensorflow_first = median_seconds(
            lambda: predict(model, texts),
            lambda: predict(model, texts, "--engine=tensorflow"),
            lambda: predict(int8_model, texts),
            lambda: predict(model, texts[:1]),
            lambda: predict(model, texts[:1], "--engine=tensorflow"),
        )
        predictor = Predictor(model)
        translator = ctranslate2.Translator(
            str(model / CTRANSLATE2), inter_threads=core_count(), intra_threads=1
        )
        tokens = [list(map(str, predictor._model.codec.encode(text))) for text in texts]
        wrapped, bare = median_seconds(
            lambda: predictor.predict(texts),
            lambda: translator.translate_batch(tokens, beam_size=4, max_batch_size=32),
        )
        first_share = first / tensorflow_first
        return {
            "predict_seconds": default,
            "predict_tensorflow_seconds": tensorflow,
            "predict_int8_seconds": int8,
            "times_as_fast": Checked(tensorflow / default, tensorflow / default >= 5),
            "first_prediction_seconds": first,
            "first_prediction_tensorflow_seconds": tensorflow_first,
            "first_prediction_share": Checked(first_share, first_share < 0.2),
            "predictor_seconds": wrapped,
            "bare_ctranslate2_seconds": bare,
            "predictor_to_bare": Checked(wrapped / bare, wrapped / bare <= 1.25),
        }

    def install(self) -> Figures:
        """Make the small install, measure its size, and serve the test set from it."""
        run_program("make", "install-serving", f"PYTHON={sys.executable}", cwd=ROOT)
        venv = ROOT / ".venv-serving"
        megabytes = int(run_program("du", "-s", "--block-size=1", venv).split()[0]) / 1e6
        large_packages = [
            name
            for name in ("tensorflow", "tensor2tensor", "prefect")
            if any(venv.glob(f"lib/*/*/{name}*"))
        ]
        with served(self.model, program=[str(venv / "bin" / "t2tflow")]) as server:
            predictions = server.predict(self.english).json()["predictions"]
        equal = count_equal(predictions, predict(self.model, self.english))
        return {
            "megabytes": Checked(megabytes, megabytes < 400),
            "large_packages": Checked(large_packages, not large_packages),
            "served_same_as_predict": Checked(equal, equal == len(self.english)),
        }

    def server(self) -> Figures:
        """Measure the server's throughput, latency and memory under concurrent clients."""
        predictor = Predictor(self.model)
        count = len(self.english)
        batch_seconds: list[float] = []
        with served(self.model) as server:

            def load(clients: int, requests: int) -> LoadResult:
                return send_load(server.url, self.english, clients, lambda begun: begun < requests)

            loads = []
            memory = []
            for requests in (2000, 18_000):
                batch_seconds += median_seconds(lambda: predictor.predict(self.english))
                loads.append(load(CLIENTS, requests))
                memory.append(server.megabytes())
            batch_seconds += median_seconds(lambda: predictor.predict(self.english))
            batched_inputs = server.metric("t2tflow_batch_size_sum")
            mean_batch = batched_inputs / server.metric("t2tflow_batch_size_count")
            one_client = load(1, count)
        server_rate = len(loads[1].latencies) / loads[1].seconds
        predictor_rate = count / statistics.median(batch_seconds)
        share = server_rate / predictor_rate
        percentiles = statistics.quantiles(loads[1].latencies, n=100)
        failures = sum(result.failures for result in loads)
        return {
            "requests_per_second": server_rate,
            "predictor_per_second": predictor_rate,
            "share_of_predictor": Checked(share, share >= 0.6),
            "mean_batch": mean_batch,
            "median_ms": 1000 * percentiles[49],
            "percentile_99_ms": 1000 * percentiles[98],
            "one_client_median_ms": 1000 * statistics.median(one_client.latencies),
            "failed": Checked(failures, failures == 0),
            "megabytes_after_2000": memory[0],
            "megabytes_after_20000": Checked(memory[1], abs(memory[1] / memory[0] - 1) <= 0.1),
        }

    def promotions(self) -> Figures:
        """Promote and roll back models while the server is under load."""
        serving = ServingDir(self.work / "serving")
        shutil.rmtree(self.work / "serving", ignore_errors=True)
        int8_model = self.int8_model
        delays: list[float] = []

        def change_versions() -> None:
            for number in range(VERSION_CHANGES):
                if number % 2:
                    run_t2tflow("rollback", serving.path)
                else:
                    promote(serving, int8_model)
                began = time.monotonic()
                wait_for(lambda: server.version() == serving.versions()[-1], 60)
                delays.append(time.monotonic() - began)

        promote(serving, self.model)
        with served(serving.path) as server, ThreadPoolExecutor(1) as pool:
            changing = pool.submit(change_versions)
            load = send_load(server.url, self.english, CLIENTS, lambda _: not changing.done())
            changing.result()
            megabytes = server.megabytes()
        return {
            "changes_of_version": len(delays),
            "longest_seconds_to_take_effect": max(delays),
            "requests": len(load.latencies),
            "failed": Checked(load.failures, load.failures == 0),
            "megabytes_after": megabytes,
        }

    def clients(self) -> Figures:
        """Call the server with KServe's client, and with schemathesis."""
        if self.kserve is None:
            # KServe pins other versions of FastAPI and protobuf than the lock does.
            self.kserve = self.work / "kserve" / "bin" / "python"
            run_program(sys.executable, "-m", "venv", self.work / "kserve")
            run_program(self.kserve, "-m", "pip", "install", "kserve")
        (self.work / "schemathesis.toml").write_text('[parameters]\n"path.name" = "model"\n')
        with served(self.model) as server:
            text = self.english[0]
            actual = json.loads(run_program(self.kserve, "-c", KSERVE_CLIENT, server.url, text))
            expected = [server.predict([text]).json()["predictions"], True]
            command = [sys.executable, "-m", "schemathesis.cli", "run"]
            command += [f"{server.url}/openapi.json", "--checks=not_a_server_error"]
            # If schemathesis gets a 500, it fails, and so does the benchmark.
            report = run_program(*command, "--seed=1", "-n", "200", cwd=self.work)
        cases = next(line.strip() for line in report.splitlines() if " generated" in line)
        return {"kserve": Checked(actual, actual == expected), "schemathesis": cases}

    def signature(self) -> Figures:
        """Compare the `serving_text` signature, on TensorFlow alone, with the TensorFlow engine."""
        texts = [*self.english, *UNUSUAL_TEXTS]
        client = (sys.executable, "-I", STANDALONE / "serving_text_client.py")
        (predictions,) = json.loads(run_program(*client, self.model, stdin=json.dumps([texts])))
        # The signature gives the model each text as it is.
        expected = predict(self.model, texts, "--engine=tensorflow", "--raw")
        same = list(map(str.__eq__, predictions, expected))
        count = len(self.english)
        return {
            "same_on_test_set": Checked(sum(same[:count]), all(same[:count])),
            "same_on_unusual_texts": Checked(sum(same[count:]), all(same[count:])),
        }


PARTS = {
    "answers": InferenceBenchmark.predictions,
    "speed": InferenceBenchmark.speed,
    "install": InferenceBenchmark.install,
    "server": InferenceBenchmark.server,
    "promotions": InferenceBenchmark.promotions,
    "clients": InferenceBenchmark.clients,
    "signature": InferenceBenchmark.signature,
}


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_argument(parser)
    parser.add_argument("trained", type=Path, help="a run that the quality benchmark made")
    add_work_argument(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--kserve", type=Path, help="a Python that has KServe; else pip gets it")


def run(arguments: Namespace) -> bool:
    """Measure the engines, the small install and the server, on a translator of Multi30k.

    Each part prints its figures as JSON when it ends.
    """
    work = prepare_work_dir(arguments.work)
    benchmark = InferenceBenchmark(arguments.corpus, arguments.trained, work, arguments.kserve)
    missed = []
    for part in arguments.only:
        shown: Figures = {}
        for name, figure in PARTS[part](benchmark).items():
            value, is_met = figure if isinstance(figure, Checked) else (figure, True)
            shown[name] = round(value, 3) if isinstance(value, float) else value
            if not is_met:
                missed.append(f"{part}: {name}")
        print(json.dumps({part: shown, "load_average": os.getloadavg()[0]}, indent=2), flush=True)
    print(json.dumps({"missed": missed}))
    return not missed


INFERENCE = Command(add_arguments, run)
