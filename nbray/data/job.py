"""One epoch of a distributed dataset: its workers, their splits, and its consumers. No I/O and no clock."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from nbray.api import ObjectRef
from nbray.data.messages import End, JobRow, Parcel, Reply, Request, WorkerRow
from nbray.data.outlet import Outlet
from nbray.data.splits import Leftover, Pass, Split
from nbray.exceptions import WorkerCrashedError

MOST_CRASHES = 6
"""In a row, at one place."""

MOST_REPLAYS = 50
"""Deaths in a row on the way back to that place. That part has run before, so the pipeline is hardly to blame."""

_SAMPLES = 12
_STARVED = 0.1
"""The share of its time that a loop spends waiting, from which the producers are the bottleneck."""


class _Sample(NamedTuple):
    age: float
    read: int
    waited: dict[str, float]


@dataclass(eq=False)
class Worker:
    id: int
    source: Pass
    starter: str | None = None
    """The consumer that was told to start it."""
    task: ObjectRef[None] | None = None
    place: tuple[str, int] | None = None
    """Its node and pid, once it runs."""
    split: Split | None = None
    replaying: bool = False
    """Whether it is still skipping what its split had delivered."""
    elements: int = 0
    silence: float = 0.0


class Job:
    def __init__(self, id: int, request: Request, mint: Callable[[], int], random: Random, patience: float) -> None:
        self.id, self.request = id, request
        self.outlet = Outlet(request.prefetch, request.num_consumers)
        self.workers: dict[int, Worker] = {}
        self.dismissed: list[Worker] = []
        """Workers whose tasks must be cancelled."""
        self._mint, self._random = mint, random
        self._consumer_patience = self._worker_patience = patience
        self._passes: list[Pass] = []
        self._failure: End | None = None
        self._restarts = self._failed_starts = 0
        self._age = 0.0
        self._samples = deque([_Sample(0, 0, {})], _SAMPLES)
        self.add_workers(request.num_workers)

    @property
    def made(self) -> bool:
        return self._failure is not None or all(source.done for source in self._passes)

    # Workers.

    def add_workers(self, count: int) -> None:
        for _ in range(0 if self._passes and self.made else count):
            if not self._passes or self.request.mode == "parallel_epochs":
                self._passes.append(Pass(self.request.outline, self._random.getrandbits(64)))
            self._hire(self._passes[-1])

    def _hire(self, source: Pass) -> None:
        worker = Worker(self._mint(), source)
        self.workers[worker.id] = worker

    def vacancies(self, consumer: str) -> list[int]:
        vacant = [worker for worker in self.workers.values() if worker.starter is None]
        for worker in vacant:
            worker.starter = consumer
        return [worker.id for worker in vacant]

    def deliver(self, worker: Worker, parcels: list[Parcel]) -> None:
        if parcels and worker.split is not None:
            self.outlet.add(parcels)
            worker.split.delivered += parcels[0].length
            worker.split.crashes = worker.split.replays = 0
            worker.replaying = False
            worker.elements += sum(parcel.length for parcel in parcels)

    def finish_split(self, worker: Worker, leftovers: list[Leftover], seconds: float) -> None:
        if worker.split is not None:
            worker.source.finish(worker.split, leftovers, seconds)
            worker.split = None

    def assign(self, worker: Worker) -> None:
        """Gives it a split if there is one. When its pass is done, it is no longer among the workers."""
        self._failed_starts = 0
        sharing = 1 if self.request.mode == "parallel_epochs" else len(self.workers)
        worker.split = worker.source.next(worker.id, sharing)
        worker.replaying = bool(worker.split and worker.split.delivered)
        if worker.source.done:
            for other in [other for other in self.workers.values() if other.source is worker.source]:
                del self.workers[other.id]
                if other.place is None:
                    self.dismissed.append(other)

    def crashed(self, worker: Worker, cause: str) -> None:
        if (split := worker.split) is None:
            self._failed_starts += worker.place is None
            times, limit, where = self._failed_starts, MOST_CRASHES * len(self.workers), "before it began"
        elif worker.replaying:
            split.replays += 1
            times, limit, where = split.replays, MOST_REPLAYS, f"while it ran {split} again"
        else:
            split.crashes += 1
            times, limit, where = split.crashes, MOST_CRASHES, f"at the same place in {split}"
        if times >= limit:
            message = f"A worker of {self.request.dataset} died {times} times {where}. The last time: {cause}"
            self.fail(End(WorkerCrashedError(message)))
        else:
            self._replace(worker)

    def _replace(self, worker: Worker) -> None:
        self.dismissed.append(self.workers.pop(worker.id))
        worker.source.lose(worker.id, worker.split)
        self._restarts += 1
        self._hire(worker.source)

    def fail(self, failure: End) -> None:
        self._failure = failure
        self.dismiss_all()

    def dismiss_all(self) -> None:
        self.dismissed += self.workers.values()
        self.workers.clear()

    # Consumers.

    def admits(self, index: int) -> bool:
        if self.request.num_consumers:
            return self.outlet.is_free(index)
        return self._failure is None and not (self.made and self.outlet.empty)

    def take(self, consumer: str, most: int) -> Reply | None:
        """None if the consumer has to wait."""
        outlet, seat = self.outlet, self.outlet.seats[consumer]
        vacancies, parcels, end = self.vacancies(consumer), outlet.hand(seat, most), None
        if not parcels and self.made and outlet.is_drained(seat):
            end = self._failure or End(missed=0 < seat.handed_before == outlet.handed and not seat.handed)
        elif not parcels and (index := outlet.deserter(seat)) is not None:
            advice = "Consumers in lockstep must all stop at the same round, and then all iterate again."
            end = self._failure or End(RuntimeError(f"Consumer {index} has left {self.request.name!r}. {advice}"))
        return Reply(vacancies, parcels, end) if vacancies or parcels or end else None

    def leave(self, consumer: str) -> None:
        self.outlet.unseat(consumer)
        if not self.outlet.seats:
            self.dismiss_all()
        for worker in [w for w in self.workers.values() if w.starter == consumer and w.task is None]:
            self._replace(worker)

    # Time.

    def tick(self, seconds: float) -> list[str]:
        """Replaces the workers that have gone silent, and returns the consumers that have."""
        self._age += seconds
        waited = {consumer: seat.waited for consumer, seat in self.outlet.seats.items()}
        self._samples.append(_Sample(self._age, self.outlet.read, waited))
        for worker in [worker for worker in self.workers.values() if worker.place]:
            worker.silence += seconds
            if worker.silence > self._worker_patience:
                self._worker_patience *= 2  # or a step that holds the GIL for that long would never be finished
                self._replace(worker)
        for seat in self.outlet.seats.values():
            seat.silence += seconds
        return [consumer for consumer, seat in self.outlet.seats.items() if seat.silence > self._consumer_patience]

    def row(self) -> JobRow:
        request, outlet, samples = self.request, self.outlet, self._samples
        then, now = samples[0], samples[-1]
        seconds = now.age - then.age
        waits = [seat.waited - then.waited.get(consumer, 0) for consumer, seat in outlet.seats.items()]
        # In lockstep, all but the slowest consumer also wait for that one.
        starved = not outlet.handed or (min if request.num_consumers else max)(waits) > _STARVED * seconds
        return JobRow(
            id=self.id,
            name=request.name,
            dataset=request.dataset,
            dataset_id=request.dataset_id,
            mode=request.mode,
            workers=len(self.workers),
            consumers=len(outlet.seats),
            elements=outlet.read,
            rate=(now.read - then.read) / seconds if seconds else 0.0,
            bottleneck="producers" if starved else "consumer",
            buffered=outlet.size,
            restarts=self._restarts,
        )

    def worker_rows(self) -> list[WorkerRow]:
        room = self.outlet.has_room
        return [
            WorkerRow(
                id=worker.id,
                job=self.id,
                state="starting" if not worker.place else "producing" if worker.split and room else "waiting",
                node=worker.place[0] if worker.place else None,
                pid=worker.place[1] if worker.place else None,
                split=str(worker.split) if worker.split else None,
                elements=worker.elements,
            )
            for worker in self.workers.values()
        ]
