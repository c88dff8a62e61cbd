"""How the variables that the shells have pass to the session's next kernel.

A kernel keeps a list of them on the server. Its successor gives the list to each shell, which reports those names as
if a cell had just bound them, together with what was bound by the cells whose reports the old kernel never took in.
"""

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from nbray.cells.names import of_cell
from nbray.cells.own_modules import loaded, read_source
from nbray.cells.variables.attachments import is_attachment, module_of, value_in
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.heap import Heap, ancestors, closure
from nbray.cells.variables.messages import Link, Uid, Update
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.scan import Scan


class Heirloom(NamedTuple):
    name: str
    """In the kernel that listed it."""
    shell: str
    uid: Uid | None
    is_data: bool
    """False for a small constant, an import or a definition."""
    precious: bool
    """Whether a shell has made or changed the data, and not only been sent it, or a cell has assigned it."""
    used: bool
    """Whether a local cell has read the kernel's copy, and so perhaps changed it, since the shell last saw it."""
    source: tuple[str, int] | None = None
    """For the data of one of the user's modules: the path of its file, and a hash of the text that was run."""

    @property
    def is_attachment(self) -> bool:
        return is_attachment(self.name)

    def suits_a_new_kernel(self) -> bool:
        """For an attachment. People restart a kernel to load an edit, which the old data must not undo."""
        if self.source is not None and _hash(read_source(self.source[0]) or "") != self.source[1]:
            return False
        return self.precious or module_of(self.name) not in sys.modules


class Inventory(NamedTuple):
    """Asks a shell for a report that binds these variables, and to drop all else."""

    update: Update
    heirlooms: Mapping[str, Heirloom]
    """By the name that each is to have."""
    serials: list[int]
    """Of the cells that no kernel has taken in."""


def _is_variable(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_nbray")


@functools.lru_cache(maxsize=1024)
def _hash(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def _source(name: str) -> tuple[str, int] | None:
    source = loaded.sources.get(module_of(name))
    return source and (source.path, _hash(source.text))


def _mark(heap: Heap, value: Any) -> Any:
    """Enough to know the value again, without keeping a large one alive."""
    return value if (entry := heap.find(value)) is None else Link(entry.uid)


def _same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) is Link and one == other)


class Bequest:
    """The kernel's side."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._bound: dict[str, tuple[str, Any]] = {}
        self._attached: dict[str, str] = {}
        """With the shell that had each last. Its module keeps the value there."""
        self._used = set[str]()
        self._precious = set[str]()
        self.has_grown = False
        """Whether a shell has been sent a variable that the last list lacks."""

    def bound(self, name: str, shell: str, value: Any) -> None:
        """By a shell."""
        if _is_variable(name):
            self._bound[name] = shell, _mark(self._directory.heap, value)
            self._used.discard(name)
        elif is_attachment(name):
            self._attached[name] = shell
        self._precious.add(name)

    def changed(self, names: Iterable[str]) -> None:
        """In place, by a shell; or attachments, by any cell's assignment."""
        self._precious.update(names)

    def sent(self, shell: str, names: list[str]) -> None:
        heap = self._directory.heap
        self._attached |= dict.fromkeys(filter(is_attachment, names), shell)
        for name in filter(_is_variable, names):
            mark = _mark(heap, heap.namespace.get(name, MISSING))
            if name not in self._bound or not _same(self._bound[name][1], mark):
                self._bound[name], self.has_grown = (shell, mark), True
                self._precious.discard(name)
            self._used.discard(name)

    def read_locally(self, source: str) -> None:
        if self._bound:
            self._used |= self._bound.keys() & of_cell(source).reads

    def heirlooms(self, several_shells: bool) -> list[Heirloom]:
        directory, heap, found = self._directory, self._directory.heap, []
        self.has_grown = False
        for name, (shell, mark) in list(self._bound.items()):
            value = heap.namespace.get(name, MISSING)
            if value is MISSING or not _same(mark, _mark(heap, value) if type(mark) is Link else value):
                del self._bound[name]
            elif type(mark) is not Link:
                found.append(Heirloom(name, shell, None, False, False, False))
            else:  # it may have been changed since, in another shell
                parts = closure([mark.uid], directory.parts) if several_shells else [mark.uid]
                if sources := set.intersection(*map(directory.sources, parts)):
                    record = directory.nodes[mark.uid].record
                    data = not record.definition and record.type != "builtins:module"
                    source = shell if shell in sources else min(sources)
                    flags = data, data and name in self._precious, data and name in self._used
                    found.append(Heirloom(name, source, mark.uid, *flags))
        for name, shell in self._attached.items():
            found.append(Heirloom(name, shell, None, False, name in self._precious, False, _source(name)))
        return found


class Estate:
    """A shell's side: what its cells have bound, each with the serial of the cell."""

    def __init__(self) -> None:
        self._bound: dict[str, tuple[int, Any]] = {}

    def note(self, heap: Heap, serial: int, changes: Mapping[str, Any]) -> None:
        self._bound |= {name: (serial, _mark(heap, value)) for name, value in changes.items() if _is_variable(name)}
        self._bound |= {name: (serial, None) for name in changes if is_attachment(name)}

    def note_inputs(self, heap: Heap, bindings: Mapping[str, Any]) -> None:
        known = self._bound
        new = {
            name: value
            for name, value in bindings.items()
            if name not in known or not (is_attachment(name) or _same(known[name][1], _mark(heap, value)))
        }
        self.note(heap, 0, new)

    def gather(self, heap: Heap, inventory: Inventory) -> dict[str, Any]:
        """Read before the inventory's update is applied. From now on, every object counts as unknown to the kernel."""
        marks = {
            name: self._bound.get(heirloom.name, (0, MISSING))[1] if heirloom.uid is None else Link(heirloom.uid)
            for name, heirloom in inventory.heirlooms.items()
        }
        marks |= {name: mark for name, (serial, mark) in self._bound.items() if serial in inventory.serials}
        marks |= {name: _mark(heap, value_in({}, name)) for name in marks if is_attachment(name)}
        values = {
            name: heap.entries[mark.uid].value if type(mark) is Link else mark
            for name, mark in marks.items()
            if mark is not MISSING and (type(mark) is not Link or heap.has(mark.uid))
        }
        if foreign := [uid for uid, entry in heap.entries.items() if entry.foreign]:  # stand-ins that lead nowhere now
            scan = Scan(heap)
            scan.follow(mark.uid for mark in marks.values() if type(mark) is Link)
            broken = {Link(uid) for uid in ancestors(foreign, scan.records.values())}
            values = {
                name: values[name] for name in values if type(marks[name]) is not Link or marks[name] not in broken
            }
        for entry in heap.entries.values():
            entry.digest = b"unknown"
        return values
