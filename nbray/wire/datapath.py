"""The gRPC service's names and settings. Every method carries raw bytes, so there is no generated code.

    Connect    Hello -> Welcome
    Exchange   packets <-> packets, numbered by `Replay`
    Upload     chunks -> nothing, into a blob that Allocate has made
    Download   nothing -> chunks

Each call has the token in its metadata. All but Connect also name the session, and transfers name the blob.
"""

from nbray.wire.framing import MAX_BATCH

SERVICE = "nbray.Datapath"

TOKEN_KEY = "nbray-token-bin"
SESSION_KEY = "nbray-session"
BLOB_KEY = "nbray-blob"

DEFAULT_PORT = 10101

GRPC_OPTIONS: list[tuple[str, int]] = [
    ("grpc.max_receive_message_length", MAX_BATCH),  # the default is 4 MiB
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 8_000),
    ("grpc.http2.ping_timeout_ms", 8_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
]
