"""Downloads encoders from the Hugging Face hub.

Only a flow contacts the hub, and only for a model name that it was given.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors

from t2tflow._config.pretrained import CONFIG_FILE, ENCODER_FILES, split_revision
from t2tflow._data.pretrained.folder import EXAMPLE_MODEL, check_has_files, read_architecture
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow.errors import InputError

_TIMEOUT_SECONDS = 20


@contextmanager
def _translate_hub_errors(source: str) -> Iterator[None]:
    """Turn the hub library's exceptions into an `InputError` with a remedy."""
    name, revision = split_revision(source)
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
            f"Write it as in {EXAMPLE_MODEL}. A private model needs HF_TOKEN.",
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(
            f"{name} has no revision {revision}.", "Give a branch, a tag or a commit after the @."
        ) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, httpx2.HTTPError) as error:
        raise InputError(
            f"{source} is not a folder, is not in this machine's cache, and could not be fetched "
            f"from the hub. {summarize_error(error.__cause__ or error)}",
            "Check the name and the network, or copy all of its files into a folder of the same "
            "name, and give that.",
        ) from None


def _fetch_file(source: str, file: str) -> Path:
    """Return the path of one of the model's files in the cache, and download it if needed."""
    name, revision = split_revision(source)
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        _check_remote_files(source)
        raise


def _check_remote_files(source: str) -> None:
    """Raise `InputError` if the model's file list on the hub lacks a required file."""
    name, revision = split_revision(source)
    info = hub.HfApi().model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    check_has_files([file.rfilename for file in info.siblings or ()], source)


def is_cached(source: str) -> bool:
    """Return True if all the encoder's files are in the local cache."""
    name, revision = split_revision(source)
    with _translate_hub_errors(source):
        found = [
            hub.try_to_load_from_cache(name, file, revision=revision) for file in ENCODER_FILES
        ]
    return all(isinstance(path, str) for path in found)


def pin_revision(source: str) -> str:
    """Return the model as NAME@COMMIT, after checking that it is a supported encoder.

    If the hub cannot be reached, the commit comes from the local cache.
    """
    with _translate_hub_errors(source):
        config = _fetch_file(source, CONFIG_FILE)
        read_architecture(config.read_bytes(), source)
        # The cache names each snapshot by its commit.
        source = f"{split_revision(source)[0]}@{config.parent.name}"
        if not is_cached(source):
            _check_remote_files(source)
    return source


def download(source: str, optional_files: Sequence[str] = ()) -> Path:
    """Download the encoder's files, and return the cache directory that holds them.

    Of `optional_files`, those that the encoder has are downloaded too.
    """
    with _translate_hub_errors(source):
        read_architecture(_fetch_file(source, CONFIG_FILE).read_bytes(), source)
        (folder,) = {_fetch_file(source, file).parent for file in ENCODER_FILES}
        for file in optional_files:
            _fetch_if_present(source, file)
    return folder


def _fetch_if_present(source: str, file: str) -> None:
    """Download one of the model's files, unless the model has no such file."""
    name, revision = split_revision(source)
    # The cache also remembers that a file does not exist.
    if hub.try_to_load_from_cache(name, file, revision=revision) is not None:
        return
    try:
        hub.hf_hub_download(name, file, revision=revision)
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        # A mirror's 404 may lack the header by which the library knows that a file is missing.
        response = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
        if response is None or response.status_code != HTTPStatus.NOT_FOUND:
            raise
