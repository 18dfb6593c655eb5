"""Our graph of a real encoder matches the same model in ONNX. Both come from the hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import pretrained

TEXTS = ["Short.", "", "Ein Bär läuft über die Straße, 東京で 🙂", "and so on, " * 100]


def test_token_embeddings_match_onnx_with_padding_and_truncation():
    onnx = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    assert pretrained.largest_difference(pretrained.MINILM, onnx, TEXTS) < 1e-4
