"""Sorts objects by how they travel, and takes each one apart."""

import collections
import contextlib
import copyreg
import datetime
import decimal
import enum
import functools
import gc
import io
import pickle
import re
import sys
import types
import typing
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from nbray.cells.own_modules import is_users
from nbray.cells.variables import caches, definitions, failures, layout, libraries
from nbray.cells.variables.definitions import is_dynamic, is_importable, lookup
from nbray.cells.variables.layout import CannotTravelError, Reduction, has, is_static, member, stays
from nbray.cells.variables.libraries import tensors
from nbray.cells.variables.origins import origin
from nbray.cells.variables.proxies import Proxy, forwarder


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


def _referent(value: Any) -> Any:
    return gc.get_referents(value)[0]


def _reduce_method(method: types.MethodType) -> Reduction:
    function: Any = method.__func__
    name = getattr(function, "__name__", "")
    in_library = not is_dynamic(method.__self__ if isinstance(method.__self__, type) else type(method.__self__))
    if issubclass(type(method.__self__), Proxy) or (
        in_library and getattr(getattr(method.__self__, name, None), "__func__", None) is function
    ):
        function = None
    return Reduction(bind, (method.__self__, name, function))


def bind(owner: Any, name: str, function: Any) -> Any:
    if issubclass(type(owner), Proxy):
        return types.MethodType(forwarder(name), owner)
    if function is None and type(plain := getattr(type(owner), name, None)) is types.FunctionType:
        function = plain  # Not through the owner, which may not have its state yet.
    if function is None:
        return getattr(owner, name)
    return types.MethodType(function, owner)


def _reduce_mapping_proxy(proxy: Any) -> Reduction:
    mapping = _referent(proxy)
    return Reduction(
        types.MappingProxyType, (dict(mapping) if "__module__" in mapping else mapping,)
    )  # Not a class's own.


def _reduce_weak_reference(reference: Any) -> Reduction:
    return Reduction(make_weak_reference, (reference(),))


def make_weak_reference(target: Any) -> Any:
    return weakref.ref(set() if target is None else target)


def _reduce_weak_container(container: Any) -> Reduction:
    content = list(container if isinstance(container, weakref.WeakSet) else container.items())
    return Reduction(type(container), (), content, setter=refill)


def refill(container: Any, content: list[Any]) -> None:
    container.clear()
    container.update(content)


def _reduce_view(method: Callable[[Any], Any]) -> libraries.Reducer:
    return lambda view: Reduction(method, (_referent(view),))


def _reduce_cached_property(value: Any) -> Reduction:
    attributes = {name: item for name, item in vars(value).items() if name != "lock"}
    return Reduction(functools.cached_property, (value.func,), attributes, setter=definitions.update_attributes)


def _reduce_type_variable(value: Any) -> Reduction | str:
    if is_importable(value, value.__name__):
        return str(value.__name__)
    variance = {"bound": value.__bound__, "covariant": value.__covariant__, "contravariant": value.__contravariant__}
    return Reduction(functools.partial(typing.TypeVar, **variance), (value.__name__, *value.__constraints__))


def same(value: Any) -> Any:
    return value


_VALUES: dict[type, libraries.Reducer] = {
    types.CodeType: definitions.reduce_code,
    types.MethodType: _reduce_method,
    types.MappingProxyType: _reduce_mapping_proxy,
    types.TracebackType: failures.reduce_traceback,
    types.GetSetDescriptorType: lambda value: Reduction(getattr, (value.__objclass__, value.__name__)),
    property: lambda value: Reduction(property, (value.fget, value.fset, value.fdel, value.__doc__)),
    classmethod: lambda value: Reduction(classmethod, (value.__func__,)),
    staticmethod: lambda value: Reduction(staticmethod, (value.__func__,)),
    slice: layout.reduce_by_protocol,
    weakref.ref: _reduce_weak_reference,
    **{
        type(getattr(kind(), name)()): _reduce_view(getattr(kind, name))
        for kind in (dict, collections.OrderedDict)
        for name in ("keys", "values", "items")
    },
}
_OBJECTS: dict[type, libraries.Reducer] = {
    type(functools.cache(len)): caches.reduce_cached_function,
    functools.cached_property: _reduce_cached_property,
    typing.TypeVar: _reduce_type_variable,
    **dict.fromkeys((weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary), _reduce_weak_container),
}


