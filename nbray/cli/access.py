"""`nbray login` and `nbray status`."""

import os
import re
import sys
from collections import Counter
from datetime import timedelta

import click

from nbray.client.tokens import Token
from nbray.wire.datapath import DEFAULT_PORT, ServerStatus
from nbray.wire.units import format_size


def shown(text: str) -> str:
    """Names come from other users, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _ask_token() -> Token:
    if token := os.environ.get("NBRAY_TOKEN", "").strip():
        return Token(token)
    if sys.stdin.isatty():
        return Token(click.prompt("Token", hide_input=True, err=True).strip())
    return Token(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").strip())


@click.command()
@click.argument("url")
@click.option("--name", metavar="PROFILE", help="What to call it.  [default: the host's name]")
def login(url: str, name: str | None) -> None:
    """Check a server's URL and token, and save them as a profile.

    The token comes from NBRAY_TOKEN, a prompt, or standard input. An ssh:// address needs none.
    """
    from nbray.client import address, profiles, remote

    try:
        parsed = address.parse(url)
        host = parsed.host if isinstance(parsed, address.Address) else parsed.destination.rpartition("@")[2]
        name = (name or re.sub(r"^\W+|[^\w.-]", "_", host)).strip()
        if name == "local" or not profiles.NAME.fullmatch(name):
            raise ValueError(
                f"A profile cannot be called {name!r}. Use letters, digits, '.', '-' and '_', not 'local'."
            )
        needs_token = isinstance(parsed, address.Address)
        route = remote.find_route(parsed.url, _ask_token() if needs_token else Token())
        remote.status(route)
        profiles.save(name, route.url, route.token if needs_token else Token())
    except (OSError, ValueError) as error:
        raise click.ClickException(shown(str(error))) from None
    click.echo(f"Saved in {profiles.path(name)}. Connect with nbray.init({name!r}), or %nbray connect {name}")


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _describe(address: str, server: ServerStatus) -> str:
    total, free = Counter[str](), Counter[str]()
    alive = [node for node in server.nodes if node.alive]
    for node in alive:
        total.update(node.total)
        free.update(node.available)
    resources = [
        f"{name} {show(free[name])} of {show(amount)}"
        for name, amount in total.items()
        if not name.startswith("node:")
        for show in [format_size if name.endswith("memory") else "{:g}".format]
    ]
    rows = [
        ("Server", f"{address} ({server.host}, pid {server.pid}), up for {_duration(server.uptime)}"),
        ("Versions", f"nbray {server.version}, Python {server.python}"),
        ("Engine", f"{server.engine}, {len(alive)} of {len(server.nodes)} nodes alive"),
        ("Directory", server.directory),
        ("Free", ", ".join(resources)),
        ("Clients", f"{sum(s.absent_for is None for s in server.sessions)} of {server.max_clients}"),
    ]
    for session in server.sessions:
        client = "connected" if session.absent_for is None else f"left {_duration(session.absent_for)} ago"
        words = [f"{session.id} {session.name}".strip(), f"from {session.host}", client, f"tasks: {session.tasks:,}"]
        rows.append(("Session", ", ".join(words)))
    return "\n".join(f"{label:<10} {text}" for label, text in rows)


@click.command()
@click.argument("address", envvar="NBRAY_ADDRESS", default=f"nbray://127.0.0.1:{DEFAULT_PORT}")
def status(address: str) -> None:
    """Show a server's resources and sessions. Exits with 1 if it is not well.

    ADDRESS is a URL or a profile. It defaults to NBRAY_ADDRESS, and then to the default port on this machine.
    """
    from nbray.client import remote

    if address.strip() == "local":
        raise click.ClickException("A private server has no address. In its notebook, use %nbray status.")
    try:
        route = remote.find_route(address.strip(), Token(), start=False)
        server = remote.status(route)
    except (OSError, ValueError) as error:
        raise click.ClickException(shown(str(error))) from None
    click.echo(shown(_describe(route.name, server)))
    if not any(node.alive for node in server.nodes):
        raise click.ClickException("No node is alive, so no task can run.")
