"""The link to a separate server: messages on one gRPC stream, which is reopened for as long as the session lives."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import grpc
from grpc import StatusCode
from msgspec.msgpack import Decoder

from nbray.client.notices import Notices
from nbray.client.route import Gone, Route, Unreachable, credentials, method, open_channel
from nbray.wire import datapath
from nbray.wire.framing import BATCH_TARGET, MAX_BATCH, ProtocolError
from nbray.wire.messages import Output, Put, Submit, Tell, ToDatapath, ToPeer
from nbray.wire.records import Visit
from nbray.wire.replay import Replay

MOST_BACKLOG = 32 << 20
"""With this much unacknowledged, new work waits."""

PATIENCE = 7.0
"""For the answer to a ping, which is sent after 5 s of silence."""

_BULK_PATIENCE = 30.0
"""Longer, since on a slow link a ping queues behind chunks. A break of the messages' stream ends transfers sooner."""

_CLOSE_TIMEOUT = 2.0
_PROBE_INTERVAL, _PROBE_TIMEOUT = 1.0, 10.0
_LONGEST_PAUSE = 0.5
POLL = 0.02

_decode = Decoder(ToDatapath).decode


class _Over(Exception):
    """The text is "lost: CAUSE" if the session has gone, and "moved: CAUSE" if it goes on without this client."""


def _raise_if_final(error: Any) -> None:
    match error.code():
        case StatusCode.NOT_FOUND if (error.details() or "").startswith(("lost: ", "moved: ")):
            raise _Over(error.details())
        case StatusCode.UNAUTHENTICATED:
            raise _Over("lost: the server has restarted, with another token")
        case StatusCode.INVALID_ARGUMENT:
            raise _Over(f"moved: the server refused a message ({error.details()})")
        case StatusCode.DATA_LOSS:
            raise _Over(f"moved: {error.details()}")


