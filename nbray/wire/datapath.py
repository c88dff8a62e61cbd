"""The gRPC service's names and settings. Every method carries raw bytes, so there is no generated code.

    Status     nothing -> ServerStatus
    Connect    Hello -> Welcome
    Probe      nothing -> nothing, if the visit goes on
    Exchange   packets <-> packets, numbered by `Replay`
    Upload     offers of digests -> the chunks that are wanted; chunks -> an empty message once the blob is whole
    Download   a blob and the index of a chunk -> that chunk and the rest

Each call has the token in its metadata. From Probe on it also names the visit, and NOT_FOUND says why that is over.
A transfer that is cut is simply made again: the upload's chunks are no longer wanted, and the download starts later.
"""

import struct

from msgspec import Struct

from nbray.wire.records import Node

SERVICE = "nbray.Datapath"

TOKEN_KEY = "nbray-token-bin"
VISIT_KEY = "nbray-visit"
BLOB_KEY = "nbray-blob"

DEFAULT_PORT = 10101

PART = struct.Struct("<?I")
"""Begins each message of an upload: whether it is a chunk or an offer, and the index of its first chunk."""

GRPC_OPTIONS: list[tuple[str, int]] = [
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    # A window that is wide from the start. gRPC's own estimate takes seconds to grow on a long link.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 32 << 20),
    ("grpc.http2.max_frame_size", 4 << 20),
]


def keep_freed_buffers() -> None:
    """glibc hands freed memory back so eagerly that each chunk would fault its buffers in anew, at half the speed.

    Once it has seen a block of this size freed, as it does for any large array, it keeps up to twice as much.
    """
    bytes(31 << 20)


def patience(seconds: float) -> list[tuple[str, int]]:
    """The options that say how long a ping may go unanswered."""
    return [(name, round(seconds * 1000)) for name in ("grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms")]


class SessionStatus(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    host: str
    """Its last client's."""
    absent_for: float | None
    """None while a client is connected."""
    tasks: int


class ServerStatus(Struct, frozen=True, kw_only=True):
    version: str
    protocol: int
    python: str
    host: str
    pid: int
    directory: str
    engine: str
    uptime: float
    max_clients: int
    nodes: list[Node]
    sessions: list[SessionStatus]
