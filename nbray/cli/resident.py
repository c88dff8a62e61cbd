"""The far end of an ssh:// address: `python -m nbray.cli.resident start|find PROTOCOL PYTHON`, or `watch PID CREATED`.

A user has one server for each machine and environment. It is started on demand, and outlives the connection.
"""

import fcntl
import hashlib
import os
import select
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from platformdirs import user_state_path

from nbray.cli.identity import kept_identity
from nbray.client import address, stored, tokens
from nbray.wire.resident import MARK, Found, Report
from nbray.wire.version import PROTOCOL, PYTHON, VERSION

DIRECTORY = "~/nbray-files"


class _Record(stored.Versioned, kw_only=True):
    server: Found


def _say(report: Report) -> None:
    print(f"\n{MARK}{msgspec.json.encode(report).decode()}", flush=True)


def _lives(pid: int, created: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # Setting the clock shifts the time of creation, on some systems.
        same = abs(process.create_time() - created) < 2 or "nbray serve" in " ".join(process.cmdline())
        return same and process.uids().real == os.getuid() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _launch(log: Path) -> Found:
    token, identity = tokens.keep(), kept_identity()
    directory = Path(DIRECTORY).expanduser()
    directory.mkdir(mode=0o700, exist_ok=True)
    with log.open("w") as errors:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "nbray", "serve", "--port", "0", "--tls"],
            cwd=directory,
            env={name: value for name, value in os.environ.items() if not name.startswith(("NBRAY_TOKEN", "SSH_"))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
    assert server.stdout is not None
    if not (url := server.stdout.readline()):
        server.wait()
        raise OSError(f"the server there could not start: {log.read_text(errors='replace')[-2000:].strip()}")
    return Found(
        python=sys.executable,
        process=(server.pid, psutil.Process(server.pid).create_time()),
        port=address.parse(url).port or 0,
        certificate=ssl.PEM_cert_to_DER_cert(identity.chain.decode()),
        token=str(token),
    )


def find(start: bool) -> Found:
    # Machines may share a home folder.
    key = f"{socket.gethostname()}-{hashlib.sha256(f'{sys.prefix} {PROTOCOL}'.encode()).hexdigest()[:8]}"
    folder = user_state_path("nbray")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = folder / f"{key}.json"
    with open(folder / f"{key}.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        with suppress(FileNotFoundError, ValueError):
            if _lives(*(server := stored.load(file, _Record).server).process):
                return server
        if not start:
            raise OSError("no server of yours runs there. Connecting starts one.")
        server = _launch(folder / f"{key}.log")
        stored.save(file, _Record(version=stored.FORMAT, server=server))
        return server


def watch(pid: int, created: float) -> None:
    """Keeps the tunnel open until the client lets go of it, or the server dies."""
    if _lives(pid, created):
        _say(Report())
    while _lives(pid, created):
        if select.select([sys.stdin], [], [], 0.5)[0]:
            return
    _say(Report(problem=f"the server's process (pid {pid}) has died"))


def main(action: str, first: str, second: str) -> None:
    if action == "watch":
        watch(int(first), float(second))
    elif second != PYTHON:
        problem = f"{sys.executable} there is Python {PYTHON}, and this is Python {second}. Pickled functions do not"
        _say(Report(problem=f"{problem} cross minor versions: name another interpreter with ?python=PATH."))
    elif first != str(PROTOCOL):
        problem = f"{sys.executable} there has nbray {VERSION} (protocol {PROTOCOL}), and this is protocol {first}."
        _say(Report(problem=f"{problem} Install the same version on both sides."))
    else:
        try:
            _say(Report(found=find(start=action == "start")))
        except (OSError, ValueError) as error:
            _say(Report(problem=str(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
