"""Which names of an IPython namespace are the notebook's, and where IPython keeps results."""

import re
from collections.abc import Iterator
from typing import Any

MISSING: Any = object()

OF_THE_MODULE = frozenset(
    {"__name__", "__doc__", "__package__", "__loader__", "__spec__", "__builtin__", "__builtins__"}
    | {"__warningregistry__", "__session__", "__vsc_ipynb_file__", "_dh"}
)
"""Each side has its own."""
OF_IPYTHON = frozenset({"get_ipython", "exit", "quit", "open"})
"""Each side has its own, until the notebook binds one."""
_HISTORY = re.compile(r"In|Out|_ih|_oh|_i{1,3}|_i?\d+")
_RECENT = ("_", "__", "___")


def is_history(name: str) -> bool:
    return _HISTORY.fullmatch(name) is not None


def history(ipython: Any) -> set[str]:
    return {name for name in ipython.user_ns if type(name) is str and (is_history(name) or name in _RECENT)}


def only_lists_names(source: str) -> bool:
    """Whether a cell calls `dir()`, and has no way to get from a name to its value."""
    return "dir()" in source and not re.search(r"eval|exec|globals|locals|vars|getattr|user_ns|%", source)


def value_of(ipython: Any, name: str) -> Any:
    """The notebook's value, or `MISSING`."""
    value = ipython.user_ns.get(name, MISSING)
    if name in OF_THE_MODULE or (name in OF_IPYTHON and value is ipython.user_ns_hidden.get(name)):
        return MISSING
    return value


def variables(ipython: Any) -> Iterator[tuple[str, Any]]:
    """The notebook's own variables, without the history."""
    for name in list(ipython.user_ns):
        value = value_of(ipython, name) if type(name) is str and not is_history(name) else MISSING
        if value is not MISSING and not (name in _RECENT and value is ipython.user_ns_hidden.get(name, "")):
            yield name, value


def places(ipython: Any) -> list[dict[Any, Any]]:
    """Every dictionary in which IPython keeps a variable or a result."""
    return [ipython.user_ns, ipython.user_ns_hidden, ipython.user_ns.get("_oh", {}), vars(ipython.displayhook)]


def swap(ipython: Any, values: dict[int, Any]) -> None:
    """Replace objects, given by id, wherever IPython keeps them."""
    for place in places(ipython) if values else ():
        place.update({key: values[id(value)] for key, value in place.items() if id(value) in values})
