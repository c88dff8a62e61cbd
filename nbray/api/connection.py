"""Connecting and disconnecting."""

import atexit
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from nbray.api import options
from nbray.client import context
from nbray.client.client import Client
from nbray.client.console import Console
from nbray.wire import records
from nbray.wire.messages import Hello
from nbray.wire.records import Needs, ServerConfig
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
            "Session": self.session,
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
    env_vars: tuple[tuple[str, str], ...]
    log_to_driver: bool
    token: str | None = field(repr=False, compare=False)


_lock = threading.RLock()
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
    runtime_env: Mapping[str, Any] | None = None,
    namespace: str | None = None,
    token: str | None = None,
    ignore_reinit_error: bool = False,
    include_dashboard: bool | None = None,
    logging_level: int | str | None = None,
    log_to_driver: bool = True,
) -> ConnectionInfo:
    """Connects to a server, or starts a private one. The first call that needs a server does this by itself.

        nbray.init(num_cpus=4)
        nbray.init("nbray://127.0.0.1:10101")

    `address` defaults to NBRAY_ADDRESS, and then to "local". The resources describe a private server. `token` defaults
    to NBRAY_TOKEN. A second call with the same arguments changes nothing. `include_dashboard` and `logging_level` are
    accepted for Ray programs: nbray has no web dashboard, and logs nothing.
    """
    global _settings
    if context.worker is not None:
        return connection_info()
    settings = _Settings(
        (address or "").strip() or os.environ.get("NBRAY_ADDRESS", "").strip() or "local",
        options.server_config(num_cpus, num_gpus, resources, object_store_memory),
        namespace or "",
        options.env_vars(runtime_env),
        log_to_driver,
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


def _connect(settings: _Settings) -> Client:
    hello = Hello(
        protocol=PROTOCOL, version=VERSION, python=PYTHON, address=settings.address, namespace=settings.namespace
    )
    console = Console(settings.log_to_driver)
    try:
        if settings.address == "local":
            from nbray.client import private

            return private.connect(settings.config, hello, console)
        from nbray.client import address, remote, tokens

        if settings.config != ServerConfig():
            raise ValueError(
                "num_cpus, num_gpus, resources and object_store_memory describe a private server. "
                f"For {settings.address}, give them to `nbray serve`."
            )
        url = address.parse(settings.address)
        if not url.is_loopback:
            raise ConnectionError(
                f"nbray does not send a token to {url} unencrypted. Use a tunnel: "
                f"ssh -L {url.port}:127.0.0.1:{url.port} {url.host}, and connect to nbray://127.0.0.1:{url.port}."
            )
        hello.address = str(url)
        token = (settings.token or os.environ.get("NBRAY_TOKEN", "")).strip() or tokens.kept()
        return remote.connect(url, token, hello, console)
    except BaseException:
        console.close()
        raise


def connected() -> Client:
    """The client, connecting first if need be."""
    if (client := context.client) is not None:
        return client
    with _lock:
        if _settings is None:
            init()
        elif context.client is None:
            client = _connect(_settings)
            client.ambient = Needs(env_vars=_settings.env_vars) if _settings.env_vars else None
            client.start()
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


def shutdown() -> None:
    """Ends the session: its tasks stop, and its objects and actors go. A private server exits."""
    global _settings, _info
    if context.worker is not None:
        return
    with _lock:
        client, context.client, _settings, _info = context.client, None, None, None
        if client is not None:
            client.close()


def _after_fork() -> None:
    """The connection is the parent's. A child that uses nbray makes its own."""
    global _lock
    _lock = threading.RLock()
    client, context.client, context.worker = context.client, None, None
    if client is not None:
        client.lost = "This ref belongs to the process that this one was forked from."
        client.link.disown()


atexit.register(shutdown)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