class GrpcLink:
    """Only the link's own threads call gRPC, whose locks an interrupt could leave taken."""

    def __init__(self, route: Route, target: str, channel: grpc.Channel, visit: Visit, notices: Notices) -> None:
        self.route, self.visit, self.notices = route, visit, notices
        self.bulk: grpc.Channel | None = None
        """For transfers, so that messages never queue behind one. None while the link is down."""
        self.over = False
        self._target, self._channel = target, channel
        self._replay = Replay[ToPeer](ToPeer)
        self._lock = threading.Lock()
        """Over the replay state. Only the link's own threads take it."""
        self._bell = SimpleQueue[None]()
        self._own = threading.local()
        self._closing = False

    def start(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        self._reader = threading.Thread(target=self._run, args=(receive, lost), name="nbray-reader", daemon=True)
        self._reader.start()

    def send(self, message: bytes) -> None:
        if self._replay.backlog + len(message) > MOST_BACKLOG:
            self._wait_for_room(message)
        try:
            self._replay.send(message)
        finally:
            if self._bell.empty():
                self._bell.put(None)

    def _wait_for_room(self, message: bytes) -> None:
        """What stops or frees things never waits, and nor does a finalizer that runs on a thread of the link's."""
        if len(message) > MAX_BATCH - 2 * BATCH_TARGET:
            raise ValueError("This call holds too many ObjectRefs for one message. Split it into several.")
        if isinstance(_decode(message), Submit | Put | Tell) and not hasattr(self._own, "thread"):
            while self._replay.backlog > MOST_BACKLOG and not self.over:
                time.sleep(POLL / 10)

    def _packets(self, bell: SimpleQueue[None]) -> Iterator[bytes]:
        """Read by a thread of gRPC's, until the stream is replaced."""
        self._own.thread = True
        while True:
            with self._lock:
                if bell is not self._bell:
                    return
                packet = self._replay.next_packet() if self._replay.has_packet else None
            if packet is not None:
                yield packet
            else:
                bell.get()

    def _retire_stream(self) -> None:
        with self._lock:
            old, self._bell = self._bell, SimpleQueue()
            self._replay.rewind()
        old.put(None)

    def _run(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        self._own.thread = True
        ending = "moved: the link has failed"
        try:
            while True:
                self._exchange(receive)
                self._redial()
        except _Over as over:
            ending = str(over)
        except Gone as gone:
            ending = f"lost: {gone}"
        except ProtocolError as error:
            ending = f"moved: {error}"
        finally:
            lost(self.notices.ended(ending, expected=self._closing))
            self.over = True
            self.route.close()

    def _exchange(self, receive: Callable[[list[ToPeer]], None]) -> None:
        """Returns when the stream breaks."""
        replay, notices = self._replay, self.notices
        bulk = self.bulk = open_channel(self._target, self.route.pin, _BULK_PATIENCE)
        try:
            stream = method(self._channel, "Exchange")
            for packet in stream(self._packets(self._bell), metadata=credentials(self.route.token, self.visit)):
                with self._lock:
                    messages = replay.receive(packet)
                    if Output in map(type, messages):  # or the session's next client would be shown it again
                        replay.acknowledge()
                notices.heard()
                receive(messages)
                if replay.has_packet and self._bell.empty():
                    self._bell.put(None)
        except grpc.RpcError as error:
            _raise_if_final(error)
        except ValueError:
            if not self.over:  # otherwise `close` has closed the channel
                raise
        finally:
            self.bulk = None
            self._retire_stream()
            bulk.close()
            self._channel.close()

    def _redial(self) -> None:
        """Tries overlap, so that a slow link has its time and yet a new try begins every second."""
        answers = SimpleQueue[tuple[str, grpc.Channel, Any]]()
        trying: list[grpc.Channel] = []
        pause = 0.0
        try:
            while not self.over:
                self.notices.down()
                try:
                    target = self.route.reopen()
                except Unreachable as error:
                    self.notices.cause = str(error)
                else:
                    trying.append(open_channel(target, self.route.pin, PATIENCE))
                    self._probe(trying[-1], partial(lambda *answer: answers.put(answer), target, trying[-1]))
                    if self._heard_back(answers, trying):
                        return
                time.sleep(pause)
                pause = min(_LONGEST_PAUSE, 2 * pause + POLL)
            raise _Over("moved: the link was closed")
        finally:
            for channel in trying:
                channel.close()

    def _probe(self, channel: grpc.Channel, done: Callable[[Any], None]) -> None:
        probe: Any = channel.stream_unary(f"/{datapath.SERVICE}/Probe")
        call = probe.future(iter(()), timeout=_PROBE_TIMEOUT, metadata=credentials(self.route.token, self.visit))
        call.add_done_callback(done)

    def _heard_back(self, answers: SimpleQueue[tuple[str, grpc.Channel, Any]], trying: list[grpc.Channel]) -> bool:
        timeout = _PROBE_INTERVAL
        with suppress(Empty):
            while True:
                target, channel, call = answers.get(timeout=timeout)
                trying.remove(channel)
                if call.code() is StatusCode.OK:
                    self._target, self._channel = target, channel
                    return True
                channel.close()
                _raise_if_final(call)
                if "CERTIFICATE_VERIFY_FAILED" in (call.details() or ""):  # not final: a Wi-Fi login page does it too
                    self.notices.other_certificate()
                timeout = 0
        return False

    def needs_this_thread(self) -> bool:
        return threading.current_thread() is self._reader

    def close(self) -> None:
        """The server answers the client's last message by ending the stream."""
        self._closing = True
        try:
            self._reader.join(_CLOSE_TIMEOUT)
            if self.notices.down_since is None:  # so it is only slow
                self._reader.join(PATIENCE)
        finally:
            self.over = True
        if self._reader.is_alive():
            self.notices.unheard_farewell()
            self._channel.close()
            self.route.close()

    def disown(self) -> None:
        """gRPC cannot be used, even to close, in a forked child."""
        self.over = True
        self.route.disown()
