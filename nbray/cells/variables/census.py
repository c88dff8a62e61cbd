"""Says where the notebook's variables are, by name. It moves nothing."""

import sys
from collections.abc import Iterable
from typing import Any

from nbray.cells.variables import namespace
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.heap import ancestors
from nbray.cells.variables.interface import Row
from nbray.cells.variables.messages import Uid
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.proxies import Proxy


class Census:
    def __init__(self, ipython: Any, directory: Directory) -> None:
        self._ipython, self._directory, self._heap = ipython, directory, directory.heap

    def locate(self, name: str) -> tuple[str, Any] | None:
        value = self._ipython.user_ns.get(name)
        if (
            issubclass(type(value), Proxy)
            and not self._heap.has(uid := value._nbray_uid)
            and self._directory.sources(uid)
        ):
            return min(self._directory.sources(uid)), uid
        return None

    def _uids(self) -> dict[str, Uid]:
        found = ((name, self._heap.find(value)) for name, value in namespace.variables(self._ipython))
        return {name: entry.uid for name, entry in found if entry is not None and entry.uid in self._directory.nodes}

    def rows(self, small: dict[str, tuple[str, Any]]) -> list[Row]:
        rows = {}
        for name, (shell, value) in small.items():
            if (
                self._ipython.user_ns.get(name, MISSING) is value
                and not isinstance(value, type(sys))
                and not callable(value)
            ):
                rows[name] = Row(name, type(value).__name__, sys.getsizeof(value), ("kernel", shell), True)
        for name, uid in self._uids().items():
            node = self._directory.nodes[uid]
            if node.holders and not isinstance(self._ipython.user_ns[name], type(sys)):
                where = ("kernel",) * self._heap.has(uid) + tuple(sorted(self._directory.sources(uid)))
                kind = node.record.type.partition(":")[2]
                rows[name] = Row(name, kind, self._directory.size(uid), where, node.record.outline is None)
        return [rows[name] for name in sorted(rows) if not name.startswith("_")]

    def holding(self, uids: Iterable[Uid]) -> list[str]:
        affected = ancestors(uids, (node.record for node in self._directory.nodes.values()))
        return sorted(name for name, uid in self._uids().items() if uid in affected)

    def only_copies(self, shell: str | None) -> list[str]:
        outlines = ((uid, self._directory.nodes[uid].record.outline) for uid in self._directory.only_in(shell))
        return self.holding(uid for uid, outline in outlines if outline is None or not outline.spent)
