"""Dataset statistics and scores. Records store these, so a change here is one of format."""

from pydantic import BaseModel

from t2tflow._storage.digests import Stamps
from t2tflow.results import Coverage, Sample


class Sources(BaseModel):
    """What a problem consulted while it generated its data."""

    files: Stamps = {}
    listings: dict[str, str] = {}
    inventories: dict[str, str] = {}
    """For users' folders, patterns and objects, whose content is not hashed."""
    environment: dict[str, str] = {}
    """Digests, so that no value is stored."""


class Profile(BaseModel):
    """What the training examples are like."""

    lengths: dict[str, dict[int, int]] = {}
    """For `inputs`, `targets` and the `longer` of the two: how many have each number of tokens."""
    growth: dict[int, int] = {}
    """For each `longer` length, the most tokens by which a whole answer exceeds its input."""
    classes: dict[str, int] = {}
    corpora: list[int] = []
    """For a mixture: the examples of each corpus."""
    duplicates: int = 0
    overlap: int = 0
    skipped: int = 0
    filtered: dict[str, int] = {}
    warnings: list[str] = []
    """From reading the files."""


class DatasetStatistics(BaseModel):
    """What a directory of shards holds. The digests do not depend on the order of examples."""

    train_digest: str
    """Covers the training examples and the vocabulary: all that a checkpoint depends on."""
    eval_digest: str
    examples: dict[str, int]
    vocabulary: Stamps
    sources: Sources = Sources()
    profile: Profile = Profile()
    splits_runs: bool = False
    """Whether its text has runs without spaces, and its vocabulary was built to split them."""
    sampled: bool = False
    """Whether its vocabulary was built from a sample of its text."""


class Mistake(Sample):
    probability: float | None = None
    picture: str | None = None
    """A small PNG, in base 64."""


class Confusion(BaseModel):
    counts: dict[str, dict[str, int]]
    """For each true label, how often each answer was given."""
    worst: list[Mistake]
    """The wrong answers of which the model was surest."""


class Temperatures(BaseModel):
    """What a checkpoint's logits are divided by, so that its probabilities are calibrated."""

    served: float
    without_fold: list[float]
    """For measuring the error: each was fitted to all inputs but those of one fold."""
    examples: int


class Calibration(BaseModel):
    """Expected calibration errors, from 0 to 1."""

    error: float
    error_before: float
    error_by_chance: float
    bins: list[tuple[int, float, float]]
    """Of each, the number of examples, their mean confidence and their accuracy."""


class Scores(BaseModel):
    metrics: dict[str, float]
    samples: list[Sample] = []
    confusion: Confusion | None = None
    temperatures: Temperatures | None = None
    calibration: Calibration | None = None
    signatures: dict[str, str] = {}
    partial: dict[str, Coverage] = {}
    """For each metric that covers only a part of the evaluation data, how large a part."""
    warnings: list[str] = []
