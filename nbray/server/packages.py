"""The server's versions of the packages whose pickles are known to change from one version to the next."""

import os
import sys
from contextlib import suppress
from functools import lru_cache
from importlib import metadata

_DISTRIBUTIONS = {"sklearn": "scikit-learn"} | {
    name: name for name in ("numpy", "pandas", "pyarrow", "scipy", "matplotlib", "polars", "torch", "jax", "xgboost")
}


def installed_versions() -> dict[str, str]:
    """By the name that is imported. Installing a package changes its folder's time, and is so noticed."""
    return _read(tuple(os.stat(folder).st_mtime_ns for folder in sys.path if os.path.isdir(folder)))


@lru_cache(maxsize=1)
def _read(_: tuple[int, ...]) -> dict[str, str]:
    versions = {}
    for module, distribution in _DISTRIBUTIONS.items():
        with suppress(metadata.PackageNotFoundError):
            versions[module] = metadata.version(distribution)
    return versions
