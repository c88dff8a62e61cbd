"""The client: it mints refs, packs and unpacks values, and waits for what the server sends."""

import gc
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from nbray.client import context
from nbray.client.console import Console
from nbray.client.holds import Holds
from nbray.client.ports import Blobs, Link
from nbray.client.refs import ObjectRef, Slot, Stream
from nbray.exceptions import ObjectLostError
from nbray.wire import messages as m
from nbray.wire.errors import to_exception
from nbray.wire.framing import encode
from nbray.wire.records import ID_BITS, Blob, Failure, Needs, ObjectId, Payload, TaskId
from nbray.wire.serialization import ATOMS, INLINE_LIMIT, Serialized, load_large, serialize

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

Packed = tuple[Payload, Sequence[object]]
"""A payload, and the refs that must stay alive until the message that carries it has been sent."""

_NO_VALUE = msgspec.Raw(encode(None))


class Client:
    def __init__(self, link: Link, blobs: Blobs, welcome: m.Welcome, console: Console | None = None) -> None:
        self.peer, self.info = welcome.peer, welcome.info
        self.link, self.blobs = link, blobs
        self.console = console or Console(enabled=False)
        self.holds = Holds(self, welcome.peer)
        self.adopt = self.holds.adopt
        self.lost: str | None = None
        """Why the connection has ended, once it has."""
        self.ambient: Needs | None = None
        """What this process's tasks inherit: environment variables, and perhaps a placement group."""
        self.environ = dict(os.environ)
        """The variables that a task is not sent: a private server has inherited them, and another has its own."""
        self.acts_for_its_caller = False
        """In a worker: whether the actors that it makes are the session's, and outlive it."""
        self.blocking: Callable[[], AbstractContextManager[object]] = nullcontext
        """Entered around each wait for other tasks. A worker gives back its CPU in it."""
        self.awaiting: Callable[[], AbstractContextManager[object]] = nullcontext
        """The same for a future, so it is entered on one thread and left on another."""
        self.new_queue: Callable[[], SimpleQueue[Any]] = SimpleQueue
        """What a wait sleeps on. Ray gives a CPU back only inside its own calls, so there a task sleeps inside Ray."""
        self.waits = 0
        """How often this process has waited for results. A change marks the end of a burst of submits."""
        self.sleepers: dict[int, SimpleQueue[None]] = {}
        """What wakes each thread that is in `wait`."""
        self.is_cut_off: Callable[[], bool] = lambda: False
        """Whether the link is down for now."""
        self.inboxes: dict[TaskId, Stream] = {}
        self.exports: WeakValueDictionary[bytes, ObjectRef[Any]] = WeakValueDictionary()
        """Pickled functions and classes, by the hash of their content."""
        self.pickled_by_hand: set[ObjectRef[Any]] = set()
        self.belongings: dict[object, Any] = {}
        """What higher layers keep for as long as the connection lasts."""
        self._replies: dict[int, Callable[[m.Reply], None]] = {}
        # Apart from those of the session's earlier clients, whose replies may still come.
        self._request_numbers = count(welcome.peer << ID_BITS)
        self._waiters_lock = threading.RLock()

    def start(self) -> None:
        """Begins to receive. A worker first makes its runner, so that no cancel is missed."""
        self.link.start(self._receive, self._lose)

    # Sending.

    def send(self, message: object) -> None:
        if self.lost is not None:
            raise ConnectionError(self.lost)
        self.link.send(encode(message))

    def send_quietly(self, message: object) -> None:
        """For a message that matters only while the connection lasts."""
        if self.lost is None:
            self.link.send(encode(message))

    def follow(self, request: m.Request, on_reply: Callable[[m.Reply], None]) -> None:
        """`on_reply` runs on the link's thread, for every reply until `unfollow`, and must not wait for the server."""
        request.request = next(self._request_numbers)
        self._replies[request.request] = on_reply
        self.send(request)

    def unfollow(self, request: m.Request) -> None:
        self._replies.pop(request.request, None)

    def ask(self, request: m.Request, kind: type[T] | UnionType | None) -> T:
        """The reply, decoded as `kind`."""
        self._check_thread()
        if self.lost is None and type(request) is not m.Pin:
            self.holds.catch_up()  # the answer may depend on what has been dropped
        replies: SimpleQueue[m.Reply] = self.new_queue()
        try:
            self.follow(request, replies.put)
            reply = replies.get()
        finally:
            self.unfollow(request)
        if reply.failure is not None:
            raise to_exception(reply.failure)
        value: T = msgspec.msgpack.decode(reply.value, type=kind)
        return value

    # Values.

    def pack(self, value: object) -> Packed:
        if type(value) in ATOMS and not (isinstance(value, (str, bytes)) and len(value) > INLINE_LIMIT // 4):
            return Payload(pickle.dumps(value, 5), (), (), None, type(value).__name__), ()
        return self.pack_serialized(serialize(value))

    def pack_serialized(self, value: Serialized) -> Packed:
        sizes, ids = value.sizes, tuple([ref.id for ref in value.refs])
        if sum(sizes) <= INLINE_LIMIT:
            return Payload(b"".join(value.stream), tuple(map(bytes, value.buffers)), ids, None, value.kind), value.refs
        holder = self.holds.new_ref(self.holds.mint())
        blob = Blob(holder.id, sizes)
        self.blobs.write(self, blob, value.pieces())
        return Payload(refs=(*ids, blob.id), blob=blob, kind=value.kind), [*value.refs, holder]

    def unpack(self, payload: Payload) -> Any:
        __tracebackhide__ = True
        try:
            return self._unpack(payload)
        except ImportError as error:
            here = "server" if context.worker else "client"
            error.add_note(
                f"This happened while loading what the other side sent. The {here} lacks "
                "a module that it needs: install it there, or send it with runtime_env (pip, py_modules, working_dir)."
            )
            raise

    def _unpack(self, payload: Payload) -> Any:
        __tracebackhide__ = True
        if payload.blob is not None:
            try:
                data, *buffers = self.blobs.read(self, payload.blob)
            except ObjectLostError as error:
                return self._unpack(self._recover(payload.blob, error))
            return load_large(data, buffers)
        if payload.buffers:
            return pickle.loads(payload.data, buffers=map(bytearray, payload.buffers))
        return pickle.loads(payload.data)

    def _recover(self, blob: Blob, error: ObjectLostError) -> Payload:
        with self.blocking():  # its task must run again, and may need this worker's CPU
            try:
                remade: Payload | None = self.ask(m.Recover(blob.id), Payload | None)
            except ObjectLostError as fuller:
                raise fuller from None
        if remade is None:
            raise error
        return remade

    def put(self, packed: Packed) -> ObjectRef[Any]:
        ref = self.holds.new_ref(self.holds.mint())
        ref.slot.outcome = packed[0]
        self.send(m.Put(ref.id, packed[0]))
        return ref

    def error_of(self, refs: Sequence[ObjectRef[Any]], failure: Failure) -> BaseException:
        """The exception to raise. It stands for the errors of all these refs, which are then not reported as unread."""
        self.send_quietly(m.Seen([ref.id for ref in refs]))
        cause = None
        if failure.cause is not None:
            # If its class cannot be imported here, the error is a plain RayTaskError with the traceback's text.
            with suppress(Exception):
                cause = self.unpack(failure.cause)
        return to_exception(replace(failure, message=self.console.with_source(failure.message)), cause)

    def value_of(self, ref: ObjectRef[T]) -> T:
        """The ref must be ready."""
        __tracebackhide__ = True
        outcome = ref.slot.outcome
        assert outcome is not None
        if isinstance(outcome, Failure):
            raise self.error_of([ref], outcome)
        value: T = self.unpack(outcome)
        return value

    # Waiting.

    def wait(self, targets: Sequence[Slot | Stream], spare: int, timeout: float | None, eager: bool = False) -> None:
        """Returns when at most `spare` of the targets have no outcome, at the timeout, or if `eager` at any failure."""
        self.waits += 1
        pending = {id(target): target for target in targets if target.outcome is None}
        if len(pending) <= spare:
            return
        self._check_thread()
        bell = self.new_queue()

        def arrived(target: Slot | Stream) -> None:
            pending.pop(id(target), None)
            if len(pending) <= spare or (eager and type(target.outcome) is Failure):
                bell.put(None)

        watched, thread = list(pending.values()), threading.get_ident()
        try:
            self.sleepers[thread] = bell
            self._notify(watched, arrived)
            with self.blocking(), suppress(Empty):
                bell.get(timeout=timeout)
        finally:
            self.sleepers.pop(thread, None)
            with self._waiters_lock:
                for target in watched:
                    waiters = target.waiters
                    target.waiters = () if waiters == (arrived,) else tuple([w for w in waiters if w is not arrived])

    def _check_thread(self) -> None:
        if self.link.needs_this_thread():
            raise RuntimeError(
                "nbray cannot wait for its server here: this finalizer (__del__) or signal handler has broken into "
                "nbray's own code. There, use only .remote(), kill, cancel and shutdown."
            )

    def _notify(self, targets: Sequence[Slot | Stream], waiter: Callable[[Any], None]) -> None:
        """Calls the waiter, perhaps more than once, with each target as it becomes ready."""
        with self._waiters_lock:
            for target in targets:
                target.waiters += (waiter,)
        if unwatched := [target for target in targets if type(target) is Slot and not target.watched]:
            self.send(m.Watch([slot.id for slot in unwatched]))
            for slot in unwatched:
                slot.watched = True
        for target in targets:
            if target.outcome is not None:
                waiter(target)

    def when_ready(self, target: Slot | Stream, make: Callable[[], T]) -> "Future[T]":
        """A future of `make()`, which is called off the link's thread once the target is ready."""
        from nbray.client import futures

        future = futures.Promise(make)
        if target.outcome is None:
            (waiting := self.awaiting()).__enter__()
            future.add_done_callback(lambda _: waiting.__exit__(None, None, None))

        def leave(_: object) -> None:
            with self._waiters_lock:
                target.waiters = tuple([waiter for waiter in target.waiters if waiter != future.fall_due])

        self._notify([target], future.fall_due)
        future.add_done_callback(leave)
        return future

    def future(self, ref: ObjectRef[T]) -> "Future[T]":
        return self.when_ready(ref.slot, partial(self.value_of, ref))

    # Receiving, on the link's thread.

    def _receive(self, messages: list[m.ToPeer]) -> None:
        slots = self.holds.slots
        for message in messages:
            if type(message) is m.Ready:
                if (slot := slots.get(message.id)) is not None and self.lost is None:
                    slot.outcome = message.outcome
                    if slot.waiters or slot.stream:
                        self._announce(slot)
                continue
            match message:
                case m.Item():
                    slot = slots.get(message.task)
                    self._append(slot.stream if slot is not None else None, message)
                case m.Told(item):
                    self._append(self.inboxes.get(item.task), item)
                case m.Reply():
                    if on_reply := self._replies.get(message.request):
                        message.value = message.value.copy()  # it is a view of the link's buffer
                        on_reply(message)
                case m.Output() | m.Bar():
                    self.console.show(message)
                case m.Interrupt(task) if context.worker is not None:
                    context.worker.interrupt(task)
                case m.Collect():
                    threading.Thread(target=gc.collect, daemon=True).start()  # finalizers may wait for this thread
                case m.Ended(reason):
                    self._lose(reason)

    def _announce(self, slot: Slot) -> None:
        if stream := slot.stream:
            stream.ended = slot.outcome
            for waiter in stream.waiters:
                waiter(stream)
        for waiter in slot.waiters:
            waiter(slot)

    def _append(self, stream: Stream | None, item: m.Item) -> None:
        ref = self.holds.new_ref(item.id)
        ref.slot.outcome = item.payload
        if stream is not None:
            stream.items.append(ref)
            for waiter in stream.waiters:
                waiter(stream)

    def _lose(self, reason: str) -> None:
        if self.lost is not None:
            return
        self.lost = reason
        failure = Failure("ConnectionError", reason)
        for slot in list(self.holds.slots.values()):
            if slot.outcome is None:
                slot.outcome = failure
                self._announce(slot)
        for number, on_reply in list(self._replies.items()):
            on_reply(m.Reply(number, _NO_VALUE, failure))
        self.holds.close()

    def close(self) -> None:
        """Ends the session, unless it has a name."""
        connected = self.lost is None
        try:
            self._lose("The connection was closed by nbray.shutdown().")
        finally:
            if connected:  # only now, or what waits would get this error or a cancellation, by chance
                self.link.send(encode(m.Goodbye()))
        self.console.close()
        self.link.close()

    def held(self, id: ObjectId) -> ObjectRef[Any]:
        """The ref for an object on which a reply has given us a hold."""
        ref = self.adopt(id)
        self.send(m.Release([id]))
        return ref
