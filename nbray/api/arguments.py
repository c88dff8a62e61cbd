"""A call's arguments: checked against the signature, and packed, with refs set apart as dependencies."""

import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbray.client.client import Client, Packed
from nbray.client.refs import ObjectRef
from nbray.wire.records import ObjectId, Payload
from nbray.wire.serialization import ATOMS, INLINE_LIMIT, serialize

Shape = tuple[tuple[str, int, bool], ...]
"""Each parameter's name, its kind, and whether it has a default."""

_ANYTHING: Shape = (("args", inspect.Parameter.VAR_POSITIONAL, False), ("kwargs", inspect.Parameter.VAR_KEYWORD, False))
_NO_ARGUMENTS: Packed = Payload(), ()
_SMALL = ATOMS - {str, bytes}


def shape_of(function: Callable[..., Any], bound: bool = False) -> Shape:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # a built-in that does not describe itself
        return _ANYTHING
    if bound and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return tuple((p.name, int(p.kind), p.default is not p.empty) for p in parameters)


class Signature:
    """Binding is slow, so each way of calling is checked once."""

    def __init__(self, name: str, shape: Shape) -> None:
        self._name, self._shape = name, shape
        self._good: set[object] = set()

    def check(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        way = (len(args), *kwargs) if kwargs else len(args)
        if way in self._good:
            return
        empty = inspect.Parameter.empty
        parameters = [inspect.Parameter(n, kind, default=None if has else empty) for n, kind, has in self._shape]  # type: ignore[arg-type]
        try:
            inspect.Signature(parameters).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        self._good.add(way)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self._name, self._shape)


def pack(
    client: Client, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Packed, tuple[ObjectId, ...]]:
    """The payload is empty, or `(args, kwargs, where each dependency's value goes)`."""
    if not args and not kwargs:
        return _NO_ARGUMENTS, ()
    plain = True
    deps: tuple[ObjectId, ...] = ()
    places: list[int | str] = []
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind is ObjectRef:
            places.append(0)
        elif kind not in _SMALL and (kind not in ATOMS or len(value) > INLINE_LIMIT):
            plain = False
    if places:
        found = [(at, value) for at, value in (*enumerate(args), *kwargs.items()) if type(value) is ObjectRef]
        places, deps = [at for at, _ in found], tuple([ref.id for _, ref in found])  # type: ignore[misc]
        args = tuple([None if type(value) is ObjectRef else value for value in args])
        kwargs = {key: None if type(value) is ObjectRef else value for key, value in kwargs.items()}
    if plain and len(data := pickle.dumps((args, kwargs, places), 5)) <= INLINE_LIMIT:
        return (Payload(data), ()), deps
    try:
        serialized = serialize((args, kwargs, places))
    except Exception as error:  # pickling runs the user's code
        named = {f"argument {at}": value for at, value in enumerate(args, start=1)}
        named |= {f"the argument {key!r}": value for key, value in kwargs.items()}
        raise unpicklable(f"{culprit(named) or 'the arguments'} to {name}()", error) from None
    return client.pack_serialized(serialized), deps


def unpack(client: Client, payload: Payload, values: Sequence[Payload]) -> tuple[Any, dict[str, Any]]:
    if not payload.data and payload.blob is None:
        return (), {}
    args, kwargs, places = client.unpack(payload)
    if places:
        args = list(args)
        for at, value in zip(places, values, strict=True):
            (kwargs if type(at) is str else args)[at] = client.unpack(value)
    return args, kwargs


def culprit(values: Mapping[str, object]) -> str | None:
    """The description of the first value that cannot be pickled, with its type."""
    for description, value in values.items():
        try:
            serialize(value)
        except Exception:  # pickling runs the user's code
            return f"{description} (of type {type(value).__name__})"
    return None


def unpicklable(what: str, error: Exception) -> TypeError:
    return TypeError(
        f"Cannot send {what}: {error}. Only what can be pickled travels. "
        "Make such a thing (a lock, a file, a connection) inside the task or actor that uses it."
    )
