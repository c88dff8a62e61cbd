"""A way to a separate server, which can be taken again after it has broken."""

import os
from functools import cache
from typing import Any, Protocol

import grpc

from nbray.client.tokens import Token
from nbray.wire import datapath, trust
from nbray.wire.records import Visit

_OPTIONS = [
    *datapath.GRPC_OPTIONS,
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or channels to one address would share a connection and its backoff
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default grows to two minutes
]


class Unreachable(ConnectionError):
    """The text completes "Cannot connect to ADDRESS:"."""


class Gone(Exception):
    """The server is known to have died, so there is no point in waiting for it."""


class Pin:
    """A certificate that has been checked, as the only one that a channel trusts."""

    def __init__(self, certificate: bytes) -> None:
        import ssl

        from cryptography import x509

        names = trust.names_in(x509.load_der_x509_certificate(certificate))
        self.name = names[0].replace("*", "nbray") if names else "nbray"
        """gRPC insists on checking a name, so it is given one that the certificate has."""
        self.credentials = grpc.ssl_channel_credentials(ssl.DER_cert_to_PEM_cert(certificate).encode())


@cache
def _start_grpc() -> int:
    """Returns the pid in which that was done.

    Left to itself, gRPC writes a line into the notebook at every fork, and restarts its threads in the child, where
    they abort about one `!command` in fifteen.
    """
    ours = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    ours = {name: value for name, value in ours.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        grpc.insecure_channel("ipv4:127.0.0.1:1").close()  # it reads its settings now, and connects only for a call
    finally:
        for name in ours:
            del os.environ[name]
    return os.getpid()


def open_channel(target: str, pin: Pin | None, patience: float) -> grpc.Channel:
    """It has a connection of its own, which it gives up when a ping goes unanswered for `patience` seconds."""
    if _start_grpc() != os.getpid():
        raise Unreachable(
            "this process was forked from one that had connected, and gRPC does not survive a fork. Call nbray from "
            "the parent, or start the process with multiprocessing.get_context('spawn')."
        )
    options: list[tuple[str, Any]] = [*_OPTIONS, *datapath.patience(patience)]
    if pin is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, pin.credentials, [*options, ("grpc.ssl_target_name_override", pin.name)])


def method(channel: grpc.Channel, name: str) -> Any:
    return channel.stream_stream(f"/{datapath.SERVICE}/{name}")


def credentials(token: Token, visit: Visit | None = None) -> tuple[tuple[str, str | bytes], ...]:
    return (datapath.TOKEN_KEY, token.encode()), *([(datapath.VISIT_KEY, visit.key)] if visit else [])


class Route(Protocol):
    name: str
    """The address, for messages."""
    url: str
    token: Token
    pin: Pin | None

    def open(self) -> str:
        """The first time. Returns gRPC's target, or raises Unreachable."""

    def explain(self, details: str) -> str:
        """Why gRPC could not talk to what `open` reached."""

    def watch(self, visit: Visit) -> None:
        """The server has said who it is."""

    def reopen(self) -> str:
        """After a break. Returns a target to try, or raises Unreachable or Gone."""

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child."""
