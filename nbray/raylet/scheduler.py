"""Which task runs on which worker. No I/O and no clock: events go in, and `plan` gives out instructions.

Tasks with equal needs wait in one queue. A worker takes a lease on those needs, and keeps it while it has tasks. When
a queue's tasks are short and nothing more fits, several are sent ahead to each of its workers. A task that was sent
ahead can be recalled until the moment it starts, so it never waits behind a long one while it could run elsewhere.
"""

from collections import deque
from itertools import count

from nbray.engine import Task
from nbray.raylet import fairness
from nbray.raylet.bundles import Bundles
from nbray.raylet.instructions import Assign, Instruction, Recall, Reserved, Retire, Spawn
from nbray.raylet.leases import Profile, Queue, QueueKey, State, Worker, key_of, profile_for
from nbray.raylet.resources import Grant, Pool
from nbray.raylet.waiting import Waiting
from nbray.wire.records import ActorId, TaskId

MOST_AHEAD = 256
AHEAD_SECONDS = 0.005
"""A worker is sent about this much work ahead."""

MOST_FAILED_STARTS = 3


class Scheduler:
    def __init__(self, node: Pool, pool_size: int) -> None:
        """`pool_size` workers are kept ready, and as many may be starting at once."""
        self.node = node
        self.bundles = Bundles(node)
        self.workers: dict[int, Worker] = {}
        self.queues: dict[QueueKey, Queue] = {}
        self._waiting = Waiting()
        self._leased: dict[Queue, None] = {}
        self._pool_size = pool_size
        self._idle: dict[Profile | None, list[Worker]] = {}
        self._starting = 0
        self._spares_wanted = True
        self._failed_starts = 0
        self._out: list[Instruction] = []
        self._counter = count(1)

    # Events.

    def submit(self, task: Task, first: bool = False) -> None:
        key = key_of(task)
        queue = self.queues.get(key)
        if queue is None:
            queue = self.queues[key] = Queue(key)
        if not queue.tasks.size:
            self._waiting.add(queue)
        queue.tasks.join(task, first)

    def withdraw(self, task: Task) -> bool:
        """Removes a task from its queue, if it is there."""
        if not task.queued:
            return False
        queue = self.queues[key_of(task)]
        queue.tasks.leave(task)
        self._file(queue)
        return True

    def withdraw_actor(self, actor: ActorId) -> None:
        for task in [task for queue in self.queues.values() if queue.for_actors for task in queue.tasks]:
            if task.spec.id == actor:
                self.withdraw(task)

    def registered(self, worker: Worker) -> None:
        if worker.state is State.STARTING:
            self._starting -= 1
            self._failed_starts = 0
            self._rest(worker)

    def finished(self, worker: Worker, id: TaskId, seconds: float) -> None:
        tasks, queue = worker.tasks, worker.queue
        if not tasks or queue is None or tasks[0].spec.id != id:
            return
        task = tasks.popleft()
        worker.ticks = 0
        queue.seconds += (max(seconds, 1e-6) - queue.seconds) * (0.25 if queue.seconds else 1)
        if worker.blocked:
            self.block(worker, False)
        if queue.needs.max_calls:
            worker.calls[task.spec.target] += 1
            if worker.calls[task.spec.target] >= queue.needs.max_calls:
                self._retire(worker)
        if not tasks:
            self._end_lease(worker)

    def block(self, worker: Worker, blocked: bool) -> None:
        """A task that waits for others gives back its CPU. It takes it again at once, whether or not one is free."""
        if worker.grant is None or worker.blocked == blocked:
            return
        worker.blocked = blocked
        if cpu := worker.grant.cpu:
            worker.grant.pool.free["CPU"] += cpu if blocked else -cpu

    def recalled(self, worker: Worker, unstarted: int) -> None:
        """The worker's last tasks will not start there."""
        for _ in range(unstarted):
            self.submit(worker.tasks.pop(), first=True)
        if unstarted and not worker.tasks:
            self._end_lease(worker)

    def stop(self, worker: Worker) -> None:
        """The worker is about to die. It keeps its resources until it has."""
        if worker.state is State.IDLE:
            idle = self._idle[worker.profile]
            idle.remove(worker)
            if not idle:
                del self._idle[worker.profile]
        elif worker.state is State.STARTING:
            self._starting -= 1
        worker.state = State.STOPPING
        self._spares_wanted = True

    def withhold(self, worker: Worker) -> Grant | None:
        """Takes a dead worker's resources out of use, until the caller gives them back."""
        self.block(worker, False)
        grant = worker.grant
        worker.grant = grant and Grant(grant.pool, (), ())
        return grant

    def resize(self, name: str, units: int) -> None:
        """Tasks that hold more than is left go on, and nothing new fits until they end."""
        self.node.free[name] = self.node.free.get(name, 0) + units - self.node.total.pop(name, 0)
        if units:
            self.node.total[name] = units

    def died(self, worker: Worker) -> list[Task]:
        """Returns the tasks that are lost: the worker's own, or all that wait if workers keep failing to start."""
        lost = list(worker.tasks)
        if worker.state is State.STARTING:
            self._failed_starts += 1
            if self._failed_starts >= MOST_FAILED_STARTS:
                for queue in self._waiting.all():
                    lost += queue.tasks.take(queue.tasks.size)
                    self._file(queue)
        self.stop(worker)
        self._release(worker)
        del self.workers[worker.id]
        return lost

    def tick(self) -> None:
        """Time has passed: enough for a short task to finish."""
        for worker in self.workers.values():
            worker.ticks += 1

    def surplus(self, ticks: int, keep: int) -> list[Worker]:
        """The workers that have been idle this long, beyond the `keep` that were used last.

        A session that waits for its turn keeps one too, or among many sessions each turn would start a new process.
        """
        waiting = {queue.session for queue in self._waiting.all()} if self._waiting.size else set()
        idle = []
        for profile, workers in self._idle.items():
            if profile:
                idle += workers[:-1] if profile.session in waiting else workers
        return [worker for worker in sorted(idle, key=lambda worker: worker.ticks)[keep:] if worker.ticks >= ticks]

    # Decisions.

    def plan(self) -> list[Instruction]:
        if self.bundles.pending:
            self._out += map(Reserved, self.bundles.reserve())
        wanted = 0
        waiting = self._waiting.foremost() if self._waiting.size else []
        if waiting:
            wanted = self._grant_leases(waiting)
            if len(waiting) < self._waiting.size and self.node.free.get("CPU", 0) > 0:
                wanted = self._grant_leases(waiting := self._waiting.all())
        for queue in list(self._leased):
            if queue.workers:
                self._balance(queue, contested=len(waiting) > 1)
            self._file(queue)
        for queue in waiting:
            if not queue.workers:
                self._file(queue)
        if self._spares_wanted and not self._failed_starts:
            self._spares_wanted = False
            pool = sum(w.actor is None and w.state in (State.IDLE, State.LEASED) for w in self.workers.values())
            wanted = max(wanted, self._pool_size - pool)
        for _ in range(wanted - self._starting):
            worker = Worker(next(self._counter))
            self.workers[worker.id] = worker
            self._starting += 1
            self._out.append(Spawn(worker))
        out, self._out = self._out, []
        return out

    def _file(self, queue: Queue) -> None:
        if not queue.tasks.size:
            self._waiting.discard(queue)
        if not queue.workers:
            self._leased.pop(queue, None)
            if not queue.tasks.size:
                self.queues.pop(queue.key, None)

    def _take(self, queue: Queue) -> Grant | None:
        for pool in self.bundles.pools(queue.needs):
            if grant := pool.take(queue.demand):
                return grant
        return None

    def _grant_leases(self, waiting: list[Queue]) -> int:
        """Serves the queues in turn. Returns how many more workers could be used now.

        The session that has least goes first, and within it the deepest: their parents are waiting for them, each in
        a process of its own.
        """
        if len(waiting) > 1:
            standing = fairness.standings({*waiting, *self._leased})
            waiting.sort(key=lambda queue: (standing[queue.session], -queue.depth, queue.served))
        turns = deque(waiting)
        promised: list[Grant] = []
        unmanned: list[Queue] = []
        while turns:
            queue = turns.popleft()
            if queue.tasks.size <= unmanned.count(queue):
                continue
            if (grant := self._take(queue)) is None:
                for flood in fairness.in_the_way(queue, turns, self.node):
                    turns.remove(flood)
                continue
            profile = profile_for(queue.session, queue.needs, grant.gpus)
            source = profile if profile in self._idle and not queue.for_actors else None
            if idle := self._idle.get(source):
                self._lease(idle.pop(), queue, grant, profile)
                if not idle:
                    del self._idle[source]
            elif len(promised) < self._pool_size:
                promised.append(grant)
                unmanned.append(queue)
            else:
                grant.give_back()
                continue
            turns.append(queue)
        for grant in promised:
            grant.give_back()
        return len(promised)

    def _lease(self, worker: Worker, queue: Queue, grant: Grant, profile: Profile) -> None:
        (task,) = queue.tasks.take(1)
        worker.state, worker.queue, worker.grant, worker.profile, worker.ticks = State.LEASED, queue, grant, profile, 0
        worker.tasks.append(task)
        queue.workers.append(worker)
        self._leased[queue] = None
        queue.served = next(self._counter)
        if queue.for_actors:
            worker.actor = task
            self._spares_wanted = True
        self._out.append(Assign(worker, [task], False))

    def _balance(self, queue: Queue, contested: bool) -> None:
        """Sends tasks ahead, or recalls them."""
        if (
            queue.for_actors
            or queue.needs.max_calls
            or not (queue.tasks.size or any(len(w.tasks) > 1 for w in queue.workers))
        ):
            return
        if room := self._take(queue):
            room.give_back()
        depth = min(MOST_AHEAD, int(AHEAD_SECONDS / queue.seconds)) if queue.seconds else 0
        share = -(-queue.tasks.size // len(queue.workers))
        for worker in queue.workers:
            have = len(worker.tasks)
            if room or worker.blocked or worker.ticks > 1 or worker.state is not State.LEASED:
                if have > 1:
                    self._out.append(Recall(worker))
            # Under contest only a new lease is filled, so that it ends and another queue has its turn.
            elif queue.tasks.size and have <= depth // 2 and (not contested or self._is_new(worker)):
                more = min(depth - have, share, queue.tasks.size)
                tasks = queue.tasks.take(more)
                worker.tasks += tasks
                self._out.append(Assign(worker, tasks, True))

    def _is_new(self, worker: Worker) -> bool:
        return any(type(instruction) is Assign and instruction.worker is worker for instruction in self._out)

    def _end_lease(self, worker: Worker) -> None:
        if worker.actor is None and worker.state is State.LEASED:
            self._release(worker)
            self._rest(worker)

    def _release(self, worker: Worker) -> None:
        if worker.grant is not None and worker.queue is not None:
            if worker.blocked:
                self.block(worker, False)
            worker.grant.give_back()
            worker.queue.workers.remove(worker)
            worker.grant = worker.queue = None

    def _rest(self, worker: Worker) -> None:
        worker.state = State.IDLE
        self._idle.setdefault(worker.profile, []).append(worker)

    def _retire(self, worker: Worker) -> None:
        self.stop(worker)
        self._out.append(Retire(worker))

    def holder(self, task: Task) -> Worker | None:
        """The worker to which a task has been sent."""
        queue = self.queues.get(key_of(task))
        return next((worker for worker in queue.workers if task in worker.tasks), None) if queue else None
