"""Loads an export as a `Model`, using only the files inside the export."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from t2tflow._config.outputs import PairSide
from t2tflow._diagnostics.explanations import summarize_error, unknown_name_error
from t2tflow._inference.codec import Codec
from t2tflow._inference.encoders import Encoder, load_encoder
from t2tflow._inference.engines.base import (
    DecodingOptions,
    Engine,
    ThreadOptions,
    UntrustedCodeError,
)
from t2tflow._inference.features import parse_features
from t2tflow._inference.model import MAX_BEAM_SIZE, Model, max_read_tokens
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.translator import TextHandler, make_handler
from t2tflow._inference.user_encoders import EncoderProcess, SubprocessEncoder
from t2tflow._records.exports import (
    ASSETS,
    CTRANSLATE2,
    MANIFEST,
    PROBLEM_CODE,
    Conversion,
    Manifest,
    find_damage,
)
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._storage import Location, parse_location
from t2tflow._storage.staging import stage_directory
from t2tflow.errors import InputError, T2TFlowError

if TYPE_CHECKING:
    from t2tflow._data.readers.glossary import GlossaryFile

EngineName = Literal["auto", "tensorflow", "ctranslate2"]
ENGINES: tuple[EngineName, ...] = get_args(EngineName)
_DAMAGED_REMEDY = "Copy all of it again, or export anew."


@dataclass(frozen=True)
class LoadOptions:
    """How to load an export. Invalid values raise `InputError`."""

    engine: EngineName = "auto"
    beam_size: int | None = None
    """The beam size to use instead of the export's."""
    threads: ThreadOptions = field(default_factory=ThreadOptions)
    truncate_at: int | None = None
    """Truncate inputs to this many tokens, unless the export has its own limit."""
    trust_code: bool = False
    """Whether the user lets code inside the export run."""
    raw: bool = False
    """Whether a translator gets each input as it is."""
    glossary: "GlossaryFile | None" = None
    features: Mapping[str, object] = field(default_factory=dict)
    """The values of the model's extra features, which each input gets."""
    side: PairSide = "query"
    """What an embedding model takes its texts for."""
    quiet: bool = False
    """Whether to discard the process's standard error while TensorFlow is being imported."""

    def __post_init__(self) -> None:
        if self.raw and self.glossary:
            raise InputError("A glossary cannot be applied to raw inputs.", "Give one of the two.")
        if self.engine not in ENGINES:
            raise unknown_name_error(
                "engine", str(self.engine), ENGINES, f"Use {', '.join(ENGINES)}."
            )
        if self.beam_size is not None and not 1 <= self.beam_size <= MAX_BEAM_SIZE:
            raise InputError(
                f"The beam size is {self.beam_size}.",
                f"Use 1 for greedy decoding, or up to {MAX_BEAM_SIZE}.",
            )
        if self.threads.count is not None and self.threads.count < 1:
            raise InputError(f"The number of threads is {self.threads.count}.", "Use 1 or more.")


def load_glossary(path: str | None) -> "GlossaryFile | None":
    """Read the glossary at `path`, if one is given. Raise `InputError` if it cannot be used."""
    if path is None:
        return None
    # The readers are slow to import, and most predictions need none.
    from t2tflow._data.readers.glossary import read_glossary

    return read_glossary(parse_location(path))


def load_model(export: Location, options: LoadOptions, local_copy: Path | None = None) -> Model:
    """Load an export. Raise `InputError` if it is damaged, untrusted or cannot run here.

    If the export is in a bucket and the caller has already downloaded it, `local_copy` is that
    copy.
    """
    try:
        model = _load(export, options, local_copy)
        return with_features(model, options.features).with_side(options.side)
    except T2TFlowError:
        raise
    except Exception as error:
        # Each library has its own errors for a file that it cannot parse.
        cause = f"The export {export} does not load. {summarize_error(error)}"
        raise InputError(cause, _DAMAGED_REMEDY) from error


def with_features(model: Model, given: Mapping[str, object]) -> Model:
    """Return a model that shares the weights of `model`, and adds `given` to each of its inputs.

    Raises `InputError` if the model lacks one of the features, or a value does not fit.
    """
    values = parse_features(model.codec.interface, given)
    if not values:
        return model
    from t2tflow._inference.engines.tensorflow_engine import TensorFlowEngine

    if not isinstance(model.engine, TensorFlowEngine):
        raise InputError(
            f"The engine {model.engine.name} takes no features.", "Use the engine tensorflow."
        )
    return replace(model, engine=model.engine.with_features(values))


def _load(export: Location, options: LoadOptions, local_copy: Path | None) -> Model:
    """Do the work of `load_model`, without translating the errors of other libraries."""
    manifest = _read_manifest(export)
    if manifest.interface is None and manifest.why_no_interface is None:
        raise InputError(
            f"The export {export} does not describe its inputs and outputs.",
            "If the model gives vectors, `t2tflow export` on its run makes one that does. "
            "Otherwise send serialized tf.Examples to the SavedModel.",
        )
    if manifest.interface is None:
        raise InputError(
            f"The model in {export} cannot be used here, since {manifest.why_no_interface}.",
            "Send serialized tf.Examples to the SavedModel, for instance through TF Serving.",
        )
    if manifest.usr_dir and not options.trust_code:
        raise UntrustedCodeError(f"{export} carries Python code, in {PROBLEM_CODE}.")

    directory = local_copy or stage_directory(export)
    if damage := find_damage(export, directory):
        raise _damaged_export_error(export, damage)
    use_ctranslate2 = _should_use_ctranslate2(export, directory, options.engine)
    codec = Codec(
        manifest.interface,
        _load_encoders(export, directory, manifest),
        options.truncate_at,
        all(manifest.decode_hparams.get(name) for name in ("return_beams", "write_beam_scores")),
    )
    handler = _load_handler(export, directory, codec, options)
    load_engine = _load_ctranslate2_engine if use_ctranslate2 else _load_tensorflow_engine
    engine = load_engine(directory, manifest, options)
    return Model(
        codec,
        engine,
        options.beam_size or DecodingOptions.from_hparams(manifest.decode_hparams).beam_size,
        handler,
        max_read_tokens(manifest.hparams),
    )


