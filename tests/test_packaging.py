import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from tests.servers import serve

ROOT = Path(__file__).parent.parent

TYPED = """
    from collections.abc import Iterator
    from typing import assert_type
    import nbray

    @nbray.remote
    def scale(values: list[float], by: int = 1) -> float:
        return sum(values) * by

    @nbray.remote(num_cpus=2)
    def letters(word: str) -> Iterator[str]:
        yield from word

    assert_type(nbray.get(scale.remote([1.0], by=2)), float)
    assert_type(nbray.get([scale.remote(nbray.put([1.0]), nbray.put(2))]), list[float])
    assert_type(nbray.get(next(letters.remote("abc"))), str)
    scale.options(num_cpus=2).remote([1.0])
    scale.remote("text")  # type: ignore
    scale.remote([1.0], times=2)  # type: ignore
    scale.remote(nbray.put("text"))  # type: ignore
    letters.options(num_cpus=1).remote()  # type: ignore
"""


@pytest.mark.slow
def test_a_remote_function_keeps_its_signature_for_type_checkers(tmp_path):
    (tmp_path / "program.py").write_text(textwrap.dedent(TYPED))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


WITHOUT_UNIX = """
    import os, socket, sys
    from IPython import InteractiveShell
    import grpc, platformdirs, psutil, tqdm.auto, ipywidgets
    shell = InteractiveShell.instance()
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios"]))
    del os.register_at_fork, os.killpg, os.pread, os.pwrite, os.getuid, socket.recv_fds, socket.AF_UNIX
    shell.run_line_magic("load_ext", "nbray")
    shell.run_cell("import nbray; data = bytes(2_000_000); assert nbray.get(nbray.put(data)) == data").raise_error()
    shell.run_cell("%%remote\\nsize = len(data)").raise_error()
    shell.run_cell("nbray.Channel().close(); print(size, len(nbray.state.nodes()))").raise_error()
"""


def test_a_client_needs_nothing_that_only_unix_has():
    with serve() as server:
        command = [sys.executable, "-c", textwrap.dedent(WITHOUT_UNIX)]
        done = subprocess.run(command, env=os.environ | server.env, capture_output=True, text=True)
    assert done.stdout.endswith("2000000 1\n"), done.stdout + done.stderr


CELL = """
    import subprocess, sys
    from IPython import InteractiveShell
    shell = InteractiveShell.instance()
    command = [sys.prefix + "/bin/nbray", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            shell.run_cell("%load_ext nbray\\nimport nbray, os\\nnumbers = [1]").raise_error()
            for address in ("local", server.stdout.readline()):
                shell.run_cell(f"%nbray connect {address}").raise_error()
                shell.run_cell("%%remote\\nnumbers.append(os.getpid())").raise_error()
            shell.run_cell("nbray.widgets.Dashboard(); nbray.shutdown()").raise_error()
            shell.run_cell("print(len({*numbers, os.getpid()}))")
        finally:
            server.terminate()
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_with_only_the_required_packages_runs_a_cell_and_a_server(tmp_path, source):
    def run(*command):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(list(map(str, command)), cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    package = f"git+file://{ROOT}"
    if source == "wheel":
        run(
            sys.executable, "-m", "uv", "build", "--python", sys.executable, "--out-dir", "dist", ROOT
        )  # from the sdist
        (package,) = tmp_path.glob("dist/*.whl")
        shipped = set(zipfile.ZipFile(package).namelist())
        wanted = ["nbray/py.typed", *(str(path.relative_to(ROOT)) for path in ROOT.glob("nbray/widgets/**/*.*s"))]
        assert len(wanted) > 2 and shipped >= set(wanted)
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", package)
    assert run("env/bin/python", "-c", textwrap.dedent(CELL)).endswith("4\n")
