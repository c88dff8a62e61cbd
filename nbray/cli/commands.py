"""The commands and their flags."""

import asyncio
import gc
import json
import os
from pathlib import Path

import click

from nbray.api.options import server_config
from nbray.cli.access import login, status
from nbray.cli.doctor import doctor
from nbray.cli.identity import choose_identity
from nbray.client import tokens
from nbray.wire.datapath import DEFAULT_PORT
from nbray.wire.units import parse_duration, parse_size
from nbray.wire.version import VERSION


@click.group()
@click.version_option(VERSION)
def main() -> None:
    """Run notebook cells and Python functions in other processes and on other machines."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


for command in (login, status, doctor):
    main.add_command(command)

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@main.command(context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", metavar="HOST", help="Where to listen. Beyond loopback, TLS is on.")
@click.option("--port", default=DEFAULT_PORT, type=click.IntRange(0, 65535), help="0 picks a free one.")
@click.option("--num-cpus", type=float, metavar="N", help="CPUs to share out.  [default: all]")
@click.option("--num-gpus", type=float, metavar="N", help="GPUs to share out.  [default: all]")
@click.option("--resources", type=json.loads, metavar="JSON", help='Custom resources, such as {"licence": 2}.')
@click.option("--object-store-memory", type=parse_size, metavar="SIZE", help="Such as 8GB.  [default: 30% of memory]")
@click.option("--memory-limit", type=parse_size, metavar="SIZE", help="For all workers together.  [default: 95%]")
@click.option("--spill-dir", metavar="DIR", help="Where objects go when the store is full.  [default: temporary]")
@click.option(
    "--session-ttl", default="24h", type=parse_duration, metavar="TIME", help="How long a deserted session lasts."
)
@click.option("--max-clients", default=256, type=click.IntRange(1), metavar="N", help="How many may be connected.")
@click.option("--tls", is_flag=True, help="Use TLS on loopback too.")
@click.option("--tls-cert", type=_FILE, help="A certificate, in PEM.  [default: one that is made once and kept]")
@click.option("--tls-key", type=_FILE, help="Its private key.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics and /health there, on loopback.")
@click.option("--ray", metavar="ADDRESS", help="Run the work on this Ray cluster: auto, host:port, or local to try it.")
def serve(
    host: str,
    port: int,
    num_cpus: float | None,
    num_gpus: float | None,
    resources: dict[str, float] | None,
    object_store_memory: int | None,
    memory_limit: int | None,
    spill_dir: str | None,
    session_ttl: float,
    max_clients: int,
    tls: bool,
    tls_cert: Path | None,
    tls_key: Path | None,
    metrics_port: int | None,
    ray: str | None,
) -> None:
    """Start a server, and print its URL.

    Clients need its token: NBRAY_TOKEN if that is set, and otherwise one that is made once and kept in a file.
    """
    # Workers are started by exec, so gRPC need not stop its threads around each fork.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from nbray.server import public

    token = os.environ.pop("NBRAY_TOKEN", "").strip()
    host = host.strip().strip("[]")

    def announce(url: str) -> None:
        click.echo(url)
        click.echo(f"The token is in {'NBRAY_TOKEN' if token else tokens.path()}. Stop with Ctrl-C.", err=True)

    problem = None
    try:
        config = server_config(num_cpus, num_gpus, resources, object_store_memory, memory_limit, spill_dir)
        asyncio.run(
            public.serve(
                host=host,
                port=port,
                token=token or tokens.keep(),
                identity=choose_identity(host, tls, tls_cert, tls_key),
                config=config,
                max_clients=max_clients,
                session_ttl=max(session_ttl, 0.1),
                metrics_port=metrics_port,
                ray_address=ray and ray.strip(),
                announce=announce,
            )
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        problem = str(error)  # and not its traceback, which holds the server
    # gRPC's server waits for a thread when it is freed. Once Python is exiting, that thread may never end.
    gc.collect()
    if problem is not None:
        raise click.ClickException(problem)
