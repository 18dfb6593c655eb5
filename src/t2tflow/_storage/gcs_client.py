"""The GCS client that a process shares, with its retry policy and its error messages."""

import functools
import logging
import os
import re
import threading
from collections.abc import Callable
from typing import Any

from google.api_core.exceptions import from_http_response
from google.api_core.retry import Retry
from google.auth.exceptions import RefreshError, TransportError
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client

from t2tflow._storage.gcs_credentials import DefaultCredentials, unusable_credentials
from t2tflow._storage.store import (
    READ_TIMEOUT_SECONDS,
    RetryingClient,
    UploadDroppedError,
    sanitize_error,
)
from t2tflow.errors import InputError

_TRANSIENT_STATUSES = (408, 429, 500, 501, 502, 503, 504)
_DENIED_STATUSES = (401, 403)
# For a chunk, these mean that the upload must restart. A 308 is an error only if GCS has no bytes.
_DROPPED_UPLOAD_STATUSES = (308, 404, 410, 499)
_creation_lock = threading.Lock()


def shared_client() -> "GcsClient":
    """Return this process's client, creating it on first use."""
    with _creation_lock:
        return _cached_client(os.environ.get("STORAGE_EMULATOR_HOST"))


@functools.cache
def _cached_client(emulator: str | None) -> "GcsClient":
    # Otherwise the library fetches each bucket's metadata in a background thread, to label traces.
    os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
    logging.getLogger("urllib3.connectionpool").addFilter(_filter_http_log)
    if emulator and "://" not in emulator:
        emulator = f"http://{emulator}"
    return GcsClient(emulator)


class GcsClient(RetryingClient):
    """Sends requests to GCS, retries them until a deadline, and translates their errors."""

    def __init__(self, emulator: str | None) -> None:
        self.credentials = DefaultCredentials(anonymous=bool(emulator))
        self.storage = Client(
            project=None, credentials=self.credentials, client_options={"api_endpoint": emulator}
        )
        self._session = AuthorizedSession(self.credentials)

    def call(self, bucket: str, request: Callable[[], Any], *, writes: bool) -> Any:
        """Return the result of `request`, a function that sends a single HTTP request."""
        return self._call_with_retries(request, f"gs://{bucket}", writes=writes)

    def upload_retry(self, bucket: str) -> Any:
        """Return a retry policy that passes each request of an upload through `call`."""
        call = self.call

        class UploadRetry(Retry):  # type: ignore[misc]
            def __call__(self, request: Callable[[], Any]) -> Callable[[], Any]:
                return functools.partial(call, bucket, request, writes=True)

        return UploadRetry()

    def get_metadata(self, bucket: str, path: str, **query: Any) -> Any:
        """GET `path` from GCS's JSON API, and return the HTTP response.

        google-cloud-storage hides response headers, and an object's age needs the `Date` header.
        """
        url = f"{self.storage.api_endpoint}/storage/v1{path}"

        def request() -> Any:
            response = self._session.get(url, params=query, timeout=READ_TIMEOUT_SECONDS)
            if not response.ok:
                raise from_http_response(response)
            return response

        return self.call(bucket, request, writes=False)

    def _is_transient(self, error: Exception, seconds: float) -> bool:
        if isinstance(error, RefreshError):
            # google-auth marks no failure of the metadata server as retryable, not even a timeout.
            return bool(error.retryable) or isinstance(error.__cause__, TransportError)
        response = getattr(error, "response", None)
        if response is None:
            # Every network error of the requests library is an OSError.
            return isinstance(error, OSError | TransportError)
        if response.status_code in _DENIED_STATUSES:
            return self.credentials.may_resolve_denial(response.request.headers)
        return response.status_code in _TRANSIENT_STATUSES

    def _describe(self, error: Exception) -> str:
        if isinstance(error, RefreshError):
            return f"no token could be had. {sanitize_error(error)}"
        response = getattr(error, "response", None)
        if response is None:
            return sanitize_error(error)
        try:
            message = response.json()["error"]["message"]
        except (ValueError, LookupError, TypeError):
            message = response.text or response.reason
        return f"{sanitize_error(message)} (HTTP {response.status_code})"

    def _translate_error(self, error: Exception, address: str) -> Exception:
        if isinstance(error, RefreshError):
            return unusable_credentials(error)
        reason = self._describe(error)
        response = getattr(error, "response", None)
        if response is not None:
            status = response.status_code
            if response.request.method == "PUT" and status in _DROPPED_UPLOAD_STATUSES:
                return UploadDroppedError()
            if status == 404:
                return FileNotFoundError(sanitize_error(response.url))
            if status == 412:
                return FileExistsError(sanitize_error(response.url))
            if status in _DENIED_STATUSES:
                return InputError(
                    f"Access to {address} was denied: {reason}",
                    "Give this account the role Storage Object User on the bucket. To sign in, set "
                    "GOOGLE_APPLICATION_CREDENTIALS or run "
                    "`gcloud auth application-default login`.",
                )
        return InputError(
            f"{address} refused a request: {reason}", "Check the address and the bucket."
        )


def _filter_http_log(record: logging.LogRecord) -> bool:
    """Remove upload ids, which are credentials, and drop the warning about a full pool.

    The pool keeps ten connections. Closing an eleventh after its request is harmless.
    """
    record.msg = re.sub(r"upload_id=[^&\s]+", "", record.getMessage())
    record.args = ()
    return not record.msg.startswith("Connection pool is full")
