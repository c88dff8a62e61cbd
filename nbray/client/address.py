"""A server's URL, as people paste it."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from nbray.wire import trust
from nbray.wire.datapath import DEFAULT_PORT

_FINGERPRINT = re.compile("[0-9a-f]{64}")
_SSH_WORD = re.compile(r"[\w:][\w.@:%+\\-]*")
"""A user or a host. It cannot begin with a dash, which ssh would read as an option."""


class Address(NamedTuple):
    host: str
    port: int
    fingerprint: str = ""

    def __str__(self) -> str:
        return f"nbray://{trust.target(self.host, self.port)}"

    @property
    def url(self) -> str:
        return trust.url(*self)


class SshAddress(NamedTuple):
    destination: str
    port: int | None
    python: str

    def __str__(self) -> str:
        user, at, host = self.destination.rpartition("@")
        place = f"[{host}]" if ":" in host else host
        return f"ssh://{user}{at}{place}" + (f":{self.port}" if self.port else "")

    @property
    def url(self) -> str:
        return f"{self}?python={quote(self.python)}" if self.python else str(self)


def _wrong(text: str, fault: str) -> ConnectionError:
    shown = re.sub(r"(?i)(?<=token=)[^&]*|(?<=nbray://).*(?=@)|(?<=:)[^:/@]*(?=@)", "...", text)
    return ConnectionError(f"{shown!r} is not an nbray address: {fault}")


def parse(text: str) -> Address | SshAddress:
    text = text.strip().strip("<>\"'")
    usual = "use 'local', ssh://USER@HOST, or the nbray://HOST:PORT that `nbray serve` prints."
    try:
        url = urlsplit(text if "://" in text else f"{'ssh' if '@' in text else 'nbray'}://{text}")
        port = url.port
    except ValueError:
        raise _wrong(text, usual) from None
    if url.scheme == "ray":
        raise _wrong(text, "it is Ray Client's. Run `nbray serve --ray auto` there, and use its URL.")
    if url.scheme not in ("nbray", "ssh") or not url.hostname or url.path.strip("/"):
        raise _wrong(text, usual)
    query = dict(parse_qsl(url.query.replace("+", "%2B"), keep_blank_values=True))
    option = "python" if url.scheme == "ssh" else "fingerprint"
    if url.password or "token" in query or (url.username and url.scheme == "nbray"):
        raise _wrong(text, "a secret does not belong in a URL. Use `nbray login`, NBRAY_TOKEN, or an ssh key.")
    if query.keys() - {option}:
        raise _wrong(text, f"the only option of {url.scheme}:// is ?{option}=.")
    if url.scheme == "ssh":
        # From the text itself, since `hostname` is in lower case, and aliases in an ssh config are not.
        host = re.sub(r":\d*$|[\[\]]", "", url.netloc.rpartition("@")[2])
        words = [unquote(url.username), host] if url.username else [host]
        if not all(map(_SSH_WORD.fullmatch, words)):
            raise _wrong(text, "its user or host has a character that ssh does not take.")
        return SshAddress("@".join(words), port, query.get("python", ""))
    fingerprint = query.get("fingerprint", "").replace(":", "").lower()
    if query and not _FINGERPRINT.fullmatch(fingerprint):
        raise _wrong(text, "a fingerprint has 64 hexadecimal digits. Copy the whole URL that `nbray serve` prints.")
    return Address(url.hostname, DEFAULT_PORT if port is None else port, fingerprint)
