"""What an agent and the server say to each other. A worker is named by its pid on the agent's node."""

from typing import Any, Literal, NamedTuple, TypeAlias

from nbray.engine.remains import Remains
from nbray.wire.records import SessionId

Line: TypeAlias = Literal["link", "feed"]
"""A worker's two sockets. `link` carries its use of the API. `feed` brings it work, and returns the tickets begun."""


class Joined(NamedTuple):
    pid: int
    session: SessionId


class Began(NamedTuple):
    """Only the latest ticket is reported, so most short tasks are never heard of in this way."""

    pid: int
    ticket: int


class Said(NamedTuple):
    pid: int
    frames: bytes


class Asked(NamedTuple):
    pid: int
    number: int
    topic: str
    arguments: tuple[Any, ...]


class Gone(NamedTuple):
    """The last event of a worker."""

    pid: int
    remains: Remains


class Write(NamedTuple):
    pid: int
    line: Line
    frames: bytes


class Dismiss(NamedTuple):
    """Closes the feed, so that the worker leaves, and kills it after `grace` seconds."""

    pid: int
    grace: float


class Signal(NamedTuple):
    pid: int
    number: int


class Response(NamedTuple):
    number: int
    value: Any


class Clear(NamedTuple):
    """Removes a session's scratch folder."""

    session: SessionId


Event: TypeAlias = Joined | Began | Said | Asked | Gone
Command: TypeAlias = Write | Dismiss | Signal | Response | Clear
