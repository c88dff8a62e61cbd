import pytest


def test_an_error_is_raised_as_its_own_class_with_only_the_cell_s_frames(kernel):
    helper = kernel.run("def helper(x):\n    return {}[x]").reply["execution_count"]
    result = kernel.run("%%remote\nprint('before')\nhelper('key')")
    assert result.kinds == ["stdout", "error"]
    assert (result.reply["ename"], result.reply["evalue"]) == ("KeyError", "'key'")
    assert f"Cell In[{helper + 1}], line 2" in result.traceback
    assert f"Cell In[{helper}], line 2, in helper" in result.traceback
    assert "return {}[x]" in result.traceback
    assert "File " not in result.traceback
    assert kernel.check("import sys\ntype(sys.last_value)") == "KeyError"


@pytest.mark.parametrize(
    "body",
    [
        "x = (",
        "if True:\nprint(1)",
        "if True:\n    a = 1\n  b = 2",
        "return 1",
        "%no_such_magic",
        "class Odd:\n    def __repr__(self): raise ValueError('no')\nOdd()",
        "try:\n    1 / 0\nexcept Exception as error:\n    raise ValueError('second') from error",
        "import matplotlib.pyplot as plt\nplt.plot([1])\nraise OSError(2, 'gone')",
    ],
)
def test_an_error_looks_as_it_does_locally(local, body):
    plain, remote = local.run(body), local.run(f"%%remote\n{body}")
    assert plain.error or not plain.ok
    assert (remote.kinds, remote.text) == (plain.kinds, plain.text)
    for field in ("status", "ename", "evalue"):
        assert remote.reply.get(field) == plain.reply.get(field)


def test_an_error_from_a_remote_expression_can_be_caught_by_the_notebook_s_own_class(kernel):
    kernel.check("class Refused(Exception): pass\ndef attempt(): raise Refused('no')")
    result = kernel.run("try:\n    %remote attempt()\nexcept Refused as error:\n    print('caught', error)")
    assert (result.kinds, result.text) == (["stdout"], "caught no")
    uncaught = kernel.run("%remote attempt()")
    assert uncaught.kinds == ["error"] and "in attempt" in uncaught.traceback


def test_a_remote_cell_sees_the_kernel_s_last_error(local):
    local.run("{}['key']")
    assert local.check("%%remote\nimport sys\nsys.last_value") == "KeyError('key')"


def test_tb_shows_the_remote_traceback_again(local):
    failed = local.run("%%remote\n1 / 0")
    assert local.run("%tb").traceback == failed.traceback


@pytest.mark.parametrize("magic", ["%nbray debug", "%debug"])
def test_the_debugger_opens_in_the_failed_remote_frame(kernel, magic):
    kernel.run("%%remote\ndef ratio(a, b):\n    return a / b\nratio(41, 0)")
    result = kernel.run(magic, inputs=["p a + 1", "q"])
    assert result.ok and result.text.endswith("42")


def test_the_stop_button_interrupts_and_the_variables_survive(kernel, gate):
    result = kernel.start(f"%%remote\nprogress = 5\nprint('running')\n{gate.wait}").wait_for("running")
    kernel.interrupt()
    assert result.wait().reply["ename"] == "KeyboardInterrupt"
    assert "nbray/" not in result.traceback
    assert kernel.check("progress") == kernel.check("%%remote\nprogress") == "5"


def test_the_stop_button_interrupts_input(local):
    result = local.start("%%remote\ninput()")
    local.pump_until(lambda: result.prompts)
    local.interrupt()
    assert result.wait().reply["ename"] == "KeyboardInterrupt"
    assert local.check("%%remote\ninput()", inputs=["again"]) == "'again'"


def test_an_interrupted_await_does_not_resume_under_a_later_cell(local):
    result = local.start(
        "%%remote\nimport asyncio\nprint('running')\nwhile True:\n    await asyncio.sleep(0.01); print(1)"
    )
    result.wait_for("running")
    local.interrupt()
    assert not result.wait().ok
    assert local.check("%%remote\nawait asyncio.sleep(0.1)") == ""


def test_a_second_press_frees_the_kernel_and_leaves_a_job_that_is_still_stopping(kernel, gate):
    result = kernel.start(f"%%remote\n{gate.wait_stubbornly}\nanswer = 42").wait_for("waiting")
    kernel.interrupt()
    result.wait_for("not stopping\nwaiting")
    assert not result.done
    kernel.interrupt()
    assert "still stopping" in result.wait().error["evalue"]
    assert "still stopping" in kernel.check("%nbray jobs")
    gate.open()
    assert kernel.check("answer") == "42"


def test_a_timeout_stops_the_cell_where_it_is(kernel, gate):
    result = kernel.run(f"%%remote --timeout 0.2s\nkept = 1\n{gate.wait}")
    assert result.reply["ename"] == "TimeoutError"
    assert "line 2" in result.traceback and "0.2 s" in result.traceback
    assert kernel.check("%%remote --timeout 1 min\nkept") == "1"


@pytest.mark.parametrize(
    ("crash", "cause"), [("import os; os._exit(3)", "code 3"), ("import ctypes; ctypes.string_at(0)", "SIGSEGV")]
)
def test_a_dead_shell_s_error_gives_the_cause_and_the_lost_variables(kernel, crash, cause):
    kernel.check("%%remote --keep only_there\nonly_there = [1]\ncame_back = 2")
    result = kernel.run(f"%%remote\n{crash}")
    assert result.error["ename"] == "ActorDiedError"
    assert cause in result.traceback and "Lost with it: only_there." in result.traceback
    assert "nbray/" not in result.traceback
    assert kernel.check("%%remote\ncame_back") == "2"
    assert kernel.run("only_there").error["ename"] == "NameError"


def test_a_missing_file_that_is_beside_the_notebook_is_pointed_out(separate):
    (separate.cwd / "here.csv").write_text("1")
    assert "here.csv is beside the notebook" in separate.run("%%remote\nopen('here.csv')").traceback
    assert "beside the notebook" not in separate.run("%%remote\nopen('nowhere.csv')").traceback
    separate.check("%put --file here.csv")
    assert separate.check("%%remote\nopen('here.csv').read()") == "'1'"


def test_an_unpicklable_argument_gives_a_clear_error_and_the_kernel_carries_on(kernel):
    kernel.check("import nbray, threading\n@nbray.remote\ndef same(x): return x")
    error = kernel.run("same.remote(threading.Lock())", timeout=5).error
    assert error["ename"] == "TypeError" and "same" in error["evalue"] and "lock" in error["evalue"]
    assert kernel.check("nbray.get(same.remote(3))") == "3"


@pytest.mark.parametrize("sides", [("", "%%remote\n"), ("%%remote\n", "")], ids=["local object", "remote object"])
def test_a_library_that_refuses_a_stand_in_is_told_apart_from_the_objects_own_error(local, sides):
    local.check("import pandas as pd, sqlite3, threading")
    local.check(sides[0] + "lock, database = threading.Lock(), sqlite3.connect(':memory:')")
    assert "`lock` is a stand-in" in local.run(sides[1] + "pd.DataFrame(lock)").traceback
    own = local.run(sides[1] + "pd.read_sql('select * from absent', database)").traceback
    assert "no such table" in own
    assert "stand-in" not in own
