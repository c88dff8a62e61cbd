"""Tells the user's own files from Python's, nbray's and installed ones."""

import os
import re
import site
import sysconfig
from functools import cache

_PACKAGES = re.compile(r"[/\\](site|dist)-packages[/\\]")


@cache
def _roots() -> tuple[str, ...]:
    python = map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib"))
    nbray = os.path.dirname(os.path.dirname(__file__))
    return tuple(os.path.join(root, "") for root in (*python, *site.getsitepackages(), nbray))


def is_installed_path(file: str) -> bool:
    return _PACKAGES.search(file) is not None


def is_own_path(file: str) -> bool:
    return not (file.startswith(_roots()) or is_installed_path(file))
