"""What the widgets assume about ipykernel: above all, how to hear a click while a cell is running.

A comm's messages wait behind the running cell. Since 7.4 the thread that reads them asks the comm where each should
go, and so shows it to us at once. Before that there is only the control channel, which JupyterLab can write to. That
is the second choice, as the kernel announces "idle" after each control message, even in the middle of a cell.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal
from weakref import WeakValueDictionary

from IPython.core.getipython import get_ipython

Route = Literal["comm", "control", "late"]

_listeners: WeakValueDictionary[str, Any] = WeakValueDictionary()


def current() -> Any:
    """None in a terminal or a script."""
    return getattr(get_ipython(), "kernel", None)


def cell_id() -> str:
    """Of the running cell. Editors send one; nbclient and consoles do not."""
    parent = kernel.get_parent() if hasattr(kernel := current(), "get_parent") else {}
    return str(parent.get("metadata", {}).get("cellId", ""))


def in_jupyterlab() -> bool:
    """Or Notebook 7, which is made of the same parts."""
    return bool(cell := cell_id()) and not cell.startswith("vscode")


def hear_early(widget: Any, receive: Callable[[Any], None]) -> Route:
    """Has `receive` called from another thread with the views' messages. They may come again the usual way."""
    if usual := getattr(widget.comm, "_reply_subshell_for", None):

        def route(data: Any, default: Any) -> Any:
            if isinstance(data, dict) and data.get("method") == "custom":
                receive(data.get("content"))
            return usual(data, default)

        widget.comm._reply_subshell_for = route
        return "comm"
    if (handlers := getattr(current(), "control_handlers", None)) is not None:
        handlers["nbray_widget_request"] = _on_control
        _listeners[widget.model_id] = widget
        return "control"
    return "late"


def _on_control(stream: Any, identity: Any, message: dict[str, Any]) -> None:
    if widget := _listeners.get(message["content"].get("model")):
        widget.receive(message["content"].get("content"))


class Cells:
    """Follows the kernel's cells. It is first asked for inside one."""

    def __init__(self) -> None:
        self.running = False
        self.ended = 0
        if (shell := get_ipython()) is not None:
            self.running = True
            shell.events.register("pre_run_cell", self._begin)
            shell.events.register("post_run_cell", self._end)

    def _begin(self, _: object) -> None:
        self.running = True

    def _end(self, _: object) -> None:
        self.running = False
        self.ended += 1


cells = cache(Cells)
