"""What this package asks of its caller, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

Ask = Callable[[Any], Any]
"""From a shell: gives a question to `KernelVariables.serve` and returns its answer.

While it waits, the kernel may ask something back (a local generator that wraps a remote one): pass that to
`ShellVariables.serve`, send the answer, and go on waiting.
"""


class VariableError(RuntimeError):
    """A variable cannot be where it is needed. The message names it and the way out."""


class Transport(Protocol):
    """The kernel's way to its shells."""

    @property
    def private(self) -> bool:
        """Whether the server is the kernel's own, on its machine."""

    def ask(self, shell: str, question: Any) -> Any:
        """Return `ShellVariables.serve(question, ask)` from that shell, showing its output and serving its questions.

        When called from within `KernelVariables.serve` for the same shell, it uses the call that is already open.
        If the shell has died, it calls `KernelVariables.lose` and raises.
        """

    def tell(self, shell: str, question: Any) -> None:
        """Like `ask`, but neither waits nor fails. There is no output and no answer."""

    def get(self, ref: Any) -> Any:
        """`nbray.get`."""


@dataclass
class Outcome:
    """What a cell, `%put` or `%get` moved."""

    sent: dict[str, int] = field(default_factory=dict)
    """Bytes that went to the shell, by variable."""
    received: dict[str, int] = field(default_factory=dict)
    """Bytes that came to the kernel, by variable."""
    left: dict[str, int] = field(default_factory=dict)
    """Sizes of the new values that stayed remote."""
    notes: list[str] = field(default_factory=list)
    """Sentences that the user must see however short the cell was: conflicts, secrets held back."""
    result: Any = None
    """The last expression, or a placeholder for it."""


def dotted(name: str) -> str:
    """How a variable or an attachment is shown."""
    return name.replace("::", ".").replace(":", ".")


def count(sizes: dict[str, int], name: str, size: int) -> None:
    """Add to a table of `Outcome`."""
    name = dotted(name)
    sizes[name] = sizes.get(name, 0) + size


@dataclass(frozen=True)
class Row:
    """A line of `%nbray vars`."""

    name: str
    type: str
    size: int
    where: tuple[str, ...]
    """"kernel" and the names of the shells that have it."""
    travels: bool
    """False if it stays where it is, and the others get a stand-in."""
