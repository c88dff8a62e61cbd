import pytest


def test_a_job_returns_at_once_and_its_output_keeps_arriving_under_its_cell(kernel, gate):
    job = kernel.run(f"%%remote --bg train\nprint('<early>')\n{gate.wait}\nloss = 0.5\n'done'")
    job.wait_for("<early>")
    assert "&lt;early&gt;" in job.outputs[0]["data"]["text/html"]
    assert kernel.check("%nbray jobs").splitlines()[-1].split()[:3] == ["train", "main", "running"]
    gate.open()
    assert kernel.check("%nbray wait train") == ""
    assert job.text == "<early>\n'done'"
    assert "finished" in job.status and "received loss" in job.status
    assert kernel.check("loss") == "0.5"


def test_a_cell_that_reads_a_job_s_variable_waits_and_others_do_not(kernel, gate):
    kernel.check(f"%%remote --bg slow\n{gate.wait}\nvalue = 7")
    assert kernel.check("1 + 1") == "2"
    reader = kernel.start("value").wait_for("Waiting for the job slow")
    gate.open()
    assert reader.wait().text == "7"


def test_stopping_a_cell_that_waits_for_a_job_does_not_run_it_on_the_old_value(local, gate):
    local.check("value = 'old'")
    local.check(f"%%remote --bg\n{gate.wait}\nvalue = 'new'")
    reader = local.start("print(value)").wait_for("Waiting for")
    local.interrupt()
    assert reader.wait().kinds == ["error"] and reader.reply["ename"] == "KeyboardInterrupt"
    gate.open()
    assert local.check("value") == "'new'"


def test_later_cells_for_the_same_shell_queue_and_say_so(kernel, gate):
    kernel.check(f"%%remote --bg first\n{gate.wait}\na = 1")
    second = kernel.run("%%remote --bg second\nb = a + 1")
    assert "queued behind first" in second.status
    third = kernel.start("%%remote\nb + 1").wait_for("Waiting for the jobs")
    gate.open()
    assert third.wait().text == "3"


def test_a_name_bound_since_the_job_began_keeps_the_newer_value(local, gate):
    local.check(f"%%remote --bg\n{gate.wait}\nx = 'job'\ny = 'job'")
    local.check("x = 'mine'")
    gate.open()
    local.check("%nbray wait")
    assert local.check("x, y") == local.check("%%remote\nx, y") == "('mine', 'job')"


LOGS = """
def record(to, values=(1,)): to.extend(values)
def record_globally(): log.append(1)
class Keeper:
    def __init__(self, lines): self.lines = lines
    def note(self): self.lines.append(1)
alias = log = []
table, keeper, other = {'log': log}, Keeper(log), Keeper([2])
"""


@pytest.mark.parametrize(
    "change",
    [
        "log.append(1)",
        "log[:] = [1]",
        "record(log)",
        "record_globally()",
        "alias += [1]",
        "table['log'].append(1)",
        "mine = log\nmine.append(1)",
        "for key, each in table.items(): each.append(1)",
        "done = record(alias, values=other.lines[:0] + [1])",
        "done = keeper.note()",
    ],
)
def test_a_cell_that_reads_what_a_job_changes_in_place_waits(local, gate, change):
    local.check(LOGS)
    local.check(f"%%remote --bg\n{gate.wait}\nprint(other)\n{change}")
    assert local.check("other.lines") == "[2]"
    reader = local.start("log").wait_for("Waiting for")
    gate.open()
    assert reader.wait().text == "[1]"


def test_a_cell_that_reads_a_view_of_an_array_that_a_job_changes_waits(local, gate):
    local.check(
        "import numpy as np\nwhole, other = np.zeros(4, int), np.ones(1, int)\nleft, part = whole[:2], whole[1:]"
    )
    local.check(f"%%remote --bg\n{gate.wait}\nleft[:] = other * 7")
    assert local.check("other") == "array([1])"
    reader = local.start("part").wait_for("Waiting for")
    gate.open()
    assert reader.wait().text == "array([7, 0, 0])"


