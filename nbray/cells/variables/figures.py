"""pyplot's open figures, where they outlive a cell. The inline backend closes those that it has shown."""

import sys
from typing import Any

_WITHOUT_WINDOWS = ("agg", "svg", "pdf", "ps", "pgf", "cairo", "template")


def _registry() -> Any:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return helpers and helpers.Gcf


def _inline() -> Any:
    return sys.modules.get("matplotlib_inline.backend_inline")


def are_shared() -> bool:
    """False if they are live windows or widgets of this process."""
    if "matplotlib.pyplot" not in sys.modules:
        return True
    backend = dict.get(sys.modules["matplotlib"].rcParams, "backend")
    return not isinstance(backend, str) or "inline" in backend or backend.lower() in _WITHOUT_WINDOWS


def open_figures() -> dict[int, Any]:
    """By number, with the current figure last."""
    registry = _registry()
    if not registry or not registry.figs or not are_shared():
        return {}
    return {number: manager.canvas.figure for number, manager in registry.figs.items()}


def set_open_figures(figures: dict[int, Any]) -> None:
    for number, figure in open_figures().items():
        if figures.get(number) is not figure:
            _registry().destroy(number)
    if not figures or not are_shared():
        return
    import matplotlib.pyplot

    backend, registry = matplotlib.pyplot._get_backend_mod(), _registry()
    show = _inline() and _inline().show
    due = show and (list(show._to_draw), show._draw_called)
    for number, figure in figures.items():
        if number in registry.figs:
            registry.set_active(registry.figs[number])
        else:
            registry._set_new_active_manager(backend.new_figure_manager_given_figure(number, figure))
        figure.stale = False
        figure.stale_callback = matplotlib.pyplot._auto_draw_if_interactive if matplotlib.is_interactive() else None
    if show:  # Opening it here is not drawing on it.
        show._to_draw, show._draw_called = due
