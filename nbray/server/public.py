"""The server of `nbray serve`, which listens for clients over gRPC until it is told to stop."""

import asyncio
import gc
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, NoReturn

import grpc

from nbray.engine import Engine, Host
from nbray.raylet import Raylet
from nbray.server import allocator
from nbray.server.core import Server
from nbray.server.datapath import Datapath
from nbray.server.packages import installed_versions
from nbray.server.visits import Visits
from nbray.wire import datapath, trust
from nbray.wire.framing import MAX_BATCH
from nbray.wire.records import ServerConfig

if TYPE_CHECKING:
    from nbray.server.certificates import Identity

SWEEP_INTERVAL = 5.0

_OPTIONS = [
    *datapath.GRPC_OPTIONS,
    *datapath.patience(60),  # a client finds a dead link first, and on a slow one a ping queues behind a download
    ("grpc.max_receive_message_length", MAX_BATCH),  # the default is 4 MiB
    ("grpc.max_concurrent_streams", 256),
    ("grpc.so_reuseport", 0),  # or two servers would share a port silently
]


def _listen(listener: grpc.aio.Server, host: str, port: int, identity: "Identity | None") -> str:
    """Returns the URL."""
    target = trust.target(host, port)
    try:
        if identity is not None:
            port = listener.add_secure_port(target, grpc.ssl_server_credentials([(identity.key, identity.chain)]))
        elif trust.is_loopback(host):
            port = listener.add_insecure_port(target)
        else:
            raise ValueError(f"Listening on {host} needs TLS.")
    except RuntimeError:
        raise OSError(
            f"Cannot listen on {target}: the port is in use, or the address is not this machine's. "
            "Choose another with --port or --host."
        ) from None
    return trust.url(
        socket.gethostname() if host in ("0.0.0.0", "::") else host, port, identity.fingerprint if identity else ""
    )


async def _expire(visits: Visits) -> NoReturn:
    while True:
        await asyncio.sleep(min(SWEEP_INTERVAL, visits.session_ttl / 2))
        visits.expire()
        if visits.ended and visits.ended >= len(visits.visitors):  # so that the pause is paid for by what it frees
            visits.ended = 0
            gc.collect()
        allocator.trim()


async def serve(
    *,
    host: str,
    port: int,
    token: str,
    identity: "Identity | None",
    config: ServerConfig,
    session_ttl: float,
    max_clients: int,
    metrics_port: int | None,
    ray_address: str | None,
    announce: Callable[[str], None],
) -> None:
    def make_engine(engine_host: Host) -> Engine:
        if ray_address is None:
            return Raylet(engine_host, config)
        from nbray.cluster import RayEngine

        return RayEngine(engine_host, ray_address, config)

    allocator.use_one_heap()
    datapath.keep_freed_buffers()
    listener = grpc.aio.server(options=_OPTIONS)
    url = _listen(listener, host, port, identity)
    server = Server(make_engine, private=False)
    visits = Visits(server, session_ttl, max_clients)
    listener.add_generic_rpc_handlers([Datapath(server, visits, token).handler()])
    await server.engine.start()
    expiry = asyncio.create_task(_expire(visits))
    metrics = ExitStack()
    try:
        if metrics_port is not None:
            from nbray.server.metrics import serving_metrics

            metrics.enter_context(serving_metrics(server, metrics_port))
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, expiry.cancel)
        await listener.start()
        installed_versions()
        gc.freeze()
        announce(url)
        await asyncio.wait([expiry])
        if not expiry.cancelled():
            expiry.result()
    finally:
        metrics.close()
        for visitor in list(visits.visitors.values()):
            visits.end(visitor, "the server was stopped")
        await listener.stop(grace=0.5)
        for session in list(server.sessions.values()):
            server.end_session(session)
        await server.engine.close()
