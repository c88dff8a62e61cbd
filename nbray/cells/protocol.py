"""What the kernel and a remote shell say to each other.

kernel                      shell
Request       ------->
              <-------      output, as it happens
Answer        <------>      Question, in either direction, and nested
              <-------      Reply, as the call's result
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from nbray.cells.files import Written
from nbray.cells.settings import Settings
from nbray.wire.records import BarState

Bundle: TypeAlias = dict[str, Any]
"""Data by MIME type."""

KERNEL_MAGICS = frozenset(
    {"aimport", "autocall", "automagic", "autoreload", "autosave", "clear", "connect_info", "tb"}
    | {"hist", "history", "macro", "notebook", "recall", "rep", "save"}
    | {"logoff", "logon", "logstart", "logstate", "logstop"}
    | {"lsmagic", "magic", "man", "quickref"}
)
"""Line magics about the notebook itself. In a remote cell they still run in the kernel."""

KERNEL_EXTENSIONS = frozenset({"autoreload", "IPython.extensions.autoreload", "nbray"})


class Front(Struct, frozen=True):
    """The kind of IPython that a shell stands for. Libraries look at it to choose between text and rich output."""

    class_name: str
    jupyter: bool
    private: bool
    """Whether the shell and the kernel see the same files."""
    host: str
    root: str
    """The kernel's, as in `nbray.cells.folders`."""


class Disk(Struct):
    folder: str | None
    """The kernel's working directory."""
    place: str
    """Where to work, for a shell that has other files."""
    written: dict[str, Written]
    """What has been written beside the notebook since the shell was last told."""


class Move(Struct):
    """The cell has changed the working directory."""

    folder: str
    shared: bool
    """Whether the kernel has that very folder. If not, it is a place."""


class Cell(Struct):
    source: str
    python: str
    """The source with its magics expanded. Only the kernel knows every name that could shadow an automagic."""
    filename: str
    number: int
    show_result: bool = True
    show_error: bool = True
    """False where the notebook's code might still catch the error."""
    timeout: float | None = None
    last_error: list[bytes] | None = None
    """The pickles of the kernel's `sys.last_value`, for a cell that looks at it."""


class CommMessage(Struct):
    """A message from the browser for a widget that lives in the shell."""

    message: dict[str, Any]


class Request(Struct):
    work: Cell | CommMessage
    variables: Any
    settings: Settings | None
    """None if they are as in the last request."""
    disk: Disk
    parent_id: str
    """The id of the Jupyter message being handled, by which an `Output` widget captures."""
    job: bool = False
    announce: bool = False
    """Whether to send `Started`."""


class Failed(Struct):
    """The error that ended a cell."""

    name: str
    message: str
    pickles: list[bytes]
    """Ways to rebuild it, the most faithful first."""
    traceback: list[str] | None
    """None if IPython draws none for this kind of error."""
    shown: bool


class Reply(Struct):
    variables: Any
    failed: Failed | None
    settings: Settings | None
    """None if the cell left them alone."""
    move: Move | None
    files: dict[str, Written]
    """What the cell wrote on a separate server."""
    host: str
    seconds: float


class Started(Struct):
    """The shell has begun on the request."""


class Text(Struct):
    stream: Literal["stdout", "stderr"]
    text: str


class Display(Struct):
    data: Bundle
    metadata: dict[str, Any] | None = None
    transient: dict[str, Any] | None = None
    update: bool = False

    @property
    def id(self) -> str | None:
        return self.transient.get("display_id") if self.transient else None


class Result(Struct):
    data: Bundle
    metadata: dict[str, Any] | None


class Clear(Struct):
    wait: bool


class Traceback(Struct):
    name: str
    message: str
    lines: list[str]
    in_result: bool
    """Whether it came from drawing the last expression, which fails the cell without raising."""


class Page(Struct):
    data: Bundle | str
    start: int


class NextInput(Struct):
    text: str
    replace: bool


class Exit(Struct):
    """The cell called `exit()`."""


class Comm(Struct):
    """A message for the browser from a widget that lives in the shell."""

    kind: str
    comm_id: str
    data: dict[str, Any] | None
    metadata: dict[str, Any] | None
    buffers: list[bytes]
    target_name: str


Output: TypeAlias = Text | Display | Result | Clear | Traceback | Page | NextInput | Exit | BarState


class Input(Struct):
    prompt: str
    password: bool


class RunMagic(Struct):
    name: str
    line: str


class Drawn:
    """What a magic that ran in the kernel returned, as the kernel would show it."""

    def __init__(self, data: Bundle, metadata: dict[str, Any]) -> None:
        self._drawn = data, metadata

    def _repr_mimebundle_(self, **_: object) -> tuple[Bundle, dict[str, Any]]:
        return self._drawn


class CellNumbers(Struct):
    """Asks for the execution count of each cell, by its file name."""


class Exists(Struct):
    """Asks whether this path exists beside the notebook."""

    path: str


class Fingerprint(Struct):
    """Asks for that of a file beside the notebook."""

    path: str
    size: int


class CaughtUp(Struct):
    """Answered once all earlier output has been shown."""


class AboutVariables(Struct):
    question: Any


class Question(Struct):
    id: int
    body: Input | RunMagic | CellNumbers | Exists | Fingerprint | CaughtUp | AboutVariables


ANY_QUESTION = -1
"""The id of an answer from a new kernel, which cannot know what its predecessor was asked."""


class Answer(Struct):
    id: int
    value: Any = None
    error: bytes | None = None
