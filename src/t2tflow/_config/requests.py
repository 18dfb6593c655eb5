"""The requests that a flow sends to the runtime, and their results.

A request is passed to the runtime process as one JSON argument. Its `handler` names the function
that carries it out.
"""

import sys
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from t2tflow._config.outputs import PairSide
from t2tflow._config.recipe import Parent, Recipe, UserData
from t2tflow._config.statistics import Temperatures
from t2tflow._storage import Location, as_local_path

# Passes --no-tuning to the runtime. It is an environment variable, as some requests have no recipe.
NO_TUNING_VARIABLE = "T2TFLOW_NO_TUNING"
# The runtime replaces a server's listening socket with one on loopback. With epoll, gRPC would keep
# watching the old socket, whereas poll follows the file descriptor.
CLUSTER_ENVIRONMENT = {"GRPC_POLL_STRATEGY": "poll"}
# T2T shuffles a shard in memory, so a large corpus needs many.
BYTES_PER_SHARD = 8 << 20
# The most text that a vocabulary is built from. More would give much the same subwords, and its
# distinct words would fill the memory.
VOCABULARY_BYTES = 64 << 20
# The name of the work unit which marks that this job has prepared the problem for its tasks.
PREPARED = "prepared"
# How many examples are decoded for each of `--eval-steps`.
DECODES_PER_EVAL_STEP = 32
# An embedding model is scored on this many pairs instead.
PAIRS_PER_EVAL_STEP = 100
# How many of those a translator is tried on as real text. Each is translated four more times.
MAX_REAL_TEXT_EXAMPLES = 200
# The most examples in each test set on which a child is compared with its parent.
MAX_COMPARED_EXAMPLES = 1000


class Staging(Enum):
    """Marks a path in a request that the runtime makes local before the handler runs."""

    INPUT_FILE = auto()
    INPUT_DIRECTORY = auto()
    CHECKPOINT = auto()
    """The prefix of a checkpoint's files."""
    PARENT_METADATA = auto()
    """A `ParentDir`, without its weights and hashes."""
    STAGED_OUTPUT = auto()
    """An output of the previous job, which is fetched with the rest of its directory."""
    OUTPUT_DIRECTORY = auto()
    """A directory that starts empty."""
    OUTPUT_FILE = auto()
    """A path in a directory that starts empty."""


InputFile = Annotated[Location, Staging.INPUT_FILE]
InputDirectory = Annotated[Location, Staging.INPUT_DIRECTORY]
InputCheckpoint = Annotated[Location, Staging.CHECKPOINT]
ParentMetadata = Annotated[Location, Staging.PARENT_METADATA]
StagedOutput = Annotated[Location, Staging.STAGED_OUTPUT]
OutputDirectory = Annotated[Location, Staging.OUTPUT_DIRECTORY]
OutputFile = Annotated[Location, Staging.OUTPUT_FILE]


class _Request(BaseModel):
    """The base class of all requests."""

    handler: ClassVar[str]
    """The function that carries the request out, as MODULE:FUNCTION."""
    needs_t2t: ClassVar[bool] = True
    """Whether the handler imports Tensor2Tensor, or only TensorFlow."""


class ListNames(_Request):
    """List the registered models, problems or hparams sets."""

    handler = "t2tflow._runtime.registries:list_names"

    action: Literal["list"] = "list"
    kind: Literal["models", "problems", "hparams-sets"]
    usr_dir: InputDirectory | None = None


class Names(BaseModel):
    """The result of `ListNames`."""

    names: list[str]


class Describe(_Request):
    """Validate a recipe against T2T's registries, and return its `Description`."""

    handler = "t2tflow._runtime.describe:describe_recipe"

    action: Literal["describe"] = "describe"
    recipe: Recipe
    stored_recipe: Recipe | None = None
    """The run's stored recipe. An ignored setting that it already contains is not an error."""
    parent_dir: ParentMetadata | None = None
    parent_checkpoint: Location | None = None
    """If it is set, the model is built to check that the parent's weights fit it."""


