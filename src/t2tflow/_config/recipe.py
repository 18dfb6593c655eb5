"""A run's settings. Records store these, so a change here is a change of their format."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, JsonValue

from t2tflow._config.hparams import joined
from t2tflow._config.metrics import metric_name
from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS, NO_CODE_TASKS, TaskName
from t2tflow._config.no_code_tasks.base import NoCodeTask, TaskDefaults
from t2tflow._storage import Location

FILES = ("train_data", "train_targets", "eval_data", "eval_targets")

# How a vocabulary is built from the user's text. A trained run keeps its rule, so that datagen
# gives it the same vocabulary again.
#   whole_text: T2T's builder, on all of the text.
#   sampled: on a sample of a large corpus, with unsegmented text split into short subwords.
#   no_rare_words: as `sampled`, without what only one or two examples contain.
VocabularyRule = Literal["whole_text", "sampled", "no_rare_words"]
DEFAULT_VOCABULARY_RULE: VocabularyRule = "no_rare_words"


# Where a setting's value came from. "adopted" is an output directory that plain T2T wrote.
Source = Literal["user", "parent", "adopted", "automatic"]
# For user data, these are inferred from the files unless they have another source.
INFERRED = ("model", "hparams_set", "train_steps", "task", "input_column", "target_column")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class OwnData(_Frozen):
    """The options of `OwnFiles`, with what a look at the files has settled."""

    train_data: list[Location]
    train_targets: list[Location] = []
    eval_data: list[Location] = []
    eval_targets: list[Location] = []
    train_weights: list[float] = []
    task: TaskName | None = None
    input_column: str | None = None
    target_column: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    separator: str | None = None
    quotes: Literal["csv", "text"] | None = None
    encoding: str | None = None
    max_skipped: float | None = None
    drop: list[str] = []
    vocab_size: int = 8192
    image_size: int = 32
    pretrained: str | None = None
    """NAME@COMMIT on the hub, or a folder's absolute path."""
    still_holds_out: bool = False
    """`eval_data` came after training began, so the held-out share must stay out of training."""

    def places(self) -> dict[str, list[Location]]:
        return {name: getattr(self, name) for name in FILES}

    @property
    def kind(self) -> NoCodeTask | None:
        return NO_CODE_TASKS[self.task] if self.task else None

    @property
    def has_labels(self) -> bool:
        return bool(self.kind and self.kind.gives == "label")


class Parent(_Frozen):
    """The model that a run starts from."""

    given: Location
    checkpoint: Location
    """The prefix of the files that held its weights, in a run or an export."""
    digest: str
    step: int
    ancestor_steps: int = 0
    problem: str | None = None
    model: str | None = None
    hparams_set: str | None = None
    hparams: dict[str, JsonValue] = {}
    """Where they differ from the set."""
    vocabulary: str = ""
    """A digest. It is empty until T2T has read the parent."""
    key: str = ""
    """Names the directory of what was read, in the data directory."""

    @property
    def place(self) -> Location:
        """The checkpoint, or the export."""
        return (
            self.checkpoint.parent.parent
            if self.checkpoint.name == "variables"
            else self.checkpoint
        )


class Speed(_Frozen):
    """How one invocation computes. Later ones do not inherit it."""

    tuned: bool = True
    mixed_precision: bool = False
    xla: bool = False


