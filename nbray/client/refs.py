"""ObjectRef, and what the client keeps for each one."""

import weakref
from collections import deque
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nbray.client import context
from nbray.wire.records import Failure, ObjectId, Outcome
from nbray.wire.serialization import note_ref
from nbray.wire.units import format_size

if TYPE_CHECKING:
    from concurrent.futures import Future

    from nbray.client.client import Client

T_co = TypeVar("T_co", covariant=True)

Waiters = tuple[Callable[[Any], None], ...]


class Stream:
    """Values that arrive one by one. Like a Slot, it can be waited for: until it has a value or has ended."""

    __slots__ = ("ended", "items", "waiters")

    def __init__(self) -> None:
        self.items: deque[ObjectRef[Any]] = deque()
        self.ended: Outcome | None = None
        self.waiters: Waiters = ()

    @property
    def outcome(self) -> object:
        return self.ended or (self.items or None)


class Slot(weakref.ref):  # type: ignore[type-arg]
    """One hold on the server's object. When the ref dies, this goes to a queue, with no Python code run."""

    __slots__ = ("id", "of_method", "outcome", "stream", "waiters", "watched")

    id: ObjectId
    of_method: bool
    outcome: Outcome | None
    watched: bool
    """Whether the server will send the outcome without being asked."""
    waiters: Waiters
    stream: Stream | None


class ObjectRef(Generic[T_co]):
    """A value that is, or will be, on the server. The value lives as long as some ref to it does.

        ref = train.remote(data)
        model = nbray.get(ref)      # or: await ref

    A process has one instance for each object, so equal refs are identical.
    """

    __slots__ = ("__weakref__", "client", "id", "slot")

    id: ObjectId
    client: "Client"
    slot: Slot

    def hex(self) -> str:
        return f"{self.id:016x}"

    def binary(self) -> bytes:
        return self.id.to_bytes(8)

    def future(self) -> "Future[T_co]":
        """A `concurrent.futures.Future` of the value."""
        return self.client.future(self)

    def __await__(self) -> Generator[Any, None, T_co]:
        import asyncio

        return asyncio.wrap_future(self.future()).__await__()

    def __str__(self) -> str:
        return f"ObjectRef({self.hex()})"

    def __repr__(self) -> str:
        """With what this process has already heard of the value. `str` never changes."""
        outcome = self.slot.outcome
        if self.client.lost is not None:
            state = "disconnected"
        elif outcome is None:
            state = "pending" if self.slot.watched else ""
        elif isinstance(outcome, Failure):
            state = "cancelled" if outcome.kind == "TaskCancelledError" else f"failed: {outcome.source or outcome.kind}"
        else:
            state = f"ready: {outcome.kind}, {format_size(outcome.size)}"
        return f"ObjectRef({self.hex()}, {state})" if state else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if not note_ref(self):
            self.client.pickled_by_hand.add(self)  # no one can tell how long that pickle lives
        return _adopt, (self.id,)

    def __copy__(self) -> "ObjectRef[T_co]":
        return self

    def __deepcopy__(self, _: object) -> "ObjectRef[T_co]":
        return self


def _adopt(id: ObjectId) -> ObjectRef[Any]:
    if context.client is None:
        raise ConnectionError("An ObjectRef can be unpickled only while connected to its server.")
    return context.client.adopt(id)