def _has_only_bypassed_hooks(cls: type) -> bool:
    """The hooks of a notebook's class are skipped: a plain notebook would not have called them."""
    hooks = _HOOKS - {"__new__"} if is_dynamic(cls) else _HOOKS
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
    reducer: Callable[[Any], Reduction | str]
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
    if cls in _VALUES:
        return Traits(Kind.VALUE, _VALUES[cls])
    if (reducer := _OBJECTS.get(cls) or libraries.reducer_for(cls)) is not None:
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


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), numpy.ndarray)


def reduce(value: Any, traits: Traits, *, linked: bool) -> Reduction:
    """Take an object apart, or raise. `linked` says that it has a uid, and that its memory travels beside it."""
    if linked and traits.opaque and has(type(value), "__next__") and not isinstance(value, io.IOBase):
        raise CannotTravelError("an iterator cannot be moved forward in place")
    if linked and is_array(value):
        from nbray.cells.variables import arrays

        found = arrays.reduce_array(value, with_memory=arrays.memory_of(value) is None)
    else:
        found = traits.reducer(value)
    if isinstance(found, Reduction):
        if found.setter is None and has(type(value), "__getattr__") and not has(type(value), "__setstate__"):
            return found._replace(setter=layout.set_plainly)  # Pickle would ask the empty object for `__setstate__`.
        return found
    module = pickle.whichmodule(value, found)  # type: ignore[attr-defined]
    if module != "__main__" and lookup(module, found) is value:
        return Reduction(lookup, (module, found))
    if (base := layout.base_of(type(value))) is None:
        raise CannotTravelError("it cannot be imported")
    return layout.reduce_raw(value, base)


def reduce_definition(value: Any, namespace: dict[str, Any]) -> Reduction:
    if isinstance(value, type):
        return definitions.reduce_class(value)
    if isinstance(value, types.FunctionType):
        return definitions.reduce_function(value, namespace)
    if isinstance(value, types.CellType):
        return definitions.reduce_cell(value)
    return Reduction(types.ModuleType, (value.__name__,), dict(vars(value)), setter=definitions.update_attributes)


_travelling = set[type]()


def is_resource(value: Any, depth: int = 4) -> bool:
    """Whether it is a lock, a socket or the like, or a library's object around one, of which a copy would be no use."""
    cls = type(value)
    if cls in layout.ATOMS or cls in _travelling:
        return False
    traits = traits_of(cls)
    if traits.guarded:
        parts = (layout.dict_of(value) or {}).values() if depth else ()
        return any(is_resource(part, depth - 1) and origin(part) is None for part in parts)
    if traits.kind is Kind.OBJECT and (traits.opaque or traits.reducer is stays):
        try:
            reduce(value, traits, linked=False)
        except Exception:
            return True
        _travelling.add(cls)
    return False


def writes_to_file(value: Any) -> bool:
    if not is_array(value):
        return False
    from nbray.cells.variables import arrays

    return arrays.writes_to_file(value)


def span_of(value: Any, reduction: Reduction) -> tuple[Any, int, int] | None:
    if not is_array(value):
        return None
    from nbray.cells.variables import arrays

    return arrays.span_of(reduction)


def is_mutable(value: Any) -> bool:
    return traits_of(type(value)).kind in (Kind.OBJECT, Kind.SIMPLE) and not isinstance(value, layout.IMMUTABLE_BASES)


def held(value: Any) -> list[Any]:
    """The objects that it refers to directly, its `__dict__` among them."""
    if issubclass(type(value), type):
        return list(vars(value).values())
    if type(value) is types.FunctionType:
        value.__annotations__  # noqa: B018  They are made on first use.
    own = layout.dict_of(value)
    parts = gc.get_referents(value) if own is None else [own, *gc.get_referents(value)]
    if is_array(value):
        from nbray.cells.variables import arrays

        parts += arrays.held(value)
    return parts


def memory_of(value: Any) -> memoryview | None:
    """The bytes that travel beside its record, in chunks."""
    if is_array(value):
        from nbray.cells.variables import arrays

        return arrays.memory_of(value)
    return tensors.memory_of(value)


@contextlib.contextmanager
def writable_memory(value: Any) -> Iterator[memoryview]:
    locked = is_array(value) and not value.flags.writeable
    if locked:
        from nbray.cells.variables import arrays

        arrays.unlock(value)
    try:
        memory = memory_of(value)
        if memory is None:
            raise layout.CannotPatchError("its memory has gaps")
        yield memory
    finally:
        if locked:
            value.flags.writeable = False
