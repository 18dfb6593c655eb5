"""A run's settings. They are stored in records, so a change here changes the record format."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from t2tflow._config.durations import parse_duration
from t2tflow._config.hparams import merge_hparams
from t2tflow._config.metrics import metric_name
from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS, NO_CODE_TASKS, TaskName
from t2tflow._config.no_code_tasks.base import NoCodeTask, TaskDefaults
from t2tflow._config.outputs import Output
from t2tflow._storage import Location

# The parameters that name the user's data files.
EVAL_FILE_PARAMETERS = ("eval_data", "eval_targets")
SYNTHETIC_FILE_PARAMETERS = ("synthetic_data", "synthetic_targets")
DATA_FILE_PARAMETERS = (
    "train_data",
    "train_targets",
    *EVAL_FILE_PARAMETERS,
    *SYNTHETIC_FILE_PARAMETERS,
)

# How a vocabulary is built from the user's text. A trained run keeps its rule, so that datagen
# gives it the same vocabulary again.
#   whole_text: T2T's builder, on all of the text.
#   sampled: on a sample of a large corpus, with unsegmented text split into short subwords.
#   no_rare_words: as `sampled`, without the words that only one or two examples contain.
VocabularyRule = Literal["whole_text", "sampled", "no_rare_words"]
DEFAULT_VOCABULARY_RULE: VocabularyRule = "no_rare_words"

# Which of the user's examples are held out. A trained run, a sweep and a history keep their rule.
#   exact: by a hash of each input.
#   near_duplicates_together: likewise, but inputs that differ only in punctuation share a side.
SplitRule = Literal["exact", "near_duplicates_together"]
DEFAULT_SPLIT_RULE: SplitRule = "near_duplicates_together"


# Where a setting's value came from. "adopted" is an output directory that plain T2T wrote.
Source = Literal["user", "parent", "adopted", "automatic"]
# For user data, these parameters are inferred from the files unless they have another source.
INFERRED_PARAMETERS = (
    "model",
    "hparams_set",
    "train_steps",
    "task",
    "input_column",
    "target_column",
)


class _Frozen(BaseModel):
    """An immutable model."""

    model_config = ConfigDict(frozen=True)


class UserData(_Frozen):
    """The user's data files and how to read them.

    The fields are the options of `UserDataParams`, completed by inspecting the files.
    """

    train_data: list[Location]
    train_targets: list[Location] = []
    eval_data: list[Location] = []
    eval_targets: list[Location] = []
    train_weights: list[float] = []
    synthetic_data: list[Location] = []
    synthetic_targets: list[Location] = []
    synthetic_share: float = 0.5
    reverse: bool = False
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
    replay: float = 0.0
    vocab_size: int = 8192
    """The target number of subwords, or 0 if datagen chooses it from the amount of text."""
    image_size: int = 32
    pretrained: str | None = None
    """The pretrained encoder: NAME@COMMIT on the Hugging Face Hub, or an absolute path."""
    still_holds_out: bool = False
    """Whether the held-out share of `train_data` is kept out of training despite `eval_data`.

    This is set when `eval_data` was added after training began.
    """
    keeps_inline_codes: bool = Field(default=True, exclude=True)
    """Whether the inline codes of TMX and XLIFF are read as tags. The task's defaults decide."""

    def paths_by_parameter(self) -> dict[str, list[Location]]:
        """Map each of `DATA_FILE_PARAMETERS` to the paths that it names."""
        return {name: getattr(self, name) for name in DATA_FILE_PARAMETERS}

    def corpus_weights(self, *, replays: bool) -> list[float]:
        """Return the weight of each training corpus, or an empty list if there is only one.

        The user's corpora come first, then any synthetic pairs, and last the parent's data if the
        run `replays` it.
        """
        weights = self.train_weights
        for is_used, share in ((self.synthetic_data, self.synthetic_share), (replays, self.replay)):
            if is_used:
                weights = weights or [1.0]
                weights = [*weights, sum(weights) * share / (1 - share)]
        return weights

    @property
    def synthetic_corpus(self) -> int | None:
        """The index of the synthetic pairs among the training corpora, if there are any."""
        return (len(self.train_weights) or 1) if self.synthetic_data else None

    @property
    def model_columns(self) -> tuple[str | None, str | None]:
        """The column that the model takes, and the column that it predicts."""
        if self.reverse:
            return self.target_column, self.input_column
        return self.input_column, self.target_column

    @property
    def no_code_task(self) -> NoCodeTask | None:
        """The no-code task that `task` names, or None if it is not set."""
        return NO_CODE_TASKS[self.task] if self.task else None

    @property
    def gives(self) -> Output:
        """The kind of the task's predictions. It is "text" while the task is unknown."""
        return self.no_code_task.gives if self.no_code_task else "text"

    @property
    def has_labels(self) -> bool:
        """Whether the task predicts labels."""
        return bool(self.no_code_task and self.no_code_task.has_labels)


