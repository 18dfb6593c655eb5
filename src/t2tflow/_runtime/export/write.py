"""Writes an export in all its formats, and the probe inputs that a second job verifies it with."""

import traceback
from dataclasses import replace

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.requests import Exported, WriteExport
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._inference.model import require_results
from t2tflow._records.exports import Interface, write_checksums
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.calibration import fit_temperatures_on_eval_data
from t2tflow._runtime.export.formats import FORMATS
from t2tflow._runtime.export.graph import ServingGraph, model_from_graph
from t2tflow._runtime.export.held_out import held_out_records, probe_pairs
from t2tflow._runtime.export.interface import is_pretrained, why_no_interface
from t2tflow._runtime.export.text_signature import add_text_signature
from t2tflow._runtime.export.verify import Probes
from t2tflow._runtime.features import MAX_SCORED_TOKENS
from t2tflow._runtime.unseen import unseen_examples_only
from t2tflow._storage import as_local_path

# These decode hparams apply outside the graph, so they do not affect serialized `tf.Example`s.
_TEXT_ONLY_DECODE_HPARAMS = {
    "batch_size",
    "max_input_size",
    "skip_eos_postprocess",
    "write_beam_scores",
}


def export(request: WriteExport, channel: Channel) -> Exported:
    """Export a checkpoint to `request.export_dir`, calibrating a classifier first if requested."""
    experiment = make_experiment(request)
    channel.heartbeat.activity = "exporting"
    graph = ServingGraph(experiment, as_local_path(request.checkpoint))
    temperatures = request.temperatures

    interface = graph.interface
    if interface:
        if request.recipe.calibrates and graph.has_probabilities:
            uncalibrated = model_from_graph(graph.run, experiment, interface, MAX_SCORED_TOKENS)
            if not temperatures:
                with unseen_examples_only(request, experiment, "eval"):
                    temperatures = fit_temperatures_on_eval_data(
                        uncalibrated, experiment, interface
                    )
            graph.calibrate(temperatures)
        probes = _make_probes(graph, interface)
    else:
        probes = Probes(records=held_out_records(experiment, 1))
        channel.note(_no_interface_warning(experiment, request), warning=True)

    if is_pretrained(experiment):
        channel.note("export: it has no serving_text, since no graph can run this tokenizer")
    elif interface and probes.lines and not interface.gives_vectors:
        try:
            add_text_signature(graph, interface, probes.lines, probes.expected)
        except Exception as error:
            # A model may work in ways that the signature cannot, and the export serves without it.
            traceback.print_exc()
            channel.note(f"The export lacks serving_text. {summarize_error(error)}", warning=True)

    for write_format in FORMATS:
        write_format(graph, request)
    write_checksums(as_local_path(request.export_dir))
    as_local_path(request.probes).write_text(probes.model_dump_json())
    return Exported(temperatures=temperatures)


def _no_interface_warning(experiment: Experiment, request: WriteExport) -> str:
    """Return the warning for an export that accepts only serialized `tf.Example`s."""
    ignored = sorted(
        _TEXT_ONLY_DECODE_HPARAMS & parse_hparams(request.recipe.decode_hparams).keys()
    )
    warning = (
        f"`t2tflow predict` cannot use this export, since {why_no_interface(experiment)}. "
        "It takes serialized tf.Examples"
    )
    if ignored:
        warning += f", on which {' and '.join(ignored)} can have no effect"
    return warning + "."


def _make_probes(graph: ServingGraph, interface: Interface) -> Probes:
    """Return a few evaluation inputs, with the checkpoint's raw predictions for them."""
    experiment = graph.experiment
    inputs = [model_input for model_input, _ in probe_pairs(experiment, interface)]
    raw_model = replace(model_from_graph(graph.run, experiment, interface), handler=None)
    results = require_results(raw_model.predict(inputs))
    is_sampling = experiment.hparams.get("sampling_method", "argmax") != "argmax"
    return Probes(
        lines=[text for text in inputs if isinstance(text, str)],
        pictures=[image for image in inputs if isinstance(image, bytes)],
        expected=None if is_sampling else [candidates[0].text for candidates in results],
        gives_vectors=interface.gives_vectors,
    )
