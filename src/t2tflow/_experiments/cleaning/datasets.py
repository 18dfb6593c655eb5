"""What t2tflow has put into a data directory, and no known run needs any more."""

from dataclasses import dataclass, field

from t2tflow._experiments.cleaning.waste import Waste, waste_of
from t2tflow._records.data_dir import TOP, DataDir, piece_files
from t2tflow._records.parent import ParentDir
from t2tflow._storage import Location
from t2tflow._storage.removal import lies_inside

_KEY = "[0-9a-f]" * 16


@dataclass
class Needs:
    """What the known runs need of a data directory."""

    datasets: set[str] = field(default_factory=set)
    """Ids of data sets, and digests of the training data of runs that lack theirs."""
    parents: set[str] = field(default_factory=set)
    all_parents: bool = False
    """A run is missing, so its parent is unknown."""
    top: bool = False
    """Plain T2T has runs here, and reads the shards at the top."""


def _unused_ids(data: DataDir, needs: Needs) -> list[str]:
    return [
        record.id
        for record in data.records()
        if needs.datasets.isdisjoint((record.id, record.statistics.train_digest))
        if not (needs.top and record.location == TOP)
    ]


def unused_data(data: DataDir, needs: Needs) -> list[Waste]:
    """Return the shards, parents and uploads that can go."""
    found, files = [], data.files_to_remove(_unused_ids(data, needs))
    for record in data.records():
        sources = record.statistics.sources
        origin = next(iter(sources.files | sources.inventories), "").rpartition("/")[2]
        name = f"{record.problem} from {origin}" if origin else record.problem
        what = f"{name} of {record.made:%F %R} UTC, unused"
        found += waste_of("shards", data.shards_of(record), what, files.get(record.id, []))

    def inside(files: list[Location]) -> list[Location]:
        return [file for file in files if lies_inside(file, data.path)]

    pieces = inside([file for place in data.pieces.glob(_KEY) for file in piece_files(place)])
    found += waste_of("shards", data.pieces, "pieces of a datagen that did not finish", pieces)
    folders: list[Location] = [] if needs.all_parents else [*data.parents.glob(_KEY)]
    unused = (ParentDir(folder) for folder in folders if folder.name not in needs.parents)
    parents = inside([file for parent in unused for file in parent.files()])
    found += waste_of("parents", data.parents, "what was read of earlier parents", parents)
    uploads = inside(data.uploaded_files())
    return [*found, *waste_of("uploads", data.uploads, "copies of your files for pods", uploads)]


def remove_data(data: DataDir, needs: Needs) -> list[Waste]:
    """Delete what `unused_data` finds, and return that. The data directory's lock must be held."""
    found = unused_data(data, needs)
    data.remove_datasets(_unused_ids(data, needs))
    data.remove_files([file for waste in found for file in waste.files])
    return found
