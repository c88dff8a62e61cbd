"""TLS, tokens, profiles, and the errors of a connection that cannot be made."""

import http.server
import json
import os
import socket
import ssl
import stat
import subprocess
import threading
import time
import traceback
from contextlib import contextmanager

import psutil
import pytest

import nbray
from nbray.api import connection
from nbray.client import address, profiles, tokens
from nbray.client.address import Address, SshAddress
from tests.network.proxy import Proxy
from tests.network.work import Heard, command, echo
from tests.servers import serve, wait_until

PRINT = "ab" * 32


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    home = str(tmp_path_factory.mktemp("secure"))
    with serve("--tls", env={"HOME": home, "XDG_CONFIG_HOME": home}) as served:
        served.fingerprint = served.url.rpartition("=")[2]
        yield served


@contextmanager
def refusal(pattern):
    start = time.monotonic()
    with pytest.raises(ConnectionError, match=pattern) as caught:
        yield caught
    assert time.monotonic() - start < 5


def overheard(served, query):
    small, large = b"a small secret", os.urandom(2_000_000)
    with Proxy(served.port, record=True) as proxy:
        with nbray.init(proxy.url + query, token=served.token):
            proxy.cut()
            assert nbray.get([echo.remote(small), echo.remote(large)]) == [small, large]
        needles = [small, large[500_000:500_032], b"nbray-token"]
        return [needle in proxy.recording for needle in needles]


def test_with_tls_neither_the_token_nor_a_payload_can_be_read_on_the_wire(server, secure):
    assert overheard(server, "") == [True, True, True]
    assert overheard(secure, f"?fingerprint={secure.fingerprint}") == [False, False, False]


def test_a_wrong_fingerprint_is_refused_before_the_token_is_sent(secure):
    with Proxy(secure.port) as proxy, refusal("wrong fingerprint, so the token was not sent"):
        nbray.init(f"{proxy.url}?fingerprint={PRINT}", token=secure.token)


def test_a_server_that_takes_anothers_place_never_gets_the_token(secure, server, shown):
    with Proxy(secure.port, record=True) as proxy, serve("--tls", token=secure.token) as impostor:
        nbray.init(f"{proxy.url}?fingerprint={secure.fingerprint}", token=secure.token)
        proxy.upstream = impostor.port
        proxy.cut()
        task = echo.remote(1)
        before = proxy.moved
        wait_until(lambda: proxy.moved > before + 5000)  # several handshakes; a call would learn of a restart
        wait_until(lambda: "what answers there has another certificate" in shown())
        proxy.upstream = secure.port
        assert nbray.get(task) == 1
        nbray.shutdown()


def test_the_two_kinds_of_server_are_told_apart(server, secure):
    with refusal(r"it speaks TLS.*\?fingerprint="):
        nbray.init(f"nbray://127.0.0.1:{secure.port}", token=secure.token)
    with refusal("does not speak TLS"):
        nbray.init(f"{server.url}?fingerprint={PRINT}", token=server.token)


