"""Finds Google's default credentials, and signs requests to GCS with them."""

import os
import threading
import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import google.auth
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.auth.transport.requests import Request

from t2tflow._storage.store import is_in_pod, sanitize_error
from t2tflow.errors import InputError

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
# Workload Identity's metadata server does not respond in a pod's first seconds.
METADATA_SERVER_SECONDS = 60.0


class DefaultCredentials(Credentials):  # type: ignore[misc]
    """Google's default credentials, which in a pod may become available after the first request.

    Until they are found, requests are anonymous, and only public buckets can be read.
    """

    def __init__(self, *, anonymous: bool) -> None:
        super().__init__()
        self.found = None if anonymous else find()
        self._may_arrive_late = (
            not anonymous and is_in_pod() and os.environ.get("NO_GCE_CHECK") != "true"
        )
        self._deadline = time.monotonic() + METADATA_SERVER_SECONDS
        self._lock = threading.Lock()

    def before_request(self, request: Any, method: str, url: str, headers: dict[str, str]) -> None:
        """Add the access token to `headers`, renewing the token first if it has expired."""
        with self._lock:
            if self.found is not None:
                if not self.found.valid:
                    self.found.refresh(request)
                self.found.apply(headers)

    def refresh(self, request: Any) -> None:
        """Renew the access token. google-auth calls this when GCS responds with a 401."""
        with self._lock:
            if self.found is not None:
                self.found.refresh(request)

    def may_resolve_denial(self, request_headers: Mapping[str, str]) -> bool:
        """Return True if a denied request was anonymous, and a retry may have credentials.

        The search is repeated only after a denial, so that reading a public bucket never waits.
        """
        if not self._may_arrive_late or "Authorization" in request_headers:
            return False
        with self._lock:
            if self.found is None:
                self.found = find()
            return self.found is not None or time.monotonic() < self._deadline


def find() -> Any:
    """Return Google's default credentials, or None if this machine has none."""
    try:
        credentials, _project = google.auth.default(_SCOPES, request=_SingleProbeRequest())
    except GoogleAuthError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise unusable_credentials(error) from None
        return None
    return credentials


class _SingleProbeRequest(Request):  # type: ignore[misc]
    """A transport that probes for the metadata server once, where google-auth would three times.

    A laptop has no metadata server, so each probe is a wasted wait. This is a subclass because
    google-auth mounts the metadata server's certificates on the transport's session.
    """

    def __call__(self, url: str, *arguments: Any, **options: Any) -> Any:
        try:
            return super().__call__(url, *arguments, **options)
        except TransportError:
            is_probe = not urlsplit(url).path
            if not is_probe:
                raise
            return SimpleNamespace(status=503, headers={})


def unusable_credentials(error: Exception) -> InputError:
    """Return the error to raise for credentials that are malformed or revoked."""
    return InputError(
        f"The Google credentials cannot be used: {sanitize_error(error)}",
        "Point GOOGLE_APPLICATION_CREDENTIALS at a service account's key file, or run "
        "`gcloud auth application-default login`.",
    )
