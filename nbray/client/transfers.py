"""Large values to and from a separate server, chunk by chunk. A transfer that is cut goes on where it was."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import grpc
import msgspec
from grpc import StatusCode

from nbray.client import context
from nbray.client.buffers import Recycler
from nbray.client.client import Client
from nbray.client.exchange import POLL, GrpcLink
from nbray.client.progress import transfer_bar
from nbray.client.route import credentials, method
from nbray.exceptions import GetTimeoutError
from nbray.wire import chunks, datapath
from nbray.wire.datapath import PART
from nbray.wire.errors import to_exception
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.messages import BeginUpload, Release
from nbray.wire.records import Blob, Failure

_OFFER = 8
_AHEAD = 96
"""How many chunks are offered before they are due. It covers the stream's window, behind which an offer queues."""

_NOT_WORTH_ASKING = 256 << 10
"""A blob this small is sent without an offer, which would cost a round trip."""

_REDRAW = 0.1


class _Transfer:
    """Runs on a thread of its own, while its caller waits where an interrupt does no harm."""

    def __init__(self, link: GrpcLink, blob: Blob) -> None:
        self._link, self._blob = link, blob
        self._spans = chunks.spans(blob.sizes)
        self.size = chunks.extent(blob.sizes)
        self.moved = 0
        self.outcome = SimpleQueue[Exception | bool]()
        self.unwanted = False
        self._call: Any = None

    def _attempt(self, channel: grpc.Channel) -> bool:
        raise NotImplementedError

    def _begin(self, channel: grpc.Channel, name: str, requests: Iterator[bytes]) -> Iterator[bytes]:
        metadata = (*credentials(self._link.route.token, self._link.visit), (datapath.BLOB_KEY, str(self._blob.id)))
        try:
            call: Iterator[bytes] = method(channel, name)(requests, metadata=metadata)
        except ValueError:  # the link has just closed the channel
            return iter(())
        self._call = call
        if self.unwanted:
            self.cancel()
        return call

    def cancel(self) -> None:
        if (call := self._call) is not None:
            call.cancel()

    def run(self) -> None:
        outcome: Exception | bool
        try:
            outcome = self._persist()
        except Exception as error:  # the caller raises it
            outcome = error
        self._call = None  # its finalizer takes one of gRPC's locks, and would swallow the caller's interrupt
        self.outcome.put(outcome)

    def _persist(self) -> bool:
        pause = POLL
        while not self.unwanted and not self._link.over:
            before = self.moved
            try:
                if (channel := self._link.bulk) is not None and self._attempt(channel):
                    return True
            except grpc.RpcError as error:
                if error.code() is StatusCode.DATA_LOSS:
                    kind, _, message = (error.details() or "").partition(": ")
                    raise to_exception(Failure(kind, message)) from None
                if error.code() is StatusCode.INVALID_ARGUMENT:
                    raise ProtocolError(f"The server could not make a transfer: {error.details()}") from None
            pause = POLL if self.moved > before else min(2 * pause, 0.2)
            time.sleep(pause)
        return False


