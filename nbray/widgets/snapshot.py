"""A panel as plain text, for a terminal, and for a saved notebook in which the widget is dead."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import Any

from nbray.state.table import Table
from nbray.wire import rows
from nbray.wire.units import format_size

_ROWS = 10
_STATES = ("running", "waiting", "finished", "failed", "cancelled")
_SETTLED = 0.5
_STALE = 5.0

_HIDE_DEAD_WIDGET = ".jp-OutputArea-child:has(+ * .nbray-snapshot):not(:has(.nbray)) { display: none; }"
"""JupyterLab draws an error for a widget that has lost its kernel. That is the output just above the snapshot."""


def _line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)[:200]


def _tasks(report: rows.TaskReport) -> Iterator[str]:
    for row in report.functions[-3 * _ROWS :]:
        yield _line(f"{row.name}: " + ", ".join(f"{getattr(row, s):,} {s}" for s in _STATES if getattr(row, s)))
    reasons = ((task, task.reason.strip().splitlines() or [""]) for task in report.tasks)
    told = [f"{t.name} {t.state}: {lines[-(t.state == 'failed')]}" for t, lines in reasons if t.state in _STATES[1::2]]
    yield from map(_line, list(dict.fromkeys(told))[:_ROWS])
    if not report.functions:
        yield "No tasks yet."


def _workers(report: rows.WorkerReport) -> Iterator[str]:
    yield repr(Table(rows.WorkerRow, report.workers[:_ROWS])) if report.workers else "No workers yet."


def _objects(report: rows.ObjectReport) -> Iterator[str]:
    store = report.store
    yield (
        f"{report.count:,} object{'s' * (report.count != 1)}, {format_size(report.size)}. The store holds "
        f"{format_size(store.used)} of {format_size(store.capacity)}, and {format_size(store.spilled)} is on disk."
    )
    if report.objects:
        yield repr(Table(rows.ObjectRow, report.objects[:_ROWS]))


def _timeline(report: rows.TimelineReport) -> Iterator[str]:
    lanes: dict[str, list[float]] = {}
    for task in report.tasks:
        if task.worker and task.started:
            lanes.setdefault(task.worker, []).append((task.ended or report.now) - task.started)
    for worker, times in sorted(lanes.items()):
        yield f"worker {worker}: {len(times):,} task{'s' * (len(times) != 1)}, {sum(times):,.1f} s"
    if not lanes:
        yield "No task has run yet."


_SECTIONS: dict[str, Callable[[Any], Iterator[str]]] = {
    "tasks": _tasks,
    "workers": _workers,
    "objects": _objects,
    "timeline": _timeline,
}


def as_text(sections: Sequence[str], reports: dict[str, Any]) -> str:
    connection = reports.get("connection") or {"state": "none"}
    if connection["state"] == "none":
        return "nbray is not connected."
    parts = [f"nbray: {connection['server']}"] if len(sections) > 1 else []
    if connection["state"] != "connected":
        parts.append(f"The link is {connection['state']}. {connection['cause']}".strip())
    for name in sections:
        if name in _SECTIONS and reports.get(name) is not None:
            parts.append("\n".join([name.title()] * (len(sections) > 1) + list(_SECTIONS[name](reports[name]))))
    return "\n\n".join(parts)


class Snapshot:
    """An ordinary output below the widget, which a live view hides. It is rewritten once things have settled."""

    def __init__(self, publisher: Any, model_id: str, text: str) -> None:
        self._publisher, self._model_id, self._id = publisher, model_id, uuid.uuid4().hex
        self._first_change = self._last_change = 0.0
        self._publish(text, update=False)

    def note_change(self, now: float) -> None:
        self._first_change, self._last_change = self._first_change or now, now

    def due(self, now: float) -> bool:
        return bool(self._first_change) and (now - self._last_change > _SETTLED or now - self._first_change > _STALE)

    def rewrite(self, text: str) -> bool:
        """False if it says that already."""
        self._first_change = 0.0
        if changed := text != self._text:
            self._publish(text, update=True)
        return changed

    def _publish(self, text: str, update: bool) -> None:
        self._text = text
        html = (
            f'<div class="nbray-snapshot nbray-of-{self._model_id} tex2jax_ignore mathjax_ignore">'
            f'<style>{_HIDE_DEAD_WIDGET}</style><pre style="margin: 0; white-space: pre">{escape(text)}</pre>'
            f"<small>Snapshot of {time.strftime('%Y-%m-%d %H:%M:%S')}. Run the cell for a live view.</small></div>"
        )
        data = {"text/plain": text, "text/html": html}
        self._publisher.publish(data, {}, transient={"display_id": self._id}, update=update)
