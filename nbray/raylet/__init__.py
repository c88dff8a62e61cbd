"""The bundled engine, for one machine.

    server -> Raylet -> Scheduler (no I/O) -> instructions -> WorkerProcess -> a worker's sockets
                     -> Store -> Arena (shared memory)

It imports only `engine` and `wire`, and launches workers by module name.
"""

from nbray.raylet.raylet import Raylet

__all__ = ["Raylet"]
