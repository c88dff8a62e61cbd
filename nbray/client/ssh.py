"""The route of an ssh:// address: the system's ssh finds or starts the user's server there, and tunnels to it.

The far end is `nbray.cli.resident`. The tunnel's two ports are open to other users of either machine, so what passes
through it is TLS too, pinned to the certificate that came over ssh.
"""

import shlex
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import IO

import msgspec

from nbray.client.address import SshAddress
from nbray.client.direct import grpc_target
from nbray.client.origin import install_command
from nbray.client.route import Gone, Pin, Unreachable
from nbray.client.tokens import Token
from nbray.wire.records import Visit
from nbray.wire.resident import MARK, Found, Report
from nbray.wire.version import PROTOCOL, PYTHON

_PATIENCE = 60.0
_REFUSAL_PAUSE = 120.0
"""Between tries once ssh has been turned away, since hosts ban those who keep knocking."""

_OPTIONS = ["BatchMode=yes", "RemoteCommand=none", "ServerAliveInterval=3", "ServerAliveCountMax=3"]

_HINTS = {
    "Permission denied": "nbray cannot type a password: use a key (`ssh-copy-id`, `ssh-add`) or a ControlMaster.",
    "Host key verification failed": "Run `{ssh}` once in a terminal, and check the host's key.",
    "Could not resolve": "The host is unknown: check its spelling, and your network or VPN.",
    "Connection refused": "Check the port, and that sshd runs there.",
}


class _Command:
    """One run of ssh. The far end exits when its input ends, so neither outlives this process."""

    def __init__(self, arguments: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  (a pipe would be kept open by a ControlMaster)
        try:
            # In a session of its own, because Jupyter's stop button signals the kernel's whole process group.
            self.process = subprocess.Popen(
                arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, start_new_session=True
            )
        except FileNotFoundError:
            raise Unreachable("there is no ssh on this machine's PATH. Install OpenSSH's client.") from None
        self._reports = SimpleQueue[Report | None]()
        threading.Thread(target=self._read, args=(self.process.stdout,), name="nbray-ssh", daemon=True).start()

    def _read(self, lines: IO[bytes]) -> None:
        with lines:
            for line in lines:  # the user's shell may print things of its own
                with suppress(msgspec.DecodeError):
                    self._reports.put(msgspec.json.decode(line.partition(MARK.encode())[2], type=Report))
        self._reports.put(None)

    def report(self, timeout: float) -> Report | None:
        try:
            return self._reports.get(timeout=timeout)
        except Empty:
            return None

    def errors(self) -> str:
        with suppress(ValueError):  # another thread has closed it
            self._errors.seek(0)
            return " ".join(self._errors.read().decode(errors="replace").strip().splitlines()[-5:])
        return ""

    def disown(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def close(self) -> None:
        self.disown()
        self.process.kill()
        self.process.wait()
        self._errors.close()


class Ssh:
    def __init__(self, address: SshAddress, start: bool) -> None:
        self.name, self.url, self.token = str(address), address.url, Token()
        self.pin: Pin | None = None
        self._address, self._start = address, start
        self._ssh = ["ssh", *(["-p", str(address.port)] if address.port else []), address.destination]
        self._tunnel: _Command | None = None
        self._attempts = count(1)
        self._refusal = (0.0, "")

    def _run(self, script: str, connect_timeout: int, *flags: str) -> _Command:
        options = [f"-o{option}" for option in (*_OPTIONS, f"ConnectTimeout={connect_timeout}")]
        # Through sh, whatever the user's login shell is.
        return _Command(["ssh", "-T", *options, *flags, *self._ssh[1:], f"sh -c {shlex.quote(script)}"])

    def _failure(self, command: _Command) -> Unreachable:
        errors = command.errors() or "there was no answer."
        hint = next((hint for sign, hint in _HINTS.items() if sign in errors), "Check that `{ssh}` works.")
        return Unreachable(f"ssh says: {errors} {hint.format(ssh=shlex.join(self._ssh))}")

    def _pythons(self) -> list[str]:
        given = self._address.python
        if given.startswith("~/"):
            return [f'"$HOME"/{shlex.quote(given[2:])}']
        return [shlex.quote(given)] if given else [f"python{PYTHON}", "python3", "python"]

    def _find(self) -> Found:
        action = f"-P -m nbray.cli.resident {'start' if self._start else 'find'} {PROTOCOL} {PYTHON}"
        say = f'echo "{MARK}{{\\"missing\\": true, \\"python\\": \\"$first\\"}}"'
        command = self._run(
            f"first=; for p in {' '.join(self._pythons())}; do "
            'if command -v "$p" >/dev/null; then first=${first:-$p}; '
            f'if "$p" -P -c "import nbray.wire.resident" 2>/dev/null; then exec "$p" {action}; fi; fi; done; {say}',
            connect_timeout=15,
        )
        try:
            report = command.report(_PATIENCE)
            if report is None:
                raise self._failure(command)
        finally:
            command.close()
        if report.found is not None:
            return report.found
        if not report.missing:
            raise Unreachable(report.problem)
        if not report.python:
            raise Unreachable(
                f"there is no {self._address.python or 'Python'} there. Name the interpreter: {self.name}?python=PATH."
            )
        install = install_command(list(self._ssh), report.python)
        raise Unreachable(
            f"nbray is not installed for {report.python} there. Install it with\n    {install}\n"
            f"or name an interpreter that has it: {self.name}?python=PATH. It must be Python {PYTHON}."
        )

    def open(self) -> str:
        found = self._found = self._find()
        self.token, self.pin = Token(found.token), Pin(found.certificate)
        return self._dig(connect_timeout=15)

    def _dig(self, connect_timeout: int) -> str:
        self.close()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        found = self._found
        script = shlex.join(["exec", found.python, "-P", "-m", "nbray.cli.resident", "watch", *map(str, found.process)])
        tunnel = self._tunnel = self._run(script, connect_timeout, f"-L127.0.0.1:{port}:127.0.0.1:{found.port}")
        report = tunnel.report(_PATIENCE)
        if report is None:
            try:
                raise self._failure(tunnel)
            finally:
                self.close()
        self._check(report)
        self._target = grpc_target("127.0.0.1", port)
        return self._target

    def _check(self, report: Report | None) -> None:
        if report is not None and report.problem:
            raise Gone(report.problem)

    def explain(self, details: str) -> str:
        errors = self._tunnel.errors() if self._tunnel else ""
        return f"the tunnel carries nothing. sshd there must allow TCP forwarding. ({errors or details})"

    def watch(self, visit: Visit) -> None:
        """The far end of the tunnel does."""

    def reopen(self) -> str:
        if (tunnel := self._tunnel) is not None:
            self._check(tunnel.report(0))
            if tunnel.process.poll() is None:
                return self._target
        if time.monotonic() < self._refusal[0]:
            raise Unreachable(self._refusal[1])
        try:
            # Mostly short tries, so that one begins soon after the network is back.
            return self._dig(connect_timeout=2 if next(self._attempts) % 10 else 10)
        except Unreachable as error:
            if "Permission denied" in str(error):
                self._refusal = time.monotonic() + _REFUSAL_PAUSE, str(error)
            raise

    def close(self) -> None:
        tunnel, self._tunnel = self._tunnel, None
        if tunnel is not None:
            tunnel.close()

    def disown(self) -> None:
        if self._tunnel is not None:
            self._tunnel.disown()
