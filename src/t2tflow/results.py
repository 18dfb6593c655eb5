"""The results that tasks and flows return, and that `--json` prints.

All of them are pydantic models.

Example:
    result = flows.evaluate(output_dir="out")
    print(result.metrics)
    print(result.model_dump_json(exclude_none=True))
"""

from typing import Literal

from pydantic import BaseModel

__all__ = [
    "BaselineScore",
    "Checkpoint",
    "Coverage",
    "DataSummary",
    "Dataset",
    "Evaluation",
    "Export",
    "GateResult",
    "GateTest",
    "IndexResult",
    "ModelComparison",
    "ModelFigures",
    "ParentComparison",
    "ParentResult",
    "Predictions",
    "ReplicaResult",
    "RunResult",
    "Sample",
    "SeedNoise",
    "SettingEffect",
    "StageResult",
    "SweepResult",
    "TrialResult",
]

RoleName = Literal["master", "worker", "ps", "evaluator"]
"""The role of a replica in a training cluster. `ps` is a parameter server."""


class StageResult(BaseModel):
    """The outcome of one stage of a run, such as datagen or train."""

    status: Literal["running", "ran", "reused", "failed", "cancelled"]
    """The stage's state. `ran` and `reused` are both successes, the latter with stored output."""
    seconds: float = 0.0
    """The wall-clock time that the stage took."""


class ReplicaResult(BaseModel):
    """The state of one process of a training job."""

    role: RoleName
    """The replica's role in the cluster."""
    index: int
    """The replica's number among those of the same role, from 0."""
    steps: int = 0
    """The number of batches that this replica computed in this invocation."""
    restarts: int = 0
    """The number of times that the replica was restarted."""
    pid: int | None = None
    """The process id of a local replica while it is alive, and otherwise None."""


class Sample(BaseModel):
    """One evaluation example with the model's prediction."""

    inputs: str
    """The input that the model was given."""
    answer: str
    """The model's prediction."""
    reference: str
    """The expected output or label."""


class DataSummary(BaseModel):
    """The statistics of a dataset. The fields after `overlap` describe the training split."""

    examples: dict[str, int]
    """The number of examples in each split: `train`, `eval` and `test`."""
    skipped: int = 0
    """The number of rows or lines that were skipped as unusable."""
    overlap: int = 0
    """The number of evaluation examples that are in the training data too. No score counts them."""
    duplicates: int = 0
    """The number of examples that repeat an earlier one."""
    median_tokens: dict[str, int] = {}
    """The median length in tokens, for the inputs and the targets."""
    most_tokens: dict[str, int] = {}
    """The maximum length in tokens, for the inputs and the targets."""
    classes: dict[str, int] = {}
    """The number of examples of each class, for a classifier."""
    max_length: int | None = None
    """The length limit in tokens that training applies, if there is one."""
    dropped: int = 0
    """The number of examples that training leaves out for being longer than `max_length`."""
    cut: int = 0
    """The number of examples that training truncates to `max_length`."""
    corpora: list[int] | None = None
    """The number of examples in each corpus, if training samples from several by their weights."""
    filtered: dict[str, int] | None = None
    """With `drop`, the number of examples that each filter dropped."""


class Coverage(BaseModel, frozen=True):
    """The part of the evaluation data that a metric was computed on."""

    examples: int
    """The number of examples that were scored."""
    total: int
    """The number of examples in the evaluation data."""


class BaselineScore(BaseModel, frozen=True):
    """What a trivial rule scores on the same examples as a model. A useful model does better."""

    score: float
    """The rule's value of the metric."""
    description: str
    """The rule, such as "copying the input"."""
    before_training: float | None = None
    """For an embedding model, what its encoder scored before it was trained."""


class Dataset(BaseModel, frozen=True):
    """The result of `datagen`. Any run with the same data and `data_dir` can train on it."""

    id: str
    """The dataset's identifier, which is derived from its examples and its vocabulary."""
    path: str
    """The directory that holds the shards and the vocabulary."""
    summary: DataSummary
    """The dataset's statistics."""


class Checkpoint(BaseModel, frozen=True):
    """The result of `train`: a model's weights at one training step."""

    step: int
    """The global step at which the checkpoint was saved."""
    path: str
    """The prefix of the checkpoint's files, as TensorFlow expects it."""
    digest: str | None = None
    """A digest of the weights. If it is set, a task rejects different weights at `path`."""


class Evaluation(BaseModel, frozen=True):
    """The result of `evaluate`."""

    checkpoint: Checkpoint
    """The checkpoint that was scored."""
    metrics: dict[str, float]
    """The value of each metric, by name."""
    samples: list[Sample]
    """A few predictions with their inputs and references."""
    signatures: dict[str, str] = {}
    """sacreBLEU's signatures for `bleu` and `chrf`, which name the tokenizer."""
    partial: dict[str, Coverage] = {}
    """The coverage of each metric that was computed on only a part of the evaluation data."""
    baselines: dict[str, BaselineScore] = {}
    """The trivial baseline of each metric that has one."""
    left_out: int = 0
    """The number of examples not scored, since the model or an ancestor was trained on them."""


