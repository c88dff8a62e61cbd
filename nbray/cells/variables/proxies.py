"""Objects that hold the place of one that is in another process."""

import contextlib
import copy
import functools
import io
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any, cast

from nbray.cells.variables import waiting
from nbray.cells.variables.definitions import static_type
from nbray.cells.variables.messages import Outline, Record, Uid

Forward = Callable[[Any, str, tuple[Any, ...], dict[str, Any]], Any]
"""Calls a method, by name, on the object that a proxy stands for."""

_BINARY = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "xor", "or")
_OPERATORS = frozenset(f"__{side}{name}__" for name in _BINARY for side in ("", "r", "i")) | {"__divmod__"}
_PROTOCOLS = _OPERATORS | {
    f"__{name}__"
    for names in (
        ("repr", "str", "format", "bytes", "bool", "hash", "call", "enter", "exit", "fspath", "array", "copy"),
        ("len", "iter", "next", "reversed", "contains", "getitem", "setitem", "delitem", "deepcopy"),
        ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"),
        ("int", "float", "complex", "index", "round", "trunc", "floor", "ceil"),
    )
    for name in names
}
_ASYNC = frozenset({"__await__", "__aiter__", "__anext__", "__aenter__", "__aexit__"})
# What the language does, which is more than calling the method.
_BUILT_IN: dict[str, Callable[..., Any]] = {
    **{
        f"__{call.__name__}__": call
        for call in (repr, str, format, bool, len, iter, next, reversed, hash, dir, int, float)
    },
    "__sizeof__": sys.getsizeof,
    "__getattr__": getattr,
    "__setattr__": setattr,
    "__delattr__": delattr,
    "__contains__": operator.contains,
    "__call__": operator.call,
}
# These give out addresses and descriptors, which mean something else in another process.
_NOT_FORWARDED = frozenset(
    {
        "__array_interface__",
        "__array_struct__",
        "__cuda_array_interface__",
        "__dlpack__",
        "_ipython_canary_method_should_not_exist_",
    }
)