def test_a_cell_that_reads_a_view_that_is_only_remote_waits_too(local, gate):
    local.check("%%remote --keep far, near\nimport numpy as np\nfar = np.zeros(4, int); near = far[:2]")
    local.check(f"%%remote --bg\n{gate.wait}\nfar[1] = 7")
    reader = local.start("near").wait_for("Waiting for")
    gate.open()
    assert reader.wait().text == "array([0, 7])"


def test_an_object_changed_on_both_sides_is_a_conflict_that_is_named(local, gate):
    local.check("log = []")
    local.check(f"%%remote --bg\n{gate.wait}\nlog.append('job')")
    local.check("log.append('mine')")
    gate.open()
    assert "log" in local.run("%nbray wait").status
    assert local.check("log") == "['mine']"


@pytest.mark.parametrize("reader", ["print(score)", "%%remote\nprint(score)"])
def test_a_cell_that_reads_what_a_failed_job_did_not_set_raises_its_error_once(local, reader):
    local.check("score = 100")
    local.check("%%remote --bg\nearly = 1\nscore = 1 / 0")
    assert local.check("early") == "1"
    stale = local.run(reader)
    assert (stale.kinds, stale.reply["ename"]) == (["error"], "ZeroDivisionError")
    assert local.check(reader) == "100"


def test_each_refuses_a_cell_that_would_return_nothing(local):
    assert "just `y`" in local.run("%%remote --each x=[1] --into out\ny = x").text


def test_wait_raises_a_job_s_error_once(local):
    job = local.run("%%remote --bg broken\n1 / 0")
    result = local.run("%nbray wait")
    assert result.reply["ename"] == "ZeroDivisionError" and "1 / 0" in result.traceback
    assert "ZeroDivisionError" in job.text and "failed" in job.status
    assert local.run("%nbray wait").ok


def test_cancel_stops_running_and_queued_jobs(kernel, gate):
    running = kernel.run(f"%%remote --bg running\nkept = 1\nprint('begun')\n{gate.wait}").wait_for("begun")
    queued = kernel.run("%%remote --bg queued\nnever = 1")
    kernel.check("%nbray cancel")
    kernel.check("%nbray wait")
    assert "cancelled" in running.status and "cancelled" in queued.status
    assert kernel.check("%%remote\nkept, 'never' in globals()") == "(1, False)"


def test_a_job_that_ignores_cancel_is_not_called_cancelled(local, gate):
    local.run(f"%%remote --bg stubborn\n{gate.wait_stubbornly}").wait_for("waiting")
    assert local.check("%nbray cancel stubborn").startswith("stubborn: still stopping")
    local.check("%nbray restart")
    assert local.check("%%remote\n1") == "1"


def test_a_job_times_out(local, gate):
    local.check(f"%%remote --bg late --timeout 100ms\n{gate.wait}")
    assert local.run("%nbray wait late").reply["ename"] == "TimeoutError"


def test_a_job_s_plot_and_bar_are_drawn(local):
    cell = "import matplotlib.pyplot as plt\nfrom tqdm import trange\nplt.plot(list(trange(3)));"
    job = local.run(f"%%remote --bg\n{cell}")
    local.check("%nbray wait")
    assert "3/3" in job.text and '<img src="data:image/png' in job.outputs[0]["data"]["text/html"]


def test_a_job_s_output_that_is_not_html_is_shown_whole_by_wait(local):
    job = local.run("%%remote --bg\nfrom IPython.display import JSON\nJSON({'a': 1})")
    assert local.run("%nbray wait").outputs[0]["data"]["application/json"] == {"a": 1}
    assert "shown by `%nbray wait`" in job.text


