"""The Cancel button of a running cell.

An output can never be taken out of a notebook again, so this widget is not displayed. Its script finds the cell on the
page, and keeps a button there until the widget is closed.
"""

import anywidget
import traitlets

from nbray.widgets.panel import FRONT


class CancelButton(anywidget.AnyWidget):
    _esm = (FRONT / "cancel.js").read_text("utf-8")
    _css = (FRONT / "cancel.css").read_text("utf-8")

    cell = traitlets.Unicode().tag(sync=True)
    shell = traitlets.Unicode().tag(sync=True)
    seconds = traitlets.Float().tag(sync=True)
    """How long the cell has run already."""
