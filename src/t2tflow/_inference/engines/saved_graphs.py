"""Loads the TensorFlow graphs of an export, each in a session of its own.

The module also imports TensorFlow in a way that leaves the rest of the process unchanged.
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
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from t2tflow._config.cores import quota_environment
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._inference.engines.base import InputRejectedError, UntrustedCodeError
from t2tflow._records.exports import SCORING_GRAPH
from t2tflow._storage.wildcards import without_wildcards

# TensorFlow imports these when they are installed, for features that are unused here. Keras 3 is
# slow to load, and a plain `pip install` of T2T brings the others in versions that may not load.
_OPTIONAL_IMPORTS = ("keras", "jax", "googleapiclient", "oauth2client")
_import_lock = threading.Lock()


def import_tensorflow() -> Any:
    """Import `tensorflow.compat.v1`, and none of TensorFlow's optional companions."""
    with hide_packages(*_OPTIONAL_IMPORTS):
        import tensorflow.compat.v1 as tf
    return tf


def import_tensorflow_keeping_env(*, quiet: bool = False) -> Any:
    """Import `tensorflow.compat.v1`, and undo the changes that this makes to `os.environ`.

    With `quiet`, the whole process's standard error is discarded during the import.
    """
    with _import_lock:
        if "tensorflow" in sys.modules:
            import tensorflow.compat.v1 as tf

            return tf
        saved_environment = dict(os.environ)
        with _without_stderr() if quiet else nullcontext():
            tf = import_tensorflow()
        for name in os.environ.keys() - saved_environment.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in saved_environment.items() if os.environ.get(k, v) != v})
        return tf


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Discard standard error in the block. At import, TensorFlow's C++ ignores its log level."""
    saved = os.dup(2)
    with Path(os.devnull).open("wb") as discard:
        os.dup2(discard.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def hide_packages(*packages: str) -> Iterator[None]:
    """Make importing `packages` fail inside the block, except for those already imported."""
    hidden = [name for name in packages if name not in sys.modules]
    blockers: dict[str, ModuleType | None] = sys.modules  # type: ignore[assignment]
    blockers.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


# Takes output names and inputs by name. Returns those of the named outputs that the graph has.
GraphRunner = Callable[[tuple[str, ...], Mapping[str, Any]], Mapping[str, Any]]
VARIABLES_PREFIX = "variables/variables"
_SAVE_OPS = re.compile("Save|SaveSlices|SaveV2|MergeV2Checkpoints")
# TensorFlow's operations that read or write files, call Python or use the network.
_UNSAFE_OPS = re.compile(
    r"^(Read|Write|Matching)File|Reader|PyFunc|Rpc|^Debug(Identity|NanCount|NumericSummary)"
    r"|FromTextFile|ImmutableConst|LoadAndRemapMatrix|GenerateVocabRemapping"
    r"|Summary(File|Db)Writer|DataService|DatasetToTFRecord"
    r"|(Cache|CSV|Load|Record|Register|Save|Snapshot\w*|Sql|TextLine|MatchingFiles)Dataset"
)


def make_graph_runner(
    session: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> GraphRunner:
    """Return a function that runs `session`, given the graph's input and output tensors by name.

    The function raises `InputRejectedError` if TensorFlow finds an input invalid.
    """
    tf = import_tensorflow_keeping_env()

    def run(output_names: tuple[str, ...], feed: Mapping[str, Any]) -> Any:
        fetches = {name: outputs[name] for name in output_names if name in outputs}
        try:
            return session.run(fetches, {inputs[name]: value for name, value in feed.items()})
        except tf.errors.InvalidArgumentError as error:
            raise InputRejectedError(summarize_error(error)) from error

    return run


class SavedGraphs:
    """The graphs of one export. If `threads` is 0, TensorFlow chooses the number of threads.

    The scoring graph is loaded only when it is needed, and the export may have been removed by
    then. So its files are opened at once, and held open.
    """

    def __init__(self, export: Path, threads: int, *, trust_code: bool) -> None:
        self._export = export
        self._threads = threads
        self._trust_code = trust_code
        self.can_score = (export / SCORING_GRAPH).is_file()
        needed = (
            [export / SCORING_GRAPH, *export.glob(f"{VARIABLES_PREFIX}.*")]
            if self.can_score
            else []
        )
        files = ExitStack()
        weakref.finalize(self, files.close)
        self._open_files = {path.name: files.enter_context(path.open("rb")) for path in needed}

    def load_serving(self) -> GraphRunner:
        """Load the signature `serving_default`."""
        import_tensorflow_keeping_env()
        # The public function does the same, and logs that it is deprecated.
        from tensorflow.python.saved_model.loader_impl import SavedModelLoader

        session = _new_session(self._threads)
        with without_wildcards(self._export) as export, session.graph.as_default():
            loader = SavedModelLoader(str(export))
            if not self._trust_code:
                for meta_graph in loader.saved_model.meta_graphs:
                    _sanitize_graph(meta_graph.graph_def)
            loaded = loader.load(session, ["serve"])
        return _signature_runner(session, loaded.signature_def["serving_default"])

    def load_scoring(self) -> GraphRunner:
        """Load the scoring graph from temporary copies of the files that are held open."""
        with tempfile.TemporaryDirectory() as directory:
            for name, file in self._open_files.items():
                file.seek(0)
                with Path(directory, name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
            graph_file = Path(directory, Path(SCORING_GRAPH).name)
            prefix = Path(directory, Path(VARIABLES_PREFIX).name)
            return load_scoring_graph(
                graph_file, prefix, self._threads, trust_code=self._trust_code
            )


def load_scoring_graph(
    file: Path, checkpoint: Path, threads: int, *, trust_code: bool
) -> GraphRunner:
    """Load a scoring graph with the weights of `checkpoint`."""
    tf = import_tensorflow_keeping_env()
    session = _new_session(threads, optimized=False)
    meta_graph = tf.MetaGraphDef.FromString(file.read_bytes())
    if not trust_code:
        _sanitize_graph(meta_graph.graph_def)
    with session.graph.as_default():
        tf.import_graph_def(meta_graph.graph_def, name="")
    saver = meta_graph.saver_def
    with without_wildcards(checkpoint) as readable:
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(readable)})
    session.run(meta_graph.collection_def["start_up"].node_list.value[0])
    return _signature_runner(session, meta_graph.signature_def["scoring"])


def _sanitize_graph(graph: Any) -> None:
    """Disable a graph's save operations in place, and reject any others with outside effects.

    Raises `UntrustedCodeError` if the graph would touch files, call Python or use the network.
    """
    in_functions = (function.node_def for function in graph.library.function)
    for node in itertools.chain(graph.node, *in_functions):
        if _SAVE_OPS.fullmatch(node.op):
            # Every export has a saver, which prediction never runs, so it is safe to disable.
            node.op = "NoOp"
            node.ClearField("input")
            node.ClearField("attr")
        elif _UNSAFE_OPS.search(node.op) or _prints_to_a_file(node):
            raise UntrustedCodeError(
                f"The model's graph has the operation {node.op}, which reaches outside it."
            )


def _prints_to_a_file(node: Any) -> bool:
    """Return True if the graph node is a print operation whose output goes to a file."""
    return bool(node.op == "PrintV2" and node.attr["output_stream"].s.startswith(b"file:"))


def _new_session(threads: int, *, optimized: bool = True) -> Any:
    """Create a CPU-only session with an empty graph. `optimized` enables the graph optimizer."""
    tf = import_tensorflow_keeping_env()
    # With 0, TensorFlow takes the variable if it is set, and otherwise every core that it sees.
    quota = quota_environment()
    config = tf.ConfigProto(
        intra_op_parallelism_threads=threads or int(quota.get("TF_NUM_INTRAOP_THREADS", 0)),
        inter_op_parallelism_threads=int(quota.get("TF_NUM_INTEROP_THREADS", 0)),
        device_count={"GPU": 0},
    )
    # Optimizing takes a second, which pays off only for a graph with a decoding loop.
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimized
    return tf.Session(graph=tf.Graph(), config=config)


def _signature_runner(session: Any, signature: Any) -> GraphRunner:
    """Return a function that runs a `SignatureDef` in `session`."""
    inputs = {name: tensor.name for name, tensor in signature.inputs.items()}
    outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
    return make_graph_runner(session, inputs, outputs)
