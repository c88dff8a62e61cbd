"""tqdm bars that are advanced in a worker and drawn in the kernel."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from nbray.wire.errors import printable
from nbray.wire.records import BarState


class Bars:
    """The kernel's side."""

    def __init__(self) -> None:
        self._open: dict[int, Any] = {}

    def update(self, state: BarState) -> None:
        from tqdm.auto import tqdm

        bar = self._open.get(state.id)
        if bar is None:
            if state.closed and not state.leave:
                return
            bar = self._open[state.id] = tqdm(
                desc=state.description,
                total=state.total,
                unit=state.unit,
                unit_scale=state.unit_scale,
                unit_divisor=state.unit_divisor,
                leave=state.leave,
            )
        if bar.total != state.total:
            bar.reset(state.total)
        bar.n, bar.desc, bar.postfix = state.n, state.description, state.postfix
        bar.refresh()
        if state.closed:
            self._open.pop(state.id).close()


class _Nowhere(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _patch(tqdm: Any, emit: Callable[[BarState], None]) -> None:
    init, display, close = tqdm.__init__, tqdm.display, tqdm.close
    pid = os.getpid()

    def report(bar: Any, closed: bool) -> None:
        bar.__dict__.setdefault("_nbray_id", int.from_bytes(os.urandom(7)))
        texts = [printable(str(text or "")) for text in (bar.desc, bar.postfix, bar.unit)]
        n, total = (x if x is None or type(x) is int else float(x) for x in (bar.n, bar.total))
        scale = bool(bar.unit_scale), float(bar.unit_divisor)
        emit(BarState(bar._nbray_id, n or 0, total, texts[0], texts[1], texts[2], *scale, bool(bar.leave), closed))

    @wraps(init)
    def relayed_init(bar: Any, *args: Any, **kwargs: Any) -> None:
        # A bar that goes to a file of the user's, or that a subclass draws in its own way, is left alone.
        own = type(bar).display is relayed_display and os.getpid() == pid
        if own and len(args) < 5 and kwargs.get("file") in (None, sys.stdout, sys.stderr):
            bar._nbray_open = True
            kwargs["file"] = _Nowhere()
        init(bar, *args, **kwargs)

    @wraps(display)
    def relayed_display(bar: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(bar, "_nbray_open"):
            return display(bar, *args, **kwargs)
        if bar._nbray_open:
            report(bar, closed=False)
        return True

    @wraps(close)
    def relayed_close(bar: Any) -> None:
        if getattr(bar, "_nbray_open", False) and hasattr(bar, "_nbray_id"):
            bar._nbray_open = False
            report(bar, closed=True)
        close(bar)

    tqdm.__init__, tqdm.display, tqdm.close = relayed_init, relayed_display, relayed_close


class _AfterImport:
    """An import hook, so that a worker whose tasks use no tqdm never imports it."""

    def __init__(self, actions: dict[str, Callable[[Any], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._actions else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self._actions[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def relay_bars(emit: Callable[[BarState], None]) -> None:
    """The worker's side: from now on, bars give their state to `emit` in place of printing."""

    def without_widgets(notebook: Any) -> None:
        notebook.tqdm = notebook.tqdm_notebook = sys.modules["tqdm.std"].tqdm

    actions = {"tqdm.std": lambda std: _patch(std.tqdm, emit), "tqdm.notebook": without_widgets}
    for name in [name for name in actions if name in sys.modules]:
        actions.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(actions))
