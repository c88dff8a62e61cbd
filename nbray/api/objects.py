"""`put`, `get`, `get_object`, `wait`, `cancel` and `free`."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from numbers import Real
from typing import Any, TypeVar, overload

from nbray.api.arguments import unpicklable
from nbray.api.connection import connected
from nbray.api.generators import ObjectRefGenerator
from nbray.client import context
from nbray.client.client import Client
from nbray.client.refs import ObjectRef, Slot, Stream
from nbray.exceptions import GetTimeoutError, ObjectLostError
from nbray.wire.messages import Cancel, FindObject, Free, NameObject
from nbray.wire.records import Failure
from nbray.wire.serialization import serialize

T = TypeVar("T")
W = TypeVar("W", bound=ObjectRef[Any] | ObjectRefGenerator[Any])

_LONGEST_TIMEOUT = 1e8
_WAITABLE = {ObjectRef, ObjectRefGenerator}


def put(value: T, name: str | None = None) -> ObjectRef[T]:
    """Copies a value to the server, so that many tasks can share it. Later changes to it do not reach the copy.

    With a name it lives as long as the session, or until the name is used again, and `get_object` finds it.
    """
    if name is not None:
        _check_name(name)
    if isinstance(value, ObjectRef):
        raise TypeError("Calling 'put' on an ObjectRef is not allowed. To store the ref itself, wrap it in a list.")
    client = connected()
    try:
        serialized = serialize(value)
    except Exception as error:  # pickling runs the user's code
        raise unpicklable(f"this {type(value).__name__}", error) from None
    ref: ObjectRef[T] = client.put(client.pack_serialized(serialized))
    if name is not None:
        client.send(NameObject(name, ref.id))
    return ref


def get_object(name: str) -> ObjectRef[Any]:
    """The ref of what `put(value, name=name)` stored in this session. Raises ValueError if there is none."""
    _check_name(name)
    client = connected()
    return client.held(client.ask(FindObject(name), int))


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise ValueError(f"An object's name is a string that is not empty, not {name!r}.")


def free(refs: ObjectRef[Any] | Iterable[ObjectRef[Any]]) -> None:
    """Drops objects now, whoever holds refs to them. A later `get` raises ObjectLostError."""
    client = connected()
    listed = [refs] if isinstance(refs, ObjectRef) else list(refs)
    client.ask(Free([_slot(client, ref, "free").id for ref in listed]), None)


def _foreign(ref: ObjectRef[Any]) -> ObjectLostError:
    return ObjectLostError(f"{ref} belongs to an earlier connection, and went with it. {ref.client.lost}")


def _slot(client: Client, ref: object, caller: str) -> Slot:
    if type(ref) is not ObjectRef:
        raise TypeError(
            f"{caller} takes the ObjectRefs that .remote() and put return, and was given {type(ref).__name__}."
        )
    if ref.client is not client:
        raise _foreign(ref)
    return ref.slot


def _targets(client: Client, items: list[Any]) -> Iterator[Slot | Stream]:
    for item in items:
        if type(item) is ObjectRef and item.client is client:
            yield item.slot
        else:
            yield item.stream if isinstance(item, ObjectRefGenerator) else _slot(client, item, "wait")


def _first_ready(client: Client, items: list[Any], count: int) -> list[int]:
    """Looks no further than it must, since a loop calls `wait` once for each of its refs."""
    targets = enumerate(_targets(client, items))
    return list(islice((index for index, target in targets if target.outcome is not None), count))


def _seconds(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    if not isinstance(timeout, Real) or not timeout >= 0:
        raise ValueError(f"timeout must be None or at least 0 seconds, not {timeout!r}.")
    return None if timeout > _LONGEST_TIMEOUT else float(timeout)


@overload
def get(object_refs: ObjectRef[T], *, timeout: float | None = None) -> T: ...
@overload
def get(object_refs: Sequence[ObjectRef[T]], *, timeout: float | None = None) -> list[T]: ...


def get(object_refs: Any, *, timeout: float | None = None) -> Any:
    """The value of a ref, or the values of a list of refs, waiting for them if need be.

    A task's error is raised as its own class, as soon as any of the refs has one. Large arrays on the server's machine
    are not copied, and are still writable: a change stays in this process.
    """
    __tracebackhide__ = True
    if isinstance(object_refs, ObjectRefGenerator):
        return object_refs
    several = isinstance(object_refs, list)
    if not several and type(object_refs) is not ObjectRef:
        raise ValueError(f"get takes an ObjectRef or a list of them, and was given {type(object_refs).__name__}.")
    refs = object_refs if several else [object_refs]
    if context.client is None and refs and type(refs[0]) is ObjectRef:
        raise _foreign(refs[0])
    client = connected()
    slots = [_slot(client, ref, "get") for ref in refs]
    deadline = None if timeout is None else time.monotonic() + timeout
    if not (several and any(type(slot.outcome) is Failure for slot in slots)):
        client.wait(slots, 0, _seconds(timeout), eager=True)
    unready = 0
    for ref in refs:
        outcome = ref.slot.outcome
        if type(outcome) is Failure:
            raise client.error_of(refs, outcome)
        unready += outcome is None
    if unready:
        what = f"{unready:,} of {len(refs):,} objects are" if several else "the object is"
        raise GetTimeoutError(f"Get timed out: {what} not ready after {timeout:g} s. The work goes on.")
    try:
        context.deadline.set(deadline)
        values = [client.unpack(slot.outcome) for slot in slots]  # type: ignore[arg-type]
    finally:
        context.deadline.set(None)
    return values if several else values[0]


def wait(
    ray_waitables: list[W], *, num_returns: int = 1, timeout: float | None = None, fetch_local: bool = True
) -> tuple[list[W], list[W]]:
    """Waits until `num_returns` of the refs are ready, or for `timeout` seconds. Returns those, and the rest, in order.

        ready, pending = nbray.wait(refs)

    Nothing large is fetched until `get`, whatever `fetch_local` says.
    """
    if not isinstance(ray_waitables, list):
        raise TypeError(f"wait takes a list of ObjectRefs, not {type(ray_waitables).__name__}.")
    client, seconds = connected(), _seconds(timeout)
    if not ray_waitables:
        return [], []
    if not set(map(type, ray_waitables)) <= _WAITABLE:
        list(_targets(client, ray_waitables))  # which names the stranger
    size = len(ray_waitables)
    if len(set(ray_waitables)) != size:
        raise ValueError("wait needs a list of unique refs, and one is there twice.")
    if not 0 < num_returns <= size:
        raise ValueError(f"num_returns must be between 1 and the number of refs, {size}, not {num_returns}.")
    ready = _first_ready(client, ray_waitables, num_returns)
    if len(ready) < num_returns:
        client.wait(list(_targets(client, ray_waitables)), size - num_returns, seconds)
        ready = _first_ready(client, ray_waitables, num_returns)
    rest: list[W] = []
    for previous, index in zip([-1, *ready], [*ready, size], strict=True):
        rest += ray_waitables[previous + 1 : index]
    return [ray_waitables[index] for index in ready], rest


def cancel(
    ray_waitable: ObjectRef[Any] | ObjectRefGenerator[Any], *, force: bool = False, recursive: bool = True
) -> None:
    """Stops a task or a call, and by default the tasks that it started. `get` then raises TaskCancelledError.

    One that is running gets a KeyboardInterrupt; an actor keeps its state. `force` kills a task's worker instead.
    """
    ref = ray_waitable.completed() if isinstance(ray_waitable, ObjectRefGenerator) else ray_waitable
    client = connected()
    _slot(client, ref, "cancel")
    if force and ref.slot.of_method:
        raise ValueError("force=True would kill the whole actor, so it is not for an actor's calls. Use nbray.kill.")
    client.send(Cancel(ref.id, force, recursive))
