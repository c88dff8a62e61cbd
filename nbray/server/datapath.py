"""The Datapath servicer: the gRPC calls that `wire.datapath` lists."""

import asyncio
import hmac
import logging
import os
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any

import grpc
import msgspec
from grpc import StatusCode

from nbray.exceptions import ObjectLostError, ObjectStoreFullError
from nbray.server.core import Server
from nbray.server.transfers import Refused
from nbray.server.visitor import Visitor
from nbray.server.visits import Over, Visits
from nbray.wire import datapath
from nbray.wire.datapath import ServerStatus, SessionStatus
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.messages import Hello
from nbray.wire.records import Blob
from nbray.wire.version import PROTOCOL, PYTHON, VERSION

Context = grpc.aio.ServicerContext[Any, Any]
Metadata = dict[str, Any]
Method = Callable[[Metadata, AsyncIterator[bytes], Context], Awaitable[None]]

_LONGEST_DETAILS = 2000
"""Bytes. They travel in a header of at most 8 KiB, where each may take three."""

_log = logging.getLogger("nbray")


async def _requests(context: Context) -> AsyncIterator[bytes]:
    """In place of gRPC's own iterator, which warns of a coroutine that was never awaited."""
    while isinstance(request := await context.read(), bytes):
        yield request


async def _first(requests: AsyncIterator[bytes], kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(await anext(requests, b""), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ProtocolError(f"a message was malformed: {error}") from None


class Datapath:
    def __init__(self, server: Server, visits: Visits, token: str) -> None:
        self._server, self._visits = server, visits
        self._token = token.encode()
        self._started = time.monotonic()

    def handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Method] = {
            "Status": self._status,
            "Connect": self._connect,
            "Probe": self._probe,
            "Exchange": self._exchange,
            "Upload": self._upload,
            "Download": self._download,
        }
        return grpc.method_handlers_generic_handler(
            datapath.SERVICE, {name: self._guarded(method) for name, method in methods.items()}
        )

    def _guarded(self, method: Method) -> Any:
        """Every method takes a stream, so that nothing is read before the token has been checked."""

        async def call(_: object, context: Context) -> None:
            metadata: Metadata = dict(context.invocation_metadata() or ())
            if not hmac.compare_digest(metadata.get(datapath.TOKEN_KEY, b""), self._token):
                await context.abort(StatusCode.UNAUTHENTICATED, "wrong token")
            try:
                await method(metadata, _requests(context), context)
            except (grpc.aio.BaseError, asyncio.InvalidStateError):
                return  # the call has broken
            except Over as error:
                code, details = StatusCode.NOT_FOUND, str(error)
            except ProtocolError as error:
                code, details = StatusCode.INVALID_ARGUMENT, str(error)
            except ConnectionRefusedError as error:
                code, details = StatusCode.FAILED_PRECONDITION, str(error)
            except (ObjectLostError, ObjectStoreFullError) as error:
                code, details = StatusCode.DATA_LOSS, f"{type(error).__name__}: {error}"
            except Refused as error:
                code, details = StatusCode.DATA_LOSS, f"{error.args[0].kind}: {error.args[0].message}"
            except Exception as error:  # the client would take any other status for a break, and try for ever
                _log.exception("A call of the Datapath has failed.")
                code, details = StatusCode.DATA_LOSS, f"RayError: nbray's server has failed with {error!r}"
            else:
                return
            await context.abort(code, details.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore"))

        return grpc.stream_stream_rpc_method_handler(call)

    def _visitor(self, metadata: Metadata) -> Visitor:
        return self._visits.find(metadata.get(datapath.VISIT_KEY, ""))

    async def _status(self, _: Metadata, __: AsyncIterator[bytes], context: Context) -> None:
        now = time.monotonic()
        tasks = Counter(task.submitter.session for task in self._server.tasks.live.values())
        sessions = []
        for visitor in self._visits.visitors.values():
            session = visitor.peer.session
            absent_for = None if session.absent_since is None else now - session.absent_since
            sessions.append(
                SessionStatus(
                    id=session.id, name=session.name, host=visitor.host, absent_for=absent_for, tasks=tasks[session]
                )
            )
        status = ServerStatus(
            version=VERSION,
            protocol=PROTOCOL,
            python=PYTHON,
            host=socket.gethostname(),
            pid=os.getpid(),
            directory=os.getcwd(),
            engine=self._server.engine.name,
            uptime=now - self._started,
            max_clients=self._visits.max_clients,
            nodes=self._server.engine.nodes(),
            sessions=sessions,
        )
        await context.write(encode(status))

    async def _connect(self, _: Metadata, requests: AsyncIterator[bytes], context: Context) -> None:
        await context.write(encode(self._visits.admit(await _first(requests, Hello))))

    async def _probe(self, metadata: Metadata, _: AsyncIterator[bytes], context: Context) -> None:
        self._visitor(metadata)
        await context.write(b"")

    async def _exchange(self, metadata: Metadata, packets: AsyncIterator[bytes], context: Context) -> None:
        # Otherwise the first write sends it, and if that is cancelled, gRPC can no longer end the call.
        await context.send_initial_metadata(())
        visitor = self._visitor(metadata)
        stream = visitor.open_stream()

        # Both check the stream whenever they wake, since they may do so before they have been cancelled.
        async def read() -> None:
            async for packet in packets:
                if stream.done():
                    return
                self._visits.receive(visitor, packet)

        async def write(stirred: asyncio.Event = visitor.stirred) -> None:
            while not stream.done():
                if visitor.replay.has_packet:
                    await context.write(visitor.replay.next_packet())
                else:
                    stirred.clear()
                    await stirred.wait()

        halves = [asyncio.create_task(read()), asyncio.create_task(write())]
        try:
            await asyncio.wait([stream, *halves], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if visitor.stream is stream:
                visitor.close_stream()
            errors = [half.exception() for half in halves if not half.cancel() and not half.cancelled()]
        self._visitor(metadata)
        for error in filter(None, errors):
            raise error

    async def _upload(self, metadata: Metadata, parts: AsyncIterator[bytes], context: Context) -> None:
        visitor, blob = self._visitor(metadata), metadata.get(datapath.BLOB_KEY, "")
        if not blob.isdecimal() or len(blob) > 20:
            raise ProtocolError("a blob's id is a number")
        async for answer in visitor.transfers.upload(int(blob), parts):
            await context.write(answer)

    async def _download(self, metadata: Metadata, requests: AsyncIterator[bytes], context: Context) -> None:
        visitor = self._visitor(metadata)
        blob, first = await _first(requests, tuple[Blob, Annotated[int, msgspec.Meta(ge=0)]])
        async for chunk in visitor.transfers.download(blob, first):
            await context.write(chunk)
