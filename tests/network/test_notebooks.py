"""Outages and named sessions, as a notebook sees them."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.kernels import Kernel
from tests.network.proxy import Proxy
from tests.network.work import run_program
from tests.servers import wait_until

WAIT = "import os, time\nwhile not os.path.exists({!r}): time.sleep(0.01)"


@pytest.fixture
def kernels(server, request, tmp_path):
    """Makes kernels, each of which can `connect()` to this test's session."""
    name = request.node.originalname
    with ExitStack() as stack:

        def start(url=server.url):
            kernel = stack.enter_context(Kernel(env={"NBRAY_TOKEN": server.token}, cwd=tmp_path))
            kernel.check("%load_ext nbray")
            kernel.connect = lambda: kernel.run(f"%nbray connect {url} --session {name}")
            kernel.die = lambda: os.kill(kernel.pid, signal.SIGKILL)
            return kernel

        yield start
    run_program(f"nbray.init(session={name!r}); nbray.shutdown(end_session=True)", server.env)


def everything(result):
    """With the status lines."""
    assert result.ok, result
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") + "\n" for o in result.all_outputs)


def test_a_new_kernel_gets_the_variables_that_the_shells_have(kernels):
    old = kernels()
    old.connect()
    old.check("class Point:\n    x = 3\nsent = [1]")
    old.check(
        "%%remote\nimport numpy as np\nbig = np.arange(2_000_000)\nalias = items = [Point(), len(sent)]\nloss = 0.5\n"
        "rebound = deleted = 1\nlines = (n for n in range(5))\nnext(lines)\nclash = [7]\nused = {}\n"
        "def double(x): return 2 * x"
    )
    old.check("%%remote --on other\nitems.append('other')\nelsewhere = 'here'")
    old.check("rebound = 2\ndel deleted\nused['a'] = 1")
    old.check("import nbray; nbray.cluster_resources()")
    old.die()
    new = kernels()
    new.check("clash = 'mine'")
    said = everything(new.connect())
    assert (
        "Variables: Point, alias, big, clash_restored, double, elsewhere, items, lines, loss, np, sent, used\n" in said
    )
    assert "Local cells had used used." in said
    assert new.check("print(alias is items, items[0].x, items[1:], loss, elsewhere, clash, clash_restored)") == (
        "True 3 [1, 'other'] 0.5 here mine [7]"
    )
    assert new.check("%%remote\nitems.append(double(big[-1]))\nprint(next(lines))") == "1"
    assert new.check("print(alias[-1], np.sum(big[:4]), next(lines))") == "3999998 6 2"


def test_a_running_cell_becomes_a_job_and_its_missed_output_arrives(kernels, tmp_path):
    old, first, second = kernels(), str(tmp_path / "first"), str(tmp_path / "second")
    old.connect()
    old.check("%%remote\nearlier = [1]")
    source = f"print('seen')\n{WAIT.format(first)}\nprint('missed')\n{WAIT.format(second)}\nprint('later')"
    old.start(f"%%remote\n{source}\nearlier.append(2)\nresult = 42").wait_for("seen")
    old.die()
    open(first, "w").close()
    between = kernels()
    assert "job1 (running)" in everything(between.connect())
    between.die()
    new = kernels()
    attached = new.connect()
    assert "When the shell main has run its jobs: earlier" in everything(attached)
    queued = new.run("%%remote --bg after\nmore = result + 1")
    reader = new.start("print(result, earlier, more)")
    open(second, "w").close()
    assert (reader.wait().text, queued.ok) == ("42 [1, 2] 43", True)
    new.pump_until(lambda: "later" in everything(attached))


@pytest.mark.parametrize("how", ["ended before", "killed meanwhile", "left meanwhile"])
def test_a_model_that_was_built_locally_and_trained_remotely_is_not_lost(kernels, tmp_path, how):
    old, go = kernels(), tmp_path / "go"
    old.connect()
    old.check("class Net:\n    def fit(self, rate): self.weights = [rate]\nmodel, rate = Net(), 0.5")
    source = f"print('begun')\n{WAIT.format(str(go))}\nmodel.fit(rate)"
    if how == "killed meanwhile":
        old.start(f"%%remote\n{source}").wait_for("begun")
    else:
        old.check(f"%%remote --bg train\n{source}")
    if how == "ended before":
        go.touch()
        old.check("%nbray wait")
    if how == "left meanwhile":
        old.check("%nbray disconnect")
        new, name = old, "model_restored"
    else:
        old.die()
        new, name = kernels(), "model"
    assert name in everything(new.connect())
    go.touch()
    assert new.check(f"print({name}.weights, rate)") == "[0.5] 0.5"
    if new is not old:  # whose own Net is no longer the session's
        new.check("assert isinstance(model, Net)")


