"""Some files that can go."""

from typing import Literal

from pydantic import BaseModel, Field

from t2tflow._storage import Location, in_parallel
from t2tflow._storage.digests import size_and_change

Kind = Literal["checkpoints", "shards", "parents", "uploads", "cache"]


class Waste(BaseModel):
    kind: Kind
    path: str
    what: str
    bytes: int
    files: list[Location] = Field(exclude=True)


def waste_of(kind: Kind, place: Location, what: str, files: list[Location]) -> list[Waste]:
    """Nothing without files."""
    size = sum(size for size, _ in in_parallel(size_and_change, files))
    return [Waste(kind=kind, path=str(place), what=what, bytes=size, files=files)] * bool(files)
