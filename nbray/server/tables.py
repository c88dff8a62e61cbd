"""The rows of each table, as one session sees them, made only as they are read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import islice

from nbray.engine import Engine
from nbray.server.actors import Actor, Actors, State
from nbray.server.groups import Groups
from nbray.server.ledger import Entry, entry_of
from nbray.server.objects import Object, Objects
from nbray.server.roster import Roster
from nbray.server.sessions import Peer, Session
from nbray.server.stalls import Stalls
from nbray.server.tasks import LiveTask, Tasks
from nbray.wire import rows
from nbray.wire.records import ID_BITS, Failure, Needs, ObjectId, Payload, SessionId, TaskId
from nbray.wire.rows import hex_id, worker_id

_SAMPLED = 150
_OF_EACH_NAME = 3


class Tables:
    def __init__(
        self,
        sessions: dict[SessionId, Session],
        objects: Objects,
        tasks: Tasks,
        actors: Actors,
        groups: Groups,
        stalls: Stalls,
        roster: Roster,
        engine: Engine,
    ) -> None:
        self._sessions, self._objects, self._tasks, self._actors = sessions, objects, tasks, actors
        self._groups, self._stalls, self._roster, self._engine = groups, stalls, roster, engine

    # Tasks.

    def running(self, session: Session | None) -> dict[TaskId, float]:
        """With the time at which each began."""
        starts = self._engine.running()
        for actor in self._actors.table.values():
            lanes = actor.options.max_concurrency
            for task in islice(actor.sent.values(), lanes):
                starts[task.spec.id] = max(task.submitted, actor.last_ended if lanes == 1 else 0)
        live = self._tasks.live
        return {id: at for id, at in starts.items() if id in live and session in (None, live[id].submitter.session)}

    def functions(self, session: Session) -> list[rows.FunctionRow]:
        totals = {name: copy(row) for name, row in session.ledger.totals.items()}
        for id in self.running(session):
            row = totals[self._tasks.live[id].totals.name]
            row.waiting, row.running = row.waiting - 1, row.running + 1
        return list(totals.values())

    def running_tasks(self, session: Session) -> Iterator[Entry]:
        workers = {member.task: member.peer.id for member in self._roster.living.values()}
        for id, start in self.running(session).items():
            task = self._tasks.live[id]
            entry = entry_of(task.spec, task.tries, task.submitted)
            entry.state, entry.started, entry.reason = "running", start, "asked to stop" if task.cancelled else ""
            entry.worker = (
                task.route.worker if task.spec.method and isinstance(task.route, Actor) else workers.get(id, 0)
            )
            yield entry

    def waiting_tasks(self, session: Session, name: str | None = None) -> Iterator[Entry]:
        waiting = self._waiting(session, self._tasks.live.values())
        return self._with_reasons(task for task in waiting if name in (None, task.spec.name))

    def waiting_sample(self, session: Session) -> Iterator[Entry]:
        """A few of each name, from both ends of the queue, so that one long run of tasks does not hide the others."""
        live, seen = self._tasks.live.values(), Counter[str]()
        first = list(islice(self._waiting(session, live), _SAMPLED))
        last = list(islice(self._waiting(session, reversed(live)), _SAMPLED)) if len(first) == _SAMPLED else []
        for task in {task.spec.id: task for task in (*first, *reversed(last))}.values():
            seen[task.spec.name] += 1
            if seen[task.spec.name] <= _OF_EACH_NAME:
                yield from self._with_reasons([task])

    def _waiting(self, session: Session, tasks: Iterable[LiveTask]) -> Iterator[LiveTask]:
        running = self.running(session)
        for task in tasks if session.ledger.count("waiting") > len(running) else ():
            if task.submitter.session is session and task.spec.id not in running:
                yield task

    def _with_reasons(self, tasks: Iterable[LiveTask]) -> Iterator[Entry]:
        reasons: dict[Needs, str] = {}
        for task in tasks:
            entry = entry_of(task.spec, task.tries, task.submitted)
            entry.state, entry.reason = "waiting", self._why(task, reasons)
            yield entry

    def _why(self, task: LiveTask, reasons: dict[Needs, str]) -> str:
        if task.missing:
            makers = (self._tasks.live.get(self._objects.table[id].task) for id in task.spec.deps)
            maker = next((maker.spec.name for maker in makers if maker), None)
            others = f" and {task.missing - 1:,} more" if task.missing > 1 else ""
            return f"waiting for the result of {maker}(){others}" if maker else "waiting for its arguments"
        if task.spec.method and isinstance(task.route, Actor):
            return task.route.why_waiting()
        needs = task.spec.options.needs
        if needs not in reasons:
            reasons[needs] = self._stalls.of_task(task) or self._engine.why_waiting(task)
        return reasons[needs]

    def errors(self, session: Session) -> Iterator[rows.ErrorRow]:
        for entry in session.ledger.failures:
            yield rows.ErrorRow(
                task=hex_id(entry.id),
                name=entry.name,
                kind=entry.kind,
                message=entry.reason,
                cell=entry.origin,
                worker=worker_id(entry.worker) if entry.worker else None,
                time=entry.ended,
            )

    # Objects.

    def values(self, session: Session) -> list[tuple[int, ObjectId]]:
        """The size and id of each value: not functions, actors, groups or the blobs inside payloads."""
        groups = self._tasks.groups
        return [
            (found.outcome.size, id)
            for id, found in self._objects.table.items()
            if type(found.outcome) is Payload and found.on_free is None and id not in groups
            if found.creator is not None and found.creator.session is session
        ]

    def objects(self, session: Session, ids: Iterable[ObjectId]) -> Iterator[rows.ObjectRow]:
        members = {member.peer.id: member for member in self._roster.of(session)}
        peers = [member.peer for member in members.values()] + ([session.client] if session.client else [])
        users: dict[str, Counter[ObjectId]] = {}
        for id in ids:
            found = self._objects.table[id]
            value = found.outcome
            assert isinstance(value, Payload)
            where, node = self._engine.locate(value.blob.id) if value.blob else ("inline", None)
            if node is None and value.blob and (maker := members.get(value.blob.id >> ID_BITS)):
                node = maker.row.node
            yield rows.ObjectRow(
                id=hex_id(id),
                type=value.kind,
                size=value.size,
                where=where,  # type: ignore[arg-type]
                maker=found.maker,
                task=hex_id(found.task) if found.task else None,
                node=node,
                held_by=self._holders(id, found, peers, users),
            )

    def _holders(
        self, id: ObjectId, found: Object, peers: list[Peer], users: dict[str, Counter[ObjectId]]
    ) -> tuple[str, ...]:
        """`users` is filled by one search, the first time that it is needed."""
        holders = [peer for peer in peers if id in peer.holds]
        words = ["the client" if peer is peer.session.client else f"worker {worker_id(peer.id)}" for peer in holders]
        left = found.count - sum(peer.holds[id] for peer in holders)
        if left and not users:
            outcomes = [other.outcome for other in self._objects.table.values() if other.outcome is not None]
            users["task"] = Counter([used for task in self._tasks.live.values() for used in task.inputs()])
            users["other object"] = Counter([used for outcome in outcomes for used in outcome.refs])
        for noun, counts in users.items() if left else ():
            if number := counts[id]:
                words.append(f"{number:,} {noun}{'s' * (number > 1)}")
                left -= number
        return (*words, "its name, or an actor's restart") if left > 0 else tuple(words)

    # The rest.

    def workers(self, session: Session) -> Iterator[rows.WorkerRow]:
        actors = {actor.worker: actor for actor in self._actors.living() if actor.state is State.ALIVE}
        for member in self._roster.of(session):
            row = member.row
            if row.state != "dead":
                actor = actors.get(member.peer.id)
                task = next(iter(actor.sent.values()), None) if actor else self._tasks.live.get(member.task)
                row.state, row.actor = "running" if task else "idle", actor.creation.spec.name if actor else ""
                row.task, row.task_name = (hex_id(task.spec.id), task.spec.name) if task else (None, "")
            yield copy(row)

    def actors(self, session: Session) -> Iterator[rows.ActorRow]:
        for actor in self._actors.table.values():
            if actor.session is session or actor.options.namespace == session.namespace:
                death: Failure | None = actor.death if actor.state is State.DEAD else None
                starting = actor.state is State.STARTING and actor.id not in self._engine.running()
                yield rows.ActorRow(
                    id=hex_id(actor.id),
                    class_name=actor.creation.spec.name,
                    name=actor.options.name,
                    state=actor.state.name.lower(),  # type: ignore[arg-type]
                    reason=death.message if death else self._why(actor.creation, {}) if starting else "",
                    worker=worker_id(actor.worker) if actor.worker else None,
                    restarts=actor.creation.tries,
                    calls_waiting=actor.backlog(),
                    resources=dict(actor.creation.spec.options.needs.resources),
                    detached=actor.options.detached,
                )

    def nodes(self, _: Session) -> list[rows.NodeRow]:
        return [
            rows.NodeRow(
                id=n.id, host=n.host, state="alive" if n.alive else "dead", total=n.total, available=n.available
            )
            for n in self._engine.nodes()
        ]

    def placement_groups(self, session: Session) -> Iterator[rows.PlacementGroupRow]:
        for group in self._groups.rows(session):
            yield rows.PlacementGroupRow(
                id=hex_id(group.id),
                name=group.name,
                state=group.state.lower(),  # type: ignore[arg-type]
                strategy=group.strategy,
                bundles=list(map(dict, group.bundles)),
            )

    def sessions(self, asker: Session) -> Iterator[rows.SessionRow]:
        workers = Counter(peer.session for peer in self._roster.living)
        for session in self._sessions.values():
            if session.client is not None:
                yield rows.SessionRow(
                    id=session.id,
                    name=session.name,
                    state="connected" if session.absent_since is None else "absent",
                    own=session is asker,
                    started=session.started,
                    tasks=session.ledger.count("waiting"),
                    workers=workers[session],
                )
