"""The files that the gate's jobs write, and the results that they return to the flow."""

from pydantic import BaseModel

from t2tflow._config.outputs import Output

# The hashes of the examples that the new model was trained on.
SEEN_FILE = "seen.npy"
# The evaluation examples that neither model was trained on.
TEST_FILE = "test.json"
# The evaluation examples that only the new model was trained on.
LEAKED_FILE = "leaked.json"
# The examples that the earlier model was promoted on.
EARLIER_FILE = "earlier.json"


class Selection(BaseModel):
    """How many examples were selected for one test, and how many were left out."""

    examples: int
    distinct: int
    """The number of different inputs among the selected examples."""
    left_out: dict[str, int] = {}
    """The number of examples that were left out, for each reason."""

    @property
    def leaked(self) -> int:
        """The number of examples that were left out because only the new model trained on them."""
        return self.left_out.get("new_model_trained_on", 0)


class GateTestSetSummary(BaseModel):
    """The result of `BuildTestSet`."""

    takes: str
    """The kind of input that the new model takes, as in `Interface.takes`."""
    gives: Output
    labels: list[str]
    """The labels that occur among the references."""
    own: Selection
    """The selection from this run's evaluation data."""
    earlier: Selection | None = None
    """The selection from the examples that the earlier model was promoted on, if it differs."""


class Points(BaseModel):
    """A score from 0 to 100, with its value on each bootstrap resample, for the paired test."""

    value: float
    resampled: list[float]


class GateScores(BaseModel):
    """One model's scores on one of the gate's tests."""

    score: Points
    """The `main_metric` of the model's kind of prediction."""
    distinct: int
    """The number of different inputs."""
    bleu: Points | None = None
    right: dict[str, str] = {}
    """For each label, a "1" for each distinct example that the model gets right, or else a "0"."""
    false_alarms: dict[str, list[int]] = {}
    """For sets of labels, the numbers of the distinct examples that wrongly get each label."""


class ExportScore(BaseModel):
    """One export's scores on all of the gate's tests."""

    own: GateScores
    """The scores on this run's evaluation data."""
    with_leaked: GateScores | None = None
    """The scores including the leaked examples, which count as wrong for the new model."""
    earlier: GateScores | None = None
    """The scores on the examples that the earlier model was promoted on."""
    baseline: GateScores
    """The trivial baseline's scores on this run's evaluation data."""
    baseline_description: str
    num_inputs: int
    """The number of inputs that were sent to the model."""
    refused: int = 0
    """The number of inputs that the model rejected."""
