"""A test set, read as the training data of a model's task would be."""

from contextlib import suppress
from dataclasses import dataclass, replace

from t2tflow._metrics.identity import (
    EvalExample,
    halves,
    identity_of,
    identity_of_picture,
    make_example,
)
from t2tflow._readers import choice
from t2tflow._readers.examples import Example, Reading
from t2tflow._readers.limits import USED_CHARACTERS
from t2tflow._spec.no_code_tasks.base import NoCodeTask
from t2tflow._spec.normalization import Normalization, normalized
from t2tflow._spec.recipe import OwnData
from t2tflow._storage.staging import with_addresses
from t2tflow.errors import InputError


@dataclass(frozen=True)
class TestSet:
    """The examples in one of the files that `t2tflow score` was given."""

    name: str
    task: NoCodeTask
    rows: list[Example]
    """The examples as they were read."""
    pairs: list[tuple[str, str]]
    """The input and the reference of each row. An image is given by its path."""
    skipped: int
    columns: list[str]
    warnings: list[str]

    def examples(self, normalization: Normalization = "given") -> list[EvalExample]:
        """Return the examples, with the hashes that they have for a model that normalizes so."""
        examples = []
        for row, (text, reference) in zip(self.rows, self.pairs, strict=True):
            seen_as = normalized((row.inputs or row.targets)[:USED_CHARACTERS], normalization)
            identity = identity_of_picture(row.digest) or identity_of(seen_as)
            example = make_example(row.picture or text, reference, identity)
            examples.append(replace(example, input=text))
        return examples


def read_test_set(own: OwnData, trained_on: dict[str, str], spelling: Normalization) -> TestSet:
    """`trained_on` names the columns to take where the file has them, and no option says."""
    assert own.kind
    is_told, own = own.input_column or own.target_column, _with_columns(own, trained_on)
    doubts = []
    is_known = is_told or own.input_column == trained_on.get("input_column")
    if own.input_column and own.kind and own.kind.takes == own.kind.gives and not is_known:
        doubts.append(
            f"Nothing says that the model translates from {own.input_column!r} to "
            f"{own.target_column!r}. If it does not, give --input-column and --target-column."
        )
    own = own.model_copy(update={"eval_data": own.train_data, "eval_targets": own.train_targets})
    reading = Reading(own, training=False)
    with choice.naming_addresses():
        examples = list(reading)
    assert own.kind
    if not own.kind.takes:
        pairs = [halves(example.targets) for example in examples]
    elif own.has_labels:
        pairs = [(example.inputs, example.targets) for example in examples]
    else:
        pairs = [(example.inputs, normalized(example.targets, spelling)) for example in examples]
    return TestSet(
        name=str(own.train_data[0]),
        task=own.kind,
        rows=examples,
        pairs=pairs,
        skipped=reading.tally.skipped,
        columns=[name for name in (own.input_column, own.target_column) if name],
        warnings=[*doubts, *map(with_addresses, reading.tally.warnings())],
    )


def _with_columns(own: OwnData, trained_on: dict[str, str]) -> OwnData:
    if not (own.input_column or own.target_column or own.train_targets):
        for names in (trained_on, *({option: name} for option, name in trained_on.items())):
            with suppress(InputError):
                return choice.settle(own.model_copy(update=names))
    return choice.settle(own)
