"""Which certificate a server presents."""

from pathlib import Path
from typing import TYPE_CHECKING

from nbray.client import stored
from nbray.wire.trust import is_loopback

if TYPE_CHECKING:
    from nbray.server.certificates import Identity


def kept_identity() -> "Identity":
    """Made once, so that a server's URL stays the same."""
    from nbray.server import certificates

    file = stored.folder() / "server.pem"
    if not file.exists():
        stored.write(file, certificates.make(), replace=False)
    try:
        return certificates.load(file, file)
    except ValueError as error:
        raise ValueError(f"{error} Delete it, and a new one will be made, with a new fingerprint.") from None


def choose_identity(host: str, tls: bool, certificate: Path | None, key: Path | None) -> "Identity | None":
    if certificate is not None:
        from nbray.server import certificates

        return certificates.load(certificate, key or certificate)
    if key is not None:
        raise ValueError("--tls-key needs --tls-cert.")
    return kept_identity() if tls or not is_loopback(host) else None
