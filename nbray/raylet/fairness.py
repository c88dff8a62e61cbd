"""How sessions share a machine, so that a busy one does not starve another."""

from collections import Counter
from collections.abc import Iterable

from nbray.raylet.leases import Queue
from nbray.raylet.resources import Pool
from nbray.wire.records import SessionId

BRIEF = 30.0
"""Resources are kept idle, to gather room for a larger task, only while tasks of at most this length finish."""


def standings(queues: Iterable[Queue]) -> dict[SessionId, tuple[int, int]]:
    """For each session, how many tasks it is running and when it was last served. The lowest goes first."""
    found: dict[SessionId, tuple[int, int]] = {}
    for queue in queues:
        running, served = found.get(queue.session, (0, 0))
        running += 0 if queue.for_actors else sum(not worker.blocked for worker in queue.workers)
        found[queue.session] = running, max(served, queue.served)
    return found


def in_the_way(queue: Queue, behind: Iterable[Queue], node: Pool) -> list[Queue]:
    """Other sessions' queues that must pause, or they would take back each resource before enough is free for this."""
    wanted = dict(queue.demand)
    floods = [
        other
        for other in behind
        if other.session != queue.session
        and 0 < other.seconds < BRIEF
        and not (other.for_actors or other.needs.group)
        and any(name in wanted for name, _ in other.demand)
    ]
    if queue.needs.group or not floods:
        return []
    room = Counter(node.free)
    for flood in floods:
        running = sum(not worker.blocked for worker in flood.workers)
        room.update({name: amount * running for name, amount in flood.demand})
    return floods if all(room[name] >= amount for name, amount in wanted.items()) else []
