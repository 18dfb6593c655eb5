"""T2T's Transformer in plain PyTorch. It prints a line after each step, as a trainer does.

It runs in an environment of its own, with only torch and numpy.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional


class Translator(nn.Module):  # type: ignore[misc]
    """An encoder-decoder Transformer with one embedding for inputs, targets and the softmax."""

    def __init__(self, vocabulary: int, hparams: dict[str, Any]) -> None:
        super().__init__()
        self.width = width = hparams["hidden_size"]
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = nn.Dropout(hparams["layer_prepostprocess_dropout"])
        self.transformer = nn.Transformer(
            width,
            hparams["num_heads"],
            hparams["num_hidden_layers"],
            hparams["num_hidden_layers"],
            hparams["filter_size"],
            hparams["layer_prepostprocess_dropout"],
            batch_first=True,
            norm_first=True,
        )
        angles = torch.arange(512)[:, None] * 1e4 ** -torch.linspace(0, 1, width // 2)
        self.register_buffer("timing", torch.cat([angles.sin(), angles.cos()], 1))

    def _embedded(self, ids: Any) -> Any:
        """Return the scaled embeddings of `ids`, with the positional encoding added."""
        return self.dropout(
            self.embedding(ids) * math.sqrt(self.width) + self.timing[: ids.shape[1]]
        )

    def forward(self, inputs: Any, targets: Any) -> Any:
        """Return the logits at the target positions that are not padding."""
        padding, length = inputs == 0, targets.shape[1]
        states = self.transformer(
            self._embedded(inputs),
            self._embedded(functional.pad(targets, (1, 0))[:, :-1]),
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(length),
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
            tgt_is_causal=True,
        )
        return functional.linear(states[targets != 0], self.embedding.weight)


def train(batches: Path, hparams: dict[str, Any], log: Path) -> None:
    """Train on the stored batches, and write a line to `log` after each step."""
    *arrays, vocabulary = np.load(batches).values()
    ids = [torch.from_numpy(array).long() for array in arrays]
    model = Translator(int(vocabulary), hparams)
    betas = hparams["optimizer_adam_beta1"], hparams["optimizer_adam_beta2"]
    epsilon = hparams["optimizer_adam_epsilon"]
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, betas, epsilon, fused=True)
    with log.open("w", buffering=1) as lines:
        for step, (inputs, targets) in enumerate(zip(ids[::2], ids[1::2], strict=True), 1):
            loss = functional.cross_entropy(
                model(inputs, targets),
                targets[targets != 0],
                label_smoothing=hparams["label_smoothing"],
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"batch {step} of this replica: loss {loss.item():.6g}", file=lines)


if __name__ == "__main__":
    train(Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text()), Path(sys.argv[3]))
