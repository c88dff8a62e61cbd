"""The notebook's state that hangs on modules and on importable classes, carried as variables with special names.

There are two kinds: what a cell has assigned there (`pd.DataFrame.describe2 = f`, `warnings.warn = ignore`), and the
data of the user's own modules and of their classes. `pandas.DataFrame.f` is named `pandas:DataFrame:f`.
"""

import abc
import contextlib
import functools
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from nbray.cells.own_modules import is_users
from nbray.cells.variables import libraries, proxies, reducers
from nbray.cells.variables.definitions import is_dynamic, is_importable, is_importable_module, lookup
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.layout import ATOMS
from nbray.cells.variables.messages import Bindings, Link, Record, Uid
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.origins import is_like_function, origin
from nbray.cells.variables.traits import Kind, traits_of
from nbray.client.imports import when_imported
from nbray.client.process import is_secret

_stranded: dict[str, Any] = {}
"""Values whose module or class this side lacks. Without them it would seem to have deleted the attribute."""


def is_attachment(name: str) -> bool:
    return ":" in name


def _owner(name: str) -> tuple[Any, str]:
    module, qualname, attribute = name.split(":")
    try:
        return lookup(module, qualname), attribute
    except Exception:  # This side lacks the module, or importing it fails.
        return None, attribute


def module_of(name: str) -> str:
    return name.partition(":")[0]


def _get(name: str) -> Any:
    owner, attribute = _owner(name)
    if name in _stranded:
        return _stranded[name]
    if isinstance(owner, type):
        return vars(owner).get(attribute, MISSING)
    return MISSING if owner is None else getattr(owner, attribute, MISSING)


def holds_secret(name: str) -> bool:
    """The data of the user's modules is like variables, unless it repeats a secret of the environment."""
    value, attribute = _get(name), name.rpartition(":")[2]
    if value is MISSING or callable(value) or not is_secret(attribute, value if type(value) is str else ""):
        return False
    if not is_users(module_of(name)):
        return True
    return type(value) is str and any(text == value != "" and is_secret(key, text) for key, text in os.environ.items())


def value_in(namespace: dict[str, Any], name: str) -> Any:
    """The value of a variable or an attachment, or `MISSING`."""
    return _get(name) if ":" in name else namespace.get(name, MISSING)


def bind(namespace: dict[str, Any], name: str, value: Any) -> None:
    """`MISSING` deletes."""
    if ":" not in name:
        namespace.pop(name, None) if value is MISSING else namespace.__setitem__(name, value)
    elif _get(name) is not value:
        if name not in _stranded and module_of(name) not in sys.modules:
            when_imported(module_of(name), functools.partial(_settle, name))
        _stranded[name] = value
        _settle(name)


def _settle(name: str) -> None:
    if name in _stranded and module_of(name) in sys.modules:
        (owner, attribute), value = _owner(name), _stranded[name]
        with contextlib.suppress(AttributeError):
            if value is MISSING:
                del _stranded[name]
                delattr(owner, attribute)
            else:
                setattr(owner, attribute, value)
                del _stranded[name]


def _name(owner: Any, attribute: str) -> str | None:
    if issubclass(type(owner), types.ModuleType):
        is_shared = is_importable_module(owner) and owner is not sys  # Its streams and hooks are the process's own.
        return f"{owner.__name__}::{attribute}" if is_shared else None
    if issubclass(type(owner), type) and is_importable(owner):
        return f"{owner.__module__}:{owner.__qualname__}:{attribute}"
    return None


def assigned(paths: Iterable[str], namespace: dict[str, Any]) -> set[str]:
    """Those of these assignments' targets, such as `pd.DataFrame.x`, that are attachments."""
    names = set[str | None]()
    for path in paths:
        first, *steps, attribute = path.split(".")
        owner = namespace.get(first)
        for step in steps:
            owner = getattr(owner, step, None) if issubclass(type(owner), type | types.ModuleType) else None
        names.add(_name(owner, attribute))
    names.update(_name(owner, attribute) for owner, attribute in libraries.patched())
    return {name for name in names if name is not None}


def of_modules(needed: Iterable[str], seen: set[str] | None = None) -> set[str]:
    """The data of those of these modules that are the user's, and of the user's modules that they lead to.

    It passes over the modules in `seen`, and adds the others.
    """
    todo = [name for dotted in needed for name in (dotted, dotted.rpartition(".")[0]) if is_users(name)]
    seen, names = set[str]() if seen is None else seen, set[str]()
    while todo:
        module = sys.modules.get(todo.pop())
        if module is None or module.__name__ in seen:
            continue
        seen.add(module.__name__)
        for attribute, value in list(vars(module).items()):
            cls = type(value)
            if issubclass(cls, types.ModuleType | types.FunctionType | type):
                home = value.__name__ if issubclass(cls, types.ModuleType) else value.__module__
                todo += [home] if isinstance(home, str) and is_users(home) else []
                if home == module.__name__ and issubclass(cls, type):
                    names.update(_of_class(value))
            elif not attribute.startswith("__") and _is_data(value):
                names.add(f"{module.__name__}::{attribute}")
    return names


def _of_class(cls: type) -> Iterator[str]:
    """Not for an enum or a library's model, whose attributes are its metaclass's business."""
    makers = (maker for maker in type.mro(type(cls)) if maker not in (type, object, abc.ABCMeta))
    if is_importable(cls) and all(is_users(maker.__module__) for maker in makers):
        for attribute, value in list(vars(cls).items()):
            is_code = issubclass(type(value), type) or hasattr(type(value), "__get__")
            if not attribute.startswith(("__", "_abc_")) and not is_code and _is_data(value):
                yield f"{cls.__module__}:{cls.__qualname__}:{attribute}"


def _is_data(value: Any) -> bool:
    """Not a lock or a connection, of which each process keeps its own, and not a function in a wrapper."""
    if type(value) in ATOMS:
        return True
    traits = traits_of(type(value))
    if traits.kind is Kind.PROXY or is_like_function(value):
        return False
    if type(value).__module__ in ("typing", "__future__") or origin(value) is not None:
        return False
    return is_dynamic(type(value)) or not reducers.is_resource(value)


def adopt(heap: Heap, bindings: Bindings, records: dict[Uid, Record]) -> set[Uid]:
    """Let an arriving object be the one that the module made here on import, to which its code may already refer."""
    adopted = set[Uid]()
    for names, value in bindings:
        if type(value) is Link and value.uid in records and heap.get(value.uid) is None:
            for name in filter(is_attachment, names):
                own, record = _get(name), records[value.uid]
                alike = proxies.label(type(own)) == record.type and record.body is not None and not record.definition
                if alike and own is not MISSING and heap.find(own) is None and reducers.is_mutable(own):
                    adopted.add(heap.add(own, value.uid).uid)
                    break
    return adopted
