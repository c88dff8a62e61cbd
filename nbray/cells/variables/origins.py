"""A module's singletons, such as a sentinel, `sys.stdout` or `plt.rcParams`: each process uses its own."""

import sys
import types
from typing import Any

from nbray.cells.own_modules import is_users
from nbray.cells.variables.definitions import is_dynamic, is_importable_module, is_native, lookup, static_type
from nbray.cells.variables.layout import Reduction, dict_of, has

_OF_SYS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "path", "modules", "argv", "meta_path")
_indexes: dict[str, tuple[int, dict[int, str]]] = {}


def _name_in(module_name: str, value: Any) -> str | None:
    module = sys.modules.get(module_name)
    if module is None or module_name in ("__main__", "builtins", "sys"):
        return None
    members = vars(module)
    size, index = _indexes.get(module_name, (-1, {}))
    if size != len(members):
        index = {id(member): name for name, member in list(members.items())}
        _indexes[module_name] = (len(members), index)
    name = index.get(id(value))
    return name if name is not None and members.get(name) is value else None


def origin(value: Any) -> Reduction | None:
    """How another process finds its own, or None if this object is not a module's."""
    cls = type(value)
    if cls is dict and type(name := value.get("__name__")) is str:
        module = sys.modules.get(name)
        if is_importable_module(module) and vars(module) is value:
            return Reduction(lookup, (name, "__dict__"))
    if cls in (list, dict) or has(cls, "flush"):
        for name in _OF_SYS:
            if getattr(sys, name, None) is value:
                return Reduction(lookup, ("sys", name))
    if issubclass(cls, types.ModuleType):
        importable = is_importable_module(value) or sys.modules["__main__"] is value
        return Reduction(lookup, (value.__name__, "")) if importable else None
    if issubclass(cls, type) and is_native(value):
        return Reduction(static_type, (value.__module__, value.__qualname__))
    for home in _homes(value):
        while isinstance(home, str) and home:
            if (name := _name_in(home, value)) is not None:
                return Reduction(lookup, (home, name))
            home = home.rpartition(".")[0]
    return None


def _homes(value: Any) -> list[Any]:
    """The modules that might name it, or whose packages might."""
    cls = type(value)
    if cls is types.FunctionType:
        # A notebook's function that was put into a module is not there in another process.
        scope = value.__globals__.get("__name__")
        return [] if scope == "__main__" else [value.__module__, scope]
    if issubclass(cls, type):
        return [value.__module__]
    if is_like_function(value):
        return [cls.__module__, getattr(value, "__module__", None)]
    return [] if is_users(str(cls.__module__)) else [cls.__module__]  # The data of the user's modules travels.


def is_like_function(value: Any) -> bool:
    """Unlike a model that can be called, it has no state to speak of."""
    cls = type(value)
    return callable(value) and not is_dynamic(cls) and (is_native(cls) or "__wrapped__" in (dict_of(value) or ()))
