"""Our graph of a real encoder, against that model as ONNX. Both come from the hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import pretrained

TEXTS = ["Short.", "", "Ein Bär läuft über die Straße, 東京で 🙂", "and so on, " * 100]


def test_each_token_s_vector_is_the_onnx_model_s_in_a_padded_batch_and_in_a_cut_text():
    onnx = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert pretrained.largest_difference(pretrained.MINILM, onnx, TEXTS) < 1e-4
