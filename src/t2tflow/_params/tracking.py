"""The parameter that names an MLflow server."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from t2tflow._params.base import Group

_EXAMPLE = "give a tracking server's address, such as http://127.0.0.1:5000"


def _is_a_server(uri: str) -> str:
    """No message repeats any part of it, which may be a secret."""
    if not set("@?#").isdisjoint(uri):
        raise ValueError(
            "the address goes on record, so it may hold no user, password, query or # part. "
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
        )
    uri = uri.strip()
    try:
        parts = urlsplit(uri)
        is_server = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(_EXAMPLE) from None
    if not is_server or not uri.isprintable() or " " in uri:
        raise ValueError(_EXAMPLE)
    return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")


class Tracking(Group):
    mlflow: Annotated[str, AfterValidator(_is_a_server)] | None = None
    """An MLflow tracking server to log to. Credentials come from MLflow's own variables."""
    share_examples: bool = False
    """Let Prefect and MLflow have sample predictions, and messages that quote your data."""
