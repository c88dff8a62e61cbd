"""What both ends must agree on before a token is sent."""

import hashlib
import ipaddress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cryptography.x509 import Certificate


def is_loopback(host: str) -> bool:
    """Only there may a link be plain text."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def fingerprint(certificate: bytes) -> str:
    """Of a certificate in DER: what `openssl x509 -fingerprint -sha256` prints, in lower case and without colons."""
    return hashlib.sha256(certificate).hexdigest()


def names_in(certificate: "Certificate") -> list[str]:
    """The hosts that it is for, in the order in which gRPC goes by them."""
    from cryptography import x509

    names: list[x509.DNSName | x509.IPAddress | x509.NameAttribute[Any]] = []
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += [name for name in extension.value if isinstance(name, x509.DNSName | x509.IPAddress)]
    names += certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return [str(name.value) for name in names]


def target(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url(host: str, port: int, fingerprint: str = "") -> str:
    return f"nbray://{target(host, port)}" + (f"?fingerprint={fingerprint}" if fingerprint else "")
