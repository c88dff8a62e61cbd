"""What the user is told about the link to a separate server, from the link's own thread."""

import sys
import time
from collections.abc import Callable, Collection

from nbray.client.console import Console
from nbray.client.refs import Slot
from nbray.wire.records import ConnectionInfo

QUIET = 1.0
"""An outage that is shorter than this is not mentioned."""

_OTHER_CERTIFICATE = (
    "what answers there has another certificate, and was sent nothing. If the server has restarted with a new one, the "
    "session is gone: connect again with its new URL. If not, something is in between, such as a Wi-Fi login page."
)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Notices:
    def __init__(self, console: Console, address: str, info: ConnectionInfo, packages: dict[str, str]) -> None:
        self.down_since: float | None = None
        """By the monotonic clock."""
        self.cause = ""
        self.slots: Callable[[], Collection[Slot]] = tuple
        self._console, self._address, self._info = console, address, info
        self._unchecked = dict(packages)
        self._modules = 0
        self._cell: tuple[int, float] | None = None
        """The cell that is running during an outage, and since when."""
        self._told: int | None = None

    def heard(self) -> None:
        """A packet has come."""
        if self.down_since is not None:
            if self._told == self._console.origin and not self._console.idle:
                self._console.notice(f"the link is back, after {time.monotonic() - self.down_since:,.0f} s.")
            self.down_since = self._cell = self._told = None
            self.cause = ""
        if self._modules != len(sys.modules):
            self.compare_packages()

    def down(self) -> None:
        """Called again and again while the link is down. Each cell that runs meanwhile is told once."""
        now, origin = time.monotonic(), self._console.origin
        self.down_since = self.down_since or now
        if self._console.idle or self._told == origin:
            return
        if self._cell is None or self._cell[0] != origin:
            self._cell = origin, now
        elif now - self._cell[1] >= QUIET:
            self._told = origin
            work = "" if self.cause == _OTHER_CERTIFICATE else "Work there goes on, and "
            self._console.notice(
                f"the link to {self._address} is down{f': {self.cause}' if self.cause else '.'} "
                f"{work}nbray reconnects by itself. Interrupt to stop waiting."
            )

    def other_certificate(self) -> None:
        """Worth a second notice in a cell that has had one."""
        if self.cause != _OTHER_CERTIFICATE:
            self.cause, self._told = _OTHER_CERTIFICATE, None

    def compare_packages(self) -> None:
        """Mentions each package once, when it has been imported here."""
        self._modules, differing = len(sys.modules), []
        for name, theirs in list(self._unchecked.items()):
            if ours := getattr(sys.modules.get(name), "__dict__", {}).get("__version__"):
                del self._unchecked[name]
                if str(ours).partition("+")[0] != theirs.partition("+")[0]:
                    differing.append(f"{name} {theirs} (here {ours})")
        if differing:
            self._console.notice(f"the server has {', '.join(differing)}. Values may not travel between versions.")

    def ended(self, ending: str, expected: bool) -> str:
        """The text of the error that every later call raises."""
        kind, _, cause = ending.partition(": ")
        text = f"The connection to {self._address} has ended: {cause}. "
        if kind == "lost":
            slots = self.slots()
            unfinished = sum(slot.outcome is None and slot.watched for slot in slots)
            text += (
                f"Lost with the session: {_count(unfinished, 'unfinished task')}, and its objects, actors and remote "
                "variables. Files on the server are kept. Connect again to start a new session."
            )
        else:
            session = self._info.session_name or self._info.session
            text += f"To get the session back, connect with session={session!r} (`--session` in `%nbray connect`)."
        if not expected:
            self._console.notice(text)
        return text

    def unheard_farewell(self) -> None:
        session = self._info.session_name or self._info.session
        self._console.notice(f"{self._address} did not answer, so the session {session} may still be there.")
