"""What the dispatcher, the workers and the consumers tell each other."""

from typing import Any, Literal, NamedTuple

from nbray.api import ObjectRef
from nbray.data.splits import Outline

Mode = Literal["distributed_epoch", "parallel_epochs"]

HEARTBEAT = 1.0
"""Seconds."""


class Request(NamedTuple):
    """The job that a consumer wants to read."""

    name: str | None
    dataset_id: str | None
    dataset: str
    outline: Outline
    mode: Mode
    num_workers: int
    num_consumers: int | None
    prefetch: int


class Parcel(NamedTuple):
    """Elements `start` to `stop` of a list in the object store."""

    ref: ObjectRef[list[Any]]
    start: int
    stop: int
    size: int

    @property
    def length(self) -> int:
        return self.stop - self.start

    def cut(self, length: int) -> tuple["Parcel", "Parcel"]:
        middle, size = self.start + length, self.size * length // self.length
        return Parcel(self.ref, self.start, middle, size), Parcel(self.ref, middle, self.stop, self.size - size)


class End(NamedTuple):
    """There are no more elements for this consumer."""

    error: Exception | None = None
    failed_task: ObjectRef[None] | None = None
    """The worker whose result is the pipeline's error."""
    missed: bool = False
    """The others had read everything before it joined."""


class Reply(NamedTuple):
    vacancies: list[int]
    """The ids of workers that this consumer must start."""
    parcels: list[Parcel]
    end: End | None = None


class JobRow(NamedTuple):
    """One epoch of a distributed dataset that is being read."""

    id: int
    name: str | None
    dataset: str
    """The pipeline in words."""
    dataset_id: str | None
    """Known if the job has a name, or the dataset came from its id."""
    mode: Mode
    workers: int
    consumers: int
    elements: int
    """How many the consumers have read."""
    rate: float
    """Elements a second, over the last few seconds."""
    bottleneck: Literal["producers", "consumer"]
    buffered: int
    """Bytes that have been made and not yet read."""
    restarts: int
    """How many workers have been replaced."""


class WorkerRow(NamedTuple):
    id: int
    job: int
    state: Literal["starting", "producing", "waiting"]
    node: str | None
    pid: int | None
    split: str | None
    elements: int
