"""The route of an nbray:// address: TCP, with TLS unless it stays on loopback."""

import socket
from contextlib import suppress
from itertools import count

import psutil

from nbray.client.address import Address
from nbray.client.route import Gone, Pin, Unreachable
from nbray.client.tokens import Token
from nbray.wire import trust
from nbray.wire.records import Visit

CONNECT_TIMEOUT = 4.0

_WHOLE_URL = "Use the whole URL that `nbray serve` prints, with its ?fingerprint=."


def grpc_target(ip: str, port: int) -> str:
    """The system has resolved the name, since gRPC's own resolver knows neither mDNS nor every VPN."""
    return f"{'ipv6' if ':' in ip else 'ipv4'}:{trust.target(ip, port)}"


class Direct:
    def __init__(self, address: Address, token: Token) -> None:
        self.name, self.url, self.token = str(address), address.url, token
        self.pin: Pin | None = None
        self._address = address
        self._encrypted = bool(address.fingerprint) or not trust.is_loopback(address.host)
        self._process: psutil.Process | None = None
        self._attempts = count()

    def _resolve(self) -> list[str]:
        host = self._address.host
        try:
            ips = [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
        except (socket.gaierror, UnicodeError):
            ips = []
        if ips := [ip for ip in ips if self._encrypted or trust.is_loopback(ip)]:
            return ips
        raise Unreachable(f"the host {host} is unknown. Check its spelling, and your network or VPN.")

    def _dial(self) -> socket.socket:
        errors = []
        for ip in self._resolve():
            try:
                return socket.create_connection((ip, self._address.port), CONNECT_TIMEOUT)
            except OSError as error:
                errors.append(error)
        if any(isinstance(error, ConnectionRefusedError) for error in errors):
            hint = "" if trust.is_loopback(self._address.host) else " with --host 0.0.0.0"
            raise Unreachable(
                f"the connection was refused, so nothing listens there. Start `nbray serve`{hint}, or check the port."
            )
        cause = errors[0].strerror or f"no answer within {CONNECT_TIMEOUT:g} s"
        raise Unreachable(f"it cannot be reached ({cause}). Check your network or VPN, and the server's firewall.")

    def open(self) -> str:
        with self._dial() as connection:
            self._ip = connection.getpeername()[0]
            if self._encrypted:
                self.pin = Pin(self._checked_certificate(connection))
        return grpc_target(self._ip, self._address.port)

    def _checked_certificate(self, connection: socket.socket) -> bytes:
        """gRPC has no hook for a fingerprint. Without one, the system's authorities must vouch for the host."""
        import ssl

        expected = self._address.fingerprint
        try:
            certificate = self._certificate(connection, verify=not expected)
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(f"no one vouches for its certificate ({error.verify_message}). {_WHOLE_URL}") from None
        except OSError:
            raise Unreachable(
                "what answers there does not speak TLS, so it is not an nbray server, or is one that was started "
                "for its own machine only. The token was not sent."
            ) from None
        if expected and trust.fingerprint(certificate) != expected:
            raise Unreachable(
                "its certificate has the wrong fingerprint, so the token was not sent. Either the server has a new "
                "certificate, or someone is in between. Get the URL again from `nbray serve`, by a way that you trust."
            )
        return certificate

    def _certificate(self, connection: socket.socket, verify: bool) -> bytes:
        import ssl

        context = ssl.create_default_context() if verify else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        with context.wrap_socket(connection, server_hostname=self._address.host) as secured:
            return secured.getpeercert(binary_form=True) or b""

    def explain(self, details: str) -> str:
        if not self._encrypted:
            with suppress(OSError), self._dial() as connection:
                connection.settimeout(0.5)
                self._certificate(connection, verify=False)
                return f"it speaks TLS. {_WHOLE_URL}"
        return f"what answers there is not an nbray server. Check the port. ({details})"

    def watch(self, visit: Visit) -> None:
        pid, created = visit.process
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).create_time() == created:  # so it is on this machine
                self._process = process

    def _has_died(self) -> bool:
        try:
            process = self._process
            return process is not None and (not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True

    def reopen(self) -> str:
        if self._process is not None and self._has_died():
            raise Gone(f"the server's process (pid {self._process.pid}) has died")
        ip = self._ip
        if (attempt := next(self._attempts)) % 2:  # every other time, in case the name now leads elsewhere
            ips = self._resolve()
            ip = ips[attempt // 2 % len(ips)]
        return grpc_target(ip, self._address.port)

    def close(self) -> None:
        pass

    def disown(self) -> None:
        pass
