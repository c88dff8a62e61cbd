"""The panel of tasks."""

from pathlib import Path
from typing import Any

import anywidget
import msgspec
import traitlets

from nbray import state

_ROWS = 50


class Tasks(anywidget.AnyWidget):
    """Progress for each function, and why each task waits or failed. It stays live while a cell runs.

    nbray.widgets.Tasks()
    """

    _esm = Path(__file__).with_name("tasks.js").read_text()
    _css = Path(__file__).with_name("tasks.css").read_text()

    report = traitlets.Dict().tag(sync=True)
    problem = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        self._stop = None
        super().__init__(report=msgspec.to_builtins(state.report(_ROWS)))
        self._stop = state.follow_tasks(self._update, _ROWS)

    def _update(self, report: state.TaskReport | BaseException) -> None:
        if isinstance(report, BaseException):
            self.problem = str(report)
        else:
            self.report = msgspec.to_builtins(report)

    def close(self) -> None:
        if self._stop is not None:
            self._stop()
        super().close()

    def __repr__(self) -> str:
        """What a terminal shows, and a saved notebook."""
        states = ("running", "waiting", "finished", "failed", "cancelled")
        lines = [
            f"{row['name']}: " + ", ".join(f"{row[state]:,} {state}" for state in states if row[state])
            for row in self.report["functions"]
        ]
        return "\n".join(lines) or "No tasks yet."

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        return data | {"text/plain": repr(self)}, metadata
