"""The commands and their flags."""

import asyncio
import ipaddress
import json
import os

import click

from nbray.api.options import server_config
from nbray.client import tokens
from nbray.wire.datapath import DEFAULT_PORT
from nbray.wire.units import parse_duration, parse_size
from nbray.wire.version import VERSION


@click.group()
@click.version_option(VERSION)
def main() -> None:
    """Run notebook cells and Python functions in other processes and on other machines."""


def _loopback(host: str) -> str:
    host = host.strip().strip("[]")
    if host != "localhost" and not ipaddress.ip_address(host).is_loopback:
        raise ValueError(
            "the server listens only on loopback, because its link is not encrypted. "
            f"From another machine, use a tunnel: ssh -L {DEFAULT_PORT}:127.0.0.1:{DEFAULT_PORT} HOST"
        )
    return host


@main.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", type=_loopback, metavar="HOST", help="The address to listen on.")
@click.option("--port", default=DEFAULT_PORT, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--num-cpus", type=float, metavar="N", help="CPUs to share out.  [default: all]")
@click.option("--num-gpus", type=float, metavar="N", help="GPUs to share out.  [default: all]")
@click.option("--resources", type=json.loads, metavar="JSON", help='Custom resources, such as {"licence": 2}.')
@click.option("--object-store-memory", type=parse_size, metavar="SIZE", help="Such as 8GB.  [default: 30% of memory]")
@click.option(
    "--session-ttl", default="24h", type=parse_duration, metavar="TIME", help="How long a deserted session lasts."
)
@click.option("--ray", metavar="ADDRESS", help="Run the work on this Ray cluster: auto, host:port, or local to try it.")
def serve(
    host: str,
    port: int,
    num_cpus: float | None,
    num_gpus: float | None,
    resources: dict[str, float] | None,
    object_store_memory: int | None,
    session_ttl: float,
    ray: str | None,
) -> None:
    """Start a server, and print its URL.

    Clients need its token: NBRAY_TOKEN if that is set, and otherwise one that is made once and kept in a file.
    """
    # Workers are started by exec, so gRPC need not stop its threads around each fork.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from nbray.server import public

    token = os.environ.pop("NBRAY_TOKEN", "").strip()

    def announce(url: str) -> None:
        click.echo(url)
        click.echo(f"The token is in {'NBRAY_TOKEN' if token else tokens.path()}. Stop with Ctrl-C.", err=True)

    try:
        config = server_config(num_cpus, num_gpus, resources, object_store_memory)
        asyncio.run(
            public.serve(
                host=host,
                port=port,
                token=token or tokens.keep(),
                config=config,
                session_ttl=max(session_ttl, 0.1),
                ray_address=ray and ray.strip(),
                announce=announce,
            )
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise click.ClickException(str(error)) from None