class Export(BaseModel, frozen=True):
    """The result of `export`."""

    checkpoint: Checkpoint
    """The checkpoint that was exported."""
    path: str
    """The export's directory."""


class Predictions(BaseModel, frozen=True):
    """The result of `predict`: two text files that are aligned line by line."""

    path: str
    """The file with one prediction on each line, in the order of the inputs."""
    count: int
    """The number of lines."""
    inputs_path: str
    """The file with the input of each prediction."""
    dropped: int = 0
    """With `drop_degenerate`, the number of inputs that both files leave out."""
    skipped: int = 0
    """With `budget_share`, the number of inputs that they leave out for lack of time."""


class IndexResult(BaseModel, frozen=True):
    """The result of `index`: the newest version of a search index."""

    path: str
    """The version's directory, which holds the model too."""
    rows: int
    """The number of texts that a search can find."""
    embedded: int
    """How many of them had to be embedded. The others kept the vectors that they had."""


class ModelFigures(BaseModel, frozen=True):
    """The score, size and speed of one model in a `ModelComparison`."""

    path: str
    """The model's export."""
    metrics: dict[str, float]
    """The scores out of 100, such as BLEU and chrF, or a classifier's accuracy."""
    size_bytes: int
    """The size of the weights that its engine loads."""
    beam_size: int
    """The size of the beam that it decodes with."""
    inputs_per_second: float
    """How fast it predicts a file, with its own decoding settings and without start-up."""


class ModelComparison(BaseModel, frozen=True):
    """The result of `compare`: two models on examples that neither is known to have seen."""

    examples: int
    """The number of examples that both models were scored and timed on."""
    model: ModelFigures
    """The run's own model."""
    other: ModelFigures
    """The model that it was compared with, such as its teacher."""


class GateTest(BaseModel):
    """The scores of both models on the examples that the served model was promoted on."""

    score: float
    """The new model's score."""
    served_score: float
    """The served model's score."""
    examples: int
    """The number of examples that both models were scored on."""
    left_out_because: dict[str, int]
    """The number of excluded examples, for each reason."""


class GateResult(BaseModel):
    """The result of `gate`: whether a new model replaces the served one, and why."""

    reason: str
    """An explanation of the decision."""
    version: int | None = None
    """The version under which the model is served, or None if it was not promoted."""
    metric: str | None = None
    """The name of the metric that the models were compared on."""
    score: float | None = None
    """The new model's score."""
    served_score: float | None = None
    """The score of the model that was being served, on the same examples."""
    examples: int | None = None
    """The number of evaluation examples that were scored."""
    left_out: int | None = None
    """The number of evaluation examples that were excluded from the comparison."""
    left_out_because: dict[str, int] | None = None
    """The number of excluded examples, for each reason."""
    lost_classes: list[str] | None = None
    """The served model's classes that the new model lacks or hardly ever gets right."""
    earlier_test: GateTest | None = None
    """A second comparison, if the evaluation data changed after the served model's promotion."""

    @property
    def promoted(self) -> bool:
        """Whether the model passed the gate and was added to the serving directory."""
        return self.version is not None


class ParentComparison(BaseModel):
    """A run's scores and its parent's, out of 100, on examples that neither was trained on."""

    examples: int
    """The number of examples that both models were scored on."""
    parent: dict[str, float]
    """The parent's score for each metric."""
    child: dict[str, float]
    """This run's score for each metric."""
    baselines: dict[str, BaselineScore] | None = None
    """The trivial baseline's score for each metric, also out of 100."""


class ParentResult(BaseModel):
    """The model that a run started from, and how the run compares with it."""

    path: str
    """The path of the parent model."""
    step: int
    """The global step of the parent's checkpoint."""
    digest: str
    """A digest of the parent's weights."""
    new_data: ParentComparison | None = None
    """The comparison on this run's evaluation data."""
    parent_data: ParentComparison | None = None
    """The comparison on the parent's evaluation data, if available. A drop means forgetting."""


