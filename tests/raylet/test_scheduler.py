"""Generated events drive the real server and scheduler, with imaginary workers in place of processes."""

import asyncio
from collections import Counter
from itertools import count

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nbray.raylet.instructions import Assign, Recall, Reserved, Retire, Spawn
from nbray.raylet.leases import State
from nbray.raylet.resources import UNIT, Pool, demand
from nbray.raylet.scheduler import Scheduler
from nbray.server.core import Server
from nbray.wire import messages as m
from nbray.wire.records import ID_BITS, ActorOptions, Failure, Needs, Options, Payload
from nbray.wire.version import PROTOCOL, PYTHON

TOTAL = (("CPU", 2.0), ("GPU", 2.0))
NEEDS = [(("CPU", 1.0),)] * 3 + [(("CPU", 0.5),), (("CPU", 2.0),), (("CPU", 1.0), ("GPU", 0.5)), (("GPU", 2.0),), ()]
choice = st.integers(0, 1000)


def pick(items, index):
    items = list(items)
    return items[index % len(items)] if items else None


class ImaginaryRaylet:
    """What `Raylet` does around the scheduler, less the I/O. A worker starts each task as the one before it ends."""

    name = "imaginary"

    def __init__(self, host):
        self.host = host
        self.scheduler = Scheduler(Pool(demand(TOTAL), {"0": UNIT, "1": UNIT}), pool_size=2)
        self.peers, self.actors, self.calls = {}, {}, {}

    def plan(self):
        while instructions := self.scheduler.plan():
            for instruction in instructions:
                match instruction:
                    case Assign(worker, tasks, _):
                        assert all(task.session == worker.profile.session for task in tasks)
                        if worker not in self.peers:
                            self.peers[worker] = self.host.attach_worker(worker.profile.session, lambda _: None)[0]
                        if worker.actor:
                            self.actors[worker.actor.spec.id] = worker
                    case Recall(worker):
                        self.recall(worker)
                    case Reserved(group):
                        self.host.group_ready(group)
                    case Spawn() | Retire():
                        pass

    def recall(self, worker):
        self.scheduler.recalled(worker, max(0, len(worker.tasks) - 1))

    def kill(self, worker):
        self.recall(worker)
        self.calls.pop(worker, None)
        lost = self.scheduler.died(worker)
        if worker.actor is None:
            for task in lost:
                self.host.task_lost(task.spec.id, "died")
        elif self.actors.get(worker.actor.spec.id) is worker:
            del self.actors[worker.actor.spec.id]
            self.host.actor_lost(worker.actor.spec.id, "died")
        if worker in self.peers:
            self.host.detach(self.peers.pop(worker))

    def submit(self, task):
        self.scheduler.submit(task)

    def call(self, task):
        self.calls.setdefault(self.actors[task.spec.target], []).append(task)

    def withdraw(self, task):
        if worker := None if self.scheduler.withdraw(task) else self.scheduler.holder(task):
            self.recall(worker)
            return self.scheduler.withdraw(task)
        return True

    def interrupt(self, task, force):
        if force:
            self.scheduler.stop(self.scheduler.holder(task))

    def stop_actor(self, actor, graceful):
        if worker := self.actors.pop(actor, None):
            self.calls.pop(worker, None)
            self.scheduler.stop(worker)
        self.scheduler.withdraw_actor(actor)

    def reserve(self, group):
        self.scheduler.bundles.add(group)

    def remove_group(self, group):
        self.scheduler.bundles.remove(group)

    def nodes(self):
        return []

    def forget(self, function):
        pass

    drop_blob = forget


