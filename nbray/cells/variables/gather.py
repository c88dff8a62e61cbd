"""Works out, in the kernel, everything that some code can reach."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from nbray.cells.names import NOTHING, Names, identifiers
from nbray.cells.variables import attachments, namespace
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.interface import VariableError
from nbray.cells.variables.messages import Bindings, Link, Record, Spans, Threads, Uid, Value
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.reach import Reach, reach
from nbray.cells.variables.scan import Scan

_TEXTS = 1000


def _words(values: Iterable[Any]) -> set[str]:
    """The identifiers in variables that hold text, such as a query or a list of them."""
    words = set[str]()
    for value in values:
        if type(value) in (list, tuple, dict) and len(value) < _TEXTS:
            words |= _words(item for item in (value.values() if type(value) is dict else value) if type(item) is str)
        elif type(value) is str and len(value) < 100 * _TEXTS:
            words |= identifiers(value)
    return words


def _definitions(ipython: Any) -> Iterator[str]:
    """The classes that the notebook has defined."""
    for name, value in namespace.variables(ipython):
        if issubclass(type(value), type) and value.__module__ == "__main__":
            yield name


def local_reach(ipython: Any, heap: Heap, names: Names) -> Reach:
    """The same for a cell that runs in the kernel, where nothing has to be taken apart."""
    seen, found = set[str](), Reach([], names, [])
    while True:
        names, wanted = found.names, set(found.names.reads)
        if names.texts:
            wanted |= names.words | _words(map(heap.namespace.get, wanted))
        if names.everything:
            wanted.update(name for name, _ in namespace.variables(ipython))
        if wanted <= seen:
            return found._replace(names=names._replace(reads=frozenset(seen)))
        more = reach(heap, [heap.namespace.get(name) for name in wanted - seen])
        seen |= wanted
        found = Reach(found.uids + more.uids, names.union(more.names), found.proxies + more.proxies)


class Gathering:
    """The names and objects that code will need in `shell`. The kernel's are scanned, and the rest looked up."""

    def __init__(self, ipython: Any, directory: Directory, shell: str | None, may_leave: Callable[[str], bool]) -> None:
        self._ipython, self._directory, self._shell, self._may_leave = ipython, directory, shell, may_leave
        self.held_back = set[str]()
        """The attachments that are secrets."""
        self.scan = Scan(directory.heap)
        self.names = NOTHING
        self.checked = set[str]()
        self.bindings: Bindings = []
        self.absent: list[str] = []
        self.optional: list[str] = []
        self.owners: dict[Uid, str] = {}
        """Each object, with the first variable that led to it."""
        self._roots = set[Uid]()
        self._modules = set[str]()
        self.values: dict[str, Any] = {}

    def value(self, value: Any, owner: str) -> Value:
        return self._follow(self.scan.value(value), owner)

    def read(self, names: Names, only: set[str] | None = None, attached: Collection[str] = ()) -> None:
        """Add these names, and those that the code in all the values uses."""
        self.names = self.names.union(names)
        while True:
            wanted = self.names.reads
            if self.names.texts:
                wanted |= self.names.words | _words(map(self._ipython.user_ns.get, wanted))
            todo = (wanted if only is None else wanted & only) - self.checked
            if not todo and self.names.everything and only is None:
                todo = frozenset(name for name, _ in namespace.variables(self._ipython)) - self.checked
                self.optional += todo
            if not todo and self.names.definitions and only is None:
                todo = frozenset(_definitions(self._ipython)) - self.checked
                self.optional += todo
            if not todo and only is None and (attached or self.names.imports):
                todo = (
                    frozenset(attachments.of_modules(self.names.imports, self._modules).union(attached)) - self.checked
                )
                self.held_back.update(filter(self._is_secret, todo - self.held_back))
                todo -= self.held_back
                self.optional += todo
            if not todo:
                break
            self._bind(todo)
        self.scan.finish()

    def read_shared(self, threads: Threads) -> None:
        """Add what a shell's threads use. Variables come first, so that an object is known by its name."""
        heap = self._directory.heap
        entries = ((name, heap.find(value)) for name, value in namespace.variables(self._ipython))
        named = [name for name, entry in entries if entry is not None and entry.uid in threads.uids]
        self.read(Names(reads=threads.names.union(named)))
        self.walk([uid for uid in threads.uids if heap.has(uid) or self._directory.sources(uid)], "a value")
        self.read(NOTHING)

    def _is_secret(self, name: str) -> bool:
        """`openai.api_key` is held back as an environment variable of that name would be."""
        return not self._may_leave(name.rpartition(":")[2]) and attachments.holds_secret(name)

    def _bind(self, names: Iterable[str]) -> None:
        values = {}
        for name in sorted(names):
            self.checked.add(name)
            if (value := self._value_of(name)) is MISSING:
                self.absent.append(name)
            else:
                values[name] = value
        self.values |= values
        for group, value in self.scan.bindings(values):
            self.bindings.append((group, self._follow(value, group[0])))

    def _value_of(self, name: str) -> Any:
        if attachments.is_attachment(name):
            return attachments.value_in(self._ipython.user_ns, name)
        return namespace.value_of(self._ipython, name)

    def _follow(self, value: Value, owner: str) -> Value:
        if type(value) is Record:
            self.names = self.names.union(value.names)
        elif type(value) is Link:
            self.walk([value.uid], owner)
        return value

    def walk(self, uids: Iterable[Uid], owner: str) -> None:
        heap, nodes, todo = self._directory.heap, self._directory.nodes, list(uids)
        self._roots.update(todo)
        while todo:
            uid = todo.pop()
            if uid in self.owners:
                continue
            if heap.has(uid):
                record = self.scan.record(uid)
                is_open = record.outline is None
                self._name_definition(self.scan.objects[uid], record)
            elif self._directory.sources(uid):
                record = nodes[uid].record
                is_open = record.outline is None or nodes[uid].home == self._shell
            elif owner in self.optional:
                continue
            else:
                raise VariableError(f"`{owner}` is, or holds, a value that was lost with its shell. Make it again.")
            self.owners[uid] = owner
            if is_open:
                self.names = self.names.union(record.names)
                # What an object that cannot travel could touch may have been dropped since.
                todo += record.children if record.outline is None else filter(nodes.__contains__, record.children)

    def roots(self) -> dict[str, Uid]:
        return {name: value.uid for group, value in self.bindings if type(value) is Link for name in group}

    def windows(self) -> dict[Uid, Spans]:
        """The kernel's large arrays that the code can see only through views, and what those show."""
        scanned, found = self.scan.records, dict[Uid, Spans]()
        records = [scanned.get(uid) or self._directory.nodes[uid].record for uid in self.owners]
        for record in records if not self.names.behind_views else ():
            for uid, spans in record.windows.items():
                found.setdefault(uid, []).extend(spans)
        for record in records if found else ():
            for uid in (found.keys() & record.children) - record.windows.keys():
                del found[uid]
        return {uid: found[uid] for uid in found.keys() - self._roots if uid in scanned and scanned[uid].memory}

    def _name_definition(self, value: Any, record: Record) -> None:
        """pickle, and so multiprocessing, expect to find a class or a function under its own name."""
        if record.definition:
            name = str(getattr(value, "__qualname__", "")).partition(".")[0]
            if name not in self.names.reads and self._ipython.user_ns.get(name) is value:
                self.names = self.names.union(Names(reads=frozenset({name})))

    def refuse_stand_ins(self, who: str) -> None:
        """Nobody would be there to answer them."""
        for uid, owner in self.owners.items():
            node = self._directory.nodes[uid]
            if node.record.outline is not None and node.home != self._shell and owner not in self.optional:
                raise VariableError(
                    f"`{owner}` is, or holds, a {node.record.outline.qualname}, which cannot leave its process, "
                    f"and {who} cannot call back to it. Make it inside the cell, or pass its contents, such as a list."
                )
