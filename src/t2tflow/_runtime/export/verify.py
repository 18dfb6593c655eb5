"""Checks in a fresh process that a new export loads, and answers as its checkpoint does."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from t2tflow._config.cores import core_count
from t2tflow._config.requests import Nothing, Verify
from t2tflow._inference.engines.base import InputRejectedError, Threads
from t2tflow._inference.engines.saved_graphs import SavedGraphs
from t2tflow._inference.loading import EngineName, LoadOptions, load_model
from t2tflow._inference.model import accepted
from t2tflow._records.exports import CTRANSLATE2
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._storage import on_disk
from t2tflow.errors import InputError, RunFailedError


class Probes(BaseModel):
    """Inputs for a new export: questions with the checkpoint's answers, or else raw examples."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    lines: list[str] = []
    pictures: list[bytes] = []
    answers: list[str] | None = None
    """None for a model that samples its answers."""
    records: list[bytes] = []


def verify(request: Verify, channel: Channel) -> Nothing:
    channel.heartbeat.activity = "verifying the export"
    probes, export = Probes.model_validate_json(request.probes.read_bytes()), request.export_dir
    try:
        if probes.records:
            graph = SavedGraphs(on_disk(export), 0, trust_code=True).load_serving()
            answers = graph(("outputs",), {"input": probes.records})["outputs"]
        else:
            answers = _answers(on_disk(export), "tensorflow", probes)
        if (export / CTRANSLATE2).exists():
            # Its probabilities have been compared with the checkpoint's. A near tie may go
            # either way, so its answers are not.
            _answers(on_disk(export), "ctranslate2", probes)
    except (InputError, InputRejectedError) as error:
        raise RunFailedError(error.args[0], "It was not published.") from error
    asked = len(probes.lines or probes.pictures or probes.records)
    if len(answers) != asked or (probes.answers and answers != probes.answers):
        raise RunFailedError(
            f"The export answers {answers!r} where its checkpoint answers {probes.answers!r}.",
            "It was not published.",
        )
    return Nothing()


def _answers(export: Path, engine: EngineName, probes: Probes) -> list[str]:
    threads = Threads(core_count(), speedups.is_on())
    model = load_model(export, LoadOptions(engine, threads=threads, trust_code=True))
    return [found[0].text for found in accepted(model.answer(probes.lines or probes.pictures))]
