"""What the kernel and a shell say to each other."""

from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any, NamedTuple

from nbray.cells.names import NOTHING, Names

Uid = int
"""Names one object in every process that has a copy of it."""

RESULT = "_"
"""Stands for the cell's last expression among the names of variables."""


ABSENT = b""

Spans = list[tuple[int, int]]
"""Ranges of an array's bytes."""


class Memory(NamedTuple):
    """The bytes of a large array."""

    hashes: list[bytes]
    """One for each chunk. `ABSENT` for one that the copy does without, since no view of it there shows it."""
    runs: dict[int, PickleBuffer]
    """Consecutive chunks, by the first one's index. The receiver already has the chunks that are left out."""
    unsteady: bool = False
    """A thread may have written to it between the hashing and the copying."""


class Body(NamedTuple):
    """One object, with the parts that nothing else refers to. Other objects appear in it as their uids."""

    data: bytes
    """Two pickles that share a memo: how to make the object, and then its state."""
    buffers: Sequence[PickleBuffer]
    passengers: Sequence[Any]
    """nbray's refs and handles, which only nbray may pickle."""
    early: Sequence[Uid]
    """The objects that must exist before this one can be made."""
    maker_digest: bytes


class Outline(NamedTuple):
    """The type of an object that cannot travel, in enough detail to make a stand-in."""

    module: str
    qualname: str
    doc: str | None
    methods: tuple[str, ...]
    spent: bool = False
    """A closed file or a finished generator, which nobody would miss."""
    finalized: bool = False
    """Whether the notebook has given it a `__del__`."""


class Record(NamedTuple):
    """The state of one object. Without a body or an outline it only tells the kernel what a shell has."""

    uid: Uid
    type: str
    """Its class, as `module:qualname`."""
    size: int
    digest: bytes
    children: tuple[Uid, ...] = ()
    names: Names = NOTHING
    """The notebook's names that its code uses, and the user's modules that it needs."""
    body: Body | None = None
    memory: Memory | None = None
    outline: Outline | None = None
    definition: bool = False
    windows: dict[Uid, Spans] = {}  # noqa: RUF012
    """The children that it only has views of, and what those show."""
    is_table: bool = False
    """A long list of constants, of which a new copy has this very record."""

    def summary(self) -> "Record":
        return self._replace(body=None, memory=self.memory and Memory(self.memory.hashes, {}))

    def weight(self) -> int:
        """The bytes that it carries."""
        if self.memory is None:
            return self.size
        return sum(memoryview(run).nbytes for run in self.memory.runs.values())


class Link(NamedTuple):
    """A value that is an object with a uid."""

    uid: Uid


class Interned(NamedTuple):
    """A string that has to be the receiver's interned one, for `a is "word"`."""

    text: str


Value = Link | Record | Interned | int | float | complex | str | bytes | None
"""A small atom as itself, anything else without an identity as a record, and the rest as a link."""

Bindings = list[tuple[list[str], Value]]
"""Each value with all of its names, so that `a is b` holds for numbers too."""


class Update(NamedTuple):
    """From the kernel: all that a shell lacks to run some code."""

    serial: int
    bindings: Bindings
    values: Sequence[Value]
    records: Sequence[Record]
    parcels: Sequence[Any]
    """Refs to lists of records that other shells have put."""
    working: Sequence[Uid]
    """Every object that the code can reach."""
    remote_only: Sequence[Uid]
    """Those of them that the kernel has no copy of."""
    absent: Sequence[str]
    """Names that were checked, and do not exist."""
    doomed: Sequence[str]
    """Names that exist, and that the code can only delete or list."""
    optional: Sequence[str]
    """Names that were sent only because the code computes names."""
    ambient: Any
    modules: Any
    assigns: Sequence[str]
    imports: Sequence[str]
    released: Sequence[Uid] = ()
    traces: Any = None
    unshared: Sequence[str] = ()
    """Arrays that the cell resizes, which numpy refuses while the heap refers to them. They come back as new."""
    figures: Sequence[int] | None = None
    """The numbers of pyplot's open figures, which are the values."""
    fetch: Sequence[str] = ()
    keep: Sequence[str] = ()
    job: bool = False
    launch: int = 0
    """Tells its random streams from the notebook's, and from those of other jobs and sweeps. With 0 it has no own."""
    behind: "Behind | None" = None


class Behind(NamedTuple):
    """What an update has to say about the jobs ahead of it, which may yet be cancelled before they start."""

    serials: list[int]
    delivered: dict[Uid, list[int]]
    """Records to ignore if an update with one of those serials was applied: that job may have changed the object."""
    inherited: list[tuple[str, int]]
    """Names that keep what that job bound to them, if it did."""


class Threads(NamedTuple):
    """What a shell's threads use after their cell has ended."""

    names: frozenset[str]
    writes: frozenset[str]
    uids: frozenset[Uid]

    def union(self, other: "Threads | None") -> "Threads":
        return self if other is None else Threads._make(map(frozenset.union, self, other))


class Report(NamedTuple):
    """From a shell: what the code did."""

    order: int
    changed: Sequence[Uid] = ()
    records: Sequence[Record] = ()
    """The changed objects, and the unchanged ones that the kernel needs now."""
    bindings: Bindings = []  # noqa: RUF012
    deleted: Sequence[str] = ()
    values: Sequence[Value] = ()
    dropped: Sequence[Uid] = ()
    """Objects that the shell no longer has, or could not load."""
    applied: bool = True
    """False if the update was not taken in, and no code ran."""
    ambient: Any = None
    traces: Any = None
    reloaded: Sequence[str] = ()
    figures: Sequence[int] | None = None
    """The numbers of pyplot's open figures, which follow the result among the values."""
    parcel: Any = None
    """A ref to whole records: those that were asked for, or what a job changed, in case the notebook has too."""
    threads: Threads | None = None
    rescued: Sequence[tuple[Uid, Value]] = ()
    """Copies of the objects that a thread had changed when the update overwrote them."""


class Call(NamedTuple):
    """A stand-in was used. The message's values are the object, the arguments, and the keywords' values.

    The answer is a message the other way, whose first values are whether the call returned, and what came of it.
    """

    method: str
    keywords: tuple[str, ...]
    message: Update | Report


class Export(NamedTuple):
    """Asks a shell for a report with these records."""

    uids: list[Uid]
    by_ref: bool = False
    previous: dict[Uid, list[bytes]] = {}  # noqa: RUF012
    """The chunks of the receiver's older copies."""


class Release(NamedTuple):
    """Lets a shell drop objects."""

    uids: list[Uid]
