"""The Hugging Face hub. Only a flow asks it, and only for a name that it was given."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors

from t2tflow._config.pretrained import CONFIG, ENCODER_FILES, name_and_revision
from t2tflow._data.pretrained.folder import EXAMPLE, check_has_files, read_architecture
from t2tflow._diagnostics.explanations import summarize
from t2tflow.errors import InputError

_SECONDS_TO_ANSWER = 20


@contextmanager
def _explaining(source: str) -> Iterator[None]:
    name, revision = name_and_revision(source)
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"The hub gives {name} only to those who have accepted its terms.",
            "Accept them on its page, and set HF_TOKEN.",
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"--pretrained {name} is neither a folder nor a model that the hub shows you.",
            f"Write it as in {EXAMPLE}. A private model needs HF_TOKEN.",
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"{name} has no revision {revision}.", "Give a branch, a tag or a commit after the @."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, httpx2.HTTPError) as error:
        raise InputError(
            f"{source} is no folder, is not in this machine's cache, and could not be fetched "
            f"from the hub. {summarize(error.__cause__ or error)}",
            f"Check the name and the network, or copy its {', '.join(ENCODER_FILES)} into a "
            "folder, and give that.",
        ) from None


def _fetch(source: str, file: str) -> Path:
    name, revision = name_and_revision(source)
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        _check_listing(source)
        raise


def _check_listing(source: str) -> None:
    name, revision = name_and_revision(source)
    info = hub.HfApi().model_info(name, revision=revision, timeout=_SECONDS_TO_ANSWER)
    check_has_files([file.rfilename for file in info.siblings or ()], source)


def is_cached(source: str) -> bool:
    name, revision = name_and_revision(source)
    with _explaining(source):
        found = [
            hub.try_to_load_from_cache(name, file, revision=revision) for file in ENCODER_FILES
        ]
    return all(isinstance(path, str) for path in found)


def pinned(source: str) -> str:
    """NAME@COMMIT, if that can be built. Without the hub, the cache says which commit it was."""
    with _explaining(source):
        config = _fetch(source, CONFIG)
        read_architecture(config.read_bytes(), source)
        # The cache names each snapshot by its commit.
        source = f"{name_and_revision(source)[0]}@{config.parent.name}"
        if not is_cached(source):
            _check_listing(source)
    return source


def download(source: str) -> Path:
    """The folder in the hub's cache that then holds its files."""
    with _explaining(source):
        read_architecture(_fetch(source, CONFIG).read_bytes(), source)
        (folder,) = {_fetch(source, file).parent for file in ENCODER_FILES}
    return folder
