"""A Prefect plugin that adds the `prefect run` command, which Prefect 3 dropped.

If the command cannot be added, `prefect` works as it does without the plugin.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from t2tflow._prefect.internals import add_prefect_command


def _exec_prefect_run(arguments: tuple[str, ...]) -> None:
    """Replace this process with t2tflow's `prefect run`, keeping any profile that was selected."""
    from prefect.context import get_settings_context

    profile_name = get_settings_context().profile.name
    environment = dict(os.environ)
    if _has_profile_option():
        environment["PREFECT_PROFILE"] = profile_name
    command = [sys.executable, "-P", "-m", "t2tflow._cli.prefect_run", *arguments]
    os.execve(sys.executable, command, environment)


def _has_profile_option() -> bool:
    """Return True if the command line selects a Prefect profile."""
    return any(argument == "-p" or argument.startswith("--profile") for argument in sys.argv)


# Prefect imports its plugins in every process, but only the `prefect` command needs this one.
if any(Path(argument).stem == "prefect" for argument in sys.orig_argv[:4]):
    with suppress(Exception):
        add_prefect_command("run", "Run a t2tflow flow here.", _exec_prefect_run)
