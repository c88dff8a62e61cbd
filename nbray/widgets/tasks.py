"""The panel of tasks."""

from pathlib import Path
from typing import Any

import anywidget
import msgspec
import traitlets

from nbray.state import live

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
        self._feed = None
        super().__init__(report=msgspec.to_builtins(live.report("tasks", _ROWS)))
        self._feed = live.Subscription("tasks", _ROWS, self._update)

    def _update(self) -> None:
        try:
            if self._feed is not None:
                self.report = msgspec.to_builtins(self._feed.latest())
        except ConnectionError as error:
            self.problem = str(error)

    def close(self) -> None:
        if self._feed is not None:
            self._feed.close()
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
