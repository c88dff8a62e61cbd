"""Every message of the protocol. A tag is never reused; a change of meaning raises `version.PROTOCOL`.

A peer is a client or a worker. Its messages reach the server in order, and reference counting rests on that: a peer
holds the refs inside a value before it releases the value, and names a ref in a message before it releases the ref.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Raw, Struct, field

from nbray.wire.records import (
    ActorId,
    ActorOptions,
    Amounts,
    BarState,
    Blob,
    ConnectionInfo,
    Failure,
    GroupId,
    ObjectId,
    Options,
    Outcome,
    Payload,
    PeerId,
    Record,
    TaskId,
    Visit,
)

# The greeting. Its fields are encoded by name, so that any two versions can read enough to refuse each other.


class Hello(Struct, kw_only=True):
    protocol: int
    version: str = ""
    python: str = ""
    address: str = ""
    namespace: str = ""
    session: str = ""
    """The name of a session to make or attach, or the id of one to attach."""
    host: str = ""


class Welcome(Struct, kw_only=True):
    peer: PeerId
    info: ConnectionInfo
    visit: Visit | None = None


# From any peer to the server.


class Submit(Record, tag=1):
    """Runs a function, a class (inside CreateActor) or a method. The sender holds the results, and is sent them."""

    id: TaskId
    target: ObjectId
    """The pickled function or class; for a method, the actor."""
    name: str
    args: Payload
    origin: int = 0
    """The client's number for the notebook cell that caused this task."""
    deps: tuple[ObjectId, ...] = ()
    """The refs that were passed as whole arguments, whose values the task gets in their place."""
    method: str = ""
    options: Options = Options()
    parent: TaskId = 0
    more_ids: tuple[ObjectId, ...] = ()
    """The results after the first."""
    frees: int = 0
    """How many objects the server had freed by then. It sets this, since the news reaches a worker by another way."""
    seed: int = 0
    """For the random generators that the function can reach, if it has any."""


class Put(Record, tag=2):
    id: ObjectId
    payload: Payload


class Hold(Record, tag=3):
    """The sender has found this ref inside a value."""

    id: ObjectId


class Release(Record, tag=4):
    ids: list[ObjectId]


class Watch(Record, tag=5):
    """Asks for a Ready for each object, now or when it has an outcome."""

    ids: list[ObjectId]


class Seen(Record, tag=6):
    """The user has been given an error for these objects."""

    ids: list[ObjectId]


class Cancel(Record, tag=7):
    id: ObjectId
    force: bool
    recursive: bool


class Kill(Record, tag=8):
    actor: ActorId
    no_restart: bool


class Tell(Record, tag=9):
    """Passes a value to a running task."""

    task: TaskId
    id: ObjectId
    payload: Payload


class RemoveGroup(Record, tag=10):
    id: GroupId


class Unsubscribe(Record, tag=11):
    subscription: int


class Goodbye(Record, tag=12):
    """The client leaves. That ends its session, unless the session has a name."""


class Request(Record, kw_only=True):
    """A message that gets a Reply with the same number."""

    request: int = 0


class CreateActor(Request, tag=20):
    """Only a named actor gets a reply: None, or the id and interface of the one that `get_if_exists` found."""

    spec: Submit
    options: ActorOptions


class FindActor(Request, tag=21):
    """Replies with the actor's id, which the sender then holds, and its interface."""

    name: str
    namespace: str


class ListActors(Request, tag=22):
    """Replies with the namespace and name of each named actor."""


class ListNodes(Request, tag=23):
    pass


class Allocate(Request, tag=24):
    """Makes room for a blob, which the sender then holds. Replies with its Place."""

    blob: Blob


class CreateGroup(Request, tag=25):
    id: GroupId
    bundles: list[Amounts]
    strategy: str
    name: str
    detached: bool
    ready: Payload
    """The value of the group's object once it is reserved. It must list no refs."""


class ListGroups(Request, tag=26):
    pass


TableName: TypeAlias = Literal[
    "tasks", "functions", "objects", "workers", "actors", "nodes", "placement_groups", "sessions", "errors", "spans"
]
Topic: TypeAlias = Literal["tasks", "workers", "objects", "timeline"]
Question: TypeAlias = Literal["vitals", "log", "stack", "restart"]
Count: TypeAlias = Annotated[int, Meta(ge=0)]


class Query(Request, tag=110):
    """Replies with a Page of the rows whose fields have these values."""

    table: TableName
    where: dict[str, str | int | float | bool | None]
    limit: Count
    offset: Count
    since: float
    until: float


class Follow(Request, tag=111):
    """Replies with the topic's whole report, and again whenever it changes, until Unsubscribe."""

    topic: Topic
    limit: Count
    once: bool = False


class Inspect(Request, tag=112):
    """Replies with text."""

    worker: str
    question: Question


class Span(Record, tag=113):
    name: str
    task: TaskId
    seconds: float
    ended: float


class Free(Request, tag=106):
    ids: list[ObjectId]


class Recover(Request, tag=100):
    """A blob could not be read. Replies with the payload that stands in for it, or None if the server knows no more."""

    blob: ObjectId


class SetResource(Request, tag=101):
    name: str
    capacity: float


class OpenChannel(Request, tag=102):
    id: ObjectId
    readers: int


class ClaimChannel(Request, tag=103):
    """Replies with the sender's role, the slot's Place, and the path of each role's pipe."""

    id: ObjectId
    writing: bool
    task: TaskId


