"""Cloud services on loopback: real servers where available, and stand-ins for the rest."""

import os

import pytest


def require(found, what):
    """Return `found`. If the dependency is missing, skip the test, or fail it under CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found
