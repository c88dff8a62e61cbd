"""The boundary between the server and whatever runs its tasks.

The server owns objects, dependencies, retries, the order of actor calls, restarts, names and the ledger. An Engine
places tasks that are ready, keeps actors' processes, reserves placement groups and holds blobs. It reports to its Host.
Both sides run on the server's event loop, and neither blocks it. This package imports only `wire`.
"""

from nbray.engine.boundary import Engine, Host, Peer, pass_on
from nbray.engine.outbox import Outbox
from nbray.engine.turn import Turn
from nbray.engine.work import Group, Loss, Task, worker_env

__all__ = ["Engine", "Group", "Host", "Loss", "Outbox", "Peer", "Task", "Turn", "pass_on", "worker_env"]