def test_jobs_that_ended_meanwhile_come_back_with_their_output_and_errors(kernels, tmp_path, directory):
    old, go = kernels(), str(tmp_path / "go")
    old.connect()
    train = old.run(f"%%remote --bg train\n{WAIT.format(go)}\nprint('missed')\nmodel = 'fitted'")
    old.check("%%remote --bg broken\npartial = 1\nprint('so far')\n1 / 0")
    assert "which goes on" in old.check("%nbray disconnect")
    old.pump_until(lambda: "left in the session" in train.status)
    assert old.check("import nbray; print(nbray.is_initialized())") == "False"
    open(go, "w").close()
    new = kernels()
    attached = new.connect()
    assert new.run("%nbray wait broken").error["ename"] == "ZeroDivisionError"
    new.pump_until(lambda: "so far" in everything(attached))
    assert "missed\n" in everything(attached)
    assert new.check("print(model, partial)") == "fitted 1"
    assert "Jobs" not in everything(old.connect())


def test_a_cell_that_waited_for_a_dead_kernel_is_set_free(kernels):
    old = kernels()
    old.connect()
    old.check("import time\nlines = (print('asked', flush=True) or time.sleep(600) for _ in range(2))")
    old.start("%%remote\nsafe = [1]\nheld = [lines]\nnext(lines)").wait_for("asked")
    old.die()
    new = kernels()
    new.connect()
    assert "The kernel that ran this cell has gone" in str(new.run("%nbray wait").error)
    assert new.check("%%remote\nprint(safe)") == "[1]"
    assert new.run("held").error["ename"] == "NameError"


def test_a_takeover_is_told_to_the_first_kernel_which_can_take_the_session_back(kernels):
    first, second = kernels(), kernels()
    first.connect()
    made = first.run("%%remote --keep data\ndata = [1]")
    second.connect()
    first.pump_until(lambda: "has taken the session over" in made.text)
    assert "has taken the session over" in str(first.run("%%remote\npass").error)
    second.check("%%remote\ndata.append(2)")
    first.check("%nbray connect")
    assert first.check("print(data)") == "[1, 2]"


def test_a_named_session_ends_only_when_asked_and_guards_its_only_copies(kernels):
    kernel = kernels()
    kernel.connect()
    kernel.check("%%remote\ndata = bytearray(9_000_000)")
    assert "Back in" not in everything(kernel.connect())
    assert not kernel.run("%nbray disconnect --end").ok
    kernel.check("%nbray disconnect")
    assert "Variables: data" in everything(kernel.connect())
    assert "Discarded data" in kernel.check("%nbray disconnect --end --discard")
    assert "Back in" not in everything(kernel.connect())


def test_a_cell_says_that_the_link_is_down_and_its_work_goes_on(kernels, server, tmp_path):
    go, over = str(tmp_path / "go"), tmp_path / "over"
    with Proxy(server.port) as proxy:
        kernel = kernels(proxy.url)
        kernel.connect()
        flood = "for n in range(30): print('x' * 100_000)"
        cell = kernel.start(f"%%remote\nprint('begun')\n{WAIT.format(go)}\n{flood}\nopen({str(over)!r}, 'w')\ny = 42")
        cell.wait_for("begun")
        proxy.refuse()
        cell.wait_for("is down")
        open(go, "w").close()
        wait_until(over.exists)
        proxy.restore()
        assert cell.wait().ok
        assert kernel.check("print(y)") == "42"


def test_a_cell_that_waits_for_the_link_can_be_interrupted(kernels, server):
    with Proxy(server.port) as proxy:
        kernel = kernels(proxy.url)
        kernel.connect()
        kernel.check("%%remote\nx = 1")
        proxy.refuse()
        cell = kernel.start("%%remote\nimport time; time.sleep(600)")
        cell.wait_for("is down")
        kernel.interrupt()
        assert cell.wait(10).error["ename"] == "KeyboardInterrupt"
        # A cell that takes over a second, as on a busy machine, is told about the link as well.
        assert "1" in kernel.check("print(x)").splitlines()
        proxy.restore()
        assert "2" in kernel.check("%%remote\nprint(x + 1)").splitlines()


def test_a_modules_data_comes_back_unless_the_new_kernel_knows_better(kernels, tmp_path):
    names = ("fresh", "imported", "assigned", "edited")
    for name in names:
        (tmp_path / f"{name}.py").write_text("RATE, FITS, BEST = 1, [], None")
    first = kernels()
    first.connect()
    first.check(
        "import fresh, imported, assigned, edited; fresh.RATE = imported.RATE = assigned.RATE = edited.RATE = 5"
    )
    first.check(f"%%remote\n{'; '.join(f'{name}.FITS.append(1); {name}.BEST = 2' for name in names)}")
    first.check("%%remote\npass")
    first.die()
    (tmp_path / "edited.py").write_text("RATE, FITS, BEST = 10, [], None")
    second = kernels()
    second.check("import imported, assigned; assigned.RATE = 7")
    assert "::" not in everything(second.connect())
    show = "print([(m.RATE, m.FITS, m.BEST) for m in (fresh, imported, assigned, edited)])"
    expected = "[(5, [1], 2), (5, [1], 2), (7, [1], 2), (10, [], None)]"
    assert second.check(show) == second.check(f"%%remote\n{show}") == expected
