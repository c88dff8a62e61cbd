"""Tells the user about work that would otherwise wait for ever in silence."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from nbray.engine import Engine
from nbray.server.actors import Actors
from nbray.server.groups import Groups
from nbray.server.sessions import Session
from nbray.server.tasks import LiveTask, Tasks
from nbray.wire.messages import Output
from nbray.wire.records import Amounts, GroupId, Needs, SessionId
from nbray.wire.units import format_amounts

PATIENCE = 2.0
_INTERVAL = 1.0
_MOST_SCANNED = 2000
_MOST_NAMED = 5
_SLACK = 1e-6

Holder = tuple[str, Session, Amounts]


class Stalls:
    """Work is stalled if it would not fit even when every running task had finished."""

    def __init__(self, tasks: Tasks, actors: Actors, groups: Groups, engine: Engine) -> None:
        self._tasks, self._actors, self._groups, self._engine = tasks, actors, groups, engine
        self._told: set[tuple[SessionId, Needs | GroupId]] = set()
        asyncio.get_running_loop().call_later(_INTERVAL, self._check)

    def _check(self) -> None:
        asyncio.get_running_loop().call_later(_INTERVAL, self._check)
        before = time.time() - PATIENCE
        live = self._tasks.live.values()
        sample = chain(islice(live, _MOST_SCANNED), islice(reversed(live), _MOST_SCANNED))
        running = self._engine.running() if live else {}
        waiting = {
            (task.session, task.spec.options.needs): task
            for task in sample
            if task.placed and task.submitted < before and not task.spec.method and task.spec.id not in running
        }
        groups = [group for group in self._groups.living() if group.row.state == "PENDING" and group.created < before]
        self._told &= {*waiting, *((group.session.id, group.row.id) for group in groups)}
        if waiting:
            ancestors = {ancestor.spec.id for task in waiting.values() for ancestor in self._ancestors(task)}
            for id in running.keys() - ancestors:
                if task := self._tasks.live.get(id):
                    waiting.pop((task.session, task.spec.options.needs), None)
        for key, task in waiting.items():
            if key not in self._told and (reason := self.of_task(task)):
                self._told.add(key)
                subject = f"The actor {task.spec.name}" if task.actor else f"{task.spec.name}()"
                text = f"nbray: {subject} cannot start: it {reason}\n"
                task.submitter.session.show(Output(task.spec.id, task.spec.origin, "stderr", text))
        for group in groups:
            key = (group.session.id, group.row.id)  # type: ignore[assignment]
            if key not in self._told and (
                reason := self._of_group(group.row.bundles, group.row.strategy, group.session)
            ):
                self._told.add(key)
                group.session.show(
                    Output(0, 0, "stderr", f"nbray: A placement group cannot be reserved: it {reason}\n")
                )

    def _ancestors(self, task: LiveTask) -> Iterator[LiveTask]:
        while parent := self._tasks.live.get(task.spec.parent):
            yield (task := parent)

    def _nodes(self) -> list[dict[str, float]]:
        return [node.total for node in self._engine.nodes() if node.alive]

    def _holders(self, group: GroupId) -> list[Holder]:
        holders: list[Holder] = [
            (f"the actor {actor.options.name or actor.creation.spec.name}", actor.session, needs.resources)
            for actor in self._actors.living()
            if actor.creation.over and (needs := actor.creation.spec.options.needs).group == group
        ]
        for record in [] if group else self._groups.living():
            if record.row.state == "CREATED":
                name = f"the placement group {record.row.name or format(record.row.id, '016x')}"
                holders.append((name, record.session, _sum(record.row.bundles)))
        return holders

    def of_task(self, task: LiveTask) -> str | None:
        needs = task.spec.options.needs
        rooms = self._nodes()
        if needs.group:
            rows = [record.row for record in self._groups.living() if record.row.id == needs.group]
            if not rows or rows[0].state != "CREATED":
                return None
            rooms = list(map(dict, rows[0].bundles))
        holders = self._holders(needs.group)
        for parent in self._ancestors(task):  # one that waits for its children gives back only its CPU
            if not parent.spec.method and parent.spec.options.needs.group == needs.group:
                kept = tuple(item for item in parent.spec.options.needs.resources if item[0] != "CPU")
                holders.append((f"its caller {parent.spec.name}()", parent.submitter.session, kept))
        return _explain([needs.resources], rooms, holders, task.submitter.session)

    def _of_group(self, bundles: list[Amounts], strategy: str, session: Session) -> str | None:
        nodes = self._nodes()
        if strategy == "STRICT_SPREAD" and len(bundles) > len(nodes):
            return f"needs {len(bundles)} nodes, and there are {len(nodes)}."
        return _explain([_sum(bundles)] if strategy == "STRICT_PACK" else bundles, nodes, self._holders(0), session)


def _sum(parts: list[Amounts]) -> Amounts:
    total = Counter[str]()
    for part in parts:
        total.update(dict(part))
    return tuple(total.items())


def _explain(parts: list[Amounts], rooms: list[dict[str, float]], holders: list[Holder], asker: Session) -> str | None:
    """`parts` must each fit one of `rooms` (nodes or bundles), of which `holders` have taken some for good."""
    wanted, have = _sum(parts), dict(_sum([tuple(room.items()) for room in rooms]))
    fit = all(any(all(room.get(name, 0) + _SLACK >= n for name, n in part) for room in rooms) for part in parts)
    if not fit or any(have.get(name, 0) + _SLACK < amount for name, amount in wanted):
        most = [(name, max((room.get(name, 0) for room in rooms), default=0)) for name, _ in wanted]
        where = "the server has" if len(rooms) == 1 else "no node has more than"
        return f"needs {format_amounts(wanted)}, and {where} {format_amounts(most)}. Ask for less, or add resources."
    held = dict(_sum([amounts for _, _, amounts in holders]))
    short = {name for name, amount in wanted if have[name] - held.get(name, 0) + _SLACK < amount}
    if not short:
        return None
    named = [
        f"{who if session.namespace == asker.namespace else 'another session'} holds {format_amounts(relevant)}"
        for who, session, amounts in holders
        if (relevant := [(name, amount) for name, amount in amounts if name in short])
    ]
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and so do {len(named) - _MOST_NAMED} more"]
    return (
        f"needs {format_amounts(wanted)}, and of {format_amounts([(name, have[name]) for name in sorted(short)])}, "
        f"{', '.join(named)}. Free some of that, or ask for less."
    )
