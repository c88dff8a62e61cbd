"""A cell that is away, and what the notebook has done meanwhile if it is a job."""

from dataclasses import dataclass, field
from typing import Any

from nbray.cells.names import NOTHING, Names
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.heap import closure
from nbray.cells.variables.interface import Outcome
from nbray.cells.variables.messages import Report, Uid
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.proxies import Placeholder
from nbray.cells.variables.scan import Scan


@dataclass(eq=False)
class Ticket:
    """A cell that is on its way, running, or not yet received."""

    shell: str
    serial: int
    clock: int
    job: str | None = None
    request: Any = None
    """For `ShellVariables.begin`. It points into live arrays: submit it at once."""
    source: str = ""
    names: Names = NOTHING
    checked: set[str] = field(default_factory=set)
    fetch: frozenset[str] = frozenset()
    roots: dict[str, Uid] = field(default_factory=dict)
    owners: dict[Uid, str] = field(default_factory=dict)
    objects: dict[Uid, Any] = field(default_factory=dict)
    """Keeps the kernel's copies alive for the changes that will come."""
    delivered: set[Uid] = field(default_factory=set)
    outcome: Outcome = field(default_factory=Outcome)
    bound: dict[str, Any] = field(default_factory=dict)
    """A job's: the namespace when it left."""
    rebound: set[str] = field(default_factory=set)
    backlog: list[Report] = field(default_factory=list)
    beside_threads: bool = False
    """Whether the kernel has had threads that could change its objects meanwhile."""

    def is_overtaken(self, name: str, namespace: dict[str, Any]) -> bool:
        """Whether the notebook has bound or deleted the name since this job left."""
        if self.job is None:
            return False
        then, now = self.bound.get(name, MISSING), namespace.get(name, MISSING)
        return name in self.rebound or (then is not now and not _became(then, now))

    def awaits(self, namespace: dict[str, Any]) -> set[str]:
        """The names that this job may yet bind."""
        return {name for name in self.names.writes if self.job and not self.is_overtaken(name, namespace)}

    def conflicts(self, directory: Directory, report: Report) -> dict[str, set[Uid]]:
        """The variables that both the job and the notebook have changed, each with the job's changes to it.

        Changes to separate parts of a value merge. Changes to one object, or to an object and a part of it, do not.
        """
        theirs = set(report.changed) & directory.nodes.keys() & self.owners.keys()
        if self.job is None or not theirs:
            return {}
        parts = {name: closure([uid], directory.parts) for name, uid in self.roots.items()}
        parts = {name: uids for name, uids in parts.items() if not theirs.isdisjoint(uids)}
        scan = Scan(directory.heap)
        scan.follow(theirs.union(*parts.values()))
        scan.finish()
        directory.commit(scan)
        ours = {
            uid
            for uid in theirs.union(*parts.values())
            if (node := directory.nodes.get(uid))
            and node.record.outline is None
            and any(side != self.shell and time > self.clock for side, time in node.changed.items())
        }
        clashing = (theirs & closure(ours, directory.parts)) | (ours & closure(theirs, directory.parts))
        return {name: uids & theirs for name, uids in parts.items() if not clashing.isdisjoint(uids)}


def _became(placeholder: Any, value: Any) -> bool:
    return type(placeholder) is Placeholder and getattr(placeholder, "_nbray_value", MISSING) is value