class RunResult(BaseModel):
    """The state and results of one run. Fields of stages that did not run keep their defaults."""

    status: Literal["running", "succeeded", "failed", "cancelled"]
    """The run's state."""
    error: str | None = None
    """The cause, if the run failed or was cancelled."""
    output_dir: str | None = None
    """The run's directory."""
    data_dir: str | None = None
    """The directory that holds this run's shards, which T2T's own tools take as `--data_dir`."""
    data: DataSummary | None = None
    """The dataset's statistics."""
    parent: ParentResult | None = None
    """The model that the run started from, if any."""
    global_step: int | None = None
    """The step that training has reached."""
    steps_per_second: float | None = None
    """The steady rate of training, excluding start-up."""
    checkpoint: str | None = None
    """The path of the checkpoint that was evaluated and exported."""
    export_dir: str | None = None
    """The export's directory."""
    report: str | None = None
    """The path of the HTML report."""
    promoted: bool | None = None
    """With a serving directory, whether this model passed the gate and is being served."""
    gate: GateResult | None = None
    """With a serving directory, the gate's decision and scores."""
    comparison: ModelComparison | None = None
    """The score, size and speed of this model and another, such as its teacher."""
    index: IndexResult | None = None
    """With an index directory, its newest version."""
    metrics: dict[str, float] = {}
    """The value of each evaluation metric, by name."""
    signatures: dict[str, str] | None = None
    """sacreBLEU's signatures for `bleu` and `chrf`, which name the tokenizer."""
    partial: dict[str, Coverage] | None = None
    """The coverage of each metric that was computed on only a part of the evaluation data."""
    baselines: dict[str, BaselineScore] | None = None
    """The trivial baseline of each metric that has one."""
    left_out: int | None = None
    """The number of examples not scored, since the model or an ancestor was trained on them."""
    samples: list[Sample] = []
    """A few predictions with their inputs and references."""
    stages: dict[str, StageResult] = {}
    """The outcome of each stage that has started, by the stage's name."""
    replicas: list[ReplicaResult] = []
    """The processes of the training job."""
    warnings: list[str] = []
    """The warnings that were printed during the run."""
    advice: list[str] | None = None
    """What limits this model, and the command to run next, once it has been trained."""

    def _mark_ended(self, status: Literal["failed", "cancelled"], error: str) -> None:
        """Mark the run and its running stages as failed or cancelled, and clear the process ids."""
        self.status = status
        self.error = error
        self._mark_running_stages(status)
        for replica in self.replicas:
            replica.pid = None

    def _mark_running_stages(self, status: Literal["failed", "cancelled"]) -> None:
        """Set the status of every stage that is still running to `status`."""
        for stage in self.stages.values():
            if stage.status == "running":
                stage.status = status


class TrialResult(RunResult):
    """The result of one trial of a sweep, which is a run with a name and a score."""

    status: Literal[  # type: ignore[assignment]
        "waiting", "running", "succeeded", "stopped_early", "failed", "cancelled"
    ]
    """The trial's state. `stopped_early` means that successive halving eliminated it."""
    name: str
    """The trial's name within the sweep."""
    hparams_set: str
    """The hparams set that the trial trains with."""
    hparams: str = ""
    """The overrides that the grid or the ranges apply to the hparams set."""
    params: dict[str, str] | None = None
    """The parameters of the run that they set, such as `seed` or `vocab_size`."""
    score: float | None = None
    """The latest value of the sweep's `rank_by` metric on the whole evaluation set."""
    scores: dict[int, float] | None = None
    """That metric at each step at which the trial was scored."""
    behind_best: float | None = None
    """By how much the best trial was better at the step of `score`. It may be negative."""
    tied_with_best: bool | None = None
    """Whether `behind_best` is within the noise between seeds. It is None for the best itself."""

    @property
    def scored_step(self) -> int | None:
        """The step of `score`. For a trial without one, it is the step that training reached."""
        return max(self.scores or (), default=self.global_step)


class SeedNoise(BaseModel, frozen=True):
    """How much the seed alone moves the score of a sweep's trial."""

    step: int
    """The step of the scores that this holds for."""
    deviation: float
    """The standard deviation of a score."""
    margin: float
    """The largest gap between two trials that counts as a tie."""
    is_measured: bool
    """Whether this comes from trials that differ only in their seed. Otherwise it is assumed."""


class SettingEffect(BaseModel, frozen=True):
    """How much one of a sweep's settings has changed the score."""

    name: str
    """The name of the hparam or the parameter, or `hparams_set`."""
    step: int
    """The step at which the trials were compared."""
    best: str
    """The value, or the range of values, with the best mean score."""
    worst: str
    """The value, or the range of values, with the worst mean score."""
    effect: float
    """The difference between those two means."""
    matters: bool | None
    """Whether that is more than noise would explain, or None if there are too few trials."""


class SweepResult(BaseModel):
    """The state and the results of a sweep."""

    status: Literal["running", "succeeded", "failed", "cancelled"]
    """The sweep's state."""
    error: str | None = None
    """The cause, if the sweep failed or was cancelled."""
    output_dir: str | None = None
    """The sweep's directory."""
    rank_by: str | None = None
    """The metric by which the trials are ranked."""
    best: TrialResult | None = None
    """The winning trial, once there is one."""
    trials: list[TrialResult] = []
    """All trials, best first."""
    noise: SeedNoise | None = None
    """The noise between seeds, at the best trial's step."""
    effects: list[SettingEffect] = []
    """The effect of each setting that was varied, the largest first."""
    promoted: bool | None = None
    """With a serving directory, whether the winner passed the gate and is being served."""
    report: str | None = None
    """The path of the HTML report."""
    leaderboard: str | None = None
    """The path of the CSV file that ranks the trials."""
    warnings: list[str] = []
    """The warnings that were printed during the sweep."""

    def _mark_ended(self, status: Literal["failed", "cancelled"], error: str) -> None:
        """Mark the sweep as failed or cancelled, and its running trials as cancelled."""
        self.status = status
        self.error = error
        for trial in self.trials:
            if trial.status == "running":
                trial.status = "cancelled"
