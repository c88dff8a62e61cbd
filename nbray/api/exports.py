"""Sends a function or a class to the server, and again whenever what it uses has changed."""

import os
import pickle
import sys
import time
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

import xxhash

from nbray.api.arguments import culprit, unpicklable
from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.wire.serialization import ATOMS, Binding, noting_refs, serialize

WATCH_LIMIT = 16 << 10
"""A value up to this size is compared alone, which is quicker than pickling the function again."""

MOST_PICKLED, MOST_HASHED = 256 << 10, 32 << 20
"""A function that takes no more than this, outside arrays and in all, can be looked at whole for every call."""

_SLOW_LOOK = 0.1
"""A function that takes longer than this to pickle and hash is not looked at for more than half of the time."""

_NEVER = (-1, 0.0)

LEADING_PATHS: list[str] = []
"""In a worker, the folders of its runtime_env, which stay first on `sys.path`."""


class _Place:
    """Pickled ahead of a function for a private server, whose workers then find the modules and files that we do."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, ([os.path.abspath(entry) for entry in sys.path if entry or _directory()], _directory())


def _directory() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _arrive(path: list[str], directory: str | None) -> str | None:
    sys.path[:] = dict.fromkeys([*LEADING_PATHS, *path, *sys.path])
    return directory


class _Small(list[bytes]):
    """Where a value is pickled only to see whether it has changed."""

    def write(self, data: bytes) -> None:
        if self or memoryview(data).nbytes > WATCH_LIMIT:
            raise OverflowError
        self.append(data)


def _fingerprint(value: object) -> list[bytes] | None:
    """None for a value that is too large, or too odd, to look at for every call."""
    small = _Small()
    try:
        with noting_refs():
            pickle.Pickler(small, 5).dump(value)
    except Exception:  # pickling runs the user's code
        return None
    return small


class _Exported(NamedTuple):
    ref: ObjectRef[Any]
    origin: int
    place: tuple[str | None, int] | None
    """The directory and the length of `sys.path`, where the workers follow them."""
    bindings: list[Binding]
    fingerprints: list[tuple[object, list[bytes]]]
    trusted: tuple[int, float] | None
    """If it uses a value that may change unseen: the client's count of waits, and a time, until both have passed."""

    def is_current(self) -> bool:
        if self.trusted is not None and self.trusted[0] != self.ref.client.waits and time.monotonic() > self.trusted[1]:
            return False
        if self.place is not None and self.place != (_directory(), len(sys.path)):
            return False
        for read, value in self.bindings:
            if read() is not value:
                return False
        return not self.fingerprints or all(_fingerprint(value) == old for value, old in self.fingerprints)


class Export:
    """The next call notices a variable that is rebound, or changed in place.

    A change inside a very large one is noticed at the first call after a `get` or a `wait`, or in the next cell.
    """

    def __init__(self, value: object, name: str) -> None:
        self._value, self._name = value, name
        self._last: _Exported | None = None

    def ref(self, client: Client, origin: int) -> ObjectRef[Any]:
        last = self._last
        if last is not None and last.ref.client is client and last.origin == origin and last.is_current():
            return last.ref
        return self._send(client, origin)

    def _send(self, client: Client, origin: int) -> ObjectRef[Any]:
        began = time.monotonic()
        try:
            serialized = serialize((_Place() if client.info.private else None, self._value))
        except Exception as error:  # pickling runs the user's code
            used = culprit(_used_by(self._value))
            raise unpicklable(f"{self._name}, because it uses {used}" if used else self._name, error) from None
        digest = xxhash.xxh3_128()
        for _, piece in serialized.pieces():
            digest.update(piece)
        cost = time.monotonic() - began
        ref = client.exports.get(digest.digest())
        if ref is None:
            ref = client.exports[digest.digest()] = client.put(client.pack_serialized(serialized))
        changeable = {id(value): value for _, value in serialized.bindings if not _is_fixed(value)}
        fingerprints = [(value, found) for value in changeable.values() if (found := _fingerprint(value))]
        place = (_directory(), len(sys.path)) if client.info.private else None
        rest = time.monotonic() + cost if cost > _SLOW_LOOK else 0
        is_large = serialized.sizes[0] > MOST_PICKLED or sum(serialized.sizes) > MOST_HASHED
        trusted = None if len(fingerprints) == len(changeable) else (client.waits, rest) if is_large else _NEVER
        self._last = _Exported(ref, origin, place, serialized.bindings, fingerprints, trusted)
        _sent.add(self)
        client.console.after_cell = _forget_stale
        return ref

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the state, so that a function that names itself can be pickled.
        return Export, (None, self._name), {"_value": self._value}


_sent: WeakSet[Export] = WeakSet()


def _forget_stale() -> None:
    """Or `del big` would free nothing, here or on the server, once a remote function had used it."""
    for export in list(_sent):
        if export._last is not None and any(read() is not value for read, value in export._last.bindings):
            export._last = None


def _is_fixed(value: object) -> bool:
    """What a function uses in turn has bindings of its own."""
    kind = type(value)
    return kind in ATOMS or issubclass(kind, type | FunctionType | ModuleType) or kind.__module__.startswith("nbray.")


def _used_by(value: object) -> dict[str, object]:
    import inspect

    used: dict[str, object] = {}
    for function in filter(inspect.isfunction, vars(value).values() if isinstance(value, type) else [value]):
        names = inspect.getclosurevars(function)
        used |= {f"the variable {name!r}": item for name, item in {**names.globals, **names.nonlocals}.items()}
    return used
