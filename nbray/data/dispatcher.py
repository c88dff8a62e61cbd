"""The actor that keeps the jobs. It sees refs and counts, never an element or the user's code.

It is detached, because its first consumer may be a task whose process ends before the others have finished. So it has
no part in the user's session: consumers start the workers for it, and it exits when it has had no job for a while.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from itertools import count
from random import Random
from typing import Any

from nbray import api
from nbray.data.job import Job, Worker
from nbray.data.messages import End, JobRow, Parcel, Reply, Request, WorkerRow
from nbray.data.splits import Leftover, Split
from nbray.exceptions import OutOfMemoryError, RayTaskError, TaskCancelledError, WorkerCrashedError

PATIENCE = 30.0
"""Seconds of silence after which a consumer or a worker is taken for gone."""

LINGER = 60.0

_TICK = 0.25
_GRACE = 3.0
"""How long a cancelled worker has to stop before its process is killed."""


class Dispatcher:
    def __init__(self, patience: float = PATIENCE, linger: float = LINGER) -> None:
        self._patience, self._linger = patience, linger
        self._jobs: dict[Job, int] = {}
        """With the time at which each was made, which orders epochs even across dispatchers."""
        self._consumers: dict[str, Job] = {}
        self._changed: dict[Job, asyncio.Event] = {}
        self._job_ids, self._worker_ids = count(1), count(1)
        self._idle = 0.0
        self._background: set[asyncio.Task[None]] = set()
        self._spawn(self._keep_time())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _change(self, job: Job) -> None:
        await self._changed.setdefault(job, asyncio.Event()).wait()

    def _settle(self, job: Job) -> None:
        """Follows every change to a job."""
        while job.dismissed:
            if task := job.dismissed.pop().task:
                self._spawn(_stop(task))
        if event := self._changed.pop(job, None):
            event.set()

    async def _keep_time(self) -> None:
        """Ticks are counted, so that a machine that wakes from sleep finds no one overdue."""
        while self._idle < self._linger:
            began = time.monotonic()
            await asyncio.sleep(_TICK)
            seconds = min(time.monotonic() - began, 4 * _TICK)
            self._idle = 0 if self._jobs else self._idle + seconds
            for job in list(self._jobs):
                for consumer in job.tick(seconds):
                    await self.leave(consumer, 0)
                self._settle(job)
        api.kill(api.get_runtime_context().current_actor)

    # Consumers.

    async def join(
        self, consumer: str, request: Request, index: int, after: int
    ) -> tuple[int, int, list[int]] | ValueError:
        """Finds or makes the first epoch since `after` that has something to read: its job, its time, its vacancies."""
        namesakes = [job for job in self._jobs if request.name is not None and job.request.name == request.name]
        if namesakes and (conflict := _conflict(namesakes[-1], request, index)):
            return ValueError(f"The job {request.name!r} is being read {conflict}")
        job = next((job for job in namesakes if self._jobs[job] > after and job.admits(index)), None)
        if job is None:
            job = Job(next(self._job_ids), request, self._worker_ids.__next__, Random(), self._patience)
            self._jobs[job] = max(time.time_ns(), after + 1)
        job.outlet.seat(consumer, index)
        self._consumers[consumer], self._idle = job, 0
        self._settle(job)
        return job.id, self._jobs[job], job.vacancies(consumer)

    async def started(self, consumer: str, tasks: dict[int, api.ObjectRef[None]]) -> None:
        job = self._consumers.get(consumer)
        for id, task in tasks.items():
            if job is not None and (worker := job.workers.get(id)):
                worker.task = task
                self._spawn(self._watch(job, worker, task))
            else:
                self._spawn(_stop(task))

    async def take(self, consumer: str, read: int, waited: float, most: int) -> Reply:
        """Waits for up to `most` elements. With 0 it is a heartbeat."""
        if job := self._consumers.get(consumer):
            seat = job.outlet.seats[consumer]
            seat.waited = max(seat.waited, waited)
            job.outlet.acknowledge(seat, read)
        while job := self._consumers.get(consumer):
            if reply := job.take(consumer, most) if most else Reply(job.vacancies(consumer), []):
                self._settle(job)
                return reply
            await self._change(job)
        silent = f"The dataset's job was released, because this process sent no heartbeat for {self._patience:g} s."
        return Reply([], [], End(TimeoutError(f"{silent} Iterate again for a new epoch.")))

    async def leave(self, consumer: str, read: int) -> None:
        if job := self._consumers.pop(consumer, None):
            job.outlet.acknowledge(job.outlet.seats[consumer], read)
            job.leave(consumer)
            if not job.outlet.seats:
                del self._jobs[job]
            self._settle(job)

    # Workers. One that has been replaced is unknown, so what it delivers late counts for nothing.

    def _find(self, id: int) -> tuple[Job, Worker] | None:
        for job in self._jobs:
            if worker := job.workers.get(id):
                worker.silence = 0
                return job, worker
        return None

    async def heartbeat(self, id: int) -> None:
        self._find(id)

    async def caught_up(self, id: int) -> None:
        if found := self._find(id):
            found[1].replaying = False

    async def deliver(self, id: int, parcels: list[Parcel]) -> bool:
        """Returns when there is room for more. False tells the worker to stop."""
        if not (found := self._find(id)):
            return False
        job, worker = found
        job.deliver(worker, parcels)
        self._settle(job)
        while id in job.workers and not job.outlet.has_room:
            await self._change(job)
        return id in job.workers

    async def next_split(
        self, id: int, place: tuple[str, int], parcels: list[Parcel], leftovers: list[Leftover], seconds: float
    ) -> Split | None:
        """Ends the worker's split with these parcels, and waits for another. None tells it to stop."""
        if not (found := self._find(id)):
            return None
        job, worker = found
        worker.place = place
        job.deliver(worker, parcels)
        job.finish_split(worker, leftovers, seconds)
        job.assign(worker)
        self._settle(job)
        while id in job.workers and not (worker.split and job.outlet.has_room):
            await self._change(job)
            if id in job.workers and worker.split is None:
                job.assign(worker)
                if id not in job.workers:
                    self._settle(job)
        return worker.split if id in job.workers else None

    async def _watch(self, job: Job, worker: Worker, task: api.ObjectRef[None]) -> None:
        error = await _outcome(task)
        worker.task = None
        if worker.id in job.workers:
            died = isinstance(error, WorkerCrashedError | OutOfMemoryError | TaskCancelledError | None)
            if died and not isinstance(error, RayTaskError):
                job.crashed(worker, str(error))
            else:
                job.fail(End(failed_task=task))
            self._settle(job)

    # Anyone.

    async def add_workers(self, which: str | int, count: int) -> bool:
        found = [job for job in self._jobs if which in (job.id, job.request.name)]
        for job in found:
            job.add_workers(count)
            self._settle(job)
        return bool(found)

    async def jobs(self) -> list[JobRow]:
        return [job.row() for job in self._jobs]

    async def workers(self) -> list[WorkerRow]:
        return [row for job in self._jobs for row in job.worker_rows()]


