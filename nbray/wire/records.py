"""The values that messages carry: payloads, a task's options, and what the server reports."""

import struct
from typing import Literal, TypeAlias

from msgspec import Struct

ObjectId: TypeAlias = int
"""Minted by a client or a worker: its peer id, shifted by ID_BITS, plus a counter."""

TaskId: TypeAlias = ObjectId
"""A task has the id of its first result."""

ActorId: TypeAlias = TaskId
"""An actor has the id of the task that creates it, and lives while that object is held."""

GroupId: TypeAlias = ObjectId
"""A placement group has the id of the object that is ready once the group is reserved."""

PeerId: TypeAlias = int
SessionId: TypeAlias = str

ID_BITS = 40

TICKET = struct.Struct("Q")
"""How a task's ticket is written in the pipe that a worker shares with the raylet."""

STREAMING = -1
"""The `num_returns` of a task that yields its results one by one."""

Place: TypeAlias = int | str
"""Where a blob's bytes are: at an offset in the arena, or in a file."""

Amounts: TypeAlias = tuple[tuple[str, float], ...]
"""Resources by name, sorted, without zeros."""


class Record(Struct, array_like=True, omit_defaults=True, gc=False):
    """Encoded by position, with trailing defaults left out."""


class Blob(Record):
    """The bytes of a large value, which the engine holds. A blob is counted and freed like any other object."""

    id: ObjectId
    sizes: tuple[int, ...]


class Payload(Record, tag=0):
    """A pickled value, opaque to the server: inline in `data` and `buffers`, or else in `blob`."""

    data: bytes = b""
    buffers: tuple[bytes, ...] = ()
    refs: tuple[ObjectId, ...] = ()
    """What must live as long as this payload: the refs inside the value, and its blob."""
    blob: Blob | None = None
    kind: str = ""
    """The value's type, for tables."""

    @property
    def size(self) -> int:
        return sum(self.blob.sizes) if self.blob else len(self.data) + sum(map(len, self.buffers))


class Failure(Record, tag=1):
    """Why there is no value."""

    kind: str
    """The name of a class in `nbray.exceptions`, or of a built-in exception."""
    message: str
    """For a RayTaskError, the traceback."""
    cause: Payload | None = None
    """For a RayTaskError, the pickled exception."""
    source: str = ""
    """For a RayTaskError, the name of the function."""

    @property
    def refs(self) -> tuple[ObjectId, ...]:
        return self.cause.refs if self.cause else ()


Outcome: TypeAlias = Payload | Failure


class Needs(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """Where a task can run. Tasks with equal needs wait in one queue, and can follow each other on a worker."""

    resources: Amounts = (("CPU", 1.0),)
    env_vars: tuple[tuple[str, str], ...] = ()
    pip: tuple[str, ...] = ()
    working_dir: ObjectId = 0
    py_modules: ObjectId = 0
    """This and `working_dir` are objects that list files."""
    group: GroupId = 0
    bundle: int = -1
    """The index of a bundle of the group, or -1 for any."""
    capture: bool = False
    """Whether the tasks that this one submits go to its group too."""
    strategy: Literal["", "DEFAULT", "SPREAD"] = ""
    node: str = ""
    soft: bool = False
    """Whether another node will do when `node` is gone."""
    max_calls: int = 0
    unconfined: bool = False
    """Whether the worker may use every core and GPU, whatever it holds."""

    @property
    def has_environment(self) -> bool:
        """Whether the worker has something to build before it can run the task."""
        return bool(self.pip or self.working_dir or self.py_modules)


class Options(Struct, frozen=True, omit_defaults=True, gc=False):
    needs: Needs = Needs()
    num_returns: int = 1
    max_retries: int = 3
    """-1 for no limit."""
    retry_exceptions: bytes = b""
    """The pickled tuple of the exception classes that are worth another try."""
    yields: bool = False
    """Whether it is a generator function that was given a number of returns."""


class ActorOptions(Record):
    interface: bytes
    """What a handle knows of the class. The server keeps it for `get_actor`."""
    name: str = ""
    namespace: str = ""
    get_if_exists: bool = False
    detached: bool = False
    max_restarts: int = 0
    max_concurrency: int = 1
    asynchronous: bool = False
    checkpoint_every: int = 0
    checkpoint: Payload | None = None
    """The saved instance, from which a restart resumes. The server sets it."""
    outlives_creator: bool = False


class BarState(Record):
    """A tqdm bar in a worker."""

    id: int
    n: int | float
    total: int | float | None
    description: str
    postfix: str
    unit: str
    unit_scale: bool
    unit_divisor: float
    leave: bool
    closed: bool


class ServerConfig(Struct, frozen=True, kw_only=True):
    """What a server is started with. None means: detect it."""

    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: dict[str, float] = {}
    object_store_memory: int | None = None
    memory_limit: int | None = None
    spill_dir: str | None = None


class ConnectionInfo(Struct, frozen=True, kw_only=True):
    """The server and the session, as they were when the connection was made."""

    address: str
    private: bool
    """Whether the server is this process's own, and so shares its files."""
    session: SessionId
    namespace: str
    version: str
    python: str
    host: str
    engine: str
    clients: int
    resources: dict[str, float]
    session_name: str = ""
    resumed: bool = False
    """Whether the session had a client before this one."""


class Visit(Struct, frozen=True, kw_only=True):
    """One client's time in a session of a separate server."""

    key: str
    """Names the visit in each later call."""
    number: int
    """How many clients the session had before."""
    process: tuple[int, float]
    """The server's pid and time of creation, by which a client on the same machine can tell that it has died."""
    packages: dict[str, str]


class Node(Struct):
    id: str
    host: str
    address: str
    alive: bool
    total: dict[str, float]
    available: dict[str, float]


class GroupRow(Struct):
    id: GroupId
    name: str
    bundles: list[Amounts]
    strategy: str
    state: Literal["PENDING", "CREATED", "REMOVED"]
