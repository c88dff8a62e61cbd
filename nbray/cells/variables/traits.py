"""Sorts classes by how their instances travel."""

import collections
import copyreg
import datetime
import decimal
import enum
import functools
import io
import re
import types
import typing
import warnings
from collections.abc import Callable
from typing import Any

from nbray.cells.own_modules import is_users
from nbray.cells.variables import failures, layout, libraries, standard
from nbray.cells.variables.definitions import is_dynamic
from nbray.cells.variables.layout import Reduction, has, is_static, member, stays
from nbray.cells.variables.proxies import Proxy


class Kind(enum.Enum):
    LEAF = enum.auto()
    """Immutable, and pickle needs no help with it."""
    VALUE = enum.auto()
    """Immutable, so its identity does not matter, although that of its parts may."""
    DEFINITION = enum.auto()
    """A function, class, module or closure cell: imported if it can be, and otherwise it always has a uid."""
    SIMPLE = enum.auto()
    """A named tuple, or a notebook class's instance with either a `__dict__` or slots: pickle runs none of its code."""
    OBJECT = enum.auto()
    PROXY = enum.auto()
    PASSENGER = enum.auto()
    """One of nbray's refs or handles."""


_HOOKS = frozenset(
    {"__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__", "__new__"}
)
_NOT_SIMPLE = _HOOKS | {"__getattr__", "__getattribute__", "__del__", "__class__"}
_BYPASSED = (collections.Counter, enum.Enum, enum.Flag, enum.StrEnum)
_IMMUTABLE_NATIVES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)
_PASSENGERS = frozenset({"nbray.ObjectRef", "nbray.ActorHandle"})
_LEAVES = frozenset(
    {
        "numpy.dtype",
        "numpy.number",
        "numpy.bool",
        "numpy.bool_",
        "numpy.character",
        "numpy.datetime64",
        "decimal.Decimal",
        "datetime.timedelta",
        "pickle.PickleBuffer",
        "builtins.range",
        "builtins.ellipsis",
        "builtins.NotImplementedType",
    }
)
_SIMPLE_ITERATORS = frozenset({"count", "cycle", "repeat", "range_iterator", "list_iterator", "tuple_iterator"})
"""These can travel as a private part of something else."""
_DEFINITIONS = (type, types.FunctionType, types.ModuleType, types.CellType)


def _needs_arguments(new: Any) -> bool:
    """Pickle would call such a `__new__` without them, unless another hook supplies them."""
    function = getattr(new, "__func__", None)
    return type(function) is types.FunctionType and function.__code__.co_argcount > 1 + len(function.__defaults__ or ())


def _has_only_bypassed_hooks(cls: type) -> bool:
    """The hooks of a notebook's class are skipped: a plain notebook would not have called them."""
    hooks = _HOOKS - {"__new__"} if is_dynamic(cls) or _needs_arguments(member(cls, "__new__")) else _HOOKS
    bypassed = _BYPASSED if is_dynamic(cls) else (collections.Counter,)
    return cls not in copyreg.dispatch_table and all(
        hooks.isdisjoint(vars(owner)) or is_static(owner) or is_dynamic(owner) or owner in bypassed
        for owner in cls.__mro__
    )


def _is_simple(cls: type) -> bool:
    names = {name for owner in cls.__mro__[:-1] for name in vars(owner)}
    # Pickle fills slots with `setattr`.
    return names.isdisjoint(_NOT_SIMPLE | {"__setattr__", "__dict__"} if "__slots__" in names else _NOT_SIMPLE)


class Traits(typing.NamedTuple):
    """What is known of an object from its type."""

    kind: Kind
    reducer: layout.Reducer
    dynamic: bool = False
    opaque: bool = False
    """C code holds its state, so that it can be changed in place only as far as its `__setstate__` can."""
    guarded: bool = False
    """A library's plain object, which stays where it is if it holds something that does."""
    is_bulky: Callable[[Any], bool] | None = None
    lends: bool = False


def _reduce_iterator(value: Any) -> Reduction | str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return layout.reduce_by_protocol(value)


