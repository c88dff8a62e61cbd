"""Channel: values from one process to others, without the server in between."""

import os
import select
import time
import weakref
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from nbray.api.connection import connected
from nbray.api.decorator import remote
from nbray.api.objects import cancel, get
from nbray.client import context
from nbray.client.refs import ObjectRef
from nbray.exceptions import ChannelClosedError, GetTimeoutError
from nbray.wire import signals
from nbray.wire.framing import encode
from nbray.wire.messages import ClaimChannel, CloseChannel, KeepForChannel, OpenChannel
from nbray.wire.records import Payload, Place

_SPIN = 100e-6
"""Waking a sleeping process takes longer than a quick peer takes to answer, so a wait begins by polling."""

_NAP = 0.005
_LOOK_UP = 0.5
"""A longer wait gives back the task's CPU, and looks this often at whether the server still lives."""

_TAKEN = signals.encode(signals.TAKEN)
_decode = msgspec.msgpack.Decoder(Payload).decode


class _End:
    """A place as the writer or as one of the readers."""

    def __init__(self, ref: ObjectRef[Any], writing: bool, task: int) -> None:
        client = self.client = ref.client
        self.id, self.task = ref.id, task
        claim: tuple[int, Place, list[str]] = client.ask(
            ClaimChannel(ref.id, writing, task), tuple[int, Place, list[str]]
        )
        role, slot, paths = claim
        self.slot, self.offset = client.blobs.open(slot)  # type: ignore[attr-defined]
        self.own = os.open(paths[role], os.O_RDWR | os.O_NONBLOCK)
        self.others = [os.open(path, os.O_RDWR) for path in (paths[1:] if writing else paths[:1])]
        for fd in (self.slot, self.own, *self.others):
            weakref.finalize(self, os.close, fd)
        self.taken: list[bytes] = []
        """Signals that have been read and not yet acted on, which a timeout or Ctrl-C must not lose."""
        self._poll = select.poll()
        self._poll.register(self.own, select.POLLIN)

    def wait(self, count: int, timeout: float | None) -> None:
        poll, taken = self._poll.poll, self.taken
        start = time.monotonic()
        while len(taken) < count:
            while not poll(0):
                if time.monotonic() - start > _SPIN:
                    self._sleep(start, timeout)
                else:
                    os.sched_yield()
            taken.extend(map(os.read, (self.own,), (signals.SIGNAL.size,)))
            if signals.SIGNAL.unpack(taken[-1])[0] == signals.ENDED:
                self._ended()

    def _sleep(self, start: float, timeout: float | None) -> None:
        deadline = start + (float("inf") if timeout is None else timeout)

        def nap(most: float) -> bool:
            return bool(self._poll.poll(1000 * max(0, min(most, deadline - time.monotonic()))))

        if nap(_NAP):
            return
        with self.client.blocking():
            while not nap(_LOOK_UP):
                if self.client.lost is not None:
                    raise ConnectionError(self.client.lost)
                if time.monotonic() >= deadline:
                    raise GetTimeoutError(f"The channel's other end did not answer within {timeout:g} s.")

    def _ended(self) -> NoReturn:
        os.write(self.own, self.taken.pop())
        raise ChannelClosedError(self.client.ask(CloseChannel(self.id), str))

    def write(self, value: object, timeout: float | None) -> None:
        client = self.client
        payload, _kept = client.pack(value)
        if len(data := encode(payload)) > signals.SLOT_SIZE:  # it lists a great many refs
            payload, _boxed = client.pack(_Boxed(client.put((payload, _kept))))
            data = encode(payload)
        self.wait(len(self.others), timeout)
        if self._poll.poll(0):  # nothing but ENDED can follow the last reader's signal
            self.wait(len(self.others) + 1, None)
        if payload.refs:
            client.ask(KeepForChannel(self.id, payload.refs), None)
        os.pwrite(self.slot, data, self.offset)
        signal, others = signals.encode(len(data)), self.others
        sending = map(os.write, others, [signal] * len(others))
        self.taken = []
        _ = [*sending]  # no signal handler can run between these two lines, nor between two readers

    def read(self, timeout: float | None) -> Any:
        self.wait(1, timeout)
        payload = _decode(os.pread(self.slot, signals.SIGNAL.unpack(self.taken[0])[0], self.offset))
        try:
            value = self.client.unpack(payload)
        except Exception:  # the value cannot be unpickled here; the next one still can
            self._acknowledge(payload)
            raise
        self._acknowledge(payload)
        return value

    def _acknowledge(self, payload: Payload) -> None:
        if payload.refs:  # the reply also shows that the server has counted our holds on them
            self.client.ask(KeepForChannel(self.id, ()), None)
        self.taken = []
        os.write(self.others[0], _TAKEN)

    def __del__(self) -> None:
        """What was read and not acted on goes back, for whoever takes this place next."""
        with suppress(OSError, AttributeError):
            os.write(self.own, b"".join(self.taken))


