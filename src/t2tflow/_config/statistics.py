"""Dataset statistics and evaluation scores.

They are stored in records, so a change here changes the record format.
"""

from pydantic import BaseModel

from t2tflow._storage.digests import FileFingerprints
from t2tflow.results import BaselineScore, Coverage, Sample


def overlap_file_name(problem: str) -> str:
    """Return the name of a dataset's file with the training hashes that held-out examples share."""
    return f"t2tflow_overlap.{problem}.npy"


class Sources(BaseModel):
    """The files, directories and environment variables that a problem read during datagen."""

    files: FileFingerprints = {}
    listings: dict[str, str] = {}
    """Maps each directory that was listed to a digest of the names in it."""
    inventories: dict[str, str] = {}
    """Digests of listings of user folders, patterns and objects, whose content is not hashed."""
    environment: dict[str, str] = {}
    """Maps each variable to a digest of its value, so that no value is stored."""


class Profile(BaseModel):
    """The lengths, classes and quality counts of the training examples."""

    lengths: dict[str, dict[int, int]] = {}
    """Histograms of lengths in tokens, for `inputs`, `targets` and the `longer` of the two."""
    growth: dict[int, int] = {}
    """For each `longer` length, the most tokens by which a complete target exceeds its input."""
    classes: dict[str, int] = {}
    """The number of examples with each label."""
    corpora: list[int] = []
    """For weighted corpora, the number of examples in each corpus."""
    duplicates: int = 0
    overlap: int = 0
    """The number of evaluation examples that also occur in the training data."""
    overlap_hashes: int | None = None
    """How many hashes the held-out examples share with training ones, or None if not counted."""
    skipped: int = 0
    filtered: dict[str, int] = {}
    """The number of examples that each filter of --drop removed."""
    warnings: list[str] = []
    """The warnings from reading the files."""


class DatasetStatistics(BaseModel):
    """A summary of a directory of shards. Its digests do not depend on the order of examples."""

    train_digest: str
    """A digest of the training examples and the vocabulary, the data a checkpoint depends on."""
    eval_digest: str
    examples: dict[str, int]
    """The number of examples in each split."""
    vocabulary: FileFingerprints
    sources: Sources = Sources()
    profile: Profile = Profile()
    splits_runs: bool = False
    """Whether the data has unsegmented text, and the vocabulary was built to split it."""
    sampled: bool = False
    """Whether the vocabulary was built from a sample of the text."""


class Mistake(Sample):
    """An example that a classifier got wrong."""

    probability: float | None = None
    picture: str | None = None
    """A thumbnail of the input image, as a base64-encoded PNG."""


class Confusion(BaseModel):
    """A classifier's confusion matrix and its worst mistakes."""

    counts: dict[str, dict[str, int]]
    """For each true label, how often each label was predicted. It is empty for sets of labels."""
    label_counts: dict[str, tuple[int, int, int]] = {}
    """For sets of labels: how often each label was true, was predicted, and was both."""
    examples: int = 0
    """For sets of labels: the number of examples that were scored."""
    worst: list[Mistake]
    """The wrong predictions with the highest confidence."""


class Temperatures(BaseModel):
    """The temperatures that a checkpoint's logits are divided by to calibrate its probabilities."""

    served: float
    """The temperature that the export uses."""
    without_fold: list[float]
    """For cross-validating the calibration error: one for each fold, fitted to the other folds."""
    examples: int
    offset: float = 0.0
    """For sets of labels, what the export then adds to each logit. This is Platt scaling."""
    offsets_without_fold: list[float] = []


class Calibration(BaseModel):
    """Expected calibration errors, from 0 to 1."""

    error: float
    error_before: float
    """The error without temperature scaling."""
    error_by_chance: float
    """The error that a perfectly calibrated model would show from sampling noise alone."""
    bins: list[tuple[int, float, float]]
    """For each confidence bin, the number of examples, their mean confidence and accuracy."""


class RealTextRow(BaseModel):
    """How a translator does on evaluation sentences that were rewritten as real text has them."""

    name: str
    examples: int
    bleu: float | None = None
    plain_bleu: float | None = None
    """The BLEU of the same sentences as they were."""
    kept: float | None = None
    """The share of the added spans, or of the terms, that came through."""
    placed_by_model: float | None = None
    """The share of all spans and terms that did not have to be put back by rule."""


class Scores(BaseModel):
    """The results of evaluating a checkpoint."""

    metrics: dict[str, float]
    samples: list[Sample] = []
    confusion: Confusion | None = None
    temperatures: Temperatures | None = None
    calibration: Calibration | None = None
    signatures: dict[str, str] = {}
    """For each metric that sacreBLEU computed, the signature of its settings."""
    partial: dict[str, Coverage] = {}
    """For each metric that covers only a part of the evaluation data, how large a part."""
    baselines: dict[str, BaselineScore] = {}
    left_out: int | None = 0
    """The number of examples that were trained on and so not scored, or None if not checked."""
    real_text: list[RealTextRow] = []
    degenerate: str | None = None
    """A clause that says how most predictions are useless, such as by being empty, if they are."""
    warnings: list[str] = []
