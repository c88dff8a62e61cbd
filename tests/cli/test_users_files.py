"""Certificates, profiles and requirements, as other programs leave them."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nbray.api import runtime_env
from nbray.cli.identity import choose_identity
from nbray.client import address, profiles
from nbray.client.tokens import Token

ISSUER = ec.generate_private_key(ec.SECP256R1())


def certificate(key, field=x509.NameOID.COMMON_NAME, begins=-1):
    name = x509.Name([x509.NameAttribute(field, "box")])
    start = datetime.now(UTC) + timedelta(days=begins)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start + timedelta(days=5))
    return builder.sign(ISSUER, hashes.SHA256())


def identity(folder, key, *chain):
    file = folder / "server.pem"
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(b"".join([private, *(link.public_bytes(Encoding.PEM) for link in chain)]))
    return choose_identity("127.0.0.1", True, file, None)


@pytest.mark.parametrize(
    ("key", "details", "message"),
    [
        (ed25519.Ed25519PrivateKey.generate(), {}, "Use RSA, P-256 or P-384"),
        (ec.generate_private_key(ec.SECP521R1()), {}, "Use RSA, P-256 or P-384"),
        (ISSUER, {"field": x509.NameOID.ORGANIZATION_NAME}, "names no host"),
        (ISSUER, {"begins": 1}, "is not valid until"),
        (ISSUER, {"begins": -9}, "expired on"),
    ],
)
def test_a_certificate_with_which_no_client_could_connect_is_refused(tmp_path, key, details, message):
    with pytest.raises(ValueError, match=message):
        identity(tmp_path, key, certificate(key, **details))


def test_a_chain_may_list_its_authority_first(tmp_path):
    key = ec.generate_private_key(ec.SECP384R1())
    own, authority = certificate(key), certificate(ISSUER)
    found = identity(tmp_path, key, authority, own)
    assert x509.load_pem_x509_certificates(found.chain) == [own, authority]
    assert found.fingerprint == own.fingerprint(hashes.SHA256()).hex()


def test_what_an_editor_leaves_beside_a_profile_is_no_profile(tmp_path, monkeypatch):
    monkeypatch.setattr("nbray.client.stored.folder", lambda: tmp_path)
    profiles.save("lab", "nbray://127.0.0.1:7", Token("secret"))
    profiles.path(".#lab").symlink_to("me@laptop.1234")
    profiles.path("._lab").write_bytes(bytes(8))
    assert profiles.names() == ["lab"]
    assert profiles.matching(address.parse("nbray://127.0.0.1:7"))[1] == "secret"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_requirements_file_is_read_however_it_was_saved(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "requirements.txt").write_bytes("# données\r\nnumpy>=1.26\r\n\r\npandas\r\n".encode(encoding))
    assert runtime_env.parse({"pip": "~/requirements.txt"}).pip == ("numpy>=1.26", "pandas")


def test_packages_under_both_pip_and_uv_are_refused_and_not_halved():
    with pytest.raises(ValueError, match="both 'pip' and 'uv'"):
        runtime_env.parse({"pip": ["numpy"], "uv": ["pandas"]})
