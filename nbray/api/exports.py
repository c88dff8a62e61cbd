"""Sends a function or a class to the server, and again whenever what it uses has changed."""

import os
import sys
from typing import Any

import xxhash

from nbray.api.arguments import culprit, unpicklable
from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.wire.serialization import Binding, serialize

_MISSING = object()

LEADING_PATHS: list[str] = []
"""In a worker, the folders of its runtime_env, which stay first on `sys.path`."""


class _Place:
    """Pickled ahead of a function for a private server, whose workers then find the modules and files that we do."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, ([os.path.abspath(entry) for entry in sys.path], os.getcwd())


def _arrive(path: list[str], directory: str) -> str:
    sys.path[:] = dict.fromkeys([*LEADING_PATHS, *path, *sys.path])
    return directory


class Export:
    """A rebound global is noticed at the next call, and any other change at the first call of the next cell."""

    def __init__(self, value: object, name: str) -> None:
        self._value, self._name = value, name
        self._last: tuple[ObjectRef[Any], int, list[Binding]] | None = None

    def ref(self, client: Client, origin: int) -> ObjectRef[Any]:
        if self._last is not None:
            ref, checked_in, bindings = self._last
            if ref.client is client and checked_in == origin:
                for namespace, name, value in bindings:
                    if namespace.get(name, _MISSING) is not value:
                        break
                else:
                    return ref
        return self._send(client, origin)

    def _send(self, client: Client, origin: int) -> ObjectRef[Any]:
        try:
            serialized = serialize((_Place() if client.info.private else None, self._value))
        except Exception as error:  # pickling runs the user's code
            used = culprit(_used_by(self._value))
            raise unpicklable(f"{self._name}, because it uses {used}" if used else self._name, error) from None
        digest = xxhash.xxh3_128()
        for _, piece in serialized.pieces():
            digest.update(piece)
        ref = client.exports.get(digest.digest())
        if ref is None:
            ref = client.exports[digest.digest()] = client.put(client.pack_serialized(serialized))
        self._last = ref, origin, serialized.bindings
        return ref

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the state, so that a function that names itself can be pickled.
        return Export, (None, self._name), {"_value": self._value}


def _used_by(value: object) -> dict[str, object]:
    import inspect

    used: dict[str, object] = {}
    for function in filter(inspect.isfunction, vars(value).values() if isinstance(value, type) else [value]):
        names = inspect.getclosurevars(function)
        used |= {f"the variable {name!r}": item for name, item in {**names.globals, **names.nonlocals}.items()}
    return used
