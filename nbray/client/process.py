"""This process's working directory and environment variables, and which of those may follow its work elsewhere."""

import os
import re
import sys

MACHINE = re.compile(
    r"(PATH|HOME|USER|PWD|OLDPWD|TMPDIR|TERM|CLICOLOR.*|FORCE_COLOR|(GIT_)?PAGER|MPLBACKEND|PYTHON(PATH|HOME)|VIRTUAL_ENV"
    r"|.*_VISIBLE_DEVICES|(LD|DYLD|NBRAY|RAY|JPY|PYDEVD|KMP|CONDA|XDG)_.*)"
)
"""The environment variables that describe the machine, and never follow."""

SECRET = re.compile(
    r"KEY|TOKEN(?!I[SZ])|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|AUTHORI[SZ]ATION|COOKIE"
    r"|(?<![A-Z])(PASS|PWD|AUTH)(?![A-Z])",
    re.IGNORECASE,
)
"""A setting with one of these in its name goes to a separate server only when the user names it."""

_SECRET_TEXT = re.compile(
    r"://[^/\s:]*:[^/\s]+@|^Bearer [\w.~+/=-]+$|^Basic [\w+/=]{12,}$|PRIVATE KEY-----"
    r"|(^|[?&;\s])(\w*(password|secret|token|(api|access|account)_?key)|pwd|sig)=[^&;\s]",
    re.IGNORECASE,
)
"""A URL or a connection string with a password, the value of an Authorization header, or a private key."""

_LONGEST_SECRET = 16 << 10
_LIBRARY_FOLDER = re.compile(r"(site|dist)-packages([/\\]|$)|[/\\](torchinductor_|matplotlib-)[^/\\]*([/\\]|$)")
_SHARED_PREFIXES = ("/", "/usr", "/usr/local")


def is_library_path(value: str) -> bool:
    """Whether it lies in this Python's installation, or in a scratch folder that a library has named for itself.

    Libraries put such paths in the environment as they are imported, and on another machine must find their own.
    """
    prefixes = tuple(prefix + os.sep for prefix in (sys.prefix, sys.base_prefix) if prefix not in _SHARED_PREFIXES)
    return os.path.isabs(value) and bool(value.startswith(prefixes) or _LIBRARY_FOLDER.search(value))


def is_secret(name: str, value: str | bytes) -> bool:
    """Whether a variable or a setting looks like one, by its name or by its text."""
    start = value[:_LONGEST_SECRET]
    text = start.decode("latin-1") if isinstance(start, bytes) else start
    return bool(SECRET.search(name) or _SECRET_TEXT.search(text))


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
