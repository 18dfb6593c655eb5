"""The parameters of the gate before serving, of TensorBoard and of MLflow tracking."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from t2tflow._config.params.base import OneOrMore, ParamGroup, PathParam

TENSORBOARD_OPTIONS = {"tensorboard", "tensorboard_port", "tensorboard_linger"}
_MLFLOW_URL_ADVICE = "give a tracking server's address, such as http://127.0.0.1:5000"


def _validate_gate_floor(floor: float) -> float:
    """Return the floor, or raise ValueError if it could be a fraction as well as points."""
    if 0 < floor <= 1:
        raise ValueError(
            f"the gate counts in points out of 100, so this means {floor:g}%, while a run's "
            f"accuracy of {floor:g} means {100 * floor:g}%. For that, give {100 * floor:g}"
        )
    return floor


class ServingParams(ParamGroup):
    """The parameters of the gate, the serving directory and TensorBoard."""

    serving_dir: PathParam | None = None
    """TF Serving's directory of versions. A new model is added only if it passes the gate."""
    gate_tolerance: float = Field(default=0.5, ge=0, le=100)
    """How many points, out of 100, a new model may score below the best one served so far."""
    gate_floor: (
        Annotated[float, Field(ge=0, le=100), AfterValidator(_validate_gate_floor)] | None
    ) = None
    """The lowest score, out of 100, that may be served: chrF, accuracy, micro F1 or MRR."""
    gate_allow_lost: Annotated[list[str], OneOrMore] | None = None
    """A class of the served model that the new model may lack. Repeat it for more."""
    gate_new_test: bool = False
    """Ignore the examples that the served model was promoted on, because they are out of date."""

    keep_versions: int | None = Field(default=None, ge=1)
    """Keep only this many versions in serving_dir, and the best one. By default all are kept."""
    trust_code: bool = False
    """Run Python code in the served export or a teacher, even if it is not this run's own code."""

    tensorboard: bool = False
    """Serve TensorBoard on localhost while the flow runs."""
    tensorboard_port: int | None = Field(default=None, ge=1, lt=2**16)
    """TensorBoard's port. The default is 6006, or a free port if that is taken."""
    tensorboard_linger: float = Field(default=0, ge=0, le=7 * 86400)
    """Seconds for which TensorBoard stays up after the flow ends."""


def _validate_mlflow_url(uri: str) -> str:
    """Return an MLflow server's URL in canonical form, or raise ValueError if it is invalid.

    No error message repeats any part of the URL, since it may contain a secret.
    """
    if not set("@?#").isdisjoint(uri):
        raise ValueError(
            "the address is stored, so it must not contain a user, password, query or # part. "
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
        )
    uri = uri.strip()
    try:
        parts = urlsplit(uri)
        is_server = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(_MLFLOW_URL_ADVICE) from None
    if not is_server or not uri.isprintable() or " " in uri:
        raise ValueError(_MLFLOW_URL_ADVICE)
    return f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")


class TrackingParams(ParamGroup):
    """The parameters that control what is sent to MLflow and Prefect."""

    mlflow: Annotated[str, AfterValidator(_validate_mlflow_url)] | None = None
    """An MLflow tracking server to log to. Credentials come from MLflow's environment variables."""
    share_examples: bool = False
    """Send sample predictions, and messages that quote your data, to Prefect and MLflow."""