class Parent(_Frozen):
    """The model whose weights a run is initialized from."""

    given: Location
    """The path that the user gave as --init-from."""
    checkpoint: Location
    """The prefix of the checkpoint files that the weights came from, in a run or an export."""
    digest: str
    step: int
    ancestor_steps: int = 0
    """The steps that the weights had been trained for before the parent's own step 0."""
    problem: str | None = None
    model: str | None = None
    hparams_set: str | None = None
    hparams: dict[str, JsonValue] = {}
    """The hparams that differ from those of `hparams_set`."""
    vocabulary: str = ""
    """A digest of the parent's vocabulary. It is empty until the runtime has read the parent."""
    has_examples: bool = False
    """Whether the parent's training examples were at hand, so that a child can replay them."""
    key: str = ""
    """The name of the parent's `ParentDir` in the data directory."""

    @property
    def model_path(self) -> Location:
        """The export directory if the weights are in an export, or else the checkpoint prefix."""
        if self.checkpoint.name == "variables":
            return self.checkpoint.parent.parent
        return self.checkpoint


class Speed(_Frozen):
    """The performance options of one invocation. Later invocations do not inherit them."""

    tuned: bool = True
    """Whether t2tflow's faster equivalents replace T2T's computations. See --no-tuning."""
    mixed_precision: bool = False
    xla: bool = False


