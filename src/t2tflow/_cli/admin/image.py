"""The commands that build and push the container image.

This machine's pip settings reach the build as secrets. An index's URL may hold a password, and a
build argument would stay in the image's history.
"""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from t2tflow.errors import InputError

BUILD_TIMEOUT_SECONDS = 3 * 3600
# In order of preference. All three take the same arguments for `build` and `push`.
BUILDERS = ("docker", "podman", "buildah")


def installed_builders() -> list[str]:
    """Return the image builders that are on the PATH, in order of preference."""
    return [name for name in BUILDERS if shutil.which(name)]


@dataclass(frozen=True)
class ImageBuild:
    """The settings of one image build, with the same meanings as the options of `t2tflow image`."""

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
        """Return the path of the custom TensorFlow wheel, or None if there is none or it is a URL.

        The build needs a local wheel in a directory of its own. Raises `InputError` if the value is
        not a wheel, or is a URL with credentials.
        """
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
        """Return the build command, followed by the push command if `push` is set."""
        # GKE's nodes are x86-64, whatever the laptop is.
        build = [self.builder, "build", "--platform=linux/amd64", f"--tag={self.tag}"]
        build += [f"--target={self._dockerfile_target()}", *self._base_image_options()]
        if self.local_wheel():
            build.append(f"--build-context=wheels={wheel_directory}")
        elif self.tensorflow_wheel:
            build.append(f"--build-arg=TENSORFLOW_WHEEL_URL={self.tensorflow_wheel}")

        build += [f"--secret=id={name},src={path}" for name, path in (secrets or {}).items()]
        if self.no_cache:
            build.append("--no-cache")

        push = [[self.builder, "push", self.tag]] if self.push else []
        return [[*build, str(self._find_checkout())], *push]

    def _base_image_options(self) -> list[str]:
        """Return the builder's options that choose the base image or pull it again."""
        if self.base_image is None:
            pull = "--pull" if self.builder == "docker" else "--pull=always"
            return [pull] if self.no_cache else []
        if not re.fullmatch(r"\w[\w./:-]*(@sha256:[0-9a-f]{64})?", self.base_image, re.ASCII):
            # The message does not repeat the value, which may be invalid because it has a password.
            raise InputError(
                "--base-image is not the name of an image.", "Give it as REGISTRY/REPOSITORY:TAG."
            )
        # A custom base image may exist only on this machine, in which case a pull would fail.
        return [f"--build-arg=BASE_IMAGE={self.base_image}"]

    def _dockerfile_target(self) -> str:
        """Return the Dockerfile stage to build: `serving`, `gpu` or `cpu`."""
        if self.serving and (self.gpu or self.tensorflow_wheel):
            raise InputError(
                "The serving image has no TensorFlow, and runs on the CPU.",
                "Leave out --gpu and --tensorflow-wheel.",
            )
        if self.serving:
            return "serving"
        return "gpu" if self.gpu else "cpu"

    def _find_checkout(self) -> Path:
        """Return the source checkout to build from, or raise `InputError` if there is none."""
        checkout = (self.source or Path(__file__).parents[4]).expanduser().absolute()
        if not all((checkout / name).is_file() for name in ("Dockerfile", "requirements.lock")):
            reason = (
                f"{checkout} is not one" if self.source else "this copy was installed from a wheel"
            )
            raise InputError(
                f"The image is built from a checkout of t2tflow, and {reason}.",
                "Clone the same version, and give it as --source.",
            )
        return checkout


# The pip settings that the build gets.
# Others, such as PIP_FIND_LINKS and PIP_CONSTRAINT, name files that a build cannot see.
_FORWARDED_PIP_SETTINGS = (
    "index-url",
    "extra-index-url",
    "trusted-host",
    "proxy",
    "retries",
    "timeout",
    "default-timeout",
)
# The Dockerfile mounts the secrets of these names.
_PIP_CONFIG_SECRET = "pip.conf"
_PIP_CERT_SECRET = "pip.pem"


def write_secrets(directory: Path) -> dict[str, Path]:
    """Write the `PIP_*` settings to `directory`, and return each build secret's file by name."""
    given = {
        name: os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
        for name in _FORWARDED_PIP_SETTINGS
    }
    settings = {name: " ".join(value.split()) for name, value in given.items() if value}
    secrets = {}
    if certificates := os.environ.get("PIP_CERT"):
        secrets[_PIP_CERT_SECRET] = Path(certificates).expanduser().absolute()
        if not secrets[_PIP_CERT_SECRET].is_file():
            raise InputError(
                f"PIP_CERT names {certificates}, which is not a file.",
                "Name a file of certificates for the build's pip, or unset it.",
            )
        settings["cert"] = f"/run/secrets/{_PIP_CERT_SECRET}"
    if settings:
        secrets[_PIP_CONFIG_SECRET] = directory / _PIP_CONFIG_SECRET
        secrets[_PIP_CONFIG_SECRET].touch(mode=0o600)
        lines = (f"{name} = {value}\n" for name, value in settings.items())
        secrets[_PIP_CONFIG_SECRET].write_text("[global]\n" + "".join(lines))
    return secrets
