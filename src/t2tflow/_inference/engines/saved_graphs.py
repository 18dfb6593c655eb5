"""The TensorFlow graphs of an export, each in a session of its own.

Imports TensorFlow so that the process is otherwise as it was.
"""

import itertools
import os
import re
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from t2tflow._diagnostics.explanations import summarize
from t2tflow._inference.engines.base import InputRejectedError, UntrustedCodeError
from t2tflow._records.exports import SCORING_GRAPH

# TensorFlow imports these when they are installed, for features that are unused here. Keras 3 is
# slow to load, and a plain `pip install` of T2T brings the others in versions that may not load.
_OPTIONAL_IMPORTS = ("keras", "jax", "googleapiclient", "oauth2client")
_importing = threading.Lock()


def import_tensorflow() -> Any:
    """Import `tensorflow.compat.v1`, and none of TensorFlow's optional companions."""
    with hiding(*_OPTIONAL_IMPORTS):
        import tensorflow.compat.v1 as tf
    return tf


def import_as_a_guest() -> Any:
    """The same, without the variables that TensorFlow sets as it loads."""
    with _importing:
        if "tensorflow" in sys.modules:
            import tensorflow.compat.v1 as tf

            return tf
        before = dict(os.environ)
        tf = import_tensorflow()
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in before.items() if os.environ.get(k, v) != v})
        return tf


@contextmanager
def hiding(*packages: str) -> Iterator[None]:
    """Have these seem not to be installed, unless they have been imported."""
    hidden = [name for name in packages if name not in sys.modules]
    blockers: dict[str, ModuleType | None] = sys.modules  # type: ignore[assignment]
    blockers.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


# Computes the named outputs that it has, from inputs by name.
Graph = Callable[[tuple[str, ...], Mapping[str, Any]], Mapping[str, Any]]
VARIABLES = "variables/variables"
_SAVES = re.compile("Save|SaveSlices|SaveV2|MergeV2Checkpoints")
# TensorFlow's operations that read or write files, call Python or use the network.
_REACHES_OUT = re.compile(
    r"^(Read|Write|Matching)File|Reader|PyFunc|Rpc|^Debug(Identity|NanCount|NumericSummary)"
    r"|FromTextFile|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping"
    r"|Summary(File|Db)Writer|DataService|DatasetToTFRecord"
    r"|(Cache|CSV|Load|Record|Register|Save|Snapshot\w*|Sql|TextLine|MatchingFiles)Dataset"
)


def as_graph(session: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Graph:
    tf = import_as_a_guest()

    def run(wanted: tuple[str, ...], given: Mapping[str, Any]) -> Any:
        fetches = {name: outputs[name] for name in wanted if name in outputs}
        try:
            return session.run(fetches, {inputs[name]: value for name, value in given.items()})
        except tf.errors.InvalidArgumentError as error:
            raise InputRejectedError(summarize(error)) from error

    return run


class SavedGraphs:
    """The graphs of one export. For `threads`, 0 leaves the choice to TensorFlow.

    The scoring graph is loaded only when it is needed, and the export may have been removed by
    then. So its files are opened at once, and held open.
    """

    def __init__(self, export: Path, threads: int, *, trust_code: bool) -> None:
        self._export, self._threads, self._trust_code = export, threads, trust_code
        self.can_score = (export / SCORING_GRAPH).is_file()
        needed = [export / SCORING_GRAPH, *export.glob(f"{VARIABLES}.*")] if self.can_score else []
        files = ExitStack()
        weakref.finalize(self, files.close)
        self._held = {path.name: files.enter_context(path.open("rb")) for path in needed}

    def load_serving(self) -> Graph:
        """Load the signature `serving_default`."""
        import_as_a_guest()
        # The public function does the same, and logs that it is deprecated.
        from tensorflow.python.saved_model.loader_impl import SavedModelLoader

        session, loader = _new_session(self._threads), SavedModelLoader(str(self._export))
        if not self._trust_code:
            for stored in loader.saved_model.meta_graphs:
                _check_only_computes(stored.graph_def)
        with session.graph.as_default():
            loaded = loader.load(session, ["serve"])
        return _signature(session, loaded.signature_def["serving_default"])

    def load_scoring(self) -> Graph:
        with tempfile.TemporaryDirectory() as folder:
            for name, file in self._held.items():
                file.seek(0)
                with Path(folder, name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
            graph_file, prefix = (Path(folder, Path(n).name) for n in (SCORING_GRAPH, VARIABLES))
            return load_scoring_graph(
                graph_file, prefix, self._threads, trust_code=self._trust_code
            )


def load_scoring_graph(file: Path, checkpoint: Path, threads: int, *, trust_code: bool) -> Graph:
    """Load a scoring graph with the weights of `checkpoint`."""
    tf, session = import_as_a_guest(), _new_session(threads, optimized=False)
    stored = tf.MetaGraphDef.FromString(file.read_bytes())
    if not trust_code:
        _check_only_computes(stored.graph_def)
    with session.graph.as_default():
        tf.import_graph_def(stored.graph_def, name="")
    saver = stored.saver_def
    session.run(saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint)})
    session.run(stored.collection_def["start_up"].node_list.value[0])
    return _signature(session, stored.signature_def["scoring"])


def _check_only_computes(graph: Any) -> None:
    """Refuse a graph that would touch files or the network."""
    in_functions = (function.node_def for function in graph.library.function)
    for node in itertools.chain(graph.node, *in_functions):
        if _SAVES.fullmatch(node.op):
            # Every export has a saver, which predicting never runs. Now nothing else can.
            node.op = "NoOp"
            node.ClearField("input")
            node.ClearField("attr")
        elif _REACHES_OUT.search(node.op) or _prints_to_a_file(node):
            raise UntrustedCodeError(
                f"The model's graph has the operation {node.op}, which reaches outside it."
            )


def _prints_to_a_file(node: Any) -> bool:
    return bool(node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file:"))


def _new_session(threads: int, *, optimized: bool = True) -> Any:
    tf = import_as_a_guest()
    config = tf.ConfigProto(intra_op_parallelism_threads=threads, device_count={"GPU": 0})
    # It takes a second, which pays only for a graph with a decoding loop.
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimized
    return tf.Session(graph=tf.Graph(), config=config)


def _signature(session: Any, signature: Any) -> Graph:
    inputs, outputs = (
        {name: tensor.name for name, tensor in side.items()}
        for side in (signature.inputs, signature.outputs)
    )
    return as_graph(session, inputs, outputs)
