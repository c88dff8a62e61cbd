"""What the scheduler tells the raylet to do."""

from typing import NamedTuple

from nbray.engine import Task
from nbray.raylet.leases import Worker
from nbray.wire.records import GroupId


class Spawn(NamedTuple):
    worker: Worker


class Assign(NamedTuple):
    worker: Worker
    tasks: list[Task]
    ahead: bool


class Recall(NamedTuple):
    """Must be answered with `recalled`, before any other event."""

    worker: Worker


class Retire(NamedTuple):
    worker: Worker


class Reserved(NamedTuple):
    group: GroupId


Instruction = Spawn | Assign | Recall | Retire | Reserved