class Recipe(_Frozen):
    """A run's complete settings, with all inherited values and defaults filled in."""

    problem: str
    own_data: UserData | None = None
    """The user's data files, or None for a T2T problem."""
    sources: dict[str, Source] = {}
    """Maps parameters to where their values came from. Any other value is automatic."""
    task_defaults: TaskDefaults | None = None
    """For user data, the task's defaults as they were when the run or its group began."""
    vocabulary_rule: VocabularyRule = DEFAULT_VOCABULARY_RULE
    split_rule: SplitRule = DEFAULT_SPLIT_RULE
    model: str | None = None
    hparams_set: str | None = None
    adopted_hparams: dict[str, JsonValue] = {}
    """The changes to the hparams set that come from the parent or plain T2T's `hparams.json`.

    The user's `hparams` are applied on top of them.
    """
    hparams: str = ""
    fitted_hparams: dict[str, int | float] = {}
    """The hparams that the task chose for the data, the length of the run and the hardware."""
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
    time_budget: str | None = None
    horizon: int = 0
    """The step at which a trial's learning rate schedule ends, if that is past `train_steps`."""
    accumulate: int = 1
    eval_steps: int = 100
    checkpoint_steps: int = 1000
    best_metric: str = "loss"
    export_checkpoint: Literal["last", "best", "average"] = "last"
    average_last: int = 5
    speed: Speed = Speed()
    decodes: bool = True
    """Whether this invocation's evaluation decodes, for BLEU and sample predictions."""

    def has_same_values(self, other: "Recipe") -> bool:
        """Return True if the two recipes are equal, apart from where their values came from."""
        return self.model_copy(update={"sources": other.sources}) == other

    @property
    def inferred(self) -> list[str]:
        """The parameters whose values were inferred from the user's data."""
        return [name for name in INFERRED_PARAMETERS if self.own_data and name not in self.sources]

    @property
    def task(self) -> NoCodeTask | None:
        """The no-code task, or None for a T2T problem."""
        return NO_CODE_PROBLEMS[self.task_defaults.problem] if self.task_defaults else None

    @property
    def embeds(self) -> bool:
        """Whether the no-code task turns texts into vectors."""
        return bool(self.task and self.task.gives == "vector")

    @property
    def schedule_steps(self) -> int:
        """The step at which the learning rate schedule ends."""
        return max(self.train_steps, self.horizon)

    @property
    def budget_seconds(self) -> int | None:
        """The time budget in seconds, or None if the run has none."""
        return parse_duration(self.time_budget) if self.time_budget else None

    @property
    def validates(self) -> bool:
        """Whether the leader scores the model on held-out examples while it trains."""
        return self.task_defaults is not None and self.task_defaults.validates

    @property
    def stops_on_plateau(self) -> bool:
        """Whether training ends once it stops improving. A number of steps that was given holds."""
        return self.validates and "train_steps" not in self.sources and not self.horizon

    @property
    def replay_share(self) -> float:
        """The share of the training examples that come from the parent's data."""
        has_examples = self.parent and self.parent.has_examples
        return self.own_data.replay if self.own_data and has_examples else 0.0

    @property
    def corpus_weights(self) -> list[float]:
        """The weight of each training corpus, with the parent's last. It is empty for just one."""
        data = self.own_data
        return data.corpus_weights(replays=self.replay_share > 0) if data else []

    @property
    def all_decode_hparams(self) -> str:
        """The user's decode hparams, on top of the task's."""
        if self.task_defaults and self.task_defaults.decode_hparams:
            return merge_hparams(self.task_defaults.decode_hparams, self.decode_hparams)
        return self.decode_hparams

    @property
    def ancestor_steps(self) -> int:
        """The steps that the weights had been trained for before this run's step 0."""
        return self.parent.step + self.parent.ancestor_steps if self.parent else 0

    @property
    def starts_from_weights(self) -> bool:
        """Whether training starts from a parent, a pretrained encoder or a warm start."""
        has_encoder = self.own_data and self.own_data.pretrained
        return bool(self.parent or has_encoder or self.flags.get("warm_start_from"))

    @property
    def builds_vocabulary(self) -> bool:
        """Whether t2tflow builds this run's vocabulary from the user's text."""
        data = self.own_data
        if data is None or data.no_code_task is None or data.no_code_task.takes == "picture":
            return False
        return not (self.parent or data.pretrained)

    @property
    def best_metric_name(self) -> str:
        """The name of `best_metric`, without a `min:` or `max:` prefix."""
        return metric_name(self.best_metric)

    @property
    def calibrates(self) -> bool:
        """Whether a temperature is fitted to the model's probabilities."""
        return self.task_defaults is not None and self.task_defaults.calibrates

    @property
    def held_out_split(self) -> str:
        """The split that the run is evaluated on: "test" or "eval"."""
        on_test_set = self.flags.get("eval_use_test_set", "").lower() in ("true", "t", "1")
        return "test" if on_test_set else "eval"


class GroupDefaults(NamedTuple):
    """The defaults that a new run inherits from the sweep or retraining history that it joins."""

    task_defaults: TaskDefaults | None = None
    vocabulary_rule: VocabularyRule = DEFAULT_VOCABULARY_RULE
    split_rule: SplitRule = DEFAULT_SPLIT_RULE
    flags_by_parent: dict[str, dict[str, str]] | None = None
    """Maps the digest of the group's parent to the flags that its children were trained with."""

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "GroupDefaults":
        """Return the defaults that `recipe` passes on, with its vocabulary rule if it used one."""
        rule = recipe.vocabulary_rule if recipe.builds_vocabulary else DEFAULT_VOCABULARY_RULE
        flags_by_parent = {recipe.parent.digest: recipe.flags} if recipe.parent else None
        return cls(recipe.task_defaults, rule, recipe.split_rule, flags_by_parent)


class Description(_Frozen):
    """The facts about a recipe that only T2T's registries can supply."""

    base_problem: str
    """The problem's name without `_rev` or `_copy`."""
    problem_is_users: bool
    """Whether the problem is defined by the user's code, and not by T2T or t2tflow."""
    shard_patterns: dict[str, str]
    """Maps `train`, `eval` and `test` to a pattern for the names of that split's shards."""
    metrics: list[str] = []
    """The names of the problem's metrics. Empty if the problem needs its data to list them."""
    max_length: int | None = None
    """The maximum number of tokens in a training example, if such a limit applies."""
    set_hparams: dict[str, JsonValue] = {}
    """The values of the hparams set, before any changes."""
    hparams: dict[str, JsonValue] = {}
    """The values of all hparams, after the recipe's changes."""
