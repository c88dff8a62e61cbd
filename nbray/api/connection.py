"""Connecting and disconnecting."""

import atexit
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from nbray.api import options
from nbray.api.runtime_env import RuntimeEnv
from nbray.api.runtime_env import parse as parse_runtime_env
from nbray.client import context
from nbray.client.client import Client
from nbray.client.console import Console
from nbray.client.tokens import Token
from nbray.wire import records
from nbray.wire.messages import EndSession, Hello
from nbray.wire.records import ServerConfig
from nbray.wire.units import format_size
from nbray.wire.version import PROTOCOL, PYTHON, VERSION


class ConnectionInfo(records.ConnectionInfo, frozen=True, kw_only=True):
    """What `init` returns. As a context manager, it shuts down on exit."""

    def rows(self) -> dict[str, str]:
        amounts = [
            f"{name} {format_size(amount)}" if name.endswith("memory") else f"{name} {amount:g}"
            for name, amount in self.resources.items()
            if not name.startswith("node:")
        ]
        return {
            "Server": f"private, on {self.host}" if self.private else f"{self.address} ({self.host})",
            "Versions": f"nbray {self.version}, Python {self.python}",
            "Engine": self.engine,
            "Session": f"{self.session_name} ({self.session})" if self.session_name else self.session,
            "Clients": str(self.clients),
            "Resources": ", ".join(amounts),
        }

    def __repr__(self) -> str:
        return "\n".join(f"{label:<10} {text}" for label, text in self.rows().items())

    def _repr_html_(self) -> str:
        from html import escape

        cell = 'style="text-align: left"'
        rows = (
            f"<tr><th {cell}>{label}</th><td {cell}>{escape(text)}</td></tr>" for label, text in self.rows().items()
        )
        return f"<table>{''.join(rows)}</table>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        if self is current_connection():
            shutdown()


@dataclass(frozen=True)
class _Settings:
    address: str
    config: ServerConfig
    namespace: str
    env: RuntimeEnv
    log_to_driver: bool
    session: str
    token: Token = field(compare=False)


_lock = threading.RLock()
_forked_from_worker = False
_settings: _Settings | None = None
"""Of the last `init`, even if it failed, so that work meant for a server never falls back to a local one."""
_info: tuple[Client, ConnectionInfo] | None = None


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    object_store_memory: int | str | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    runtime_env: Mapping[str, Any] | None = None,
    namespace: str | None = None,
    session: str | None = None,
    token: str | None = None,
    ignore_reinit_error: bool = False,
    include_dashboard: bool | None = None,
    logging_level: int | str | None = None,
    log_to_driver: bool = True,
) -> ConnectionInfo:
    """Connects to a server, or starts a private one. The first call that needs a server does this by itself.

        nbray.init(num_cpus=4)
        nbray.init("nbray://127.0.0.1:10101")
        nbray.init("ssh://me@gpu-box", session="thesis")

    `address` may also be a profile of `nbray login`. It defaults to NBRAY_ADDRESS, and then to "local". The resources
    describe a private server. `session` makes or attaches a named session, which outlives this process; it also takes
    a session's id. `token` defaults to NBRAY_TOKEN, and then to the profile's. A second call with the same arguments
    changes nothing. `include_dashboard` and `logging_level` are accepted for Ray programs: nbray has no web dashboard,
    and logs nothing.
    """
    global _settings
    token = Token(token or "")
    if context.worker is not None:
        return connection_info()
    settings = _Settings(
        (address or "").strip() or os.environ.get("NBRAY_ADDRESS", "").strip() or "local",
        options.server_config(num_cpus, num_gpus, resources, object_store_memory, memory_limit, spill_dir),
        namespace or "",
        parse_runtime_env(runtime_env),
        log_to_driver,
        _session_name(session),
        token,
    )
    with _lock:
        if context.client is not None and context.client.lost is None:
            if settings != _settings and not ignore_reinit_error:
                raise RuntimeError(
                    f"nbray is already connected to {context.client.info.address}, with other settings. Call "
                    "nbray.shutdown() first, or pass ignore_reinit_error=True to keep that connection."
                )
        else:
            shutdown()
            _settings = settings
        return connection_info()


def _session_name(session: object) -> str:
    if session is None:
        return ""
    if not isinstance(session, str) or not 0 < len(session.strip()) <= 200 or not session.strip().isprintable():
        raise ValueError(f"session takes a name of 1 to 200 printable characters, or a session's id, not {session!r}.")
    return session.strip()


def _connect(settings: _Settings) -> Client:
    hello = Hello(
        protocol=PROTOCOL,
        version=VERSION,
        python=PYTHON,
        address=settings.address,
        namespace=settings.namespace,
        session=settings.session,
    )
    console = Console(settings.log_to_driver)
    try:
        if settings.address == "local":
            from nbray.client import private

            if settings.session:
                raise ValueError(
                    f"The session {settings.session!r} needs a server that outlives this process, and a private one "
                    "does not. Start `nbray serve` and give its URL, or use ssh://user@host."
                )
            return private.connect(settings.config, hello, console)
        from nbray.client import remote

        if settings.config != ServerConfig():
            raise ValueError(
                "Resources, memory and spill_dir describe a private server. For any other, give them to `nbray serve`."
            )
        return remote.connect(settings.address, settings.token, hello, console)
    except BaseException:
        console.close()
        raise


def connected() -> Client:
    """The client, connecting first if need be."""
    if (client := context.client) is not None:
        return client
    if sys.is_finalizing():  # no thread can start any more, and Python 3.11 would wait for one for ever
        raise ConnectionError("Python is exiting, and nbray has shut down. Use it before that, not in a finalizer.")
    with _lock:
        if _settings is None and _forked_from_worker:
            raise ConnectionError(
                "A process that a task has forked cannot use the task's server. Use nbray before forking."
            )
        if _settings is None:
            init()
        elif context.client is None:
            client = _connect(_settings)
            client.start()
            try:
                client.ambient = _settings.env.for_session(client)
            except BaseException:
                client.close()
                raise
            context.client = client
        assert context.client is not None
        return context.client


def connection_info() -> ConnectionInfo:
    """Of the current connection, which is made if there is none."""
    global _info
    client = connected()
    if _info is None or _info[0] is not client:
        _info = client, ConnectionInfo(**msgspec.structs.asdict(client.info))
    return _info[1]


def current_connection() -> ConnectionInfo | None:
    return None if context.client is None else connection_info()


def is_initialized() -> bool:
    return context.client is not None and context.client.lost is None


def shutdown(*, end_session: bool = False) -> None:
    """Ends the session: its tasks stop, and its objects and actors go. A private server exits.

    A named session is only left, and goes on with its work, unless `end_session` is true.
    """
    global _settings, _info
    if context.worker is not None:
        return
    with _lock:
        client, context.client, _settings, _info = context.client, None, None, None
        if client is not None:
            if end_session and client.info.session_name:
                client.send_quietly(EndSession())
            client.close()


def _after_fork() -> None:
    """The connection is the parent's. A child that uses nbray makes its own."""
    global _lock, _forked_from_worker
    _forked_from_worker |= context.worker is not None
    _lock = threading.RLock()
    client, context.client, context.worker = context.client, None, None
    if client is not None:
        client.lost = "That connection is the parent's, and this is a forked child: get the value before forking."
        client.link.disown()


atexit.register(shutdown)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
