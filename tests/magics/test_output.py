import base64
import json

import pytest

from nbray.cells.protocol import Clear, Comm, Display, Text
from nbray.magics.pacing import coalesce

WIDGET = "application/vnd.jupyter.widget-view+json"


def test_a_cell_runs_in_another_process(kernel):
    assert kernel.check("%%remote\nimport os\nos.getpid()") != str(kernel.pid)


def test_prints_displays_and_the_result_keep_their_order(kernel):
    result = kernel.run("%%remote\nimport sys\nprint(1)\nprint(2, file=sys.stderr)\nprint(3)\ndisplay(4)\nprint(5)\n6")
    assert result.kinds == ["stdout", "stderr", "stdout", "display_data", "stdout", "execute_result"]
    assert result.text.split() == list("123456")
    assert result.outputs[-1]["execution_count"] == result.reply["execution_count"]


def test_c_code_and_child_processes_print_under_the_cell(kernel):
    cell = "import ctypes, os\nprint('a')\nctypes.CDLL(None).write(1, b'b\\n', 2)\nos.system('echo c')\nprint('d')"
    assert kernel.check(f"%%remote\n{cell}").split() == list("abcd")


def test_output_arrives_while_the_cell_runs(kernel, gate):
    result = kernel.start(f"%%remote\nprint('early', end='')\n{gate.wait}").wait_for("early")
    assert not result.done
    gate.open()
    assert result.wait().ok


def test_the_result_becomes_underscore_and_out(kernel):
    number = kernel.run("%%remote\n[6 * 7]").reply["execution_count"]
    assert kernel.check(f"_, Out[{number}] is _") == "([42], True)"


@pytest.mark.parametrize("body", ["1 + 1;", "1 + 1;  # quiet", "# only a comment", "", "\n", "None"])
def test_cells_that_show_nothing(local, body):
    result = local.run(f"%%remote\n{body}")
    assert result.ok
    assert result.outputs == []


def test_a_display_is_updated_from_either_side(kernel):
    shown = kernel.run("%%remote\nhandle = display('one', display_id=True)\nhandle.update('two')")
    assert shown.text == "'two'"
    kernel.check("handle.update('three')")
    assert shown.text == "'three'"


def test_the_last_frame_of_a_slow_animation_is_not_wiped_by_the_status_line(local):
    cell = "import time\nfor i in range(3):\n    print(i)\n    clear_output(wait=True)\ntime.sleep(1.1)"
    assert local.check(f"%%remote\nfrom IPython.display import clear_output\n{cell}") == "2"


def test_a_plot_is_shown_once_after_the_result(kernel):
    result = kernel.run("%%remote\nimport matplotlib.pyplot as plt\nfig = plt.figure()\nlen(plt.plot([1, 2]))")
    assert result.kinds == ["execute_result", "display_data"]
    assert base64.b64decode(result.outputs[1]["data"]["image/png"]).startswith(b"\x89PNG")
    assert [list(output["data"]) for output in kernel.run("fig").outputs] == [["text/plain", "image/png"]]


def test_help_prints_and_a_question_mark_pages(kernel):
    assert "Return the number of items" in kernel.check("%%remote\nhelp(len)")
    assert kernel.run("%%remote\nlen?").pages == kernel.run("len?").pages != []


@pytest.mark.parametrize("cell", ["%lsmagic", "%history?"])
def test_help_about_magics_is_the_notebook_s_own(local, cell):
    plain, remote = local.run(cell), local.run(f"%%remote\n{cell}")
    assert (remote.text, remote.pages) == (plain.text, plain.pages) != ("", [])


def test_a_warning_reads_as_it_does_locally(kernel):
    cell = "import warnings\nwith warnings.catch_warnings(action='always'): warnings.warn('careful')\n1 is 1"
    assert kernel.check(f"%%remote\n{cell}") == kernel.check(cell)


def test_a_tqdm_bar_is_a_live_notebook_bar(kernel, gate):
    result = kernel.start(f"%%remote\nfrom tqdm import tqdm\nfor i in tqdm(range(3), desc='work'):\n    {gate.wait}")
    result.wait_for("work")
    gate.open()
    assert [WIDGET in output["data"] for output in result.wait().outputs] == [True]
    assert "3/3" in json.dumps([message["content"] for message in result.messages])


def test_magics_commands_and_await_work_in_a_remote_cell(kernel):
    kernel.check("word = 'hello'")
    text = kernel.check("%%remote\nimport asyncio\n!echo $word\n%time n = 2\nawait asyncio.sleep(0, n)")
    assert text.startswith("hello") and "Wall time" in text and text.endswith("2")
    assert "per loop" in kernel.check("%%remote\n%%timeit -n 1 -r 1\nlen(word)")


