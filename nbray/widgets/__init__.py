"""Live panels for notebooks. They draw what `nbray.state` reports, with scripts that need no build.

    server -> feed -> pump -> panel -> front/*.js           reports, as JSON in one trait for each topic
              actions <- pump <- kernel <- front/*.js       which topics are on screen, and clicks

One thread, the pump's, does all the sending, and runs only while some view is on screen.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbray.widgets.panel import Dashboard, Objects, Tasks, Timeline, Workers

__all__ = ["Dashboard", "Objects", "Tasks", "Timeline", "Workers"]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Every remote cell uses `kernel`, and must not wait for ipywidgets to be imported."""
        if name not in __all__:
            raise AttributeError(f"module 'nbray.widgets' has no attribute {name!r}")
        from nbray.widgets import panel

        return getattr(panel, name)
