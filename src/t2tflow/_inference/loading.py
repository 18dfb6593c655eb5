"""Loads an export, with nothing but what is in it."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from t2tflow._diagnostics.explanations import summarize, unknown_name
from t2tflow._inference.codec import Codec
from t2tflow._inference.encoders import Encoder, load_encoder
from t2tflow._inference.engines.base import Decoding, Engine, Threads, UntrustedCodeError
from t2tflow._inference.model import WIDEST_BEAM, Model
from t2tflow._inference.user_encoders import EncoderProcess, OwnEncoder
from t2tflow._records.exports import (
    ASSETS,
    CTRANSLATE2,
    MANIFEST,
    PROBLEM_CODE,
    Conversion,
    Manifest,
    find_damage,
)
from t2tflow._storage import Location
from t2tflow._storage.staging import stage_directory
from t2tflow.errors import InputError, T2TFlowError

EngineName = Literal["auto", "tensorflow", "ctranslate2"]
ENGINES: tuple[EngineName, ...] = get_args(EngineName)
_COPY_AGAIN = "Copy all of it again, or export anew."


@dataclass(frozen=True)
class LoadOptions:
    engine: EngineName = "auto"
    beam_size: int | None = None
    """In place of the export's."""
    threads: Threads = field(default_factory=Threads)
    cut_at: int | None = None
    trust_code: bool = False
    """Whether the user lets code inside the export run."""

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise unknown_name("engine", str(self.engine), ENGINES, f"Use {', '.join(ENGINES)}.")
        if self.beam_size is not None and not 1 <= self.beam_size <= WIDEST_BEAM:
            raise InputError(
                f"The beam size is {self.beam_size}.",
                f"Use 1 for greedy decoding, or up to {WIDEST_BEAM}.",
            )
        if self.threads.count is not None and self.threads.count < 1:
            raise InputError(f"The number of threads is {self.threads.count}.", "Use 1 or more.")


def load_model(export: Location, options: LoadOptions, copy: Path | None = None) -> Model:
    """Load an export, from `copy` if it lies in a bucket and the caller has downloaded it."""
    try:
        return _load(export, options, copy)
    except T2TFlowError:
        raise
    except Exception as error:
        # Each library has its own errors for a file that it cannot parse.
        cause = f"The export {export} does not load. {summarize(error)}"
        raise InputError(cause, _COPY_AGAIN) from error


def _load(export: Location, options: LoadOptions, copy: Path | None) -> Model:
    manifest = _manifest_of(export)
    if manifest.interface is None:
        # Whatever keeps a model from lines of text keeps it from the fast engine too.
        conversion = Conversion.read(export / Conversion.file_name)
        since = f", since {conversion.obstacle}" if conversion and conversion.obstacle else ""
        raise InputError(
            f"The model in {export} cannot answer in lines of text{since}.",
            "Send serialized tf.Examples to the SavedModel, for instance through TF Serving.",
        )
    if manifest.usr_dir and not options.trust_code:
        raise UntrustedCodeError(f"{export} carries Python code, in {PROBLEM_CODE}.")
    directory = copy or stage_directory(export)
    if damage := find_damage(export, directory):
        raise _damaged(export, damage)
    is_fast = _takes_fast_engine(export, directory, options.engine)
    codec = Codec(
        manifest.interface,
        _encoders(export, directory, manifest),
        options.cut_at,
        all(manifest.decode_hparams.get(name) for name in ("return_beams", "write_beam_scores")),
    )
    engine = (_fast_engine if is_fast else _tensorflow_engine)(directory, manifest, options)
    return Model(codec, engine, options.beam_size or Decoding.of(manifest.decode_hparams).beam_size)


def _manifest_of(export: Location) -> Manifest:
    manifest = Manifest.read(export / MANIFEST)
    if manifest is None:
        raise _damaged(export, f"{MANIFEST} is missing.")
    return manifest


def _damaged(export: Location, cause: str) -> InputError:
    return InputError(f"The export {export} is damaged, and does not load. {cause}", _COPY_AGAIN)


def _require_full_install(export: Location, package: str, reason: str, hint: str = "") -> None:
    if importlib.util.find_spec(package) is None:
        raise InputError(
            f"{export} needs the full install of t2tflow, with {package}: {reason}.",
            f"{hint} `make install` gives the full install.".strip(),
        )


def _takes_fast_engine(export: Location, directory: Path, wanted: EngineName) -> bool:
    if wanted == "tensorflow":
        _require_full_install(export, "tensorflow", "that engine was asked for")
        return False
    conversion = Conversion.read(directory / Conversion.file_name)
    if conversion and not conversion.obstacle:
        return True
    reason = conversion.obstacle if conversion else "it is from an earlier t2tflow"
    hint = "" if conversion else "`t2tflow export` adds one to a run of `transformer`."
    if wanted == "ctranslate2":
        raise InputError(
            f"{export} has no CTranslate2 model, since {reason}.",
            f"{hint} The engine auto takes what there is.".strip(),
        )
    _require_full_install(
        export, "tensorflow", f"it has no CTranslate2 model, since {reason}", hint
    )
    return False


def _encoders(export: Location, directory: Path, manifest: Manifest) -> dict[str, Encoder]:
    assert manifest.interface
    used = ("inputs", "targets") if manifest.interface.takes == "text" else ("targets",)
    specs = {name: manifest.encoders[name] for name in used}
    if all(spec.kind != "problem" for spec in specs.values()):
        return {name: load_encoder(spec, directory / ASSETS) for name, spec in specs.items()}
    _require_full_install(export, "tensor2tensor", "its problem has an encoder of its own")
    process = EncoderProcess(directory, manifest)
    return {name: OwnEncoder(process, name) for name in used}


def _fast_engine(directory: Path, manifest: Manifest, options: LoadOptions) -> Engine:
    from t2tflow._inference.engines.ctranslate2_engine import CTranslate2Engine

    return CTranslate2Engine(directory / CTRANSLATE2, manifest, options.threads)


def _tensorflow_engine(directory: Path, manifest: Manifest, options: LoadOptions) -> Engine:
    from t2tflow._inference.engines import saved_graphs
    from t2tflow._inference.engines.tensorflow_engine import BATCHES_AT_ONCE, TensorFlowEngine

    assert manifest.interface
    threads = options.threads
    # The first session sizes the threads of the whole process, so the default leaves that alone.
    each = threads.count or 0
    each = max(1, each // BATCHES_AT_ONCE) if each and threads.side_by_side else each
    graphs = saved_graphs.SavedGraphs(directory, each, trust_code=options.trust_code)
    return TensorFlowEngine(
        manifest.interface,
        Decoding.of(manifest.decode_hparams),
        graphs.load_serving(),
        graphs.load_scoring if graphs.can_score else None,
        side_by_side=threads.side_by_side,
    )
