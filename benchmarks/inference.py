"""Measures the engines, the small install and the server, on the Multi30k recipe's model.

Each part prints its figures as JSON when it ends. The status is 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import ctranslate2
import psutil
import sacrebleu
from harness import T2TFLOW, go_offline, wait_for
from http_load import Load
from http_server import served

from t2tflow._config.cores import core_count
from t2tflow._records.exports import CTRANSLATE2
from t2tflow._records.serving_dir import Decision, ServingDir, model_of
from t2tflow.results import GateResult
from t2tflow.serving import Predictor

ROOT = Path(__file__).parents[1]
CLIENTS, ROUNDS = 16, 3
ODD_TEXTS = [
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
    answer = await client.infer(url, {"instances": [text]}, model_name="model")
    print(json.dumps([answer["predictions"], await client.is_model_ready(url, "model")]))

asyncio.run(ask(*sys.argv[1:]))
"""
# A figure, and whether it meets its target, if it has one.
Figures = dict[str, object | tuple[object, bool]]


def run(*command: object, stdin: str = "", cwd: Path | None = None) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=1800, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def predict(model: Path, lines: Sequence[str], *options: str) -> list[str]:
    given = "".join(f"{line}\n" for line in lines)
    return run(*T2TFLOW, "predict", model, *options, stdin=given).split("\n")[:-1]


