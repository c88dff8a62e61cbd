"""Puts the dashboard in JupyterLab's side bar.

A kernel cannot tell which program shows its notebook. So the dashboard is displayed inline, and a view that finds
itself in a JupyterLab with the sidecar extension draws nothing, and asks to be moved.
"""

import time
from importlib.util import find_spec
from typing import Any

import traitlets

from nbray.widgets.audience import Audience
from nbray.widgets.panel import Dashboard, Message

_docked: list[Any] = []


class _DockedDashboard(Dashboard):
    _tab = traitlets.Unicode().tag(sync=True)
    """The model of its tab, which the view closes when the kernel ends."""


class DockingDashboard(Dashboard):
    _dock = traitlets.Unicode().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_dock="possible" if find_spec("sidecar") else "missing")

    def _handle(self, message: Message) -> None:
        if message.action != "dock":
            super()._handle(message)
        elif self._dock == "possible":
            self._move()

    def _move(self) -> None:
        from sidecar import Sidecar

        while _docked:
            _docked.pop().close()
        dashboard = _DockedDashboard()
        output = {"output_type": "display_data", "data": dashboard.bundle(), "metadata": {}}
        tab = Sidecar(title="nbray", anchor="right", outputs=(output,))
        dashboard._tab = tab.model_id
        _docked.extend([dashboard, tab])
        dashboard.expect_view()
        self._dock = "done"
        self._audience = Audience()
        for snapshot in self._snapshots:
            snapshot.note_change(time.monotonic())

    def _text(self) -> str:
        return "The nbray panel was in the side bar." if self._dock == "done" else super()._text()
