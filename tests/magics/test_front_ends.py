"""The tour, and the magics outside a live Jupyter kernel's usual company."""

import os
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
TOUR = NOTEBOOKS / "01-tour.ipynb"
COLOURS = r"(?:\x1b\[[0-9;?]*[a-zA-Z])*"


@pytest.fixture
def environment(tmp_path):
    return {name: value for name, value in os.environ.items() if not name.startswith("NBRAY_")} | {
        "IPYTHONDIR": str(tmp_path / "ipython")
    }


@pytest.mark.parametrize("link", ["private", "served"])
def test_the_tour_fits_a_model_remotely_and_uses_it_locally(link, server, environment):
    command = [sys.executable, NOTEBOOKS / "run.py", TOUR]
    env = environment | (server.env if link == "served" else {})
    run = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stderr == ""
    assert "100 trees: 9" in run.stdout and "<Figure size 500x250 with 1 Axes>" in run.stdout
    digits = [
        line.partition(":")[2].strip() for line in run.stdout.splitlines() if line.startswith(("predicted", "truth"))
    ]
    assert digits == ["[2 8 2 6 6 7 1 9 8 5 2 8]"] * 2


def test_nbclient_keeps_a_job_s_output_and_stops_at_a_remote_error(environment, tmp_path):
    cells = ["%load_ext nbray", "%%remote --bg\nprint('from the job')", "%nbray wait", "%%remote\n1 / 0", "'never'"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    with pytest.raises(Exception, match="ZeroDivisionError"):
        NotebookClient(notebook, timeout=60).execute(env=environment, cwd=str(tmp_path))
    assert notebook.cells[1].outputs[-1]["data"]["text/plain"] == "from the job\n"
    assert notebook.cells[4].outputs == []


def test_nbclient_says_in_the_notebook_and_on_its_terminal_that_it_ends_a_job(environment, tmp_path, gate, capfd):
    cells = ["%load_ext nbray", f"%%remote --bg slow\n{gate.wait}"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
    NotebookClient(notebook, timeout=60).execute(env=environment, cwd=str(tmp_path))
    assert "ends with the kernel" in notebook.cells[1].outputs[0]["data"]["text/plain"]
    assert "ends the job slow" in capfd.readouterr().err


def test_a_script_waits_for_its_jobs_before_it_exits(environment, tmp_path, gate):
    job = f"{gate.wait}\nprint('finished after all')"
    (tmp_path / "script.ipy").write_text(
        f"%load_ext nbray\nget_ipython().run_cell_magic('remote', '--bg slow', {job!r})"
    )
    command = [sys.executable, "-m", "IPython", "script.ipy"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, text=True
    ) as script:
        said = script.stderr.readline()
        gate.open()
        assert "waiting for the job slow" in said
        assert "finished after all" in script.communicate()[0]


def test_terminal_ipython(environment, tmp_path, gate):
    pexpect = pytest.importorskip("pexpect")
    arguments = ["-m", "IPython", "--no-banner", "--colors=nocolor"]
    environment |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    terminal = pexpect.spawn(sys.executable, arguments, env=environment, cwd=tmp_path, encoding="utf-8", timeout=30)

    def out(number, value):
        return rf"Out\[{COLOURS}{number}{COLOURS}\]: {COLOURS}{value}"

    def enter(number, text, *expected):
        terminal.expect(rf"In \[{COLOURS}{number}{COLOURS}\]:")
        terminal.send(f"\x1b[200~{text}\x1b[201~\x1b\r")  # pasted, then Esc-Enter
        for each in expected:
            terminal.expect(each)

    try:
        enter(1, "%load_ext nbray")
        enter(2, "x = 20")
        enter(3, "%%remote\ny = x + 1\nprint('a' + 'b')\ny * 2\n", "ab", out(3, 42))
        enter(4, "_ + y", out(4, 63))
        enter(5, "%%remote\n1 / 0\n", f"ZeroDivisionError{COLOURS}: division by zero")
        enter(6, "%%remote\nprint('sleep' + 'ing'); __import__('time').sleep(600)\n", "sleeping")
        terminal.sendintr()
        terminal.expect_exact("KeyboardInterrupt")
        enter(7, "%remote input('na' + 'me?').upper()", r"name\?")
        terminal.sendline("ada")
        terminal.expect(out(7, "'ADA'"))
        enter(8, "%%remote --bg\nprint('from' + ' the job'); z = 5\n")
        enter(9, "z + 100", out(9, 105))
        enter(10, f"%%remote --bg last\n{gate.wait}\ndisplay('good' + 'bye')\n")
        enter(11, "exit", "waiting for the job last")
        gate.open()
        terminal.expect("goodbye")
        terminal.expect("job last · main · finished")
    finally:
        terminal.close(force=True)
