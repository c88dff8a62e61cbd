"""Live panels for notebooks. They draw what `nbray.state` reports, with scripts that need no build."""

from nbray.widgets.tasks import Tasks

__all__ = ["Tasks"]
