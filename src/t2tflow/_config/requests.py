"""What a flow asks of the runtime, as one JSON argument, and the result of each request."""

import sys
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from t2tflow._config.recipe import OwnData, Parent, Recipe
from t2tflow._config.statistics import Temperatures
from t2tflow._storage import Location, on_disk

# A variable, for requests that have no recipe.
UNTUNED = "T2TFLOW_NO_TUNING"
# A server's listening socket is exchanged for one on loopback. With epoll, gRPC would go on
# watching the old one; poll goes by descriptor.
CLUSTER_ENVIRONMENT = {"GRPC_POLL_STRATEGY": "poll"}


class Staging(Enum):
    """Marks a request's path that the runtime turns into a local one before the handler runs."""

    INPUT_FILE = auto()
    INPUT_DIRECTORY = auto()
    CHECKPOINT = auto()
    """The prefix of a checkpoint's files."""
    PARENT_METADATA = auto()
    """A `ParentDir`, without its weights and hashes."""
    STAGED_OUTPUT = auto()
    """An output of the job before, which is fetched with the rest of its directory."""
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
    handler: ClassVar[str]
    """The function that carries the request out, as MODULE:FUNCTION."""
    needs_t2t: ClassVar[bool] = True
    """Whether the handler imports Tensor2Tensor, or only TensorFlow."""


class ListNames(_Request):
    handler = "t2tflow._runtime.registries:list_names"

    action: Literal["list"] = "list"
    kind: Literal["models", "problems", "hparams-sets"]
    usr_dir: InputDirectory | None = None


class Names(BaseModel):
    names: list[str]


class Describe(_Request):
    handler = "t2tflow._runtime.describe:describe_recipe"

    action: Literal["describe"] = "describe"
    recipe: Recipe
    on_record: Recipe | None = None
    """Its settings are not refused for having no effect."""
    parent_dir: ParentMetadata | None = None
    parent_checkpoint: Location | None = None
    """If it is set, the model is built to check that the parent's weights fit it."""


class ParentSource(BaseModel):
    """Where a parent's parts may be."""

    parent: Parent
    home: Location
    """The run, export or serving directory that holds its weights."""
    hparams: dict[str, JsonValue]
    usr_dir: Location | None = None
    own_data: OwnData | None = None
    picture_side: int | None = None
    export: Location | None = None
    data_dirs: list[Location] = []
    """The likeliest first."""
    train_digest: str | None = None
    """By which a run of ours finds its data set there."""
    seen: list[Location] = []
    test: Location | None = None


class ReadParent(_Request):
    handler = "t2tflow._runtime.parent.reading:read_parent"

    action: Literal["read-parent"] = "read-parent"
    source: ParentSource
    child: Recipe
    directory: OutputDirectory
    is_gated: bool = False
    """If so, the parent's training data is read however large it is."""


class DescribeRange(_Request):
    handler = "t2tflow._runtime.registries:describe_range"

    action: Literal["range"] = "range"
    name: str
    usr_dir: InputDirectory | None = None


class Interval(BaseModel):
    low: float
    high: float
    integer: bool = False
    logarithmic: bool = False
    mirrored: bool = False
    """The draws crowd towards `high`."""


class Range(BaseModel):
    choices: dict[str, list[str]] = {}
    intervals: dict[str, Interval] = {}


# T2T shuffles a shard in memory, so a large corpus needs many.
BYTES_PER_SHARD = 8 << 20
# More text would find much the same subwords, and its distinct words would fill the memory.
VOCABULARY_BYTES = 64 << 20
# The piece that says that a problem has been prepared for its tasks, in this job.
PREPARED = "prepared"


class Generate(_Request):
    handler = "t2tflow._runtime.datagen.generate:generate"

    action: Literal["datagen"] = "datagen"
    recipe: Recipe
    directory: Location
    statistics_only: bool = False
    """Read the shards that are there, and generate none."""
    entries: list[str] = []
    """Patterns for what the problem may read in the data directory."""
    parent_dir: ParentMetadata | None = None
    corpora: list[tuple[list[Location], list[Location]]] = []
    """With `train_weights`: the files of inputs and of targets that each weight is for."""
    encoder: Location | None = None
    """The folder with the files of the pretrained encoder."""
    pieces: Location | None = None
    """Where the finished pieces wait, also for a later attempt."""
    piece_bytes: int = BYTES_PER_SHARD
    vocabulary_bytes: int = VOCABULARY_BYTES
    workers: int = 1
    assists: bool = False
    """It only makes pieces, and leaves `directory` to the leader."""


