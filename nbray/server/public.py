"""The server of `nbray serve`, which listens for clients over gRPC until it is told to stop."""

import asyncio
import gc
import signal
from collections.abc import Callable

import grpc

from nbray.engine import Engine, Host
from nbray.raylet import Raylet
from nbray.server.core import Server
from nbray.server.datapath import Datapath
from nbray.wire.datapath import GRPC_OPTIONS
from nbray.wire.records import ServerConfig


async def serve(
    *,
    host: str,
    port: int,
    token: str,
    config: ServerConfig,
    session_ttl: float,
    ray_address: str | None,
    announce: Callable[[str], None],
) -> None:
    def make_engine(engine_host: Host) -> Engine:
        if ray_address is None:
            return Raylet(engine_host, config)
        from nbray.cluster import RayEngine

        return RayEngine(engine_host, ray_address, config)

    # Without this option, two servers would share a port silently.
    listener = grpc.aio.server(options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)])
    host = f"[{host}]" if ":" in host else host
    try:
        port = listener.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise OSError(f"Cannot listen on {host}:{port}. Is the port in use? Choose another with --port.") from None
    server = Server(make_engine, private=False)
    datapath = Datapath(server, token, session_ttl)
    listener.add_generic_rpc_handlers([datapath.handler()])
    await server.engine.start()
    expiry = asyncio.create_task(datapath.expire_sessions())
    try:
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, expiry.cancel)
        await listener.start()
        gc.freeze()
        announce(f"nbray://{host}:{port}")
        await asyncio.wait([expiry])
    finally:
        datapath.say_farewell()
        await listener.stop(grace=0.5)
        for session in list(server.sessions.values()):
            server.end_session(session)
        await server.engine.close()
