"""What both ends must agree on before a token is sent."""

import hashlib
import ipaddress


def is_loopback(host: str) -> bool:
    """Only there may a link be plain text."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def fingerprint(certificate: bytes) -> str:
    """Of a certificate in DER: what `openssl x509 -fingerprint -sha256` prints, in lower case and without colons."""
    return hashlib.sha256(certificate).hexdigest()


def target(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url(host: str, port: int, fingerprint: str = "") -> str:
    return f"nbray://{target(host, port)}" + (f"?fingerprint={fingerprint}" if fingerprint else "")