_known: dict[type, Traits] = {}


def traits_of(cls: type) -> Traits:
    traits = _known.get(cls)
    if traits is None:
        traits = _work_out(cls)._replace(is_bulky=libraries.size_test_for(cls), lends=libraries.lends_parts(cls))
        if not traits.dynamic and traits.kind is not Kind.PROXY and not is_users(str(cls.__module__)):
            _known[cls] = traits
    return traits


class TraitsTable(dict[type, Traits]):
    """Remembers those of the notebook's classes too, so it is only for a moment in which they cannot change."""

    def __missing__(self, cls: type) -> Traits:
        traits = self[cls] = traits_of(cls)
        return traits


def _work_out(cls: type) -> Traits:
    by_protocol = layout.reduce_by_protocol
    if issubclass(cls, Proxy):
        return Traits(Kind.PROXY, stays)
    dynamic = is_dynamic(cls)
    if issubclass(cls, _DEFINITIONS):
        return Traits(Kind.DEFINITION, stays, dynamic)
    if cls in standard.VALUES:
        return Traits(Kind.VALUE, standard.VALUES[cls])
    if (reducer := standard.OBJECTS.get(cls) or libraries.reducer_for(cls)) is not None:
        return Traits(Kind.VALUE if reducer in libraries.PARTS else Kind.OBJECT, reducer, dynamic)
    names, base = layout.lineage(cls), layout.base_of(cls)
    if not names.isdisjoint(_PASSENGERS):
        return Traits(Kind.PASSENGER, stays)
    if cls is datetime.date or (not dynamic and not names.isdisjoint(_LEAVES)):
        return Traits(Kind.LEAF, by_protocol)
    if "numpy.ndarray" in names or "numpy.void" in names:
        from nbray.cells.variables import arrays

        if "numpy.void" in names:
            return Traits(Kind.VALUE, arrays.reduce_row)
        return Traits(Kind.OBJECT, functools.partial(arrays.reduce_array, with_memory=True), dynamic)
    if failures.is_plain_error(cls):
        return Traits(Kind.OBJECT, failures.reduce_error, dynamic)
    if issubclass(cls, io.IOBase) and not issubclass(cls, io.StringIO | io.BytesIO):
        return Traits(Kind.OBJECT, stays, dynamic)
    if dynamic and (native := next((owner for owner in cls.__mro__ if owner in _IMMUTABLE_NATIVES), None)):
        return Traits(Kind.OBJECT, functools.partial(layout.reduce_immutable, base=native), dynamic)
    if cls is re.Pattern:  # Immutable, but a match is asked for its `re`.
        return Traits(Kind.OBJECT, by_protocol, opaque=True)
    if base is tuple and "_fields" in vars(cls) and cls.__base__ is tuple and not cls.__dictoffset__:
        return Traits(Kind.SIMPLE, functools.partial(layout.reduce_raw, base=base), dynamic)
    if base is not None and _has_only_bypassed_hooks(cls):
        if has(cls, "__del__"):  # Each copy would run it.
            return Traits(Kind.OBJECT, stays, dynamic)
        simple = dynamic and base is object and _is_simple(cls)
        guarded = (
            base is object
            and any(not is_dynamic(owner) for owner in cls.__mro__[:-1])
            and not is_users(str(cls.__module__))
        )
        return Traits(
            Kind.SIMPLE if simple and not guarded else Kind.OBJECT,
            functools.partial(layout.reduce_raw, base=base),
            dynamic,
            guarded=guarded,
        )
    if issubclass(cls, enum.Enum) or (
        base is None and not dynamic and member(cls, "__hash__") not in (None, object.__hash__)
    ):
        return Traits(Kind.VALUE, by_protocol, dynamic)
    if base is None and has(cls, "__next__") and not issubclass(cls, io.IOBase):
        return Traits(Kind.OBJECT, _reduce_iterator if cls.__name__ in _SIMPLE_ITERATORS else stays, opaque=True)
    return Traits(Kind.OBJECT, by_protocol, dynamic, opaque=base is None)