class _Upload(_Transfer):
    def __init__(self, link: GrpcLink, blob: Blob, pieces: list[chunks.Piece]) -> None:
        super().__init__(link, blob)
        self._cutter = chunks.Cutter(pieces)

    def _attempt(self, channel: grpc.Channel) -> bool:
        answers = SimpleQueue[list[int] | None]()
        whole = False
        try:
            for answer in self._begin(channel, "Upload", self._parts(answers)):
                if answer:
                    answers.put(msgspec.msgpack.decode(answer, type=list[int]))
                else:
                    whole = True
        finally:
            answers.put(None)
        return whole

    def _parts(self, answers: SimpleQueue[list[int] | None]) -> Iterator[bytes]:
        """Read by a thread of gRPC's. Offers and chunks take turns, so that hashing and sending overlap."""
        spans, parts = self._spans, self._cutter.parts
        offered = len(spans) if self.size <= _NOT_WORTH_ASKING else 0
        wanted, unanswered, moved = deque(range(offered)), deque[range](), 0
        while wanted or unanswered or offered < len(spans):
            may_offer = offered < len(spans) and len(wanted) + len(unanswered) * _OFFER < _AHEAD
            while unanswered and not (answers.empty() and (wanted or may_offer)):
                if (answer := answers.get()) is None:
                    return
                moved += sum(spans[index].size for index in unanswered.popleft() if index not in answer)
                wanted += answer
                may_offer = may_offer or not (wanted or offered == len(spans))
            if may_offer:
                unanswered.append(offer := range(offered, min(offered + _OFFER, len(spans))))
                offered = offer.stop
                yield PART.pack(False, offer.start) + b"".join([chunks.digest(*parts(spans[i])) for i in offer])
            if wanted:
                index = wanted.popleft()
                yield b"".join([PART.pack(True, index), *parts(spans[index])])
                moved += spans[index].size
            self.moved = max(self.moved, moved)


class _Download(_Transfer):
    def __init__(self, link: GrpcLink, blob: Blob, buffer: memoryview) -> None:
        super().__init__(link, blob)
        self._buffer = buffer
        self._next = 0

    def _attempt(self, channel: grpc.Channel) -> bool:
        for chunk in self._begin(channel, "Download", iter([encode((self._blob, self._next))])):
            offset, size = self._spans[self._next]
            self._buffer[offset : offset + size] = chunk
            self._next += 1
            self.moved = offset + size
        return self._next == len(self._spans)


class GrpcBlobs:
    def __init__(self, link: GrpcLink) -> None:
        datapath.keep_freed_buffers()
        self._link = link
        self._buffers = Recycler()
        self._orders = SimpleQueue[_Transfer]()
        threading.Thread(target=self._dispatch, name="nbray-transfers", daemon=True).start()

    def _dispatch(self) -> None:
        """Starting a thread takes locks too, so that is not left to a thread that can be interrupted."""
        while not self._link.over:
            with suppress(Empty):
                self._obey(self._orders.get(timeout=1))
            self._buffers.expire()
        self._buffers.clear()

    def _obey(self, transfer: _Transfer) -> None:
        if transfer.unwanted:
            transfer.cancel()
        else:
            threading.Thread(target=transfer.run, name="nbray-transfer", daemon=True).start()

    def _wait(self, client: Client, transfer: _Transfer, description: str) -> None:
        outcome: Exception | bool | None = None
        try:
            self._orders.put(transfer)
            with transfer_bar(description, transfer.size) as bar:
                while outcome is None and client.lost is None:
                    with suppress(Empty):
                        outcome = transfer.outcome.get(timeout=_REDRAW)
                    bar.reach(transfer.moved)
                    deadline = context.deadline.get()
                    if outcome is None and deadline and client.is_cut_off() and time.monotonic() > deadline:
                        raise GetTimeoutError("Get timed out: the object is ready, but the link to its server is down.")
        finally:
            if outcome is None:
                transfer.unwanted = True
                self._orders.put(transfer)
        if isinstance(outcome, Exception):
            raise outcome
        if not outcome:
            raise ConnectionError(client.lost)

    def write(self, client: Client, blob: Blob, pieces: list[chunks.Piece]) -> None:
        client.holds.catch_up()  # there may be room only once they are gone
        try:
            client.send(BeginUpload(blob))
            self._wait(client, _Upload(self._link, blob, pieces), "Uploading")
        except BaseException:
            client.send_quietly(Release([blob.id]))  # now, since a notebook keeps the traceback, and that the ref
            raise

    def read(self, client: Client, blob: Blob) -> list[memoryview]:
        buffer = self._buffers.lend(client.holds, chunks.extent(blob.sizes))
        self._wait(client, _Download(self._link, blob, buffer), "Downloading")
        return chunks.split(buffer, blob.sizes)
