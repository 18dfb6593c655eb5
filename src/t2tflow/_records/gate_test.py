"""The examples that the gate scores on, as text or pictures, so that any model can take them."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, ConfigDict

from t2tflow._metrics.identity import EvalExample
from t2tflow._records.record import Record
from t2tflow._storage import Location


class _StoredExample(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    text: str = ""
    picture: bytes = b""
    reference: str
    exact: int
    """The hash by which its input is found in training data."""
    loose: int
    """The same for the whole example, whatever its case, spacing and punctuation."""


class StoredExamples(Record):
    file_name = "tests/*.json"
    wants_labels: bool
    examples: list[_StoredExample]

    @classmethod
    def of(cls, examples: Iterable[EvalExample], *, has_labels: bool) -> Self:
        """Return the record that holds `examples`."""
        stored = [
            _StoredExample(
                text=example.input if isinstance(example.input, str) else "",
                picture=example.input if isinstance(example.input, bytes) else b"",
                reference=example.reference,
                exact=example.exact_hash,
                loose=example.loose_hash,
            )
            for example in examples
        ]
        return cls(wants_labels=has_labels, examples=stored)

    @classmethod
    def load(cls, path: Location) -> list[EvalExample]:
        """Return the examples in the file at `path`, or none if there is no such file."""
        record = cls.read(path)
        return [
            EvalExample(stored.picture or stored.text, stored.reference, stored.exact, stored.loose)
            for stored in (record.examples if record else ())
        ]
