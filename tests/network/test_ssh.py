"""ssh:// through the system's ssh, to a real sshd on loopback."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import nbray
from tests.network.proxy import Proxy
from tests.network.work import Heard, command, echo, noise, program, when_exists
from tests.servers import is_running, wait_until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
URL = "ssh://box"

pytestmark = pytest.mark.skipif(SSHD is None, reason="needs sshd: apt-get install openssh-server")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def resident_pid(home):
    return [json.loads(file.read_text())["server"]["process"][0] for file in home.rglob("nbray/*-*.json")]


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sshd")
    home = folder / "home"
    home.mkdir()
    for key in ("host", "user", "stranger"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # root's sshd needs it
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"PermitUserRC no\nLogLevel ERROR\nSetEnv HOME={home} PYTHONPATH={os.environ.get('PYTHONPATH', '')} "
        f"PATH={Path(sys.executable).parent}:{os.defpath}\n"
    )
    (folder / "known").write_text(f"box {(folder / 'host.pub').read_text()}")
    (home / ".bashrc").write_text("printf 'a chatty shell'\n")
    with subprocess.Popen([SSHD, "-D", "-e", "-f", folder / "sshd_config"]) as daemon:
        try:
            wait_until(lambda: listens(port))
            yield SimpleNamespace(folder=folder, home=home, port=port)
        finally:
            daemon.terminate()
            for pid in resident_pid(home):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)


@pytest.fixture
def link(sshd, tmp_path, monkeypatch):
    """ssh finds its user's config by the password file, so a script on the PATH points it to ours."""
    with Proxy(sshd.port) as proxy:
        (tmp_path / "config").write_text(
            f"Host stranger\n IdentityFile {sshd.folder}/stranger\nHost unseen\n HostKeyAlias unseen\n"
            f"Host box\n IdentityFile {sshd.folder}/user\n"
            f"Host *\n HostName 127.0.0.1\n Port {proxy.port}\n User {getpass.getuser()}\n HostKeyAlias box\n"
            f" UserKnownHostsFile {sshd.folder}/known\n IdentitiesOnly yes\n IdentityAgent none\n"
        )
        (tmp_path / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/config "$@"\n')
        (tmp_path / "ssh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        yield proxy
        nbray.shutdown(end_session=True)


def tunnels(pid=None):
    return [child for child in psutil.Process(pid).children() if child.name() == "ssh"]


def test_a_server_is_started_once_and_outlives_the_connection(link, sshd):
    with nbray.init(URL, session="far"):
        nbray.put(noise(5_000_000), name="data")
        assert nbray.get(nbray.remote(lambda: os.getcwd()).remote()) == str(sshd.home / "nbray-files")
    assert not tunnels()
    [pid] = resident_pid(sshd.home)
    assert f"pid {pid}" in command("status", URL).stdout
    assert command("login", f"{URL}?python={sys.executable}").returncode == 0
    assert nbray.init("box", session="far").resumed
    assert np.array_equal(nbray.get(nbray.get_object("data")), noise(5_000_000))


def test_the_tunnel_heals_itself(link, tmp_path, capsys):
    heard = Heard(capsys)
    nbray.init(URL)
    task = when_exists.remote(str(tmp_path / "go"))
    link.cut_after([10_000_000])
    assert np.array_equal(nbray.get(nbray.put(noise(20_000_000))), noise(20_000_000))
    assert link.cuts == 1
    link.refuse()
    wait_until(lambda: "is down: ssh says" in heard())
    (tmp_path / "go").touch()
    link.restore()
    assert nbray.get(task) == "done"
    assert len(tunnels()) == 1


@pytest.mark.slow
def test_a_silent_tunnel_is_replaced(link):
    nbray.init(URL)
    link.go_silent()
    link.restore()
    assert nbray.get(echo.remote(1), timeout=17) == 1


@pytest.mark.parametrize("during_an_outage", [False, True])
def test_the_death_of_the_server_is_told_from_an_outage(link, sshd, tmp_path, during_an_outage):
    nbray.init(URL)
    task = when_exists.remote(str(tmp_path / "never"))
    if during_an_outage:
        link.refuse()
    [pid] = resident_pid(sshd.home)
    os.kill(pid, signal.SIGKILL)
    link.restore()
    with pytest.raises(ConnectionError, match=rf"pid {pid}\) has died"):
        nbray.get(task)
    assert "no server of yours runs there" in command("status", URL).stderr


def test_the_tunnel_ends_with_its_client(link):
    with program(f"nbray.init({URL!r}); print(); input()", {}) as client:
        client.stdout.readline()
        [tunnel] = tunnels(client.pid)
        client.kill()
    wait_until(lambda: not is_running(tunnel.pid))


def test_a_python_without_nbray_gets_the_command_that_installs_it(link, tmp_path):
    venv.create(tmp_path / "bare env")
    python = tmp_path / "isolated python"
    python.write_text(f'#!/bin/sh\nexec "{tmp_path}/bare env/bin/python" -I "$@"\n')
    python.chmod(0o755)
    with pytest.raises(
        ConnectionError, match=r"(?s)not installed for.*ssh box .*isolated python.* -m pip install nbray-.*whl"
    ):
        nbray.init(f"ssh://box?python={python}")
    with pytest.raises(ConnectionError, match="there is no /no/python there"):
        nbray.init("ssh://box?python=/no/python")


@pytest.mark.parametrize(("host", "advice"), [("stranger", "use a key"), ("unseen", "check the host's key")])
def test_a_refusal_by_ssh_comes_with_advice(link, host, advice):
    with pytest.raises(ConnectionError, match=advice):
        nbray.init(f"ssh://{host}")