def perform(value: Any, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Do to the real object what was done to its proxy."""
    if method in _BUILT_IN:
        return _BUILT_IN[method](value, *args, **kwargs)
    if method in _OPERATORS and not hasattr(value, method):
        return NotImplemented
    if method == "__array__" and not hasattr(value, method):
        return sys.modules["numpy"].array(value, *args, **kwargs)
    if method in ("__copy__", "__deepcopy__"):
        return copy.copy(value) if method == "__copy__" else copy.deepcopy(value)
    if method == "__await__":
        return _run_to_end(value)
    if method == "__torch_function__":
        function, positional = args
        return function(*positional, **kwargs)
    return getattr(value, method)(*args, **kwargs)


def _run_to_end(awaitable: Any) -> Any:
    """On a loop of its own, since this process's loop is busy waiting for the cell."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, asyncio.wait_for(awaitable, None)).result()


def _await(self: "Proxy") -> Any:
    yield from ()
    return self._nbray_forward(self, "__await__", (), {})


def attempt(method: str, keywords: tuple[str, ...], values: list[Any]) -> list[Any]:
    """Serve a `Call`: whether it returned, and its result or its error."""
    target, *args = values
    count = len(args) - len(keywords)
    try:
        return [True, perform(target, method, args[:count], dict(zip(keywords, args[count:], strict=True)))]
    except BaseException as error:  # The user's code ran. The caller raises it again.
        return [False, error.with_traceback(None)]


def forwarder(method: str) -> Callable[..., Any]:
    def forward(self: "Proxy", /, *args: Any, **kwargs: Any) -> Any:
        return self._nbray_forward(self, method, () if method == "__deepcopy__" else args, kwargs)

    forward.__name__ = method
    return forward


def label(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _class_named(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    if module not in sys.modules:
        return None
    found: Any = sys.modules[module]
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if issubclass(type(found), type) else _static_class(module, qualname)


@functools.cache
def _static_class(module: str, qualname: str) -> type | None:
    with contextlib.suppress(LookupError):
        return static_type(module, qualname)
    return None


class Proxy:
    __slots__ = ("__weakref__", "_nbray_forward", "_nbray_type", "_nbray_uid")
    _nbray_forward: Forward
    _nbray_type: str
    _nbray_uid: Uid

    def __init__(self, record: Record, forward: Forward) -> None:
        object.__setattr__(self, "_nbray_uid", record.uid)
        object.__setattr__(self, "_nbray_type", record.type)
        object.__setattr__(self, "_nbray_forward", forward)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`, which IPython calls on every variable: it must not need the object."""
        return _class_named(self._nbray_type) or type(self)

    def __getattr__(self, name: str) -> Any:
        if name in _NOT_FORWARDED or name.startswith("_nbray_"):
            raise AttributeError(name)
        return self._nbray_forward(self, "__getattr__", (name,), {})

    __setattr__ = forwarder("__setattr__")
    __delattr__ = forwarder("__delattr__")
    __dir__ = forwarder("__dir__")


class Placeholder(Proxy):
    """A large value that is still in a shell. Using it fetches it."""

    __slots__ = ("_nbray_value",)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Given to a task, or pickled, it is its value."""
        self._nbray_forward(self, "__sizeof__", (), {})
        return operator.getitem, ([self._nbray_value], 0)


for _method in _PROTOCOLS:
    setattr(Placeholder, _method, forwarder(_method))


_HEADER = sys.getsizeof(object.__new__(Proxy)) - Proxy.__basicsize__


class StandIn(Proxy):
    """An object that cannot travel. Using it runs code where it is."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError(f"cannot pickle {self._nbray_type.partition(':')[2]!r} object")

    def __sizeof__(self) -> int:
        """So that `sys.getsizeof`, which adds a header, gives the object's size."""
        size: int = self._nbray_forward(self, "__sizeof__", (), {})
        return max(size - _HEADER, 0)


def _no_descriptor(self: StandIn) -> int:
    raise io.UnsupportedOperation("fileno: this file is open in another process")


def _torch_function(cls: type, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
    flat = [
        item for arg in (*args, *(kwargs or {}).values()) for item in (arg if type(arg) in (list, tuple) else [arg])
    ]
    target = next(item for item in flat if issubclass(type(item), StandIn))
    return target._nbray_forward(target, "__torch_function__", (function, args), kwargs or {})


def outline(value: Any) -> Outline:
    closed = isinstance(value, io.IOBase) and value.closed
    return _outline(cast("Hashable", type(value)))._replace(
        spent=closed or (type(value).__name__ == "generator" and value.gi_frame is None)
    )


@functools.lru_cache(maxsize=256)
def _outline(cls: Any) -> Outline:
    members = {name: member for owner in reversed(cls.__mro__) for name, member in vars(owner).items()}
    methods = [
        name
        for name, member in members.items()
        if name == "__torch_function__"
        or (
            (
                callable(member)
                and not isinstance(member, type)
                and (name in _PROTOCOLS | _ASYNC or not name.startswith("_"))
            )
            and member is not vars(object).get(name)
        )
    ]
    doc = cls.__doc__ if isinstance(cls.__doc__, str) else None
    finalized = getattr(members.get("__del__"), "__module__", None) == "__main__"
    return Outline(cls.__module__, cls.__qualname__, doc, tuple(sorted({*methods, "__str__"})), finalized=finalized)


@functools.lru_cache(maxsize=256)
def _stand_in_class(outline: Outline) -> type[StandIn]:
    """It has the real type's name and protocols, so that `type(g)`, `callable(g)` and `len(g)` give the same."""
    body: dict[str, Any] = {method: forwarder(method) for method in outline.methods}
    body |= waiting.METHODS.get((outline.module, outline.qualname), {})
    if "__await__" in body:
        body["__await__"] = _await
    if "fileno" in body:
        body["fileno"] = _no_descriptor
    if "__hash__" not in body or "__torch_function__" in body:
        body["__hash__"] = object.__hash__
    if "__torch_function__" in body:
        body["__torch_function__"] = classmethod(_torch_function)
    body |= {"__slots__": (), "__module__": outline.module, "__qualname__": outline.qualname, "__doc__": outline.doc}
    return type(outline.qualname.rpartition(".")[2], (StandIn,), body)


def stand_in(record: Record, forward: Forward) -> StandIn:
    """Without an outline, the object could travel but this process cannot load it, and nothing is known of its type."""
    module, _, qualname = record.type.partition(":")
    known = record.outline or Outline(module, qualname, None, tuple(sorted(_PROTOCOLS)))
    return _stand_in_class(known._replace(spent=False))(record, forward)
