"""The one botocore client of a process, with its retries and its errors."""

import functools
import os
import threading
from typing import Any

from t2tflow._storage.store import (
    SILENCE_SECONDS,
    PatientClient,
    UploadDroppedError,
    brief,
    is_in_a_pod,
    no_such_bucket,
)
from t2tflow.errors import InputError

_CONNECTIONS = 32
_CONNECT_SECONDS = 10.0
_READS = ("get_object", "head_object", "list_objects_v2")
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = (
    *("ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "IncompleteBody"),
    # Damage on the way.
    *("BadDigest", "XAmzContentSHA256Mismatch"),
    # From the service that gives a pod's account its keys.
    *("IDPCommunicationError", "Throttling"),
)
_SIGN_IN = (
    "To sign in, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a store "
    "other than Amazon's, set AWS_ENDPOINT_URL to its http:// or https:// address too."
)
_CREDENTIALS_SECONDS = 30
_creating = threading.Lock()


class UnsupportedError(InputError):
    """The store says that it does not have a part of S3's API."""


def client() -> "S3Client":
    settings = frozenset((name, os.environ[name]) for name in os.environ if name[:4] == "AWS_")
    with _creating:
        return _client(settings)


@functools.cache
def _client(_settings: object) -> "S3Client":
    try:
        import botocore.session  # noqa: F401
    except ImportError:
        raise InputError(
            "An s3:// address needs botocore, which is not installed.",
            "Install the extra: pip install 't2tflow[s3]', or 't2tflow-serving[s3]' for the "
            "small install. `make install` and `make install-serving` have it.",
        ) from None
    return S3Client()


class S3Client(PatientClient):
    def __init__(self) -> None:
        self.proven: set[tuple[str, str]] = set()
        """The buckets and keys at which this store has been seen to keep a condition."""
        self._connecting = threading.Lock()
        self._botocore: Any = None
        self._is_anonymous = False

    def call(self, bucket: str, action: str, *, once: bool = False, **options: Any) -> Any:
        """One of botocore's methods. The answer's `Body` is bytes."""

        def request() -> Any:
            with self._connecting:
                connected = self._botocore = self._botocore or _connect()
                self._is_anonymous = not isinstance(connected.meta.config.signature_version, str)
            answer = getattr(connected, action)(Bucket=bucket, **options)
            return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer

        return self._patiently(request, f"s3://{bucket}", writes=action not in _READS, once=once)

    def _is_transient(self, error: Exception, seconds: float) -> bool:
        from botocore import exceptions

        if isinstance(error, exceptions.CredentialRetrievalError):
            # The agent on a pod's node, which may not be ready. Any other source is a program.
            return bool(error.kwargs["provider"] == "container-role")
        if isinstance(error, exceptions.SSLError):
            return "CERTIFICATE_VERIFY_FAILED" not in str(error) and self._has_answered
        status, code = _status_and_code(error)
        if status == 403 and is_in_a_pod() and seconds < _CREDENTIALS_SECONDS:
            return self._drop_if_anonymous()
        broken = exceptions.ConnectionError | exceptions.HTTPClientError
        return (
            isinstance(error, broken | exceptions.IncompleteReadError)
            or status in _PASSING_STATUSES
            or code in _PASSING_CODES
        )

    def _drop_if_anonymous(self) -> bool:
        """A new pod may have asked for its credentials too early."""
        with self._connecting:
            if self._is_anonymous:
                self._botocore = None
            return self._is_anonymous

    def _refusal(self, error: Exception, place: str) -> Exception:
        status, code = _status_and_code(error)
        if code == "NoSuchBucket":
            return no_such_bucket(place.removeprefix("s3://"), f"aws s3 mb {place}")
        if code == "NoSuchUpload":
            return UploadDroppedError()
        if status in (404, 412):
            return (FileNotFoundError if status == 404 else FileExistsError)(place)
        reason = self._describe(error)
        if status in (401, 403) or "Token" in code:
            return InputError(
                f"Access to {place} was denied: {reason}",
                "Allow this account s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject "
                f"and s3:AbortMultipartUpload. {_SIGN_IN}",
            )
        if status:
            return (UnsupportedError if status == 501 else InputError)(
                f"{place} refused a request: {reason}",
                "Check the address, the credentials, AWS_ENDPOINT_URL and AWS_DEFAULT_REGION.",
            )
        return InputError(
            f"The AWS settings cannot be used for {place}: {reason}",
            f"{_SIGN_IN} AWS_CA_BUNDLE names a private certificate authority.",
        )

    def _describe(self, error: Exception) -> str:
        if said := (getattr(error, "response", None) or {}).get("Error"):
            return brief(f"{said.get('Message')} ({said.get('Code')})")
        return brief(error)


def _status_and_code(error: Exception) -> tuple[int | None, str]:
    response = getattr(error, "response", None) or {}
    code = response.get("Error", {}).get("Code") or ""
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), code


def _connect() -> Any:
    """With AWS's own chain of credentials. Without any, only public buckets can be read."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.session import Session

    session = Session()
    found = session.get_credentials()
    # A secret that was made from a file often ends in a line break, and botocore would
    # print the header that it cannot send.
    if found and found.method == "env" and _has_line_break():
        raise ValueError("a key in the AWS_ variables holds a line break")
    config = Config(
        signature_version=None if found else UNSIGNED,
        retries={"total_max_attempts": 1},
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=SILENCE_SECONDS,
        max_pool_connections=_CONNECTIONS,
        # Many other stores refuse the newer checksums. All of them check Content-MD5.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    # The other SDKs read AWS_REGION, and EKS sets it.
    return session.create_client("s3", os.environ.get("AWS_REGION") or None, config=config)


def _has_line_break() -> bool:
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    return any({"\r", "\n"} & set(os.environ.get(name, "")) for name in names)
