"""The magics, and the kernel's side of a remote cell.

    commands -> extension -> workspace -> shells, runs, jobs, each, disk, transport -> call -> screen, transcript

`commands` are the magics themselves and `extension` is their hold on IPython. Loading imports only those, and starts
nothing. A `Workspace` is made on first use, and lasts as long as its connection to a server.
"""

from typing import Any

from nbray.magics.commands import NbrayMagics
from nbray.magics.extension import Extension


def load(shell: Any) -> None:
    """What `%load_ext nbray` does. Loading again keeps the shells and their variables."""
    if not hasattr(shell, "nbray"):
        shell.nbray = Extension(shell)
    shell.register_magics(NbrayMagics(shell, shell.nbray))
