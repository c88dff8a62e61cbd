"""The link to `nbray serve`: messages on one gRPC stream, which is reopened if it breaks, and blobs on others."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

import grpc
import msgspec
from grpc import StatusCode

from nbray.client.address import Address
from nbray.client.buffers import empty_buffer
from nbray.client.client import Client
from nbray.client.console import Console
from nbray.client.progress import transfer_bar
from nbray.exceptions import ObjectLostError
from nbray.wire import chunks, datapath
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.messages import Allocate, Ended, Hello, ToPeer, Welcome
from nbray.wire.records import Blob
from nbray.wire.replay import Replay

CONNECT_TIMEOUT = 4.0
_CLOSE_TIMEOUT = 2.0
_RETRY_PAUSE = 0.1
_QUIET_OUTAGE = 20
"""Tries before the user is told that the link is down."""

_CHANNEL_OPTIONS = [
    *datapath.GRPC_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or channels to one address would share a connection and its backoff
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default grows to two minutes
]

Metadata = tuple[tuple[str, str | bytes], ...]


def _method(name: str) -> str:
    return f"/{datapath.SERVICE}/{name}"


class GrpcLink:
    def __init__(self, address: Address, channel: grpc.Channel, metadata: Metadata) -> None:
        self._address, self._channel, self._metadata = address, channel, metadata
        self._replay = Replay[ToPeer](ToPeer)
        self._lock = threading.Lock()
        """Over the replay state. Only the link's own threads take it."""
        self._bell = SimpleQueue[None]()
        self._closing = threading.Event()

    def start(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        self._reader = threading.Thread(target=self._run, args=(receive, lost), name="nbray-reader", daemon=True)
        self._reader.start()

    def send(self, message: bytes) -> None:
        try:
            self._replay.send(message)
        finally:
            if self._bell.empty():
                self._bell.put(None)

    def _packets(self, bell: SimpleQueue[None]) -> Iterator[bytes]:
        """Read by a thread of gRPC's, until the stream is replaced."""
        while True:
            with self._lock:
                if bell is not self._bell:
                    return
                packet = self._replay.next_packet() if self._replay.has_packet else None
            if packet is not None:
                yield packet
            else:
                bell.get()

    def _replace_stream(self) -> SimpleQueue[None]:
        with self._lock:
            old, self._bell = self._bell, SimpleQueue()
            self._replay.rewind()
        old.put(None)
        return self._bell

    def _run(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        exchange: Any = self._channel.stream_stream(_method("Exchange"))
        reason = "the session was closed"
        failures = 0
        try:
            while True:
                try:
                    for packet in exchange(self._packets(self._replace_stream()), metadata=self._metadata):
                        if failures >= _QUIET_OUTAGE:
                            print(f"nbray: reconnected to {self._address}.", file=sys.stderr)
                        failures = 0
                        with self._lock:
                            messages = self._replay.receive(packet)
                        receive(messages)
                        if messages and type(messages[-1]) is Ended:
                            return
                        if self._replay.has_packet and self._bell.empty():
                            self._bell.put(None)
                    return
                except grpc.RpcError as error:
                    if error.code() in (StatusCode.NOT_FOUND, StatusCode.UNAUTHENTICATED, StatusCode.INVALID_ARGUMENT):
                        reason = "the server has restarted, or the session has expired"
                        return
                if self._closing.wait(_RETRY_PAUSE):
                    return
                failures += 1
                if failures == _QUIET_OUTAGE:
                    print(f"nbray: the link to {self._address} is down. Retrying until it is back.", file=sys.stderr)
        except (ProtocolError, ValueError) as error:  # gRPC raises ValueError on a closed channel
            reason = str(error)
        finally:
            self._replace_stream()
            lost(f"The connection to {self._address} has ended: {reason}. Connect again to start a new session.")

    def close(self) -> None:
        self._closing.set()
        self._reader.join(_CLOSE_TIMEOUT)
        self._channel.close()

    def disown(self) -> None:
        """gRPC cannot be used, even to close, in a forked child."""


class GrpcBlobs:
    def __init__(self, address: Address, channel: grpc.Channel, metadata: Metadata) -> None:
        self._address, self._metadata = address, metadata
        self._upload: Any = channel.stream_unary(_method("Upload"))
        self._download: Any = channel.stream_stream(_method("Download"))

    def _about(self, blob: Blob) -> Metadata:
        return (*self._metadata, (datapath.BLOB_KEY, str(blob.id)))

    def _failure(self, error: grpc.RpcError) -> Exception:
        if error.code() is StatusCode.DATA_LOSS:
            return ObjectLostError(error.details())
        return ConnectionError(f"A transfer with {self._address} was cut short: {error.details()}. Try it again.")

    def write(self, client: Client, blob: Blob, pieces: list[chunks.Piece]) -> None:
        client.ask(Allocate(blob), int)
        sent = SimpleQueue[int]()

        def counted() -> Iterator[bytes]:
            for chunk in chunks.cut(pieces):
                yield chunk
                sent.put(len(chunk))
            yield b""

        call = self._upload.future(counted(), metadata=self._about(blob))
        try:
            call.add_done_callback(lambda _: sent.put(0))
            with transfer_bar("Uploading", chunks.extent(blob.sizes)) as advance:
                while size := sent.get():
                    advance(size)
            call.result()
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            call.cancel()

    def read(self, client: Client, blob: Blob) -> list[memoryview]:
        if client.lost is not None:
            raise ConnectionError(client.lost)
        buffer, filled = empty_buffer(chunks.extent(blob.sizes)), 0
        call = self._download(iter(()), metadata=self._about(blob))
        try:
            with transfer_bar("Downloading", len(buffer)) as advance:
                for chunk in call:
                    buffer[filled : filled + len(chunk)] = chunk
                    filled += len(chunk)
                    advance(len(chunk))
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            call.cancel()
        if filled != len(buffer):
            raise ObjectLostError(f"The server sent {filled:,} of the object's {len(buffer):,} bytes.")
        return chunks.split(buffer, blob.sizes)


def _refusal(error: grpc.RpcError, has_token: bool) -> str:
    details = error.details() or ""
    match error.code():
        case StatusCode.UNAUTHENTICATED:
            return (
                f"{'the token is wrong' if has_token else 'it needs a token'}. `nbray serve` says where its token "
                "is when it starts. Set NBRAY_TOKEN to it, or pass token= to nbray.init."
            )
        case StatusCode.FAILED_PRECONDITION:
            return details
        case StatusCode.DEADLINE_EXCEEDED:
            return f"there was no answer within {CONNECT_TIMEOUT:g} s. Check that `nbray serve` runs there."
        case StatusCode.UNAVAILABLE if "refused" in details:
            return "the connection was refused, so nothing listens there. Start `nbray serve`, or check the port."
        case StatusCode.UNAVAILABLE if "resolv" in details.lower() or "DNS" in details:
            return "there is no host of that name."
    return f"what answers there is not an nbray server ({details})."


def connect(address: Address, token: str | None, hello: Hello, console: Console) -> Client:
    metadata: Metadata = ((datapath.TOKEN_KEY, (token or "").encode()),)
    with ExitStack() as undo:
        channel = undo.enter_context(grpc.insecure_channel(address.target, _CHANNEL_OPTIONS))
        greet: Any = channel.stream_unary(_method("Connect"))
        try:
            answer = greet(iter([encode(hello)]), timeout=CONNECT_TIMEOUT, metadata=metadata)
        except grpc.RpcError as error:
            raise ConnectionError(f"Cannot connect to {address}: {_refusal(error, bool(token))}") from None
        welcome = msgspec.msgpack.decode(answer, type=Welcome)
        metadata += ((datapath.SESSION_KEY, welcome.info.session),)
        client = Client(GrpcLink(address, channel, metadata), GrpcBlobs(address, channel, metadata), welcome, console)
        undo.pop_all()
    return client