async def _outcome(task: api.ObjectRef[None]) -> BaseException | None:
    """Not `await task`: asyncio refuses some exceptions, and takes others for its own."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    future = task.future()
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
    await ended.wait()
    return future.exception()


async def _stop(task: api.ObjectRef[None]) -> None:
    api.cancel(task)
    with suppress(TimeoutError):
        await asyncio.wait_for(_outcome(task), _GRACE)
        return
    api.cancel(task, force=True)


def _conflict(job: Job, wanted: Request, index: int) -> str | None:
    running = job.request
    advice = "Give this one another job_name, or close the iterators that read that one."
    if running.dataset_id != wanted.dataset_id:
        return (
            f"from another dataset: {running.dataset} (id {running.dataset_id}), not {wanted.dataset} "
            f"(id {wanted.dataset_id}). {advice}"
        )
    if running.mode != wanted.mode:
        return f"in the mode {running.mode!r}, not {wanted.mode!r}. {advice}"
    if running.num_consumers != wanted.num_consumers:
        return f"with num_consumers={running.num_consumers}, not {wanted.num_consumers}. {advice}"
    if running.num_consumers and any(seat.index == index for seat in job.outlet.seats.values()):
        return f"by another consumer with consumer_index={index}. Each needs an index of its own."
    return None
