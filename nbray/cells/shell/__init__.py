"""The remote side of a cell: an actor around an IPython shell whose output and input belong to the notebook."""

from nbray.cells.shell.actor import RemoteShell, run_copy

__all__ = ["RemoteShell", "run_copy"]
