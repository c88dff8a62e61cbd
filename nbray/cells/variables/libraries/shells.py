"""IPython's shell and its parts, of which each side has its own."""

import sys
from typing import Any

from nbray.cells.variables.layout import Reduction, stays


def of_ipython(*path: str) -> Any:
    found = sys.modules["IPython"].get_ipython()
    for step in path:
        found = found[step] if isinstance(found, dict) else getattr(found, step)
    return found


def reduce_part_of_ipython(part: Any) -> Reduction | str:
    paths = [(), ("display_formatter",), ("magics_manager",), ("alias_manager",), ("events",)]
    paths += [("display_formatter", "formatters", kind) for kind in of_ipython("display_formatter", "formatters")]
    path = next((path for path in paths if of_ipython(*path) is part), None)
    return stays(part) if path is None else Reduction(of_ipython, path)
