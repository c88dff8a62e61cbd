"""The Datapath servicer: sessions over gRPC. `wire.datapath` lists its methods."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import grpc
import msgspec
from grpc import StatusCode

from nbray.exceptions import ObjectLostError
from nbray.server.core import Server
from nbray.server.sessions import Peer
from nbray.wire import datapath
from nbray.wire.chunks import CHUNK_SIZE
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.messages import Ended, Hello, ToPeer, ToServer
from nbray.wire.records import ObjectId, SessionId
from nbray.wire.replay import Replay

Context = grpc.aio.ServicerContext[Any, Any]

SWEEP_INTERVAL = 5.0


class Visitor:
    """A session's client, which may be between two streams."""

    peer: Peer

    def __init__(self) -> None:
        self.replay = Replay[ToServer](ToServer)
        self.stream: asyncio.Task[Any] | None = None
        self.absent_for = 0.0
        self.stirred = asyncio.Event()

    def send(self, message: ToPeer) -> None:
        self.replay.send(encode(message))
        self.stirred.set()


class Datapath:
    def __init__(self, server: Server, token: str, session_ttl: float) -> None:
        self._server = server
        self._token = token.encode()
        self._session_ttl = session_ttl
        self._visitors: dict[SessionId, Visitor] = {}

    def handler(self) -> grpc.GenericRpcHandler:
        # Every method takes a stream, so that nothing is received before the token has been checked.
        return grpc.method_handlers_generic_handler(
            datapath.SERVICE,
            {
                "Connect": grpc.stream_unary_rpc_method_handler(self._connect),
                "Exchange": grpc.stream_stream_rpc_method_handler(self._exchange),
                "Upload": grpc.stream_unary_rpc_method_handler(self._upload),
                "Download": grpc.stream_stream_rpc_method_handler(self._download),
            },
        )

    async def expire_sessions(self) -> NoReturn:
        """Ends the sessions that have had neither a client nor work for the time to live."""
        interval = min(SWEEP_INTERVAL, self._session_ttl / 2)
        while True:
            await asyncio.sleep(interval)
            for id, visitor in list(self._visitors.items()):
                session = visitor.peer.session
                in_use = visitor.stream or any(row.waiting for row in session.ledger.totals.values())
                visitor.absent_for = 0 if in_use else visitor.absent_for + interval
                if visitor.absent_for >= self._session_ttl:
                    self._server.end_session(session)
                    del self._visitors[id]

    def say_farewell(self) -> None:
        for visitor in self._visitors.values():
            visitor.send(Ended("The server was stopped, and the session's objects and actors with it."))

    async def _authorize(self, context: Context) -> dict[str, Any]:
        metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
        if not hmac.compare_digest(metadata.get(datapath.TOKEN_KEY, b""), self._token):
            await context.abort(StatusCode.UNAUTHENTICATED, "wrong token")
        return metadata

    async def _admit(self, context: Context) -> tuple[Visitor, ObjectId]:
        """The caller's session, and the blob that the call names, if any."""
        metadata = await self._authorize(context)
        visitor = self._visitors.get(metadata.get(datapath.SESSION_KEY, ""))
        if visitor is None:
            await context.abort(StatusCode.NOT_FOUND, "the session has expired, or the server has restarted")
        blob = metadata.get(datapath.BLOB_KEY, "0")
        if not blob.isdecimal():
            await context.abort(StatusCode.INVALID_ARGUMENT, "a blob's id is a number")
        return visitor, int(blob)

    async def _connect(self, requests: AsyncIterator[bytes], context: Context) -> bytes:
        await self._authorize(context)
        visitor = Visitor()
        try:
            hello = msgspec.msgpack.decode(await anext(aiter(requests), b""), type=Hello)
            visitor.peer, welcome = self._server.greet(hello, visitor.send)
        except (msgspec.DecodeError, ConnectionRefusedError) as error:
            await context.abort(StatusCode.FAILED_PRECONDITION, str(error))
        self._visitors[welcome.info.session] = visitor
        return encode(welcome)

    async def _exchange(self, packets: AsyncIterator[bytes], context: Context) -> None:
        visitor, _ = await self._admit(context)
        if visitor.stream is not None:  # the client has given up on a stream that still looks open from here
            visitor.stream.cancel()
        stream = visitor.stream = asyncio.current_task()
        visitor.replay.rewind()
        writer = asyncio.create_task(self._write(visitor, context))
        server, peer = self._server, visitor.peer
        try:
            async for packet in packets:
                with server.turn:
                    for message in visitor.replay.receive(packet):
                        server.receive(peer, message)
                if peer.session.ended:
                    del self._visitors[peer.session.id]
                    break
                if visitor.replay.has_packet:
                    visitor.stirred.set()
        except ProtocolError as error:
            await context.abort(StatusCode.INVALID_ARGUMENT, str(error))
        finally:
            writer.cancel()
            if visitor.stream is stream:
                visitor.stream = None

    async def _write(self, visitor: Visitor, context: Context) -> None:
        try:
            await context.write(visitor.replay.next_packet())  # even if empty, it tells the client that the link is up
            while True:
                while not visitor.replay.has_packet:
                    visitor.stirred.clear()
                    await visitor.stirred.wait()
                await context.write(visitor.replay.next_packet())
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            return  # the stream has broken, which its reader sees too

    async def _upload(self, chunks: AsyncIterator[bytes], context: Context) -> bytes:
        _, blob = await self._admit(context)
        offset = 0
        try:
            async for chunk in chunks:
                if not chunk:  # gRPC ends the iteration quietly when a call is cancelled, so the true end is marked
                    await self._server.engine.seal(blob)
                    break
                self._server.engine.write(blob, offset, chunk)
                offset += len(chunk)
        except ObjectLostError as error:
            await context.abort(StatusCode.DATA_LOSS, str(error))
        return b""

    async def _download(self, _: AsyncIterator[bytes], context: Context) -> None:
        __, blob = await self._admit(context)
        offset = 0
        try:
            while chunk := await self._server.engine.read(blob, offset, CHUNK_SIZE):
                await context.write(chunk)
                offset += len(chunk)
        except ObjectLostError as error:
            await context.abort(StatusCode.DATA_LOSS, str(error))