def test_the_server_keeps_no_reply_of_a_cell_a_job_or_a_copy(local):
    local.check("import gc, nbray, time\ngc.disable()")
    for flags in ["", "--bg", "--each i=[1, 2] --into out"]:
        local.check(f"%%remote {flags}\nlen('abc')")
    local.check("%nbray wait")
    replies = "any(row.type == 'Reply' for row in nbray.state.objects())"
    local.check(f"while {replies}: time.sleep(0.01)\ngc.enable()")


def test_a_job_cannot_ask_for_input(local):
    local.check("%%remote --bg\ninput()")
    assert local.run("%nbray wait").reply["ename"] == "EOFError"


def test_a_job_whose_shell_dies_says_why(local):
    local.check("%%remote --bg\nimport os; os._exit(9)")
    assert "code 9" in local.run("%nbray wait").error["evalue"]
    assert local.check("%%remote\n1") == "1"


def test_each_binds_the_results_in_order_and_changes_no_variable(kernel):
    kernel.check("base = [10]\nn = 'mine'")
    result = kernel.run("%%remote --each n=[3, 1, 2] --into totals\nbase.append(n)\nprint(n)\nsum(base)")
    assert [output["text"] for output in result.outputs if "text" in output] == ["3\n1\n2\n"]
    assert kernel.check("totals, base, n") == "([13, 11, 12], [10], 'mine')"


def test_each_runs_its_copies_at_the_same_time_with_distinct_seeds(separate, tmp_path):
    separate.check(f"import random, pathlib, time\nrandom.seed(0)\nfolder = pathlib.Path({str(tmp_path)!r})")
    meet = "(folder / str(i)).touch()\nwhile len(list(folder.iterdir())) < 2: time.sleep(0.01)"
    separate.check(f"%%remote --each i=range(2) --into draws\n{meet}\nrandom.random()")
    assert separate.check("len(set(draws))") == "2"


def test_each_takes_more_values_than_it_runs_at_once_and_none(local):
    local.check("%%remote --each i=range(50) --into squares\ni * i")
    assert local.check("squares == [i * i for i in range(50)]") == "True"
    local.check("%%remote --each i=[] --into nothing\ni")
    assert local.check("nothing") == "[]"


def test_a_failing_copy_is_named_and_stops_the_others(local, gate):
    result = local.run(f"%%remote --each d=[0, 1] --into out\n1 / d\n{gate.wait}")
    assert result.reply["ename"] == "ZeroDivisionError" and "d=0" in result.traceback
    assert local.check("'out' in globals()") == "False"


def test_the_copies_that_finished_before_a_failure_are_kept(separate):
    result = separate.run("%%remote --cpus 2 --each d=[1, 2, 0] --into out\n1 / d")
    assert not result.ok and "out_partial" in result.status
    assert separate.check("out_partial") == "{0: 1.0, 1: 0.5}"


def test_the_stop_button_stops_the_copies(local, gate):
    result = local.start(f"%%remote --each i=range(3) --into out\n{gate.wait_stubbornly}").wait_for("waiting")
    local.interrupt()
    assert result.wait().reply["ename"] == "KeyboardInterrupt"
    local.check("%%remote --each i=range(3) --into out\ni")
    assert local.check("out") == "[0, 1, 2]"


def test_a_function_in_a_copys_result_keeps_the_copys_variables(local):
    local.check("p, shift = 1, 100\ndef power(x): return x**p\nclass Model: pass")
    cell = "twice = 2 * p\nm = Model(); m.f = lambda x: power(x) + twice + shift\nm"
    local.check(f"%%remote --each p=[2, 3] --into models\n{cell}")
    show = "print([m.f(2) for m in models], type(models[0]) is Model, power(2))"
    assert local.check(show) == local.check(f"%%remote\n{show}") == "[108, 114] True 2"
    local.check("fitted = {}")
    local.check("%%remote --each n=[5] --into readers\nfitted['n'] = n\nlambda: fitted")
    assert local.check("readers[0](), fitted") == "({'n': 5}, {})"
    local.check("%%remote --each other=[0] --into same\npower")
    assert local.check("same[0] is power") == "True"
