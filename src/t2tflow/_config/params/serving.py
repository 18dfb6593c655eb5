"""The parameters of the gate before serving, and of TensorBoard.

The parameter that names an MLflow server.
"""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from t2tflow._config.params.base import Group, OneOrMore, Place

TENSORBOARD_OPTIONS = {"tensorboard", "tensorboard_port", "tensorboard_linger"}


class Serving(Group):
    serving_dir: Place | None = None
    """TF Serving's directory of versions. A new model is added only if it passes the gate."""
    gate_tolerance: float = Field(default=0.5, ge=0, le=100)
    """The points, of 100, by which a new model may score below the one being served."""
    gate_floor: float | None = Field(default=None, ge=0, le=100)
    """The lowest score, of 100, that may be served: chrF for text, accuracy for labels."""
    gate_allow_lost: Annotated[list[str], OneOrMore] | None = None
    """A class of the served model's that the new one may lack. Repeat it for more."""
    gate_new_test: bool = False
    """Set aside the examples that the served model was promoted on, as they no longer hold."""

    keep_versions: int | None = Field(default=None, ge=1)
    """Keep only this many versions in serving_dir. By default all stay."""
    trust_code: bool = False
    """Let the gate run Python code that the served export carries, if it is not this run's own."""

    tensorboard: bool = False
    """Serve TensorBoard on this machine's loopback while the flow runs."""
    tensorboard_port: int | None = Field(default=None, ge=1, lt=2**16)
    """Its port. The default is 6006, or any other if that is taken."""
    tensorboard_linger: float = Field(default=0, ge=0, le=7 * 86400)
    """Seconds for which TensorBoard stays up after the end."""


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
