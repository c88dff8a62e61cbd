"""The kernel's end of the widgets that live in a shell. To the browser they look like the kernel's own."""

import sys
from collections.abc import Callable
from typing import Any

from nbray.cells.protocol import Comm

Deliver = Callable[[str, dict[str, Any], list[str]], None]
"""Takes a browser's message to a shell, with the names of the variables that its callbacks may read."""


class RemoteWidgets:
    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self._comms: dict[str, tuple[str, Any]] = {}

    def relay(self, shell: str, event: Comm, names: Callable[[], list[str]]) -> None:
        """Pass a shell's message on to the browser."""
        sys.stdout.flush()  # an `Output` widget captures what is printed between two of its messages
        sys.stderr.flush()
        if event.kind == "comm_open":
            self._open(shell, event, names)
        elif event.comm_id not in self._comms:
            return
        elif event.kind == "comm_msg":
            self._comms[event.comm_id][1].send(event.data, event.metadata, event.buffers)
        else:
            self._comms.pop(event.comm_id)[1].close(event.data, event.metadata, event.buffers)

    def close(self, shell: str | None = None) -> None:
        """This shell, or every one, is gone."""
        for comm_id, (owner, comm) in list(self._comms.items()):
            if shell in (None, owner):
                del self._comms[comm_id]
                comm.close()

    def _open(self, shell: str, event: Comm, names: Callable[[], list[str]]) -> None:
        from comm import create_comm

        def forward(message: dict[str, Any]) -> None:
            if message["msg_type"] == "comm_close":
                self._comms.pop(event.comm_id, None)
            buffers = [bytes(buffer) for buffer in message.get("buffers", ())]
            plain = {"msg_type": message["msg_type"], "content": message["content"], "buffers": buffers}
            self._deliver(shell, plain, names())

        comm = create_comm(
            target_name=event.target_name,
            comm_id=event.comm_id,
            data=event.data,
            metadata=event.metadata,
            buffers=event.buffers,
        )
        comm.on_msg(forward)
        comm.on_close(forward)
        self._comms[event.comm_id] = (shell, comm)
