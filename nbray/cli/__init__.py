"""The `nbray` command. It stands on top of both sides: the server and the API."""

from nbray.cli.commands import main

__all__ = ["main"]
