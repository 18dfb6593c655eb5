"""Tiny BERT encoders with random weights in Hugging Face's format, and a hub on loopback."""

import hashlib
import json
import re
import string
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import numpy as np
from huggingface_hub import constants
from safetensors.numpy import save_file

WIDTH, INNER, LAYERS, POSITIONS = 16, 24, 2, 24
TOPICS = {
    "fruit": ["apple", "pear", "plum", "lime"],
    "tool": ["saw", "drill", "file", "awl"],
    "bird": ["owl", "tit", "wren", "crow"],
}
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
TOKENS = [
    *SPECIAL,
    *(word for words in TOPICS.values() for word in words),
    *(start + sign for start in ("", "##") for sign in string.ascii_lowercase + string.digits),
]
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(TOKENS),
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "max_position_embeddings": POSITIONS,
    "hidden_act": "gelu",
}
_AS_IT_IS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
TOKENIZER = {
    "version": "1.0",
    # Published tokenizers often have such settings left in the file.
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "padding": None,
    "added_tokens": [
        {"id": number, "content": token, "special": True, **_AS_IT_IS}
        for number, token in enumerate(SPECIAL)
    ],
    "normalizer": {"type": "Lowercase"},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: number for number, token in enumerate(TOKENS)},
    },
}


def tensors(seed=0):
    """Return random encoder weights in which words of one topic have similar embeddings."""
    draw = np.random.default_rng(seed)
    tables = {"word": len(TOKENS), "position": POSITIONS, "token_type": 2}
    found = {
        f"embeddings.{name}_embeddings.weight": draw.normal(0, 0.2, [rows, WIDTH])
        for name, rows in tables.items()
    }
    for words in TOPICS.values():
        rows = list(map(TOKENS.index, words))
        found["embeddings.word_embeddings.weight"][rows] += draw.normal(0, 1, WIDTH)
    sizes = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
    sizes |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    sizes |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
    sizes |= {"output.LayerNorm": (WIDTH,)}
    parts = {f"encoder.layer.{n}.{k}": size for n in range(LAYERS) for k, size in sizes.items()}
    for name, size in (parts | {"embeddings.LayerNorm": (WIDTH,)}).items():
        found[f"{name}.weight"] = draw.normal(name.endswith("Norm"), 0.1, size)
        found[f"{name}.bias"] = draw.normal(0, 0.1, size[0])
    return {name: value.astype(np.float32) for name, value in found.items()}


def published(folder, weights=None, tokenizer=TOKENIZER, **config):
    """Write an encoder's config, tokenizer and weights to `folder`, and return `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    save_file(weights or tensors(), folder / "model.safetensors")
    return folder


class Hub(ThreadingHTTPServer):
    """A stand-in for the Hugging Face Hub, which records the requests that it receives."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.requests, self.is_down = {}, [], False
        self.is_mirror = False
        """Whether a missing file gets a bare 404, without the hub's own headers."""

    def push(self, name, folder):
        """Publish `folder` as the main branch of the model `name`, and return the commit hash."""
        files = {file.name: file.read_bytes() for file in sorted(folder.iterdir())}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.models.setdefault(name, {}).update(dict.fromkeys(("main", commit), (commit, files)))
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.is_down:
            return self._reply(403)
        listing = re.fullmatch(r"/api/models/(\w+/\w+)/revision/(\w+)()\??", self.path)
        if not (found := listing or re.fullmatch(r"/(\w+/\w+)/resolve/(\w+)/(.+)", self.path)):
            return self._reply(404)
        name, revision, file = found.groups()
        if name not in self.server.models:
            return self._reply(401, {"X-Error-Code": "RepoNotFound"})
        if revision not in self.server.models[name]:
            return self._reply(404, {"X-Error-Code": "RevisionNotFound"})
        commit, files = self.server.models[name][revision]
        if listing:
            info = {"id": name, "sha": commit, "siblings": [{"rfilename": each} for each in files]}
            return self._reply(200, content=json.dumps(info).encode())
        if file not in files and self.server.is_mirror:
            return self._reply(404)
        if file not in files:
            return self._reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        tag = hashlib.sha1(files[file]).hexdigest()
        return self._reply(200, {"ETag": f'"{tag}"', "X-Repo-Commit": commit}, files[file])

    do_HEAD = do_GET  # noqa: N815

    def _reply(self, status, headers=(), content=b""):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_words):
        pass


@contextmanager
def running_hub(cache):
    """Yield a hub that only this process uses, so that a job cannot download its models."""
    with Hub() as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        with patch.multiple(
            constants,
            ENDPOINT=address,
            HUGGINGFACE_CO_URL_TEMPLATE=template,
            HF_HUB_CACHE=str(cache),
            HF_HUB_DISABLE_IMPLICIT_TOKEN=True,
        ):
            try:
                yield hub
            finally:
                hub.shutdown()


def labelled(count, start=0):
    """Return `count` rows of a text and its topic. All texts are distinct."""
    draw = np.random.default_rng(start)
    topics = [list(TOPICS)[number % len(TOPICS)] for number in range(count)]
    return [
        (f"{' '.join(draw.choice(TOPICS[topic], draw.integers(5, 9))).title()}, {start + n}", topic)
        for n, topic in enumerate(topics)
    ]