@pytest.fixture
def far_host(monkeypatch):
    """A name that is not loopback's, and leads there all the same. No other name is known."""
    resolve = socket.getaddrinfo

    def fake(host, *args, **kwargs):
        if host not in ("far.test", "127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve("127.0.0.1", *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    return "far.test"


def test_beyond_loopback_nothing_is_sent_in_plain_text(server, secure, far_host):
    with Proxy(server.port, record=True) as proxy, refusal("does not speak TLS"):
        nbray.init(f"nbray://{far_host}:{proxy.port}", token=server.token)
    assert b"nbray-token" not in proxy.recording
    with refusal("no one vouches for its certificate"):
        nbray.init(f"nbray://{far_host}:{secure.port}", token=secure.token)


def test_listening_beyond_loopback_turns_tls_on_with_a_certificate_that_is_kept(config):
    from nbray.cli.identity import choose_identity

    assert choose_identity("127.0.0.1", False, None, None) is None
    identities = [choose_identity(host, False, None, None) for host in ("0.0.0.0", "::", "192.0.2.1", "far.test")]
    assert len({identity.fingerprint for identity in identities}) == 1
    assert stat.S_IMODE((config / "server.pem").stat().st_mode) == 0o600


def test_a_certificate_from_an_authority_works_with_its_fingerprint_or_without(tmp_path, far_host, monkeypatch):
    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)

    new = "req -x509 -newkey rsa:2048 -nodes -days 2"
    openssl(f"{new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign")
    leaf = f"-addext subjectAltName=DNS:{far_host} -addext basicConstraints=CA:FALSE"
    openssl(f"{new} -subj /CN=leaf -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key {leaf}")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    certificate.write_text(certificate.read_text(), encoding="utf-8-sig", newline="\r\n")
    with serve("--tls-cert", certificate, "--tls-key", key) as served:
        with nbray.init(served.url, token=served.token):
            assert nbray.get(echo.remote(1)) == 1
        monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, str(tmp_path / "ca.pem"))
        with nbray.init(f"nbray://{far_host}:{served.port}", token=served.token):
            assert nbray.get(echo.remote(2)) == 2
    mismatched = command("serve", "--port", 0, "--tls-cert", certificate, "--tls-key", tmp_path / "ca.key")
    assert (mismatched.returncode, "does not belong to" in mismatched.stderr) == (1, True)


def test_a_wrong_or_missing_token_is_named_and_never_shown(server):
    secret = "not" + "-the-token"
    with refusal("the token is wrong") as caught:
        nbray.init(server.url, token=secret)
    error = caught.value.with_traceback(caught.tb.tb_next.tb_next)
    shown = traceback.TracebackException.from_exception(error, capture_locals=True)
    assert "connection.py" in "".join(shown.format())
    assert secret not in "".join(shown.format())
    with refusal("it needs a token"):
        nbray.init(server.url)


def test_the_token_is_in_no_command_line_and_no_workers_environment(proxy, server):
    seen = nbray.get(nbray.remote(lambda: str([os.environ, psutil.Process().environ()])).remote())
    family = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
    assert server.token not in seen + repr(nbray.api.connection_info()) + str([p.as_dict(["cmdline"]) for p in family])


def test_a_dead_port_is_refused_again_and_again_and_work_never_runs_locally():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        with refusal("refused, so nothing listens there"):
            nbray.init(f"nbray://127.0.0.1:{taken.getsockname()[1]}")
        with refusal("refused"):
            echo.remote(1)


def test_an_unknown_host_is_named(far_host):
    with refusal(r"the host typo\.test is unknown"):
        nbray.init("nbray://typo.test:10101")


def test_a_web_server_is_not_an_nbray_server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        with refusal("not an nbray server"):
            nbray.init(f"127.0.0.1:{web.server_port}")
        web.shutdown()


@pytest.mark.parametrize(
    ("name", "value", "pattern"),
    [("PROTOCOL", 99, r"protocol 99\). Install the same version"), ("PYTHON", "3.5", "this is Python 3.5")],
)
def test_a_client_of_another_version_is_refused(server, monkeypatch, name, value, pattern):
    monkeypatch.setattr(connection, name, value)
    with refusal(pattern):
        nbray.init(server.url, token=server.token)


