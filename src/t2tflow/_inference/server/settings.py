"""The settings of `t2tflow serve`, and their validation."""

import ipaddress
import re
from dataclasses import dataclass, field

from t2tflow.errors import InputError

TOKEN_VARIABLE = "T2TFLOW_TOKEN"
DEFAULT_INPUT_TOKENS = 1024
# A classifier that reads all of a text needs memory only in proportion to its length.
DEFAULT_WHOLE_TEXT_TOKENS = 250_000
# A translator that splits its input into sentences can take some twenty pages.
DEFAULT_SPLIT_TEXT_TOKENS = 16_384
# The parameters of a run on Kubernetes that a Deployment takes too, and what they mean there.
POD_OPTIONS = {
    "image": "An image that `t2tflow image --serving` built, or a full one.",
    "namespace": "The default is t2tflow.",
    "volume": "A volume that holds the model, as CLAIM:/PATH.",
    "cpu": "The cores to request for each pod. The default is 2.",
    "memory": "The memory to request for each pod, such as 1Gi. It is the pod's limit too.",
    "pull_secret": "As for a run. Empty for none.",
    "gcp_secret": "As for a run. Empty for Workload Identity.",
    "env": "A variable for the pods, as NAME=VALUE.",
    "env_secret": "A secret whose entries become the pods' variables, such as the keys for S3.",
    "service_account": "The pods' service account.",
}


@dataclass(frozen=True)
class ServerSettings:
    """The server's address, access control and limits. Invalid values raise `InputError`."""

    name: str = "model"
    """The model's name in URLs."""
    host: str = "127.0.0.1"
    port: int = 8501
    token: str | None = field(default=None, repr=False)
    """The bearer token that clients must send, if any."""
    allow_unauthenticated: bool = False
    max_request_bytes: int = 4 << 20
    max_queue: int = 1024
    """The maximum number of inputs that wait for the model in each queue."""
    max_input_tokens: int | None = None
    """The maximum number of tokens in an input, or None for the default that suits the model."""
    timeout: float = 60.0
    """The seconds allowed for each of a request's headers, its body, and its predictions."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", self.name, re.ASCII):
            raise InputError(
                f"--name {self.name!r} cannot stand in a URL.",
                "Use up to 63 letters, digits, '.', '_' and '-'.",
            )
        if not 0 <= self.port < 1 << 16:
            raise InputError(f"There is no port {self.port}.", "Use 1 to 65535, or 0 for any.")
        for name in ("max_request_bytes", "max_queue", "max_input_tokens", "timeout"):
            value = getattr(self, name)
            if value is not None and not 0 < value < 1 << 31:
                option = name.replace("_", "-")
                raise InputError(f"--{option} is out of range.", "Use 1 to 2,000,000,000.")
        if self.token and not re.fullmatch(r"[!-~]+", self.token):
            raise InputError(
                f"{TOKEN_VARIABLE} has a character that a header cannot carry.",
                "Use one such as `openssl rand -hex 16` prints.",
            )

    def require_protection(self) -> None:
        """Raise `InputError` if other machines could use the server without a token.

        `allow_unauthenticated` turns this check off.
        """
        if not (is_loopback(self.host) or self.token or self.allow_unauthenticated):
            raise InputError(
                f"On {self.host!r}, anyone who can reach this machine could use the model.",
                f"Put a secret in {TOKEN_VARIABLE}, or give --allow-unauthenticated.",
            )


def is_loopback(host: str) -> bool:
    """Return True if `host` is `localhost` or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
