"""A server's TLS identity: read from the user's files, or made."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from nbray.wire.trust import fingerprint, names_in

_NAME = "nbray"


class Identity(NamedTuple):
    key: bytes
    chain: bytes
    fingerprint: str

    def __repr__(self) -> str:
        return f"Identity({self.fingerprint})"


def _pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def make() -> str:
    """A key and its self-signed certificate, as PEM. Clients pin it, so it names no host and does not run out."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, _NAME)])
    now, century = datetime.now(UTC), timedelta(days=36_500)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=365))  # a client's clock may be behind
        .not_valid_after(now + century)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return (_pem(key) + certificate.public_bytes(Encoding.PEM)).decode()


def _read(file: Path) -> bytes:
    return file.read_text(encoding="utf-8-sig", errors="replace").encode()


def _fault(certificate: x509.Certificate) -> str | None:
    """Why no client could connect. gRPC would start all the same, and say nothing."""
    key, now = certificate.public_key(), datetime.now(UTC)
    curve = key.curve if isinstance(key, ec.EllipticCurvePublicKey) else None
    if not isinstance(key, rsa.RSAPublicKey) and not isinstance(curve, ec.SECP256R1 | ec.SECP384R1):
        return "has a kind of key that gRPC does not take. Use RSA, P-256 or P-384"
    if not names_in(certificate):
        return "names no host, and gRPC insists on one. Give it a common name or a subjectAltName"
    if certificate.not_valid_after_utc < now:
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    if certificate.not_valid_before_utc > now:
        return f"is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC. Check this machine's clock"
    return None


def load(certificate_file: Path, key_file: Path) -> Identity:
    """The two may be one file."""
    try:
        chain = x509.load_pem_x509_certificates(_read(certificate_file))
    except ValueError:
        raise ValueError(f"{certificate_file} holds no certificate in PEM form (BEGIN CERTIFICATE).") from None
    try:
        key = serialization.load_pem_private_key(_read(key_file), password=None)
    except TypeError:
        raise ValueError(f"The key in {key_file} has a passphrase. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"{key_file} holds no private key in PEM form (BEGIN PRIVATE KEY).") from None
    chain.sort(key=lambda link: link.public_key() != key.public_key())  # some authorities list themselves first
    own = chain[0]
    if own.public_key() != key.public_key():
        raise ValueError(f"The key in {key_file} does not belong to any certificate in {certificate_file}.")
    if fault := _fault(own):
        raise ValueError(f"The certificate in {certificate_file} {fault}.")
    pems = b"".join(link.public_bytes(Encoding.PEM) for link in chain)
    return Identity(_pem(key), pems, fingerprint(own.public_bytes(Encoding.DER)))
