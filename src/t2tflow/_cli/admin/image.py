"""The commands that build and push the image.

How pip reaches its index from this machine, as secrets for a build.

An index's address may hold a password, and a build argument would stay in the image's history.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from t2tflow.errors import InputError

BUILD_SECONDS = 3 * 3600
# In order of preference. All three take the same words for `build` and `push`.
BUILDERS = ("docker", "podman", "buildah")


def installed_builders() -> list[str]:
    return [name for name in BUILDERS if shutil.which(name)]


@dataclass(frozen=True)
class ImageBuild:
    tag: str
    source: Path | None = None
    gpu: bool = False
    serving: bool = False
    tensorflow_wheel: str | None = None
    no_cache: bool = False
    push: bool = False
    builder: str = BUILDERS[0]
    base_image: str | None = None

    def local_wheel(self) -> Path | None:
        """A wheel on this machine, which the build needs in a directory of its own."""
        wheel = self.tensorflow_wheel
        if wheel is None:
            return None
        address = urlsplit(wheel)
        is_url = address.scheme in ("http", "https")
        if is_url and (address.username or address.query):
            raise InputError(
                "The wheel's URL holds credentials, which would stay in the image's history.",
                "Download the wheel, and give its path.",
            )
        if not wheel.endswith(".whl") or not (is_url or Path(wheel).expanduser().is_file()):
            raise InputError(
                f"--tensorflow-wheel {wheel} is not a wheel.",
                "Give the path or the https URL of a .whl file.",
            )
        return None if is_url else Path(wheel).expanduser()

    def commands(
        self, wheel_directory: Path, secrets: Mapping[str, Path] | None = None
    ) -> list[list[str]]:
        # GKE's nodes are x86-64, whatever the laptop is.
        build = [self.builder, "build", "--platform=linux/amd64", f"--tag={self.tag}"]
        build += [f"--target={self._target()}", *self._base()]
        if self.local_wheel():
            build.append(f"--build-context=wheels={wheel_directory}")
        elif self.tensorflow_wheel:
            build.append(f"--build-arg=TENSORFLOW_WHEEL_URL={self.tensorflow_wheel}")
        build += [f"--secret=id={name},src={path}" for name, path in (secrets or {}).items()]
        build += ["--no-cache"] if self.no_cache else []
        push = [[self.builder, "push", self.tag]] if self.push else []
        return [[*build, str(self._checkout())], *push]

    def _base(self) -> list[str]:
        if self.base_image is None:
            pull = "--pull" if self.builder == "docker" else "--pull=always"
            return [pull] if self.no_cache else []
        if not re.fullmatch(r"\w[\w./:-]*(@sha256:[0-9a-f]{64})?", self.base_image, re.ASCII):
            # It is not quoted, since what is wrong with it may be a password.
            raise InputError(
                "--base-image is not the name of an image.", "Give it as REGISTRY/REPOSITORY:TAG."
            )
        # It may be on this machine alone, where a pull would fail.
        return [f"--build-arg=BASE_IMAGE={self.base_image}"]

    def _target(self) -> str:
        if self.serving and (self.gpu or self.tensorflow_wheel):
            raise InputError(
                "The serving image has no TensorFlow, and runs on the CPU.",
                "Leave out --gpu and --tensorflow-wheel.",
            )
        return "serving" if self.serving else "gpu" if self.gpu else "cpu"

    def _checkout(self) -> Path:
        checkout = (self.source or Path(__file__).parents[4]).expanduser().absolute()
        if not all((checkout / name).is_file() for name in ("Dockerfile", "requirements.lock")):
            raise InputError(
                "The image is built from a checkout of t2tflow, and "
                + (
                    f"{checkout} is none."
                    if self.source
                    else "this copy was installed from a wheel."
                ),
                "Clone the same version, and give it as --source.",
            )
        return checkout


# Others, such as PIP_FIND_LINKS and PIP_CONSTRAINT, name files that a build cannot see.
_PASSED_ON = (
    "index-url",
    "extra-index-url",
    "trusted-host",
    "proxy",
    "retries",
    "timeout",
    "default-timeout",
)
# The Dockerfile mounts the secrets of these names.
_SETTINGS, _CERTIFICATES = "pip.conf", "pip.pem"


def write_secrets(directory: Path) -> dict[str, Path]:
    """The file of each secret, by its name. The settings are written to `directory`."""
    given = {name: os.environ.get(f"PIP_{name.upper().replace('-', '_')}") for name in _PASSED_ON}
    settings = {name: " ".join(value.split()) for name, value in given.items() if value}
    secrets = {}
    if certificates := os.environ.get("PIP_CERT"):
        secrets[_CERTIFICATES] = Path(certificates).expanduser().absolute()
        if not secrets[_CERTIFICATES].is_file():
            raise InputError(
                f"PIP_CERT names {certificates}, which is not a file.",
                "Name a file of certificates for the build's pip, or unset it.",
            )
        settings["cert"] = f"/run/secrets/{_CERTIFICATES}"
    if settings:
        secrets[_SETTINGS] = directory / _SETTINGS
        secrets[_SETTINGS].touch(mode=0o600)
        lines = (f"{name} = {value}\n" for name, value in settings.items())
        secrets[_SETTINGS].write_text("[global]\n" + "".join(lines))
    return secrets
