"""From an address to a client of a separate server, or to an error that tells the causes apart."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import grpc
import msgspec
from grpc import StatusCode

from nbray.client import address, profiles, tokens
from nbray.client.client import Client
from nbray.client.console import Console
from nbray.client.direct import Direct
from nbray.client.exchange import PATIENCE, GrpcLink
from nbray.client.notices import Notices
from nbray.client.process import inherited_environment
from nbray.client.route import Gone, Route, Unreachable, credentials, method, open_channel
from nbray.client.tokens import Token
from nbray.client.transfers import GrpcBlobs
from nbray.wire import trust
from nbray.wire.datapath import ServerStatus
from nbray.wire.framing import encode
from nbray.wire.messages import Hello, Welcome

GREETING_TIMEOUT = 10.0

T = TypeVar("T")


def find_route(text: str, token: Token, start: bool = True) -> Route:
    """`text` is a URL or a profile's name. Without `start`, ssh only looks for a server."""
    token = Token(token.strip() or os.environ.get("NBRAY_TOKEN", "").strip())
    if profiles.NAME.fullmatch(text):
        profile = profiles.load(text)
        text, token = profile.address, token or Token(profile.token.strip())
    url = address.parse(text)
    if isinstance(url, address.SshAddress):
        from nbray.client.ssh import Ssh

        return Ssh(url, start)
    if not token and (saved := profiles.matching(url)):
        url, token = saved
    return Direct(url, token or (tokens.kept() if trust.is_loopback(url.host) else token))


@contextmanager
def _opened(route: Route) -> Iterator[tuple[str, grpc.Channel, ExitStack]]:
    try:
        with ExitStack() as undo:
            undo.callback(route.close)
            target = route.open()
            yield target, undo.enter_context(open_channel(target, route.pin, PATIENCE)), undo
    except (Unreachable, Gone) as error:
        raise ConnectionError(f"Cannot connect to {route.name}: {error}") from None


def _call(route: Route, channel: grpc.Channel, name: str, request: object, kind: type[T]) -> T:
    try:
        call = method(channel, name)
        (answer,) = call(iter([encode(request)]), timeout=GREETING_TIMEOUT, metadata=credentials(route.token))
        return msgspec.msgpack.decode(answer, type=kind)
    except (ValueError, msgspec.DecodeError):
        problem = "its answer cannot be read, so it is another version of nbray, or not an nbray server."
    except grpc.RpcError as error:
        match error.code():
            case StatusCode.UNAUTHENTICATED:
                problem = (
                    f"{'the token is wrong' if route.token else 'it needs a token'}. `nbray serve` says where its "
                    "token is when it starts. Save it with `nbray login URL`, or set NBRAY_TOKEN."
                )
            case StatusCode.FAILED_PRECONDITION:
                problem = error.details() or ""
            case StatusCode.DEADLINE_EXCEEDED:
                problem = (
                    f"something listens there, but said nothing for {GREETING_TIMEOUT:g} s. It is not an nbray "
                    "server, or it has been suspended."
                )
            case _:
                problem = route.explain(error.details() or "")
    raise Unreachable(problem)


def status(route: Route) -> ServerStatus:
    """Opens no session."""
    with _opened(route) as (_, channel, _):
        return _call(route, channel, "Status", None, ServerStatus)


def connect(text: str, token: Token, hello: Hello, console: Console) -> Client:
    route = find_route(text, token)
    hello.address, hello.host = route.url, socket.gethostname()
    with _opened(route) as (target, channel, undo):
        welcome = _call(route, channel, "Connect", hello, Welcome)
        assert welcome.visit is not None
        route.watch(welcome.visit)
        console.follow(welcome.visit.number)
        notices = Notices(console, route.name, welcome.info, welcome.visit.packages)
        notices.compare_packages()
        link = GrpcLink(route, target, channel, welcome.visit, notices)
        client = Client(link, GrpcBlobs(link), welcome, console)
        client.environ = inherited_environment()
        notices.slots = lambda: list(client.holds.slots.values())
        client.is_cut_off = lambda: notices.down_since is not None
        undo.pop_all()
    return client