class ParentSource(BaseModel):
    """The paths at which a parent's weights, vocabulary and data may be found.

    The fields, with their names, go into the digest that becomes `Parent.key`.
    """

    parent: Parent
    home: Location
    """The run, export or serving directory that holds the parent's weights."""
    hparams: dict[str, JsonValue]
    usr_dir: Location | None = None
    flags: dict[str, str] = {}
    """The parent's --t2t-flag values for its problem and its user code."""
    own_data: UserData | None = None
    picture_side: int | None = None
    """The side, in pixels, of the square that the parent's images were scaled to."""
    export: Location | None = None
    data_dirs: list[Location] = []
    """The data directories that may hold the parent's dataset, most likely first."""
    train_digest: str | None = None
    """Identifies the dataset in `data_dirs`, if the parent was trained by t2tflow."""
    seen: list[Location] = []
    """Files with hashes of the examples that the parent and its ancestors were trained on."""
    test: Location | None = None
    """A file with the parent's evaluation examples."""


class ReadParent(_Request):
    """Read a parent's settings, vocabulary and data into a `ParentDir` at `directory`."""

    handler = "t2tflow._runtime.parent.reading:read_parent"

    action: Literal["read-parent"] = "read-parent"
    source: ParentSource
    child: Recipe
    directory: OutputDirectory


class DescribeRange(_Request):
    """Return the `Range` of a registered ranged hparams function."""

    handler = "t2tflow._runtime.registries:describe_range"

    action: Literal["range"] = "range"
    name: str
    usr_dir: InputDirectory | None = None
    flags: dict[str, str] = {}


class SharedWork(_Request):
    """The fields of a request whose work units several replicas share."""

    work_units_dir: Location | None = None
    """The directory of finished work units, which a later attempt can reuse."""
    workers: int = 1
    assists: bool = False
    """Whether this replica only produces work units, and leaves the output to the leader."""


class Generate(SharedWork):
    """Generate a dataset's shards and vocabulary in `directory`, and compute its statistics."""

    handler = "t2tflow._runtime.datagen.generate:generate"

    action: Literal["datagen"] = "datagen"
    recipe: Recipe
    directory: Location
    statistics_only: bool = False
    """Whether to read the existing shards, and generate none."""
    entries: list[str] = []
    """Patterns for the entries of the data directory that the problem may read."""
    parent_dir: ParentMetadata | None = None
    corpora: list[tuple[list[Location], list[Location]]] = []
    """With `train_weights`, the input files and target files that each weight applies to."""
    encoder: Location | None = None
    """The folder with the files of the pretrained encoder."""
    work_unit_bytes: int = BYTES_PER_SHARD
    vocabulary_bytes: int = VOCABULARY_BYTES


class ModelRequest(_Request):
    """The fields of every request that builds the model on a dataset."""

    recipe: Recipe
    shards: Location
    """The directory of the dataset's shards and vocabulary."""
    files: list[str] = ["*"]
    """Patterns for the entries of `shards` that are read."""
    training_shards: str = ""
    """The pattern in `files` that matches the training shards."""
    output_dir: Location
    mirror: Path | None = None
    """The local directory for TensorBoard events, if `output_dir` is in a bucket."""
    gpus: int = 0
    min_decode_extra_length: int = 0
    """The smallest value of the decode hparam `extra_length` that fits the data's targets."""
    overlap: Literal["none", "stored", "unknown"] = "unknown"
    """Whether held-out examples occur in the training data. If unknown, `files` includes that."""
    ancestor_hashes: InputFile | None = None
    """The hashes of the examples that the model's ancestors were trained on."""

    @property
    def local_output(self) -> Path:
        """The local directory that stands for `output_dir`."""
        return self.mirror or as_local_path(self.output_dir)

    def fields_with_gpus(self, count: int) -> dict[str, Any]:
        """Return this request's fields with `gpus=count`, to build a more specific request."""
        return {**dict(self), "gpus": count}


class Membership(BaseModel):
    """The settings that all replicas of a cluster share. A replica's role is in `TF_CONFIG`."""

    patience: float = 400.0
    """Seconds to wait for another replica."""
    max_recoveries: int = 5
    """How many times training may fall back to the same checkpoint."""
    allow_open_ports: bool = False
    ps_gpus: int = 0