class KeepForChannel(Request, tag=104):
    """With refs, from the writer: keep these for the readers. Without, from a reader: it has read that value."""

    id: ObjectId
    refs: tuple[ObjectId, ...]


class CloseChannel(Request, tag=105):
    """Replies with the reason for which the channel ended, which may be an earlier one."""

    id: ObjectId


class NameObject(Record, tag=70):
    """The session holds the object under this name, in place of any other."""

    name: str
    id: ObjectId


class FindObject(Request, tag=71):
    """Replies with the id of a named object, which the sender then holds."""

    name: str


# From a client of the Datapath to the server.


class EndSession(Record, tag=72):
    pass


class BeginUpload(Record, tag=73):
    """Like Allocate, but the answer goes to the blob's Upload call."""

    blob: Blob


class Keep(Record, tag=74):
    """If the sender leaves while it holds this streaming task, the next client gets it, with the unread items."""

    task: TaskId
    label: bytes
    """Empty to undo that."""


class ListKept(Request, tag=75):
    """Replies with the id and label of each task that earlier clients have left."""


class Resume(Record, tag=76):
    """The sender now holds a task that was left, and is sent its items and its outcome."""

    task: TaskId


# From a worker to the server.


class Introduce(Record, tag=114):
    pid: int
    node: str
    cpu_seconds: float


class Checkpoint(Record, tag=34):
    actor: ActorId
    payload: Payload
    after: TaskId
    """If not 0, it counts only once this call is reported, so that a retry never meets its own effects."""


class Yield(Record, tag=30):
    task: TaskId
    index: int
    id: ObjectId
    payload: Payload


class Output(Record, tag=31):
    """Passed on to the client."""

    task: TaskId
    origin: int
    stream: Literal["stdout", "stderr"]
    text: str
    is_report: bool = False
    """Whether it is the server's account of an error, and not something that was printed."""


class Bar(Record, tag=32):
    """Passed on to the client."""

    task: TaskId
    origin: int
    state: BarState


class Listen(Record, tag=33):
    """The sender runs this task, and wants what it is told."""

    task: TaskId


# From the server to a peer.


class Ready(Record, tag=40):
    id: ObjectId
    outcome: Outcome


class Item(Record, tag=41):
    """The next value of a streaming task, or one that was told to a running task. The receiver now holds `id`."""

    task: TaskId
    id: ObjectId
    payload: Payload


class Reply(Record, tag=42):
    request: int
    value: Raw
    failure: Failure | None = None


class Told(Record, tag=43):
    item: Item


class Interrupt(Record, tag=44):
    task: TaskId


class Ended(Record, tag=45):
    """The server has ended the session."""

    reason: str


class Collect(Record, tag=46):
    """The store is full: garbage that holds refs should be collected."""


# Between the bundled raylet and the processes on its machine.


class Pin(Request, tag=50):
    """Keeps a blob's pages as they are until Unpin. Replies with its Place, and whether it may be kept mapped."""

    blob: ObjectId


class Unpin(Record, tag=51):
    pin: int
    """The number of the Pin request."""


class Seal(Record, tag=56):
    """The sender has finished writing the blob."""

    blob: ObjectId


class Register(Record, tag=52):
    """A worker has started."""


class Blocked(Record, tag=53):
    """The worker's task has begun or ended a wait for other tasks."""

    blocked: bool


class Bind(Record, tag=54):
    """Gives a fresh worker to a session, for good."""

    welcome: Welcome
    node: str
    env: dict[str, str]


class Define(Record, tag=55):
    """Gives a worker a function, or with None lets it go."""

    id: ObjectId
    payload: Payload | None


# Between an engine and a worker's runner.


class Run(Record, tag=60):
    spec: Submit
    values: Sequence[Payload]
    """One for each of the spec's deps."""
    ticket: int = 0
    """If not 0, the task was sent ahead, and runs only if the worker can claim this ticket."""
    gpu_ids: tuple[str, ...] = ()
    actor: ActorOptions | None = None
    """Set when the task creates an actor."""
    restarts: int = 0


class Done(Record, tag=61):
    task: TaskId
    started: float
    ended: float
    results: list[Payload] = field(default_factory=list)
    """One for each of the task's ids, unless it failed."""
    failure: Failure | None = None
    retry: bool = False
    """Whether the failure is one of the task's `retry_exceptions`."""
    exit: bool = False
    """Whether the method called `exit_actor`."""
    worker: PeerId = 0
    loaded: float = 0.0
    """When the arguments were at hand."""
    returned: float = 0.0


ToServer: TypeAlias = (
    Submit
    | Put
    | Hold
    | Release
    | Watch
    | Seen
    | Cancel
    | Kill
    | Tell
    | RemoveGroup
    | Unsubscribe
    | Goodbye
    | CreateActor
    | FindActor
    | ListActors
    | ListNodes
    | Allocate
    | CreateGroup
    | ListGroups
    | Query
    | Follow
    | Inspect
    | Span
    | Introduce
    | Yield
    | Output
    | Bar
    | Listen
    | NameObject
    | FindObject
    | Free
    | Recover
    | SetResource
    | OpenChannel
    | ClaimChannel
    | KeepForChannel
    | CloseChannel
    | Checkpoint
)
ToDatapath: TypeAlias = ToServer | EndSession | BeginUpload | Keep | ListKept | Resume
ToRaylet: TypeAlias = ToServer | Pin | Unpin | Seal | Register | Blocked | Done
ToPeer: TypeAlias = Ready | Item | Reply | Output | Bar | Told | Interrupt | Ended | Collect
ToWorker: TypeAlias = Bind | Define | Run