class Recipe(_Frozen):
    """A run's settings, with nothing left to inherit or default."""

    problem: str
    own_data: OwnData | None = None
    sources: dict[str, Source] = {}
    """Maps parameters to where their values came from. Any other value is automatic."""
    task_defaults: TaskDefaults | None = None
    """For user data, the task's defaults as they were when the run or its group began."""
    vocabulary_rule: VocabularyRule = DEFAULT_VOCABULARY_RULE
    model: str | None = None
    hparams_set: str | None = None
    adopted_hparams: dict[str, JsonValue] = {}
    """Where plain T2T's `hparams.json` or the parent differs from the set. `hparams` go on top."""
    hparams: str = ""
    fitted_hparams: dict[str, int | float] = {}
    """Scaled down for a small file or a short run, once this invocation knows its data."""
    parent: Parent | None = None
    freeze: list[str] = []
    usr_dir: Location | None = None
    seed: int | None = None
    deterministic: bool = False
    decode_hparams: str = ""
    flags: dict[str, str] = {}
    data_dir: Location
    tmp_dir: Location
    train_steps: int = 1000
    fits_steps_to_data: bool = False
    """Whether `train_steps` is still to be chosen, once the size of the data is known."""
    horizon: int = 0
    """Where a trial's learning rate schedule is to end, if that is past `train_steps`."""
    accumulate: int = 1
    eval_steps: int = 100
    checkpoint_steps: int = 1000
    best_metric: str = "loss"
    export_checkpoint: Literal["last", "best", "average"] = "last"
    average_last: int = 5
    speed: Speed = Speed()
    decodes: bool = True
    """Whether this invocation's evaluation decodes, for BLEU and sample answers."""

    @property
    def inferred(self) -> list[str]:
        """The parameters whose values were inferred from the user's data."""
        return [name for name in INFERRED if self.own_data and name not in self.sources]

    @property
    def task(self) -> NoCodeTask | None:
        """The no-code task, or None for a T2T problem."""
        return NO_CODE_PROBLEMS[self.task_defaults.problem] if self.task_defaults else None

    @property
    def schedule_steps(self) -> int:
        """The step at which the learning rate schedule ends."""
        return max(self.train_steps, self.horizon)

    @property
    def all_decode_hparams(self) -> str:
        """The user's decode hparams, on top of the task's."""
        if self.task_defaults and self.task_defaults.decode_hparams:
            return joined(self.task_defaults.decode_hparams, self.decode_hparams)
        return self.decode_hparams

    @property
    def ancestor_steps(self) -> int:
        """Those that its weights had been trained for before its own step 0."""
        return self.parent.step + self.parent.ancestor_steps if self.parent else 0

    @property
    def starts_from_weights(self) -> bool:
        has_encoder = self.own_data and self.own_data.pretrained
        return bool(self.parent or has_encoder or self.flags.get("warm_start_from"))

    @property
    def builds_vocabulary(self) -> bool:
        """Whether t2tflow builds a vocabulary from the user's text for it."""
        own = self.own_data
        is_text = bool(own and own.kind and own.kind.takes != "picture")
        return is_text and not (self.parent or (own and own.pretrained))

    @property
    def best_metric_name(self) -> str:
        return metric_name(self.best_metric)

    @property
    def calibrates(self) -> bool:
        """Whether a temperature is fitted to the model's probabilities."""
        return self.task_defaults is not None and self.task_defaults.calibrates

    @property
    def held_out_split(self) -> str:
        on_test_set = self.flags.get("eval_use_test_set", "").lower() in ("true", "t", "1")
        return "test" if on_test_set else "eval"


class Defaults(NamedTuple):
    """What a run that is not recorded yet takes over from the sweep or history that it joins."""

    task_defaults: TaskDefaults | None = None
    vocabulary_rule: VocabularyRule = DEFAULT_VOCABULARY_RULE

    @classmethod
    def of(cls, recipe: Recipe) -> "Defaults":
        """Return what `recipe` hands on. Its vocabulary rule counts only if it was used."""
        if recipe.builds_vocabulary:
            return cls(recipe.task_defaults, recipe.vocabulary_rule)
        return cls(recipe.task_defaults)


class Description(_Frozen):
    """What only T2T's registries know about a recipe."""

    base_problem: str
    """The problem's name without `_rev` or `_copy`."""
    problem_is_users: bool
    shard_patterns: dict[str, str]
    """From `train`, `eval` and `test` to a pattern of file names."""
    metrics: list[str] = []
    """Empty if the problem cannot say without its data."""
    max_length: int | None = None
    """The most tokens of a training example, where that is what decides."""
    set_hparams: dict[str, JsonValue] = {}
    hparams: dict[str, JsonValue] = {}
