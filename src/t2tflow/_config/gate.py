"""What the gate's jobs leave in their directory, and what they tell the flow."""

from pydantic import BaseModel

SEEN_FILE = "seen.npy"
TEST_FILE, LEAKED_FILE, EARLIER_FILE = "test.json", "leaked.json", "earlier.json"


class Selection(BaseModel):
    examples: int
    distinct: int
    """The different inputs among them."""
    left_out: dict[str, int] = {}
    """For each reason."""

    @property
    def leaked(self) -> int:
        return self.left_out.get("new_model_trained_on", 0)


class GateTestSetSummary(BaseModel):
    takes: str
    wants_labels: bool
    labels: list[str]
    """Those that occur among the right answers."""
    own: Selection
    earlier: Selection | None = None
    """Of the examples that the served model was promoted on, unless they are the same."""


class Marks(BaseModel):
    """Of one model in one test. Scores are of 100."""

    score: float
    resampled: list[float] = [0.0]
    """The score on each bootstrap resample, for the paired test."""
    right: dict[str, int] = {}
    """For each label, the different examples that got it rightly."""
    bleu: float | None = None


class ExportScore(BaseModel):
    own: Marks
    with_leaked: Marks | None = None
    """With the examples that only the new model was trained on, which are wrong for it."""
    earlier: Marks | None = None
    asked: int
    refused: int = 0
