"""What an agent and the server say to each other, in frames. A worker is named by its pid on the agent's node."""

from typing import Any, Literal, TypeAlias

from nbray.engine.remains import Remains
from nbray.wire.records import Record, SessionId

Line: TypeAlias = Literal["link", "feed"]
"""A worker's two sockets. `link` carries its use of the API. `feed` brings it work, and returns the tickets begun."""

READ_SIZE = 1 << 20

SERVER_GREETING = b"server\n"
"""Begins the server's own connection to an agent's socket."""


class Joined(Record, tag=True):
    pid: int
    session: SessionId


class Began(Record, tag=True):
    """Only the latest ticket is reported, so most short tasks are never heard of in this way."""

    pid: int
    ticket: int


class Said(Record, tag=True):
    pid: int
    frames: bytes


class Asked(Record, tag=True):
    pid: int
    number: int
    topic: str
    arguments: tuple[Any, ...]


class Gone(Record, tag=True):
    """The last event of a worker."""

    pid: int
    remains: Remains


class Write(Record, tag=True):
    pid: int
    line: Line
    frames: bytes


class Dismiss(Record, tag=True):
    """Closes the feed, so that the worker leaves, and kills it after `grace` seconds."""

    pid: int
    grace: float


class Signal(Record, tag=True):
    pid: int
    number: int


class Clear(Record, tag=True):
    """Removes a session's scratch folder."""

    session: SessionId


Event: TypeAlias = Joined | Began | Said | Asked | Gone
Command: TypeAlias = Write | Dismiss | Signal | Clear
