"""What the scheduler keeps: queues of tasks with equal needs, and the workers that lease them."""

from collections import Counter, deque
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from nbray.engine import Task, worker_env
from nbray.raylet.line import Line
from nbray.raylet.resources import Demand, Grant, demand
from nbray.wire.records import Needs, ObjectId, SessionId

QueueKey = tuple[SessionId, Needs, int, bool]


class Profile(NamedTuple):
    """What a worker is bound to for good, because libraries read these once, when they load."""

    session: SessionId
    env: tuple[tuple[str, str], ...]
    gpu_ids: tuple[str, ...]


class State(Enum):
    STARTING = auto()
    IDLE = auto()
    LEASED = auto()
    STOPPING = auto()


class Worker:
    def __init__(self, id: int) -> None:
        self.id = id
        self.state = State.STARTING
        self.profile: Profile | None = None
        self.queue: Queue | None = None
        self.grant: Grant | None = None
        self.tasks: deque[Task] = deque()
        """The first runs; the others were sent ahead."""
        self.actor: Task | None = None
        self.blocked = False
        self.ticks = 0
        """Since it last finished a task."""
        self.calls = Counter[ObjectId]()


class Queue:
    def __init__(self, key: QueueKey) -> None:
        self.key = key
        self.session, self.needs, self.depth, self.for_actors = key
        self.demand: Demand = demand(self.needs.resources)
        self.needs_cpu = not self.needs.group and "CPU" in dict(self.demand)
        self.tasks = Line()
        self.workers: list[Worker] = []
        self.seconds = 0.0
        """A running mean of its tasks' run times; 0 until one has finished."""
        self.served = 0


def key_of(task: Task) -> QueueKey:
    return task.session, task.spec.options.needs, task.depth, task.actor is not None


@lru_cache(maxsize=1024)
def profile_for(session: SessionId, needs: Needs, gpus: tuple[tuple[str, int], ...]) -> Profile:
    return Profile(session, tuple(worker_env(needs).items()), tuple(id for id, _ in gpus))
