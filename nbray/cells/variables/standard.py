"""The standard library's types that pickle refuses, or takes apart in a way that cannot be applied in place."""

import collections
import functools
import gc
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from nbray.cells.variables import caches, definitions, failures, layout
from nbray.cells.variables.definitions import is_dynamic, is_importable
from nbray.cells.variables.layout import Reducer, Reduction
from nbray.cells.variables.proxies import Proxy, forwarder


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


def _reduce_view(method: Callable[[Any], Any]) -> Reducer:
    return lambda view: Reduction(method, (_referent(view),))


def _reduce_cached_property(value: Any) -> Reduction:
    attributes = {name: item for name, item in vars(value).items() if name != "lock"}
    return Reduction(functools.cached_property, (value.func,), attributes, setter=definitions.update_attributes)


def _reduce_type_variable(value: Any) -> Reduction | str:
    if is_importable(value, value.__name__):
        return str(value.__name__)
    variance = {"bound": value.__bound__, "covariant": value.__covariant__, "contravariant": value.__contravariant__}
    return Reduction(functools.partial(typing.TypeVar, **variance), (value.__name__, *value.__constraints__))


VALUES: dict[type, Reducer] = {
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
OBJECTS: dict[type, Reducer] = {
    type(functools.cache(len)): caches.reduce_cached_function,
    functools.cached_property: _reduce_cached_property,
    typing.TypeVar: _reduce_type_variable,
    **dict.fromkeys((weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary), _reduce_weak_container),
}