class _Boxed:
    def __init__(self, ref: ObjectRef[Any]) -> None:
        self._ref = ref

    def __reduce__(self) -> tuple[Any, ...]:
        return get, (self._ref,)


class _Proxy:
    """Works a channel for a client on another machine."""

    def __init__(self, channel: "Channel") -> None:
        self._channel = channel

    def write(self, boxed: list[object], timeout: float | None) -> None:
        self._channel.write(boxed[0], timeout)

    def read(self, timeout: float | None) -> list[object]:
        return [self._channel.read(timeout)]


class Channel:
    """A reusable slot from one writer to a fixed number of readers, faster than a call. Pass it to tasks or actors.

        channel = nbray.Channel()
        result = consume.remote(channel)       # calls channel.read() until ChannelClosedError
        for batch in batches:
            channel.write(batch)
        channel.close()

    Each reader (a task, an actor or the client) sees each value once. It needs the bundled raylet.
    """

    def __init__(self, readers: int = 1) -> None:
        if type(readers) is not int or not 1 <= readers <= signals.MOST_READERS:
            raise ValueError(f"readers must be a whole number from 1 to {signals.MOST_READERS}, not {readers!r}.")
        client = connected()
        self.__setstate__(client.holds.new_ref(client.holds.mint()))
        client.ask(OpenChannel(self._ref.id, readers), None)

    def __getstate__(self) -> ObjectRef[Any]:
        return self._ref

    def __setstate__(self, ref: ObjectRef[Any]) -> None:
        self._ref = ref
        self._ends: dict[bool, Any] = {}

    def _end(self, writing: bool) -> Any:
        """An `_End`, or on another machine a proxy's handle."""
        run = context.worker and context.worker.placement
        task = run.spec.id if run and run.actor is None else 0
        end = self._ends.get(writing)
        if context.worker is None and not self._ref.client.info.private:
            end = end or remote(_Proxy).remote(self)
        elif end is None or end.task != task:
            end = _End(self._ref, writing, task)
        self._ends[writing] = end
        return end

    def write(self, value: object, timeout: float | None = None) -> None:
        """Waits until every reader has read the last value, then offers this one."""
        end = self._end(True)
        if type(end) is _End:
            end.write(value, timeout)
        else:
            _through_proxy(end.write.remote([value], timeout))

    def read(self, timeout: float | None = None) -> Any:
        """The next value. Raises ChannelClosedError once the channel is closed and read, or if a peer has died."""
        end = self._end(False)
        return end.read(timeout) if type(end) is _End else _through_proxy(end.read.remote(timeout))[0]

    def close(self) -> None:
        """Readers still get the value that is in the slot."""
        self._ref.client.ask(CloseChannel(self._ref.id), str)


def _through_proxy(call: ObjectRef[Any]) -> Any:
    try:
        return get(call)
    except KeyboardInterrupt:
        cancel(call)
        raise
