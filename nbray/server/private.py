"""The server that `nbray.init()` starts for one process: `python -m nbray.server.private FD CONFIG`.

It has no address. Its client is at the other end of the inherited socket FD, and it exits when that client does.
"""

import asyncio
import gc
import os
import socket
import sys

import msgspec

from nbray.raylet import Raylet
from nbray.server.core import Server
from nbray.wire.framing import encode, frame
from nbray.wire.messages import Hello
from nbray.wire.records import ServerConfig


async def serve(sock: socket.socket, config: ServerConfig, hello: Hello) -> None:
    parent = os.getppid()
    try:
        server = Server(lambda host: Raylet(host, config), private=True)
    except ValueError as error:
        sock.sendall(frame(encode([str(error)])))
        return
    raylet = server.engine
    assert isinstance(raylet, Raylet)
    await raylet.start()
    try:
        link = raylet.open_link(sock)
        client, welcome = server.greet(hello, link.connection.send)
        link.peer, closed = client, link.connection.closed
        socket.send_fds(sock, [frame(encode([welcome]))], [raylet.store.arena.fd])
        link.connection.listen(link.receive_all)
        gc.freeze()
        # A process that the client forked may have its end of the socket, so the parent is watched as well.
        while not closed.done() and os.getppid() == parent:
            await asyncio.wait([closed], timeout=1)
        server.end_session(client.session)
    finally:
        await raylet.close()


def main() -> None:
    config, hello = msgspec.json.decode(sys.argv[2], type=tuple[ServerConfig, Hello])
    sock = socket.socket(fileno=int(sys.argv[1]))
    sock.set_inheritable(False)
    asyncio.run(serve(sock, config, hello))


if __name__ == "__main__":
    main()