class BareServers(BaseModel):
    """Marks training on TensorFlow servers that are already running, as given by --servers."""

    num_ps: int
    container: str
    """A name for this run's variables that no other run uses."""


class Train(ModelRequest):
    """Run one trainer replica."""

    handler = "t2tflow._runtime.trainer:train"

    action: Literal["train"] = "train"
    membership: Membership = Membership()
    bare_servers: BareServers | None = None
    unfetched: Location | None = None
    """The bucket directory from which the trainer still has to fetch its training shards."""
    sync: bool = False
    all_reduce: bool = False
    starts_together: bool = True
    """Whether all trainers start at the same time, which they do without --stagger."""
    scored_as: str | None = None
    """The fingerprint of the evaluator's `CheckpointScores`, or None without an evaluator."""
    early_stopping_patience: int | None = None
    validates_on: str = ""
    """The fingerprint of the `ValidationCurve`, or "" if the leader does not validate."""
    steps_per_epoch: float = 0
    """About how many steps one pass over the training data takes, or 0 if that is unknown."""


class Serve(_Request):
    """Run a TensorFlow server, such as a parameter server."""

    handler = "t2tflow._runtime.distributed.server:serve"
    needs_t2t = False

    action: Literal["serve"] = "serve"
    membership: Membership = Membership()
    forever: bool = False
    """Whether this is a standalone server, which outlives the runs that use it."""
    output_dir: Location | None = None
    train_steps: int | None = None


class ScoreCheckpoints(ModelRequest):
    """Run the evaluator, which scores checkpoints as training writes them."""

    handler = "t2tflow._runtime.evaluation.evaluator:score_checkpoints"

    action: Literal["score"] = "score"
    scored_as: str
    """The fingerprint under which the `CheckpointScores` are stored."""
    patience: float
    """Seconds to wait while no run holds the output directory."""


class Average(_Request):
    """Average the weights of `checkpoints` into a new checkpoint with the prefix `target`."""

    handler = "t2tflow._runtime.checkpoint_files:average"
    needs_t2t = False

    action: Literal["average"] = "average"
    checkpoints: list[InputCheckpoint]
    target: OutputFile


class CheckUnseen(ModelRequest):
    """Refuse evaluation data of which the model or its ancestors will have seen every example."""

    handler = "t2tflow._runtime.unseen:check_unseen"

    action: Literal["check-unseen"] = "check-unseen"


class Evaluate(ModelRequest):
    """Evaluate a checkpoint, and return its `Scores`."""

    handler = "t2tflow._runtime.evaluation.evaluate:evaluate"

    action: Literal["evaluate"] = "evaluate"
    checkpoint: InputCheckpoint
    predictions_file: OutputFile
    """The file for the table of predictions, if the evaluation makes any."""
    ranked_by: str | None = None
    """The metric that the run's sweep ranks by, which is computed even if it flatters."""
    needs_scores: bool = True
    """Whether it is an error if the model was trained on every evaluation example."""
    temperatures: Temperatures | None = None
    """The calibration temperatures that were already fitted to the checkpoint, if any."""


class WriteExport(ModelRequest):
    """Export a checkpoint to `export_dir`."""

    handler = "t2tflow._runtime.export.write:export"

    action: Literal["export"] = "export"
    checkpoint: InputCheckpoint
    export_dir: OutputFile
    probes: OutputFile
    """The file for sample inputs with the checkpoint's predictions, which `Verify` compares."""
    quantize: Literal["int8"] | None = None
    temperatures: Temperatures | None = None
    """The calibration temperatures that were already fitted to the checkpoint, if any."""


class Exported(BaseModel):
    """The result of `WriteExport`."""

    temperatures: Temperatures | None = None


class Verify(_Request):
    """Load an export, and check that it reproduces the checkpoint's predictions in `probes`."""

    handler = "t2tflow._runtime.export.verify:verify"
    needs_t2t = False

    action: Literal["verify"] = "verify"
    export_dir: StagedOutput
    probes: StagedOutput