def test_a_cell_runs_inside_an_event_loop_as_a_local_one_does(local):
    local.check("%%remote --keep task\nimport asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 'done'))")
    assert local.check("%%remote\nasyncio.get_event_loop().is_running(), await task") == "(True, 'done')"


def test_capture_takes_a_remote_cell_s_output(local):
    assert local.check("%%capture taken\n%%remote\nprint('hidden')\n5") == ""
    assert local.check("taken.stdout, len(taken.outputs)") == "('hidden\\n', 1)"


def test_input_and_getpass_ask_in_the_notebook(kernel):
    result = kernel.run("%%remote\nfrom getpass import getpass\ninput('Name? '), getpass()", inputs=["Ada", "secret"])
    assert result.prompts == [("Name? ", False), ("Password: ", True)]
    assert result.text == "('Ada', 'secret')"


def test_input_fails_as_it_does_locally_where_the_front_end_has_no_keyboard(local):
    assert local.start("%%remote\ninput()", allow_stdin=False).wait().error["ename"] == "StdinNotImplementedError"


def test_a_short_cell_has_no_status_line_and_a_heavy_one_says_what_moved(kernel):
    kernel.check("%%remote\nimport os")
    kernel.check("import os\nblob = os.urandom(2_000_000)")
    status = kernel.run("%%remote\nsize = len(blob)").status
    assert status.startswith("main on ") and "sent blob (2 MB)" in status
    assert any(kernel.run("%%remote\nlen(blob)").status == "" for _ in range(5))


def busiest_three_seconds(messages, weigh):
    times = [(message["header"]["date"].timestamp(), weigh(message)) for message in messages]
    most = total = first = 0
    for now, weight in times:
        total += weight
        while times[first][0] < now - 3:
            total -= times[first][1]
            first += 1
        most = max(most, total)
    return most


def test_a_flood_of_text_arrives_whole_and_under_jupyter_s_limits(local):
    result = local.run("%%remote\nfor i in range(40_000):\n    print(f'{i:099}', flush=True)")
    assert [int(line) for line in result.text.split()] == list(range(40_000))
    assert busiest_three_seconds(result.messages, lambda message: len(message["content"].get("text", ""))) < 3_000_000
    assert busiest_three_seconds(result.messages, lambda message: 1) < 3000


def test_a_flood_of_updates_ends_on_the_last_and_under_jupyter_s_limits(local):
    result = local.run("%%remote\nhandle = display(0, display_id=True)\nfor i in range(8000):\n    handle.update(i)")
    assert result.text == "7999"
    assert busiest_three_seconds(result.messages, lambda message: 1) < 3000


def test_an_endless_flood_can_be_stopped(local):
    result = local.start("%%remote\nwhile True:\n    print('x' * 1000)").wait_for("xxx")
    local.interrupt()
    assert result.wait().error["ename"] == "KeyboardInterrupt"
    assert local.check("%%remote\n1") == "1"


def test_coalescing_drops_only_what_would_not_be_seen():
    a, b, wait, wipe = Text("stdout", "a"), Text("stdout", "b"), Clear(wait=True), Clear(wait=False)
    first, second = (Display({"text/plain": text}, None, {"display_id": "d"}, update=True) for text in "12")
    widget = Comm("comm_msg", "c", {}, None, [], "jupyter.widget")
    assert coalesce([a, wait, b]) == [wait, b]
    assert coalesce([a, wait, b, wait]) == [wait, b, wait]
    assert coalesce([a, wipe]) == [wipe]
    assert coalesce([first, a, second]) == [a, second]
    assert coalesce([a, widget, wipe, b]) == [a, widget, wipe, b]


def test_a_widget_made_remotely_answers_the_browser(kernel):
    kernel.check("factor = 2")
    cell = "slider = IntSlider(3)\nslider.observe(lambda change: seen.append(change.new * factor), 'value')\nslider"
    shown = kernel.run(f"%%remote\nfrom ipywidgets import IntSlider\nseen = []\n{cell}")
    model = shown.outputs[0]["data"][WIDGET]["model_id"]
    assert model in [message["content"]["comm_id"] for message in shown.messages if message["msg_type"] == "comm_open"]
    kernel.check("factor = 10")
    moved = {"comm_id": model, "data": {"method": "update", "state": {"value": 7}, "buffer_paths": []}}
    kernel.client.shell_channel.send(kernel.client.session.msg("comm_msg", moved))
    assert kernel.check("seen, slider.value") == "([70], 7)"
