"""The quiet line under a cell: where it ran, how long it took, and what moved."""

import html
import uuid
from collections.abc import Iterable
from typing import Any

from nbray.cells.hooks import HOOKS
from nbray.cells.variables import Outcome
from nbray.wire.units import format_size

_WORTH_SECONDS = 1.0
_WORTH_BYTES = 1_000_000
_MOST_NAMES = 4
_STYLE = "padding-left: 6px; font: 11px/1.6 var(--jp-ui-font-family, sans-serif); color: var(--jp-ui-font-color2, #777)"
_NOTE_STYLE = (
    "padding-left: 6px; font: 12px/1.6 var(--jp-ui-font-family, sans-serif); color: var(--jp-warn-color0, #b25c00)"
)


class StatusLine:
    """An output with `nbray` in its metadata, drawn at most once and then updated. Any thread may update it."""

    def __init__(self, shell: Any) -> None:
        self.drawn = False
        self.waited = ""
        """What the cell had to wait for, which its last word repeats."""
        self._publisher = shell.display_pub
        self._updates = hasattr(shell, "kernel")
        self._id = ""

    def show(self, text: str, notes: Iterable[str] = ()) -> None:
        lines = [(text, _STYLE)] * bool(text) + [(note, _NOTE_STYLE) for note in notes]
        data = {
            "text/plain": "\n".join(line for line, _ in lines),
            "text/html": "".join(
                f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(line)}</div>'
                for line, style in lines
            ),
        }
        update = self.drawn and self._updates
        self._id = self._id or uuid.uuid4().hex
        self._publisher.publish(data, {"nbray": {"status": True}}, transient={"display_id": self._id}, update=update)
        self.drawn = True


def worth_telling(outcome: Outcome, seconds: float) -> bool:
    moved = sum(outcome.sent.values()) + sum(outcome.received.values()) + sum(outcome.left.values())
    return seconds > _WORTH_SECONDS or moved > _WORTH_BYTES or bool(outcome.notes)


def _spelled(name: str) -> str:
    """`config::RATE` is the user's `config.RATE`."""
    return ".".join(filter(None, name.split(":")))


def summary(lead: str, seconds: float, outcome: Outcome, files: Iterable[str] = ()) -> str:
    parts = [lead, format_seconds(seconds)]
    for verb, sizes in [("sent", outcome.sent), ("received", outcome.received), ("left remote", outcome.left)]:
        if sizes := {_spelled(name): size for name, size in sizes.items() if name != HOOKS}:
            slight = max(sizes.values()) / 1000  # beside the data, the imports and the loop counters are noise
            names = sorted((name for name in sizes if sizes[name] >= slight), key=lambda name: -sizes[name])
            parts.append(f"{verb} {some(names)} ({format_size(sum(sizes.values()))})")
    if files := list(files):
        parts.append(f"wrote {some(files)} on the server")
    return " · ".join(parts)


def some(names: list[str]) -> str:
    if len(names) <= _MOST_NAMES + 1:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"


def format_seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