def _load_handler(
    export: Location, directory: Path, codec: Codec, options: LoadOptions
) -> TextHandler | None:
    """Return what handles real text for the export's model, or None if nothing is to be done."""
    profile = None if options.raw else TextProfile.read(directory / TEXT_PROFILE)
    handler = make_handler(profile, codec.encoders["inputs"]) if profile else None
    if not options.glossary:
        return handler
    if codec.interface.takes != "text" or codec.interface.gives != "text":
        raise InputError(
            f"A glossary is for a model that translates, and {export} is none.", "Leave it out."
        )
    entries = options.glossary.entries_for(profile.parallel if profile else None)
    return (handler or TextHandler()).with_glossary(Glossary(entries))


def _read_manifest(export: Location) -> Manifest:
    """Return the export's manifest, or raise `InputError` if it is missing."""
    manifest = Manifest.read(export / MANIFEST)
    if manifest is None:
        raise _damaged_export_error(export, f"{MANIFEST} is missing.")
    return manifest


def _damaged_export_error(export: Location, cause: str) -> InputError:
    """Return the error for an export whose files are missing or corrupt, as `cause` says."""
    return InputError(
        f"The export {export} is damaged, and does not load. {cause}", _DAMAGED_REMEDY
    )


def _require_full_install(export: Location, package: str, reason: str, hint: str = "") -> None:
    """Raise `InputError` unless `package` is installed. `reason` says why the export needs it."""
    if importlib.util.find_spec(package) is None:
        raise InputError(
            f"{export} needs the full install of t2tflow, with {package}: {reason}.",
            f"{hint} `make install` gives the full install.".strip(),
        )


def _should_use_ctranslate2(export: Location, directory: Path, requested: EngineName) -> bool:
    """Return True to use CTranslate2, and False to use TensorFlow.

    Raises `InputError` if the export lacks the requested engine, or TensorFlow is needed but
    missing.
    """
    if requested == "tensorflow":
        _require_full_install(export, "tensorflow", "that engine was asked for")
        return False
    conversion = Conversion.read(directory / Conversion.file_name)
    if conversion and not conversion.obstacle:
        return True
    reason = conversion.obstacle if conversion else "it was exported without one"
    hint = "" if conversion else "`t2tflow export` adds one to a run of `transformer`."
    if requested == "ctranslate2":
        raise InputError(
            f"{export} has no CTranslate2 model, since {reason}.",
            f"{hint} The engine auto uses whichever model the export has.".strip(),
        )
    _require_full_install(
        export, "tensorflow", f"it has no CTranslate2 model, since {reason}", hint
    )
    return False


def _load_encoders(export: Location, directory: Path, manifest: Manifest) -> dict[str, Encoder]:
    """Return the text encoder of each feature that the model uses.

    If the problem defines an encoder class of its own, all of them run in a child process.
    """
    assert manifest.interface
    features = manifest.interface.text_features
    specs = {name: manifest.encoders[name] for name in features}
    if all(spec.kind != "problem" for spec in specs.values()):
        return {name: load_encoder(spec, directory / ASSETS) for name, spec in specs.items()}
    _require_full_install(export, "tensor2tensor", "its problem has an encoder of its own")
    process = EncoderProcess(directory, manifest)
    return {name: SubprocessEncoder(process, name) for name in features}


def _load_ctranslate2_engine(directory: Path, manifest: Manifest, options: LoadOptions) -> Engine:
    """Load the export's CTranslate2 model. The library is imported on first use."""
    from t2tflow._inference.engines.ctranslate2_engine import CTranslate2Engine

    return CTranslate2Engine(directory / CTRANSLATE2, manifest, options.threads)


def _load_tensorflow_engine(directory: Path, manifest: Manifest, options: LoadOptions) -> Engine:
    """Load the export's SavedModel, and wrap it in a `TensorFlowEngine`."""
    from t2tflow._inference.engines import saved_graphs
    from t2tflow._inference.engines.tensorflow_engine import CONCURRENT_BATCHES, TensorFlowEngine

    assert manifest.interface
    threads = options.threads
    # The first session sizes the threads of the whole process, so the default leaves that alone.
    threads_per_batch = threads.count or 0
    if threads_per_batch and threads.concurrent_batches:
        threads_per_batch = max(1, threads_per_batch // CONCURRENT_BATCHES)

    # Only the first import prints anything, so it is made here, where the option is known.
    saved_graphs.import_tensorflow_keeping_env(quiet=options.quiet)
    graphs = saved_graphs.SavedGraphs(directory, threads_per_batch, trust_code=options.trust_code)
    return TensorFlowEngine(
        manifest.interface,
        DecodingOptions.from_hparams(manifest.decode_hparams),
        graphs.load_serving(),
        graphs.load_scoring if graphs.can_score else None,
        concurrent_batches=threads.concurrent_batches,
    )
