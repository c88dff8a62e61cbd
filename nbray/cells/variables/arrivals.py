"""Brings objects from the shells into the kernel, and holds the places of those that have not come."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from nbray.cells.variables import namespace, proxies
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.heap import ancestors
from nbray.cells.variables.interface import Outcome, Transport, VariableError, count
from nbray.cells.variables.load import Load, still_held
from nbray.cells.variables.memory import MissingChunkError
from nbray.cells.variables.messages import Export, Link, Record, Report, Uid, Value
from nbray.cells.variables.proxies import Placeholder


class Arrivals:
    def __init__(self, ipython: Any, directory: Directory, transport: Transport) -> None:
        self._ipython, self._directory, self._transport = ipython, directory, transport
        self._heap = directory.heap
        self.placeholders: weakref.WeakValueDictionary[Uid, Placeholder] = weakref.WeakValueDictionary()

    def fetch(self, wanted: Mapping[Uid, str], outcome: Outcome) -> Load:
        """Get these objects, each for a variable. The returned load keeps them alive."""
        return self.load(wanted, {}, set(), outcome)

    def load(
        self,
        wanted: Mapping[Uid, str],
        given: dict[Uid, Record],
        stale: set[Uid],
        outcome: Outcome,
        shell: str | None = None,
    ) -> Load:
        """Make the `wanted` objects, and bring the `stale` ones up to date. What is not `given` is asked for."""
        if not wanted and not given:
            return Load(self._heap, ())
        kept = [entry.value for uid in stale if (entry := self._heap.get(uid))]  # Until the names have been dealt with.
        load = Load(self._heap, self._complete(wanted, given, stale, outcome, shell), lenient=True)
        if any(isinstance(error, MissingChunkError) for error in load.failed.values()):
            first, again = load, {uid: wanted.get(uid, "") for uid in load.failed}
            load = Load(self._heap, self._complete(again, {}, set(again), outcome, shell), lenient=True)
            load.objects |= {uid: value for uid, value in first.objects.items() if uid not in again}
        if load.failed:
            self._give_up(load, wanted, outcome)
        self._directory.pin([*load.records, *given])
        self._resolve(load)
        del kept
        for value in still_held(load.replaced):
            name = wanted.get(getattr(self._heap.find(value), "uid", 0), "a value")
            outcome.notes.append(
                f"A {type(value).__name__} in `{name}` could not be changed in place. Variables, lists, "
                "dictionaries and attributes have the new one, but something else, such as a tuple, still has the old."
            )
        return load

    def _complete(
        self, wanted: Mapping[Uid, str], given: dict[Uid, Record], stale: set[Uid], outcome: Outcome, shell: str | None
    ) -> list[Record]:
        directory, records = self._directory, dict[Uid, Record]()
        todo, seen = list(wanted.items())[::-1], set[Uid]()
        while todo:
            missing: defaultdict[str, list[tuple[Uid, str]]] = defaultdict(list)
            while todo:
                uid, name = todo.pop()
                if uid in records or (self._heap.has(uid) and uid not in stale):
                    continue
                node, record = directory.nodes.get(uid), given.get(uid)
                if node is not None and node.record.outline is not None:
                    records[uid] = node.record
                elif record is not None and record.body is not None:
                    records[uid] = record
                    count(outcome.received, name, record.weight())
                    todo += ((child, name) for child in record.children)
                elif uid not in seen:
                    seen.add(uid)
                    missing[self._source(uid, name, shell)].append((uid, name))
                    todo += ((child, name) for child in directory.children(uid))
            for source, needed in missing.items():
                report: Report = self._transport.ask(source, Export([uid for uid, _ in needed]))
                directory.take(source, report)
                given = given | {record.uid: record for record in report.records}
                todo += needed
        return list(records.values())

    def _source(self, uid: Uid, name: str, shell: str | None) -> str:
        sources = self._directory.sources(uid)
        node = self._directory.nodes.get(uid)
        if shell is not None and (shell in sources or node is None or (node.home == shell and self._heap.has(uid))):
            return shell
        if not sources:
            raise VariableError(f"`{name}` is, or holds, a value that was lost with its shell. Make it again.")
        return min(sources)

    def _give_up(self, load: Load, wanted: Mapping[Uid, str], outcome: Outcome) -> None:
        """What cannot be loaded stays remote, and a variable that held an older copy gets a stand-in too."""
        directory, heap = self._directory, self._heap
        reason = next(iter(load.failed.values()))
        outdated = load.failed.keys() & load.old_ids.keys()
        spoiled = ancestors(outdated, (node.record for node in directory.nodes.values())) if outdated else set()
        uids = {key: uid for uid, key in load.old_ids.items() if uid in outdated}
        uids |= {id(heap.entries[uid].value): uid for uid in spoiled if heap.has(uid) and directory.sources(uid)}
        names = [name for name, value in namespace.variables(self._ipython) if id(value) in uids]
        heap.drop(uids.values())
        directory.pin(uids.values())
        for uid in {*uids.values(), *(load.failed.keys() & wanted.keys())}:
            load.failed.pop(uid, None)
            load.stand_in(directory.nodes[uid].record)
        namespace.swap(self._ipython, {key: load.objects[uid] for key, uid in uids.items()})
        if outdated:
            subject = ", ".join(
                f"`{name}`" for name in names or sorted({wanted.get(uid, "a value") for uid in outdated})
            )
            outcome.notes.append(
                f"The changes to {subject} cannot be made in the kernel ({type(reason).__name__}: {reason}). "
                "The name now stands for the remote object; anything else that held the local one has its old state."
            )

    def _resolve(self, load: Load) -> None:
        arrived = {}
        for uid in load.objects.keys() & self.placeholders.keys() if self.placeholders else ():
            if uid not in load.failed and (placeholder := self.placeholders.pop(uid, None)) is not None:
                object.__setattr__(placeholder, "_nbray_value", load.objects[uid])
                arrived[id(placeholder)] = load.objects[uid]
        namespace.swap(self._ipython, arrived)

    def value(self, value: Value, load: Load, name: str, outcome: Outcome) -> Any:
        """The object, or a proxy for it."""
        if type(value) is not Link or (value.uid in load.objects and value.uid not in load.failed):
            return load.value(value)
        if (entry := self._heap.get(value.uid)) is not None:
            return entry.value
        record = self._directory.nodes[value.uid].record
        if record.outline is not None:
            return load.stand_in(record)
        outcome.left[name] = self._directory.size(value.uid)
        placeholder = self.placeholders[value.uid] = Placeholder(record, self._use)
        self._heap.add(placeholder, value.uid).foreign = True
        return placeholder

    def _use(self, placeholder: Placeholder, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not hasattr(placeholder, "_nbray_value"):
            self._heap.refuse_if_busy()
            self.fetch_all([placeholder], Outcome())
        return proxies.perform(placeholder._nbray_value, method, args, kwargs)

    def fetch_all(self, values: Iterable[Any], outcome: Outcome) -> bool:
        """Fetch those that are placeholders. Returns whether there were any."""
        waiting = {
            id(value): value for value in values if type(value) is Placeholder and not hasattr(value, "_nbray_value")
        }
        if waiting:
            names = {id(value): name for name, value in reversed(self._ipython.user_ns.items()) if id(value) in waiting}
            names |= {id(value): name for name, value in namespace.variables(self._ipython) if id(value) in waiting}
            self.fetch({value._nbray_uid: names.get(key, "a value") for key, value in waiting.items()}, outcome)
        return bool(waiting)
