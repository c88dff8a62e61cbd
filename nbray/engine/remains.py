"""What is known of a worker that has died, in words."""

import os
import signal
from pathlib import Path
from typing import NamedTuple

_LAST_LINES = 12
_LONGEST_LINE = 300
_OUR_FRAME = f'  File "{Path(__file__).parents[1]}{os.sep}'


class Remains(NamedTuple):
    pid: int
    cause: str
    """In words that follow "the worker"."""
    log: str
    stack: str

    def story(self) -> str:
        lines = [line[-_LONGEST_LINE:] for line in self.log.strip().splitlines()[-_LAST_LINES:]]
        output = "Its last output:\n  " + "\n  ".join(lines) if lines else ""
        return "\n\n".join(filter(None, [f"(pid {self.pid}) {self.cause}", output, self.stack]))


def describe_exit(code: int | None) -> str:
    """`code` is as subprocess has it, or None if it is not known."""
    if code is None:
        return "died."
    if code >= 0:
        return f"exited with code {code}."
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
    return f"was killed by {name} ({signal.strsignal(-code)}).{hint}"


def users_frames(dump: str, *hidden: str) -> str:
    """What faulthandler wrote, without idle threads, and the frames of nbray and of the `hidden` folders."""
    ours = (_OUR_FRAME, '  File "<frozen runpy>', *(f'  File "{folder}{os.sep}' for folder in hidden))
    kept: list[str] = []
    for block in dump.split("\n\n"):
        lines = block.splitlines()
        theirs = [line for line in lines if not line.startswith(ours)]
        idle = len(theirs) < len(lines) and all("threading.py" in line for line in theirs[1:])
        if any(line.startswith("  File") for line in theirs) and not idle:
            kept.append("\n".join(theirs))
    return "\n\n".join(kept)
