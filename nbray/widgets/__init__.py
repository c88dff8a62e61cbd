"""Live panels for notebooks. They draw what `nbray.state` reports, with a script and a style sheet that need no build."""

from nbray.widgets.tasks import Tasks

__all__ = ["Tasks"]
