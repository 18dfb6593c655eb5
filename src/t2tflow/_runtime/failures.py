"""From an exception to a cause and a remedy."""

import re
import traceback
import urllib.error

from t2tflow._config.job import Failure
from t2tflow._diagnostics.explanations import NotBridgedError, file_size_remedy, summarize
from t2tflow._runtime.surroundings import with_real_paths
from t2tflow._storage.staging import with_addresses
from t2tflow.errors import InputError, T2TFlowError

_REMEDIES = {
    "Restoring from checkpoint failed|not found in checkpoint": (
        "The model's code or hparams no longer fit its checkpoint."
    ),
    "NHWC|NCHW": "This model's data layout needs a GPU. See whether an hparam changes it.",
    "OOM when allocating|MemoryError": "Lower batch_size or max_length with --hparams.",
    "No such file or directory: .sox.": "Speech needs the program sox. Install it.",
    "No space left on device": "Free some disk space. The same command then continues the run.",
    "module 'tensorflow(?![^']*compat.v1)[^']*' has no attribute": (
        "Only files under --t2t-usr-dir get TensorFlow 1's API. Move that code there, or have it "
        "import tensorflow.compat.v1."
    ),
}


def explain(error: BaseException) -> Failure:
    failure = _explain(error)
    texts = (failure.cause, failure.remedy)
    failure.cause, failure.remedy = (with_addresses(with_real_paths(text)) for text in texts)
    return failure


def _explain(error: BaseException) -> Failure:
    if isinstance(error, ImportError) and "contrib" in (error.name or ""):
        error = NotBridgedError(str(error.name))
    if isinstance(error, T2TFlowError):
        return Failure(
            cause=error.cause, remedy=error.remedy, bad_input=isinstance(error, InputError)
        )
    cause = summarize(error)
    if isinstance(error, ModuleNotFoundError):
        return Failure(cause=cause, remedy="Install that package beside t2tflow.", bad_input=True)
    if download := _failed_download(error):
        return Failure(
            cause=f"{download['uri']} could not be downloaded. {cause}",
            remedy=f"Put {download['filename']} in {download['directory']}, or give --tmp-dir.",
        )
    if given := _outputs_of_infer(error):
        return Failure(
            cause=f"The model's `infer` gives no output named {error}.",
            remedy=f"It gives {', '.join(given)}. T2T needs outputs and scores, "
            "and what export_extra_infer_outputs in --decode-hparams names.",
            bad_input=True,
        )
    return Failure(cause=cause, remedy=remedy_for(cause))


def remedy_for(cause: str) -> str:
    if "File too large" in cause:
        return file_size_remedy()
    return next((text for sign, text in _REMEDIES.items() if re.search(sign, cause)), "")


def _outputs_of_infer(error: BaseException) -> list[str] | None:
    """Their names, if `error` came of T2T's looking one up."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, KeyError) and frames[-1:] and "infer_out" in frames[-1].f_locals:
        return sorted(frames[-1].f_locals["infer_out"])
    return None


def _failed_download(error: BaseException) -> dict[str, str] | None:
    """The arguments of T2T's download function, if that is where `error` came from."""
    if not isinstance(error, urllib.error.URLError) and "tensorflow" not in type(error).__module__:
        return None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "maybe_download" and "uri" in frame.f_locals:
            return dict(frame.f_locals)
    return None