def medians(*actions: Callable[[], object]) -> list[float]:
    """Seconds for each. They take turns, so that a busy minute slows all alike."""

    def timed(action: Callable[[], object]) -> float:
        began = time.monotonic()
        action()
        return time.monotonic() - began

    rounds = [list(map(timed, actions)) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


class Benchmark:
    def __init__(self, corpus: Path, trained: Path, work: Path, kserve: Path | None) -> None:
        self.trained, self.work, self.kserve = trained, work, kserve
        self.english, self.german = (
            gzip.decompress((corpus / f"test_2016_flickr.{language}.gz").read_bytes())
            .decode()
            .split("\n")[:-1]
            for language in ("en", "de")
        )

    def export(self, name: str, source: Path, *options: str) -> Path:
        """Of a copy, so that the run stays as it is."""
        if not (self.work / name).exists():
            shutil.copytree(source, self.work / name, ignore=shutil.ignore_patterns("export"))
        result = run(*T2TFLOW, "export", "--json", f"--output-dir={self.work / name}", *options)
        return Path(json.loads(result)["export_dir"])

    @cached_property
    def model(self) -> Path:
        return self.export("beam", self.trained)

    @cached_property
    def int8(self) -> Path:
        return self.export("int8", self.trained, "--quantize=int8")

    @cached_property
    def by_tensorflow(self) -> list[str]:
        return predict(self.model, [*self.english, *ODD_TEXTS], "--engine=tensorflow")

    def bleu(self, answers: list[str]) -> float:
        return sacrebleu.corpus_bleu(answers[: len(self.german)], [self.german]).score

    def answers(self) -> Figures:
        greedy = self.export("greedy", self.trained, "--decode-hparams=beam_size=1")
        both = (
            predict(greedy, self.english, f"--engine={e}") for e in ("ctranslate2", "tensorflow")
        )
        same = sum(map(str.__eq__, *both)) / len(self.english)
        slow = self.bleu(self.by_tensorflow)
        fast, small = (self.bleu(predict(model, self.english)) for model in (self.model, self.int8))

        old = ROOT / "tests" / "fixtures" / "tf1_run"
        data = shutil.copytree(old / "data", self.work / "tf1-data", dirs_exist_ok=True)
        options = (f"--data-dir={data}", f"--t2t-usr-dir={old.with_name('usr_dir')}")
        questions, answers = (
            (old / f"{n}.txt").read_text().splitlines() for n in ("questions", "answers")
        )
        given = predict(
            self.export("tf1", old / "model", *options), questions, "--engine=ctranslate2"
        )
        return {
            "same_greedy_answers": (same, same >= 0.99),
            "bleu_tensorflow": slow,
            "bleu_ctranslate2": (fast, fast >= slow - 0.3),
            "bleu_int8": (small, small >= fast - 0.5),
            "model_megabytes": [
                (m / CTRANSLATE2 / "model.bin").stat().st_size // 10**5 / 10
                for m in (self.model, self.int8)
            ],
            "original_stack_same_answers": (sum(map(str.__eq__, given, answers)), given == answers),
        }

    def speed(self) -> Figures:
        model, int8, texts = self.model, self.int8, self.english
        fast, slow, small, first, slow_first = medians(
            lambda: predict(model, texts),
            lambda: predict(model, texts, "--engine=tensorflow"),
            lambda: predict(int8, texts),
            lambda: predict(model, texts[:1]),
            lambda: predict(model, texts[:1], "--engine=tensorflow"),
        )
        predictor = Predictor(model)
        bare = ctranslate2.Translator(
            str(model / CTRANSLATE2), inter_threads=core_count(), intra_threads=1
        )
        tokens = [list(map(str, predictor._model.codec.encode(text))) for text in texts]
        ours, theirs = medians(
            lambda: predictor.predict(texts),
            lambda: bare.translate_batch(tokens, beam_size=4, max_batch_size=32),
        )
        return {
            "predict_seconds": fast,
            "predict_tensorflow_seconds": slow,
            "predict_int8_seconds": small,
            "times_as_fast": (slow / fast, slow / fast >= 5),
            "first_answer_seconds": first,
            "first_answer_tensorflow_seconds": slow_first,
            "first_answer_share": (first / slow_first, first / slow_first < 0.2),
            "predictor_seconds": ours,
            "bare_ctranslate2_seconds": theirs,
            "predictor_to_bare": (ours / theirs, ours / theirs <= 1.25),
        }

    def install(self) -> Figures:
        run("make", "install-serving", f"PYTHON={sys.executable}", cwd=ROOT)
        home = ROOT / ".venv-serving"
        megabytes = int(run("du", "-s", "--block-size=1", home).split()[0]) / 1e6
        held = [
            n for n in ("tensorflow", "tensor2tensor", "prefect") if any(home.glob(f"lib/*/*/{n}*"))
        ]
        with served(self.model, program=[str(home / "bin" / "t2tflow")]) as server:
            given = server.predict(self.english).json()["predictions"]
        same = sum(map(str.__eq__, given, predict(self.model, self.english)))
        return {
            "megabytes": (megabytes, megabytes < 400),
            "of_the_three": (held, not held),
            "served_answers_as_predict": (same, same == len(self.english)),
        }

    def server(self) -> Figures:
        predictor, count = Predictor(self.model), len(self.english)
        with served(self.model) as server:
            process, loads, memory = psutil.Process(server.command.process.pid), [], []
            batch_seconds: list[float] = []
            for requests in (2000, 18_000):
                batch_seconds += medians(lambda: predictor.predict(self.english))
                loads.append(Load(server.url, self.english, CLIENTS).run(requests.__gt__))
                memory.append(process.memory_info().rss / 1e6)
            batch_seconds += medians(lambda: predictor.predict(self.english))
            batch = server.metric("t2tflow_batch_size_sum") / server.metric(
                "t2tflow_batch_size_count"
            )
            alone = Load(server.url, self.english, 1).run(count.__gt__)
        rate, direct = (
            len(loads[1].latencies) / loads[1].seconds,
            count / statistics.median(batch_seconds),
        )
        percentiles = statistics.quantiles(loads[1].latencies, n=100)
        failures = sum(load.failures for load in loads)
        return {
            "requests_per_second": rate,
            "predictor_per_second": direct,
            "share_of_predictor": (rate / direct, rate / direct >= 0.6),
            "mean_batch": batch,
            "median_ms": 1000 * percentiles[49],
            "percentile_99_ms": 1000 * percentiles[98],
            "one_client_median_ms": 1000 * statistics.median(alone.latencies),
            "failed": (failures, not failures),
            "megabytes_after_2000": memory[0],
            "megabytes_after_20000": (memory[1], abs(memory[1] / memory[0] - 1) <= 0.1),
        }

    def promotions(self) -> Figures:
        serving = ServingDir(self.work / "serving")
        waits: list[float] = []
        shutil.rmtree(self.work / "serving", ignore_errors=True)

        def promote(export: Path) -> None:
            verdict = GateResult(reason="The benchmark skips the scoring.")
            decision = Decision(
                kind="promoted",
                model=model_of(export),
                source=str(export),
                served_model=None,
                gate=verdict,
            )
            serving.add_version(export, decision)

        def switch() -> None:
            for turn in range(20):
                if turn % 2:
                    run(*T2TFLOW, "rollback", serving.path)
                else:
                    promote(int8)
                began = time.monotonic()
                wait_for(lambda: server.version() == serving.versions()[-1], 60)
                waits.append(time.monotonic() - began)

        int8 = self.int8
        promote(self.model)
        with served(serving.path) as server, ThreadPoolExecutor(1) as pool:
            switching = pool.submit(switch)
            load = Load(server.url, self.english, CLIENTS).run(lambda _: not switching.done())
            switching.result()
            memory = psutil.Process(server.command.process.pid).memory_info().rss / 1e6
        return {
            "changes_of_version": len(waits),
            "longest_seconds_to_take_effect": max(waits),
            "requests": len(load.latencies),
            "failed": (load.failures, not load.failures),
            "megabytes_after": memory,
        }

    def clients(self) -> Figures:
        if self.kserve is None:
            # It pins other versions of FastAPI and protobuf than the lock does.
            self.kserve = self.work / "kserve" / "bin" / "python"
            run(sys.executable, "-m", "venv", self.work / "kserve")
            run(self.kserve, "-m", "pip", "install", "kserve")
        (self.work / "schemathesis.toml").write_text('[parameters]\n"path.name" = "model"\n')
        with served(self.model) as server:
            answer = json.loads(run(self.kserve, "-c", KSERVE_CLIENT, server.url, self.english[0]))
            expected = [server.predict(self.english[:1]).json()["predictions"], True]
            command = (
                sys.executable,
                "-m",
                "schemathesis.cli",
                "run",
                f"{server.url}/openapi.json",
            )
            # It fails, and with it this, if it finds a 500.
            report = run(
                *command, "--checks=not_a_server_error", "--seed=1", "-n", "200", cwd=self.work
            )
        cases = next(line.strip() for line in report.splitlines() if " generated" in line)
        return {"kserve": (answer, answer == expected), "schemathesis": cases}

    def signature(self) -> Figures:
        texts = [*self.english, *ODD_TEXTS]
        client = (sys.executable, "-I", Path(__file__).with_name("serving_text_client.py"))
        (given,) = json.loads(run(*client, self.model, stdin=json.dumps([texts])))
        same, count = list(map(str.__eq__, given, self.by_tensorflow)), len(self.english)
        return {
            "same_on_test_set": (sum(same[:count]), all(same[:count])),
            "same_on_odd_texts": (sum(same[count:]), all(same[count:])),
        }


PARTS = ("answers", "speed", "install", "server", "promotions", "clients", "signature")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds test_2016_flickr.{en,de}.gz")
    parser.add_argument("trained", type=Path, help="the output directory that multi30k.py left")
    parser.add_argument("work", type=Path, help="a directory for this benchmark alone")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--kserve", type=Path, help="a Python that has KServe; else pip gets it")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    go_offline(work / "prefect")
    benchmark, missed = Benchmark(arguments.corpus, arguments.trained, work, arguments.kserve), []
    for part in arguments.only:
        shown: dict[str, object] = {}
        for name, figure in getattr(benchmark, part)().items():
            value, is_met = figure if isinstance(figure, tuple) else (figure, True)
            shown[name] = round(value, 3) if isinstance(value, float) else value
            missed += [] if is_met else [f"{part}: {name}"]
        print(json.dumps({part: shown, "load_average": os.getloadavg()[0]}, indent=2), flush=True)
    print(json.dumps({"missed": missed}))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
