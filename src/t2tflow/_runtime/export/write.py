"""Writes an export in all its formats, and probes to verify it with."""

import traceback

from t2tflow._config.hparams import as_mapping
from t2tflow._config.requests import Exported, WriteExport
from t2tflow._diagnostics.explanations import summarize
from t2tflow._inference.model import accepted
from t2tflow._records.exports import Interface, write_checksums
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.experiment import make_experiment
from t2tflow._runtime.export.calibration import fitted_to_evaluation_data
from t2tflow._runtime.export.formats import FORMATS
from t2tflow._runtime.export.graph import ServingGraph, model_on
from t2tflow._runtime.export.held_out import held_out_records, probe_pairs
from t2tflow._runtime.export.interface import find_interface, is_pretrained, why_no_interface
from t2tflow._runtime.export.text_signature import add_text_signature
from t2tflow._runtime.export.verify import Probes
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._storage import on_disk

# The decode hparams that apply outside the graph.
_OF_LINES = {"batch_size", "max_input_size", "skip_eos_postprocess", "write_beam_scores"}


def export(request: WriteExport, channel: Channel) -> Exported:
    experiment = make_experiment(request)
    channel.heartbeat.activity = "exporting"
    model = ServingGraph(experiment, on_disk(request.checkpoint))
    temperatures = request.temperatures
    if interface := find_interface(experiment):
        if request.recipe.calibrates and model.gives_probabilities:
            as_trained = model_on(model.run, experiment, interface, SCORED_TOKENS)
            temperatures = temperatures or fitted_to_evaluation_data(
                as_trained, experiment, interface
            )
            model.set_temperature(temperatures.served)
        probes = _probes(model, interface)
    else:
        probes = Probes(records=held_out_records(experiment, 1))
        idle = sorted(_OF_LINES & as_mapping(request.recipe.decode_hparams).keys())
        channel.note(
            f"`t2tflow predict` cannot use this export, since {why_no_interface(experiment)}. "
            "It takes serialized tf.Examples"
            + (f", on which {' and '.join(idle)} can have no effect." if idle else "."),
            warning=True,
        )
    if is_pretrained(experiment):
        channel.note("export: it has no serving_text, since no graph can run this tokenizer")
    elif interface and probes.lines:
        try:
            add_text_signature(model, interface, probes.lines, probes.answers)
        except Exception as error:
            # Models are free to work in other ways, and the export serves without it.
            traceback.print_exc()
            channel.note(f"The export lacks serving_text. {summarize(error)}", warning=True)
    for write in FORMATS:
        write(model, request)
    write_checksums(on_disk(request.export_dir))
    on_disk(request.probes).write_text(probes.model_dump_json())
    return Exported(temperatures=temperatures)


def _probes(model: ServingGraph, interface: Interface) -> Probes:
    experiment = model.experiment
    questions = [question for question, _ in probe_pairs(experiment, interface)]
    answers = accepted(model_on(model.run, experiment, interface).answer(questions))
    samples = experiment.hparams.get("sampling_method", "argmax") != "argmax"
    return Probes(
        lines=[question for question in questions if isinstance(question, str)],
        pictures=[question for question in questions if isinstance(question, bytes)],
        answers=None if samples else [found[0].text for found in answers],
    )
