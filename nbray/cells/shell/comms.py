"""Keeps a widget that was made in a remote cell live: its messages go through the kernel, both ways."""

from functools import partial
from typing import Any

import comm
from comm.base_comm import BaseComm

from nbray.cells import protocol
from nbray.cells.shell.channel import Channel


class _RelayedComm(BaseComm):
    def __init__(self, channel: Channel, *args: Any, **options: Any) -> None:
        self._channel = channel
        super().__init__(*args, **options)

    def publish_msg(
        self, msg_type: str, data: Any = None, metadata: Any = None, buffers: Any = None, **keys: Any
    ) -> None:
        copies = [bytes(buffer) for buffer in buffers or ()]
        self._channel.show(protocol.Comm(msg_type, self.comm_id, data, metadata, copies, self.target_name))

    def __del__(self) -> None:
        """The manager holds every open comm, so this runs only at exit, when there is nobody to tell."""


class KernelFacade:
    """What libraries use of `get_ipython().kernel`. pandas takes the attribute itself as the sign of a notebook."""

    def __init__(self, channel: Channel) -> None:
        self.parent_id = ""
        self.comm_manager: Any = comm.get_comm_manager()
        comm.create_comm = partial(_RelayedComm, channel)

    def get_parent(self, channel: str | None = None) -> dict[str, Any]:
        return {"header": {"msg_id": self.parent_id}}

    def deliver(self, message: dict[str, Any]) -> None:
        handle = self.comm_manager.comm_close if message["msg_type"] == "comm_close" else self.comm_manager.comm_msg
        handle(None, "", message)