class Machine(RuleBasedStateMachine):
    @initialize()
    def start(self):
        async def make():
            return Server(ImaginaryRaylet, private=True)

        self.server = asyncio.run(make())
        self.raylet, self.scheduler = self.server.engine, self.server.engine.scheduler
        self.outcomes = Counter()
        self.client, _ = self.server.greet(m.Hello(protocol=PROTOCOL, python=PYTHON), self.hear)
        self.mint = count(self.client.id << ID_BITS).__next__
        self.refs, self.results, self.actors, self.groups = [], set(), [], []
        self.function = self.mint()
        self.send(m.Put(self.function, Payload(b"f")))

    def hear(self, message):
        if isinstance(message, m.Ready):
            self.outcomes[message.id] += 1
            assert not (isinstance(message.outcome, Failure) and message.outcome.kind == "ObjectLostError")

    def send(self, message, peer=None):
        self.server.receive(peer or self.client, message)
        self.raylet.plan()

    def spec(self, target, needs=(), dep=None, inside=None, group=0, method="", retries=1, max_calls=0):
        deps, refs = (tuple(filter(None, [index is not None and pick(self.refs, index)])) for index in (dep, inside))
        options = Options(Needs(needs, group=group, max_calls=max_calls), max_retries=retries)
        return m.Submit(self.mint(), target, "f", Payload(refs=refs), deps=deps, method=method, options=options)

    def submit(self, spec):
        self.refs.append(spec.id)
        self.results.add(spec.id)
        self.send(spec)

    @rule(needs=st.sampled_from(NEEDS), dep=st.none() | choice, inside=st.none() | choice, copies=st.integers(1, 12))
    def submit_tasks(self, needs, dep, inside, copies):
        for _ in range(copies):
            self.submit(self.spec(self.function, needs, dep, inside, max_calls=int("GPU" in dict(needs))))

    @rule(index=choice)
    def submit_to_a_group(self, index):
        self.submit(self.spec(self.function, NEEDS[0], group=pick(self.groups, index) or 0))

    @rule(inside=st.none() | choice)
    def put(self, inside):
        self.refs.append(id := self.mint())
        self.send(m.Put(id, Payload(refs=tuple(filter(None, [inside and pick(self.refs[:-1], inside)])))))

    @rule(needs=st.sampled_from(NEEDS), dep=st.none() | choice, restarts=st.integers(0, 2))
    def create_actor(self, needs, dep, restarts):
        spec = self.spec(self.function, needs, dep, retries=0)  # a creation is restarted, never retried
        self.actors.append(spec.id)
        self.send(m.CreateActor(spec, ActorOptions(b"", max_restarts=restarts)))

    @rule(index=choice, dep=st.none() | choice, retries=st.integers(0, 1))
    def call_actor(self, index, dep, retries):
        if actor := pick(self.actors, index):
            self.submit(self.spec(actor, dep=dep, method="m", retries=retries))

    @rule(index=choice, no_restart=st.booleans())
    def kill_actor(self, index, no_restart):
        if actor := pick(self.actors, index):
            self.send(m.Kill(actor, no_restart))

    @rule(bundles=st.integers(1, 3))
    def create_group(self, bundles):
        self.groups.append(id := self.mint())
        self.send(m.CreateGroup(id, [NEEDS[0]] * bundles, "PACK", "", False, Payload()))

    @rule(index=choice)
    def remove_group(self, index):
        if group := pick(self.groups, index):
            self.send(m.RemoveGroup(group))

    @rule(index=choice, kind=st.sampled_from(["refs", "actors"]))
    def drop(self, index, kind):
        if id := pick(getattr(self, kind), index):
            getattr(self, kind).remove(id)
            self.results.discard(id)
            self.send(m.Release([id]))

    @rule(index=choice, force=st.booleans())
    def cancel(self, index, force):
        if id := pick(self.refs, index):
            self.send(m.Cancel(id, force, True))

    @rule()
    def workers_register(self):
        for worker in list(self.scheduler.workers.values()):
            self.scheduler.registered(worker)
        self.raylet.plan()

    def busy(self):
        workers = self.scheduler.workers.values()
        return [w for w in workers if w.state is State.LEASED and (w.tasks or self.raylet.calls.get(w))]

    @rule(index=choice, seconds=st.sampled_from([1e-5, 1e-5, 1.0]), fails=st.sampled_from([False] * 4 + [True]))
    def finish(self, index, seconds, fails):
        if worker := pick(self.busy(), index):
            task = worker.tasks[0] if worker.tasks else self.raylet.calls[worker].pop(0)
            assert all(id in self.server.objects.table for id in task.inputs()) or task.over
            self.scheduler.finished(worker, task.spec.id, seconds)
            failure = Failure("RayTaskError", "") if fails else None
            results = [] if fails else [Payload(refs=task.spec.args.refs)]
            self.server.task_done(m.Done(task.spec.id, 0, seconds, results, failure, retry=fails))
            self.raylet.plan()

    @rule(index=choice, blocked=st.booleans())
    def block(self, index, blocked):
        if worker := pick(self.busy(), index):
            self.scheduler.block(worker, blocked)
            self.raylet.plan()

    @rule()
    def time_passes(self):
        self.scheduler.tick()
        self.raylet.plan()

    @rule(index=choice)
    def worker_dies(self, index):
        if worker := pick((w for w in self.scheduler.workers.values() if w.state is not State.STARTING), index):
            self.raylet.kill(worker)
            self.raylet.plan()

    @invariant()
    def resources_balance(self):
        bundles = [bundle for reserved in self.scheduler.bundles._reserved.values() for bundle in reserved]
        for pool in [self.scheduler.node, *(pool for _, pool in bundles)]:
            held = Counter()
            for worker in self.scheduler.workers.values():
                if worker.grant and worker.grant.pool is pool:
                    held.update({name: n for name, n in worker.grant.demand if name != "CPU" or not worker.blocked})
            for grant, _ in bundles:
                held.update(dict(grant.demand) if grant.pool is pool else {})
            assert {name: pool.free[name] + held[name] for name in pool.total} == pool.total
            assert all(0 <= share <= UNIT for share in pool.gpus.values())

    @invariant()
    def every_placed_task_is_in_one_place(self):
        places = Counter(task for queue in self.scheduler.queues.values() for task in queue.tasks)
        for worker in self.scheduler.workers.values():
            places.update(worker.tasks if worker.actor is None or worker in self.raylet.actors.values() else ())
            places.update(self.raylet.calls.get(worker, ()))
        assert all(places[task] == task.placed for task in self.server.tasks.live.values())

    @invariant()
    def no_task_waits_behind_another_while_it_could_run(self):
        for queue in self.scheduler.queues.values():
            if grant := self.scheduler._take(queue):
                grant.give_back()
                assert all(len(worker.tasks) <= 1 for worker in queue.workers)
                assert not queue.tasks.size or any(w.state is State.STARTING for w in self.scheduler.workers.values())

    @invariant()
    def whatever_can_be_reached_exists(self):
        table = self.server.objects.table
        reached = [*self.refs, *self.actors, *(id for task in self.server.tasks.live.values() for id in task.inputs())]
        for id in reached:
            outcome = table[id].outcome
            assert not (isinstance(outcome, Failure) and outcome.kind == "ObjectLostError")
            reached += [inner for inner in outcome.refs if inner not in reached] if outcome else []

    def teardown(self):
        """Left to itself, every task ends exactly once; and when the client lets go, nothing is left."""
        for actor in self.actors:
            self.send(m.Kill(actor, True))
        for group in self.groups:
            self.send(m.RemoveGroup(group))
        for _ in range(5000):
            for worker in [w for w in self.scheduler.workers.values() if w.state is State.STOPPING]:
                self.raylet.kill(worker)
            self.workers_register()
            self.finish(0, 1e-5, False)
            for actor in list(self.raylet.actors):
                self.send(m.Kill(actor, True))
            if not self.server.tasks.live and all(w.grant is None for w in self.scheduler.workers.values()):
                break
        assert not self.server.tasks.live
        assert all(self.outcomes[id] == 1 for id in self.results)
        assert self.scheduler.node.free == self.scheduler.node.total
        self.send(m.Release(list(self.client.holds)))
        assert not self.server.objects.table and not self.server.actors.table


TestGeneratedEvents = Machine.TestCase
TestGeneratedEvents.settings = settings(max_examples=150, stateful_step_count=60, derandomize=True, deadline=None)
