"""The Ray engine: runs a server's work on a Ray cluster.

    server (a Ray driver) --- a Ray task for each task, a Ray actor for each actor ---> worker
           |                                                                              |
           +--- Ray actor calls --- agent (one on each node in use) --- unix sockets -----+

Ray places the work, and holds and moves large objects. All else that a worker and the server say to each other goes
through the agent, so the server listens on no further port. On the server's own node a unix socket replaces the actor
calls. The worker's side is `nbray.worker.ray_worker`.
"""

from contextlib import ExitStack

from nbray.cluster.driver import connect
from nbray.engine import Engine, Host
from nbray.wire.records import ServerConfig

__all__ = ["RayEngine"]


def RayEngine(host: Host, address: str, config: ServerConfig) -> Engine:
    """Connects to Ray, or starts one for `local`. Ray is imported only now, as it reads its settings on import."""
    with ExitStack() as connection:
        env = connection.enter_context(connect(address, config))
        from nbray.cluster.engine import Cluster

        return Cluster(host, env, connection.pop_all())