class BuildTestSet(ModelRequest):
    """Select the examples on which the gate compares the new model with the served one."""

    handler = "t2tflow._runtime.evaluation.gate_test_set:build_test_set"

    action: Literal["build-test-set"] = "build-test-set"
    test_set: OutputDirectory
    """The directory for the examples, and for the hashes of the training data."""
    seen_by_served: InputFile | None = None
    """The hashes of the examples that the served model was trained on."""
    loosely: bool = True
    """Whether examples that differ only in case or punctuation count as the same.

    The same rule has to apply to both models.
    """
    seen_by_ancestors: InputFile | None = None
    """The hashes of the examples that the new model's ancestors were trained on."""
    earlier_test: InputFile | None = None
    """The examples that the served model was promoted on."""
    allowed_lost: list[str] = []
    """The labels of --gate-allow-lost, whose examples are left out of the test."""


class CompareWithParent(ModelRequest):
    """Score a fine-tuned checkpoint and its parent on the same examples."""

    handler = "t2tflow._runtime.parent.comparison:compare_with_parent"

    action: Literal["compare"] = "compare"
    checkpoint: InputCheckpoint
    parent_dir: InputDirectory


class ScoreExport(_Request):
    """Score an export on the gate's test set, and return an `ExportScore`."""

    handler = "t2tflow._runtime.evaluation.gate_scoring:score_export"
    needs_t2t = False

    action: Literal["score-export"] = "score-export"
    export_dir: InputDirectory
    test_set: InputDirectory
    is_new: bool
    """Whether the export is the new model, and not the served one."""
    trusts_code: bool = False


class Predict(SharedWork):
    """Predict the chunks of inputs in `work_units_dir`, and return a `PredictionSummary`."""

    handler = "t2tflow._runtime.predicting:predict_chunks"
    needs_t2t = False

    action: Literal["predict"] = "predict"
    export_dir: InputDirectory
    inputs: int
    chunks: int
    input_bytes: int
    """The size of all chunks together, from which a pod's disk space is estimated."""
    directory: OutputDirectory | None = None
    """Where the leader writes the inputs and their predictions."""
    beam_size: int | None = None
    features: dict[str, JsonValue] = {}
    side: PairSide = "query"
    drops_degenerate: bool = False
    max_seconds: float | None = None
    """After so long, a worker leaves out the chunks that it has not begun."""
    trusts_code: bool = False


class PredictionSummary(BaseModel):
    """The result of `Predict`."""

    count: int = 0
    """The number of lines that were written."""
    dropped: int = 0
    blank: int = 0
    """How many of the dropped inputs were blank."""
    refused: int = 0
    skipped: int = 0
    """The number of inputs for which there was no time."""
    warnings: list[str] = []


class CompareExports(_Request):
    """Score and time two exports on the same test set, and return a `ModelComparison`."""

    handler = "t2tflow._runtime.evaluation.export_comparison:compare_exports"
    needs_t2t = False

    action: Literal["compare-exports"] = "compare-exports"
    export_dir: InputDirectory
    other_dir: InputDirectory
    test_set: InputDirectory
    trusts_other_code: bool = False


class EmptyResult(BaseModel):
    """The result of a request that only has side effects."""


Request = (
    ListNames
    | Describe
    | DescribeRange
    | ReadParent
    | Generate
    | Train
    | Serve
    | ScoreCheckpoints
    | Average
    | CheckUnseen
    | Evaluate
    | WriteExport
    | Verify
    | BuildTestSet
    | CompareWithParent
    | ScoreExport
    | Predict
    | CompareExports
)
REQUEST_ADAPTER: TypeAdapter[Request] = TypeAdapter(
    Annotated[Request, Field(discriminator="action")]
)


def runtime_command(request: Request) -> tuple[str, ...]:
    """Return the command line that starts the runtime with `request`."""
    # -P keeps the user's working directory, with whatever modules it holds, off the import path.
    argument = request.model_dump_json(exclude_none=True)
    return (sys.executable, "-P", "-m", "t2tflow._runtime", argument)
