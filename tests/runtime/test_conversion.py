"""CTranslate2 computes what T2T computes, for each kind of `transformer` that it can express."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import problem, text_encoder
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.models import transformer
from tensor2tensor.utils import decoding

from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.engines.ctranslate2_engine import CTranslate2Engine, positions_needed
from t2tflow._records.exports import Manifest
from t2tflow._runtime import registries
from t2tflow._runtime.checkpoint_files import write_values
from t2tflow._runtime.export.ctranslate2_spec import Converter
from t2tflow._runtime.export.ctranslate2_support import why_not_convertible
from t2tflow._runtime.export.formats import ctranslate2, scoring_graph
from t2tflow._runtime.export.interface import find_interface

SMALL = "hidden_size=8,filter_size=12,num_heads=2,num_hidden_layers=1,symbol_modality_num_shards=3"
INPUTS = [[5, 9, 3, 1], [4, 1], [7, 7, 2, 8, 6, 3, 1]]
TARGETS = [[3, 4, 1], [10, 0, 2, 6, 1], [1]]


class Numbers(problem.Problem):
    name = "numbers"

    def __init__(self, sizes):
        super().__init__()
        self._sizes = sizes

    def feature_encoders(self, _data_dir):
        return dict.fromkeys(self._sizes, text_encoder.TextEncoder())

    def hparams(self, defaults, _model_hparams):
        defaults.modality = dict.fromkeys(self._sizes, ModalityType.SYMBOL)
        defaults.vocab_size, defaults.target_space_id = dict(self._sizes), 7


def experiment_with(changes, sizes=None, decode="extra_length=4"):
    hparams = transformer.transformer_base().parse(SMALL).parse(changes)
    hparams.problem = Numbers(sizes or {"inputs": 11, "targets": 11})
    hparams.problem_hparams = hparams.problem.get_hparams(hparams)
    return SimpleNamespace(
        model="transformer",
        hparams=hparams,
        problem=hparams.problem,
        decode_hparams=decoding.decode_hparams(decode),
    )


def both_models(experiment, directory, spoil=lambda values: values):
    """Build the T2T and CTranslate2 models with random weights, including the layer norms."""
    interface = find_interface(experiment)
    assert why_not_convertible(experiment, "transformer", interface) is None
    stored, rng = (
        scoring_graph._build_meta_graph(experiment, transformer.Transformer),
        np.random.default_rng(1),
    )
    (directory / "graph").write_bytes(stored.SerializeToString())
    values = {
        node.name: rng.normal(0, 0.5, tf.TensorShape(node.attr["shape"].shape).as_list()).astype(
            tf.as_dtype(node.attr["dtype"].type).as_numpy_dtype
        )
        for node in stored.graph_def.node
        if node.op == "VarHandleOp"
    }
    write_values(directory / "weights", values)
    original = scoring_graph.load_scoring_model(
        experiment, interface, directory / "graph", directory / "weights"
    )
    manifest = Manifest.model_construct(
        interface=interface,
        hparams=registries.hparams_to_json(experiment.hparams),
        decode_hparams=experiment.decode_hparams.values(),
    )
    converter = Converter(experiment.hparams, spoil(values), positions_needed(manifest))
    converter.save(directory / "fast", None)
    return original, CTranslate2Engine(directory / "fast", manifest, ThreadOptions(1))


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        (
            "layer_preprocess_sequence=none,layer_postprocess_sequence=dan,pos=emb,max_length=5,"
            "num_decoder_layers=2,vocab_divisor=4,multiply_embedding_mode=none,"
            "max_input_seq_length=5,norm_epsilon=0.1",
            {"inputs": 10, "targets": 13},
        ),
        (
            "self_attention_type=dot_product_relative,max_relative_position=2,pos=none,"
            "shared_embedding_and_softmax_weights=False,shared_embedding=True",
            {"inputs": 11, "targets": 11},
        ),
        ("shared_embedding_and_softmax_weights=False", {"targets": 11}),
    ],
    ids=["norm last and learnt positions", "relative attention", "language model"],
)
def test_log_probabilities_and_predictions_match_t2t(tmp_path, changes, sizes):
    original, fast = both_models(experiment_with(changes, sizes), tmp_path)
    expected = original.engine.log_probabilities(INPUTS, TARGETS)
    assert fast.log_probabilities(INPUTS, TARGETS) == pytest.approx(expected, abs=1e-3)
    if "max_input_seq_length" not in changes:
        for (ours,), (theirs,) in zip(
            fast.search(INPUTS, 1, 1), original.engine.search(INPUTS, 1, 1), strict=True
        ):
            assert ours == theirs._replace(score=pytest.approx(theirs.score, abs=1e-3))
    assert all(-1e3 < h.score < 0 for h in fast.search(INPUTS, 40, 40)[0])
    # These models rarely emit EOS, so using a longer batch neighbour's limit would show.
    for together, given in zip(fast.search(INPUTS, 3, 3), INPUTS, strict=True):
        assert [h.ids for h in together] == [h.ids for h in fast.search([given], 3, 3)[0]]


def test_incorrect_conversion_is_detected_and_sampling_gives_varied_outputs(tmp_path, monkeypatch):
    name = "transformer/body/decoder/layer_0/ffn/conv2/kernel"
    experiment = experiment_with("sampling_method=random,sampling_temp=5.0", {"targets": 11})
    original, fast = both_models(experiment, tmp_path, lambda v: v | {name: v[name] * 1.5})
    assert len({tuple(found[0].ids) for found in fast.search([[5]] * 30, 1, 1)}) > 5
    monkeypatch.setattr(ctranslate2, "probe_pairs", lambda *_: [("3 4", "5 6 7")])
    with pytest.raises(Exception, match="differ from the checkpoint's"):
        ctranslate2._check_log_probabilities(
            type(original)(original.codec, fast, 1), original, experiment
        )


@pytest.mark.parametrize(
    ("model", "changes", "decode", "reason"),
    [
        ("transformer", "proximity_bias=True", "", "cannot express proximity_bias=True"),
        ("transformer", "ffn_layer=sru,norm_type=l2", "", "ffn_layer=sru with norm_type=l2"),
        ("transformer", "layer_postprocess_sequence=dan", "", "layer_postprocess_sequence=dan"),
        ("transformer", "attention_key_channels=4", "", "attention_key_channels=4"),
        ("transformer", "", "force_decode_length=True", "force_decode_length=True"),
        ("universal_transformer", "", "", "is a subclass of T2T's transformer"),
        ("lstm_seq2seq", "", "", "only transformer has the faster"),
    ],
)
def test_unconvertible_model_is_reported_with_the_reason(model, changes, decode, reason):
    experiment = experiment_with(changes, decode=decode)
    assert reason in why_not_convertible(experiment, model, find_interface(experiment))
