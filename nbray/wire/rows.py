"""The rows of the server's tables. Ids are hex strings, and times are seconds since the epoch on the server."""

from typing import Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

R = TypeVar("R")

TaskState: TypeAlias = Literal["waiting", "running", "finished", "failed", "cancelled"]


def hex_id(id: int) -> str:
    return f"{id:016x}"


def worker_id(peer: int) -> str:
    return f"{peer:06x}"


class TaskRow(Struct, kw_only=True):
    """A task, an actor's creation, or a call."""

    id: str
    name: str
    state: TaskState
    reason: str = ""
    """Why it waits or failed, in words."""
    cell: int | None = None
    """The number of the notebook cell that caused it, as in `In[7]`."""
    worker: str | None = None
    parent: str | None = None
    arguments: tuple[str, ...] = ()
    """The objects among its arguments: the first hundred."""
    results: tuple[str, ...] = ()
    tries: int = 1
    submitted: float = 0.0
    started: float | None = None
    loaded: float | None = None
    """When it had its arguments."""
    returned: float | None = None
    """When it began to store its results."""
    ended: float | None = None


class FunctionRow(Struct):
    """Exact totals for the tasks of one name."""

    name: str
    waiting: int = 0
    running: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0
    seconds: float = 0.0
    """The run time of the tasks that have ended."""


class ObjectRow(Struct, kw_only=True):
    id: str
    variable: str = ""
    """The notebook's name for its ref, if it has one."""
    type: str
    size: int
    where: Literal["inline", "memory", "disk"]
    maker: str
    """The name of the task that made it, or "put"."""
    task: str | None
    node: str | None
    held_by: tuple[str, ...]
    """What keeps it alive, in words."""


class WorkerRow(Struct, kw_only=True):
    id: str
    pid: int
    state: Literal["idle", "running", "dead"]
    task: str | None = None
    task_name: str = ""
    actor: str = ""
    """The class of the actor that it hosts."""
    cpu_percent: float = 0.0
    """Of one core, since the last look."""
    memory: int = 0
    gpu_memory: int | None = None
    node: str
    started: float
    ended: float | None = None
    exit_cause: str | None = None


class ActorRow(Struct, kw_only=True):
    id: str
    class_name: str
    name: str
    state: Literal["starting", "alive", "dead"]
    reason: str
    worker: str | None
    restarts: int
    calls_waiting: int
    resources: dict[str, float]
    detached: bool


class NodeRow(Struct, kw_only=True):
    id: str
    host: str
    state: Literal["alive", "dead"]
    total: dict[str, float]
    available: dict[str, float]


class PlacementGroupRow(Struct, kw_only=True):
    id: str
    name: str
    state: Literal["pending", "created", "removed"]
    strategy: str
    bundles: list[dict[str, float]]


class SessionRow(Struct, kw_only=True):
    id: str
    name: str
    state: Literal["connected", "absent"]
    own: bool
    started: float
    tasks: int
    """That have not ended."""
    workers: int


class ErrorRow(Struct, kw_only=True):
    task: str
    name: str
    kind: str
    """The class of what `get` raises, for nbray's own errors, and otherwise RayTaskError."""
    message: str
    cell: int | None
    worker: str | None
    time: float


class SpanRow(Struct, kw_only=True):
    """A `profile` block."""

    name: str
    task: str | None
    worker: str | None
    started: float
    ended: float


class Page(Struct, Generic[R]):
    rows: list[R]
    more: bool
    """Whether more rows match, after these."""
    dropped: int
    """How many old rows of this table the ledger no longer has."""


class StoreUsage(Struct):
    capacity: int
    used: int
    spilled: int


class TaskReport(Struct):
    functions: list[FunctionRow]
    tasks: list[TaskRow]
    """Running, failed, waiting, and then the rest."""
    omitted: int
    now: float


class WorkerReport(Struct):
    workers: list[WorkerRow]
    nodes: list[NodeRow]
    now: float


class ObjectReport(Struct):
    objects: list[ObjectRow]
    """The largest first."""
    count: int
    size: int
    store: StoreUsage
    now: float


class TimelineReport(Struct):
    tasks: list[TaskRow]
    """The latest that have run or are running, without their reasons, arguments and results."""
    spans: list[SpanRow]
    omitted: int
    now: float