class ModelRequest(_Request):
    recipe: Recipe
    shards: Location
    files: list[str] = ["*"]
    """Patterns for the entries of `shards` that are read."""
    training_shards: str = ""
    """The pattern among them for those."""
    output_dir: Location
    mirror: Path | None = None
    """Where the runtime writes events that are bound for an `output_dir` in a bucket."""
    gpus: int = 0
    room_for_answers: int = 0
    """The least `extra_length` that suits the data."""

    @property
    def local_output(self) -> Path:
        return self.mirror or on_disk(self.output_dir)

    def on_gpus(self, count: int) -> dict[str, Any]:
        """These fields, to begin a more specific request with."""
        return {**dict(self), "gpus": count}


class Membership(BaseModel):
    """What every member of a cluster needs to know. Its role is in `TF_CONFIG`."""

    patience: float = 400.0
    """Seconds to wait for another replica."""
    max_recoveries: int = 5
    """How often training may go back to one and the same checkpoint."""
    allow_open_ports: bool = False
    ps_gpus: int = 0


class BareServers(BaseModel):
    """The trainers' addresses are those of servers that already run."""

    num_ps: int
    container: str
    """A name for this run's variables that no other run uses."""


class Train(ModelRequest):
    handler = "t2tflow._runtime.trainer:train"

    action: Literal["train"] = "train"
    membership: Membership = Membership()
    bare_servers: BareServers | None = None
    unfetched: Location | None = None
    """The bucket's directory, while the trainer has yet to fetch its training shards from it."""
    sync: bool = False
    all_reduce: bool = False
    starts_together: bool = True
    scored_as: str | None = None
    """Set if an evaluator runs: the fingerprint of its scores."""
    early_stopping_patience: int | None = None


class Serve(_Request):
    handler = "t2tflow._runtime.distributed.server:serve"
    needs_t2t = False

    action: Literal["serve"] = "serve"
    membership: Membership = Membership()
    forever: bool = False
    """A bare server, which outlives runs."""
    output_dir: Location | None = None
    train_steps: int | None = None


class ScoreCheckpoints(ModelRequest):
    handler = "t2tflow._runtime.evaluation.evaluator:score_checkpoints"

    action: Literal["score"] = "score"
    scored_as: str
    patience: float
    """Seconds to wait while no run holds the output directory."""


class Average(_Request):
    handler = "t2tflow._runtime.checkpoint_files:average"
    needs_t2t = False

    action: Literal["average"] = "average"
    checkpoints: list[InputCheckpoint]
    target: OutputFile


class Evaluate(ModelRequest):
    handler = "t2tflow._runtime.evaluation.evaluate:evaluate"

    action: Literal["evaluate"] = "evaluate"
    checkpoint: InputCheckpoint
    answers: OutputFile
    """Where to leave the table of its answers, if it gives any."""
    temperatures: Temperatures | None = None
    """Those that the checkpoint already has."""


class WriteExport(ModelRequest):
    handler = "t2tflow._runtime.export.write:export"

    action: Literal["export"] = "export"
    checkpoint: InputCheckpoint
    export_dir: OutputFile
    probes: OutputFile
    """Where to leave some inputs with the checkpoint's answers, for `Verify`."""
    quantize: Literal["int8"] | None = None
    temperatures: Temperatures | None = None
    """Those that the checkpoint already has."""


class Exported(BaseModel):
    temperatures: Temperatures | None = None


class Verify(_Request):
    handler = "t2tflow._runtime.export.verify:verify"
    needs_t2t = False

    action: Literal["verify"] = "verify"
    export_dir: StagedOutput
    probes: StagedOutput


class BuildTestSet(ModelRequest):
    handler = "t2tflow._runtime.evaluation.gate_test_set:build_test_set"

    action: Literal["build-test-set"] = "build-test-set"
    test_set: OutputDirectory
    """A directory, for the examples and for the hashes of the training data."""
    seen_by_served: InputFile | None = None
    loosely: bool = True
    """Whether copies in another spelling are looked for, which has to hold for both models."""
    seen_by_ancestors: InputFile | None = None
    earlier_test: InputFile | None = None
    allowed_lost: list[str] = []


class CompareWithParent(ModelRequest):
    handler = "t2tflow._runtime.parent.comparison:compare_with_parent"

    action: Literal["compare"] = "compare"
    checkpoint: InputCheckpoint
    parent_dir: InputDirectory


class ScoreExport(_Request):
    handler = "t2tflow._runtime.evaluation.gate_scoring:score_export"
    needs_t2t = False

    action: Literal["score-export"] = "score-export"
    export_dir: InputDirectory
    test_set: InputDirectory
    is_new: bool
    trusts_code: bool = False


class Nothing(BaseModel):
    """The result of a request that only has effects."""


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
    | Evaluate
    | WriteExport
    | Verify
    | BuildTestSet
    | CompareWithParent
    | ScoreExport
)
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="action")])


def runtime_command(request: Request) -> tuple[str, ...]:
    # -P keeps the user's working directory, with whatever modules it holds, off the import path.
    argument = request.model_dump_json(exclude_none=True)
    return (sys.executable, "-P", "-m", "t2tflow._runtime", argument)
