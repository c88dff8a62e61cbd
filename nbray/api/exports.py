"""Sends a function or a class to the server, and again whenever what it uses has changed."""

import pickle
import time
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, cast
from weakref import WeakSet, WeakValueDictionary

import xxhash
from msgspec.structs import replace

from nbray.api import turns
from nbray.api.arguments import culprit, unpicklable
from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.wire.records import Payload
from nbray.wire.serialization import ATOMS, Binding, Ref, noting_refs

WATCH_LIMIT = 16 << 10
"""A value up to this size is compared alone, which is quicker than pickling the function again."""

MOST_PICKLED, MOST_HASHED = 256 << 10, 32 << 20
"""A function that takes no more than this, outside arrays and in all, can be looked at whole for every call."""

_SLOW_LOOK = 0.1
"""A function that takes longer than this to pickle and hash is not looked at for more than half of the time."""

_NEVER = (-1, 0.0)

_Target = tuple[ObjectRef[Any], int]
"""With the call's seed."""


class SmallFile(list[bytes]):
    """Takes a pickle of up to `WATCH_LIMIT`, and ends a larger one early."""

    def write(self, data: bytes) -> None:
        if self or memoryview(data).nbytes > WATCH_LIMIT:
            raise OverflowError
        self.append(data)


def _fingerprint(value: object) -> list[bytes] | None:
    """None for a value that is too large, or too odd, to look at for every call."""
    small = SmallFile()
    try:
        with noting_refs():
            pickle.Pickler(small, 5).dump(value)
    except Exception:  # pickling runs the user's code
        return None
    return small


@dataclass
class _Body:
    """A pickled function. A large one is stored once, however many surroundings it is sent with."""

    digest: bytes
    payload: Payload
    kept: list[Ref]

    def within(self, client: Client, surroundings: object) -> ObjectRef[Any]:
        """A task's target, which holds the surroundings, the digest and the payload."""
        key = self.digest + xxhash.xxh3_128_digest(pickle.dumps(surroundings, 5))
        if (ref := client.exports.get(key)) is None:
            outer, _kept = client.pack((surroundings, self.digest, self.payload))
            outer = replace(outer, refs=(*outer.refs, *[kept.id for kept in self.kept]), kind=self.payload.kind)
            ref = client.exports[key] = client.put((outer, ()))
        return ref


class _Exported(NamedTuple):
    ref: ObjectRef[Any]
    body: _Body
    origin: int
    surroundings: object
    bindings: list[Binding]
    fingerprints: list[tuple[object, list[bytes]]]
    generators: turns.Generators | None
    waits: int
    trusted: tuple[int, float] | None
    """If it uses a value that may change unseen: the client's count of waits, and a time, until both have passed."""

    def is_current(self) -> bool:
        if self.trusted is not None and self.trusted[0] != self.ref.client.waits and time.monotonic() > self.trusted[1]:
            return False
        for read, value in self.bindings:
            if read() is not value:
                return False
        return not self.fingerprints or all(_fingerprint(value) == old for value, old in self.fingerprints)


class Export:
    """The next call notices a variable that is rebound, or changed in place.

    A very large one is trusted once two calls in a row have found it unchanged, until a `get`, a `wait` or a new cell.
    """

    def __init__(self, value: object, name: str) -> None:
        self._value, self._name = value, name
        self._last: _Exported | None = None

    def for_call(self, client: Client, origin: int, surroundings: object) -> _Target:
        last = self._last
        if last is None or last.ref.client is not client or last.origin != origin:
            return self._send(client, origin, surroundings, None)
        if not last.is_current() or (seed := last.generators.next_seed() if last.generators else 0) is None:
            return self._send(client, origin, surroundings, last)
        if last.surroundings is not surroundings and last.surroundings != surroundings:
            last = self._last = last._replace(ref=last.body.within(client, surroundings), surroundings=surroundings)
        return last.ref, seed

    def _send(self, client: Client, origin: int, surroundings: object, last: _Exported | None) -> _Target:
        began = time.monotonic()
        try:
            serialized, generators, seed, is_first = turns.serialize_for_call(self._value)
        except Exception as error:  # pickling runs the user's code
            used = culprit(_used_by(self._value))
            raise unpicklable(f"{self._name}, because it uses {used}" if used else self._name, error) from None
        digest = xxhash.xxh3_128()
        for _, piece in serialized.pieces():
            digest.update(piece)
        cost = time.monotonic() - began
        bodies: WeakValueDictionary[bytes, _Body] = client.belongings.setdefault(_Body, WeakValueDictionary())
        if (body := bodies.get(digest.digest())) is None:
            payload, kept = packed = client.pack_serialized(serialized)
            if payload.blob is not None:  # as an object, so that the tables show what takes the room
                kept = [client.put(packed)]
            body = bodies[digest.digest()] = _Body(digest.digest(), payload, cast(list[Ref], kept))
        ref = body.within(client, surroundings)
        if is_first:
            self._last = None
            return ref, seed
        changeable = {id(value): value for _, value in serialized.bindings if not _is_fixed(value)}
        fingerprints = [(value, found) for value in changeable.values() if (found := _fingerprint(value))]
        rest = time.monotonic() + cost if cost > _SLOW_LOOK else 0
        is_large = serialized.sizes[0] > MOST_PICKLED or sum(serialized.sizes) > MOST_HASHED
        is_steady = is_large and last is not None and last.body is body and (last.waits == client.waits or rest > 0)
        trusted = None if len(fingerprints) == len(changeable) else (client.waits, rest) if is_steady else _NEVER
        self._last = _Exported(
            ref, body, origin, surroundings, serialized.bindings, fingerprints, generators, client.waits, trusted
        )
        _sent.add(self)
        client.console.after_cell = _forget_stale
        return ref, seed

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
