"""This process's working directory and environment variables, and which of those may follow its work elsewhere."""

import os
import re

MACHINE = re.compile(
    r"(PATH|HOME|USER|PWD|OLDPWD|TMPDIR|TERM|CLICOLOR.*|FORCE_COLOR|(GIT_)?PAGER|MPLBACKEND|PYTHON(PATH|HOME)|VIRTUAL_ENV"
    r"|.*_VISIBLE_DEVICES|(LD|DYLD|NBRAY|RAY|JPY|PYDEVD|KMP|CONDA|XDG)_.*)"
)
"""The environment variables that describe the machine, and never follow."""

SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
"""A setting with one of these in its name goes to a separate server only when the user names it."""


def inherited_environment() -> dict[str, str]:
    """As it was before the user's code ran."""
    import psutil

    try:
        return psutil.Process().environ()
    except psutil.Error:
        return dict(os.environ)


def working_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return None
