"""This machine's copies of what lies in buckets."""

from t2tflow._experiments.cleaning.waste import Waste, waste_of
from t2tflow._storage import files_under
from t2tflow._storage.bucket_path import STORES
from t2tflow._storage.removal import lies_inside, remove
from t2tflow._storage.scratch import cache_directory, cache_to_oneself, is_ours


def clean_cache(*, removes: bool) -> list[Waste] | None:
    """Return what the cache holds, and remove it if asked. Return None while a process uses it."""
    cache, found = cache_directory(), list[Waste]()
    for folder in filter(is_ours, (cache / scheme for scheme in STORES)):
        for bucket in filter(lambda entry: entry.is_dir(), folder.iterdir()):
            files = [file for file in files_under(bucket) if lies_inside(file, cache)]
            found += waste_of("cache", bucket, "downloads, which are fetched again", files)
    if not found:
        return []
    with cache_to_oneself() as is_free:
        if removes and is_free:
            remove(cache, [file for waste in found for file in waste.files])
    return found if is_free else None
