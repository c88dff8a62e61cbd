"""A server's URL, as people paste it."""

import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from nbray.wire.datapath import DEFAULT_PORT


class Address(NamedTuple):
    host: str
    port: int

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"nbray://{self.target}"


def parse(text: str) -> Address:
    problem = f"{text!r} is not an nbray address. Use 'local', or the nbray://HOST:PORT that `nbray serve` prints."
    try:
        url = urlsplit(text if "://" in text or ":" not in text else f"nbray://{text}")
        port = url.port
    except ValueError:
        raise ConnectionError(problem) from None
    if url.scheme == "ray":
        raise ConnectionError(f"{text} is Ray Client's address. Run `nbray serve --ray auto` there, and use its URL.")
    if url.scheme != "nbray" or not url.hostname or url.path.strip("/") or url.query:
        raise ConnectionError(problem)
    return Address(url.hostname, DEFAULT_PORT if port is None else port)