def test_differing_packages_give_one_short_note(server, monkeypatch, capsys):
    import numpy

    heard, theirs = Heard(capsys), numpy.__version__
    monkeypatch.setattr(numpy, "__version__", "0.9")
    nbray.init(server.url, token=server.token)
    nbray.get([echo.remote(1), echo.remote(2)])
    assert heard() == f"nbray: the server has numpy {theirs} (here 0.9). Values may not travel between versions.\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" nbray://Box:1/ \r\n", Address("box", 1)),
        ("box:1", Address("box", 1)),
        ("NBRAY://[::1]", Address("::1", 10101)),
        (f"'nbray://box:1?fingerprint={':'.join(['AB'] * 32)}'", Address("box", 1, PRINT)),
        ("ssh://Alias", SshAddress("Alias", None, "")),
        ("me@box", SshAddress("me@box", None, "")),
        ("ssh://me@corp@[::1]:22?python=~/c++ env/python", SshAddress("me@corp@::1", 22, "~/c++ env/python")),
    ],
)
def test_an_address_is_read_as_people_write_it(text, expected):
    assert address.parse(text) == expected == address.parse(expected.url)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("nbray://box:port", "not an nbray address"),
        ("http://box", "not an nbray address"),
        ("ray://box:10001", "Ray Client's"),
        ("nbray://box?fingerprint=abc", "64 hexadecimal digits"),
        ("nbray://box?fingerprint=", "64 hexadecimal digits"),
        ("nbray://box?token=hunter2", "secret does not belong"),
        ("nbray://hunter2@box", "secret does not belong"),
        ("ssh://me:hunter2@box", "secret does not belong"),
        ("ssh://-oProxyCommand", "character that ssh does not take"),
        ("ssh://box?pyhton=x", r"\?python="),
    ],
)
def test_a_bad_address_is_explained(text, pattern):
    with pytest.raises(ConnectionError, match=pattern) as caught:
        address.parse(text)
    assert "hunter2" not in str(caught.value)


def test_login_saves_a_private_profile_that_serves_its_name_and_its_url(secure, config):
    assert command("login", secure.url, "--name", "lab", input="wrong\n").returncode == 1
    assert not profiles.names()
    done = command("login", secure.url, "--name", "lab", input=f" {secure.token}\r\n")
    assert done.returncode == 0
    assert secure.token not in done.stdout + done.stderr
    file = profiles.path("lab")
    assert (stat.S_IMODE(file.stat().st_mode), json.loads(file.read_text())["version"]) == (0o600, 1)
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    for name in ("lab", secure.url, f"127.0.0.1:{secure.port}"):
        with nbray.init(name):
            assert nbray.get(echo.remote(1)) == 1
    with refusal("no profile named 'lba'. The saved ones are: lab"):
        nbray.init("lba")


@pytest.mark.parametrize(
    ("content", "pattern"), [('{"version": 2}', "has format 2"), ("{", "cannot be read"), ('{"version": 1}', "address")]
)
def test_a_profile_that_cannot_be_used_is_explained(content, pattern):
    profiles.path("lab").parent.mkdir(parents=True)
    profiles.path("lab").write_text(content)
    with refusal(pattern):
        nbray.init("lab")


def test_the_kept_token_serves_this_machine_only(secure, far_host):
    tokens.keep()
    assert stat.S_IMODE(tokens.path().stat().st_mode) == 0o600
    tokens.path().write_text(f"{secure.token}\n", encoding="utf-8-sig", newline="\r\n")
    nbray.init(secure.url).disconnect()
    with refusal("it needs a token"):
        nbray.init(secure.url.replace("127.0.0.1", far_host))


def test_status_lists_sessions_and_fails_without_a_server(server):
    nbray.init(server.url, token=server.token, session="thesis")
    shown = command("status", env=server.env)
    assert shown.returncode == 0
    assert all(text in shown.stdout for text in (f"pid {server.pid}", "thesis, from", "CPU 2 of 2"))
    failed = command("status", server.url, env={"NBRAY_TOKEN": "wrong"})
    assert (failed.returncode, "the token is wrong" in failed.stderr) == (1, True)


def test_doctor_passes_on_a_sound_setup_and_names_each_fault(server):
    for env in (server.env, {}):
        report = command("doctor", env=env)
        assert (report.returncode, report.stdout.count("ok  ")) == (0, 6), report.stdout
    tokens.keep()
    tokens.path().chmod(0o644)
    report = command("doctor", server.url)
    assert report.returncode == 1
    assert "chmod 600" in report.stdout
    assert "the token is wrong" in report.stdout
