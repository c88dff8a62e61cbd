import json
import re
import subprocess
import sys

import pytest

import nbray
from nbray.widgets.audience import PATIENCE, ROLL_CALL, Audience
from tests.kernels import Kernel
from tests.servers import wait_until


@pytest.fixture(scope="module")
def kernel():
    with Kernel() as kernel:
        kernel.check("%load_ext nbray\nimport nbray, time\nnbray.init(num_cpus=1)")
        yield kernel


def test_a_view_that_misses_the_roll_call_is_dropped():
    audience = Audience()
    audience.hear("crashed", ["tasks"], 0)
    audience.hear("open", ["workers"], 0)
    assert not audience.review(ROLL_CALL - 1, deaf=False) and audience.review(ROLL_CALL + 1, deaf=False)
    audience.hear("open", ["workers"], ROLL_CALL + 2)
    audience.review(ROLL_CALL + PATIENCE + 2, deaf=False)
    assert audience.topics == {"workers"}


def test_a_view_is_waited_for_while_a_cell_holds_its_messages_up():
    audience = Audience()
    audience.expect(["tasks"], 0)
    audience.review(1000, deaf=True)
    audience.review(1001, deaf=False)
    assert audience.topics == {"tasks"}
    audience.review(1001 + PATIENCE, deaf=False)
    assert not audience.topics


def test_a_terminal_gets_plain_text():
    cells = "%load_ext nbray\nimport nbray\nnbray.get(nbray.remote(max).remote(1, 2))\n%nbray panel\n%nbray timeline"
    done = subprocess.run(
        [sys.executable, "-m", "IPython", "--quick", "--HistoryManager.enabled=False", "-c", cells],
        capture_output=True,
        text=True,
    )
    assert re.search(r"(?s)Tasks\nmax: 1 finished.*Workers.*Objects.*Timeline.*worker \w+: 1 task", done.stdout), done


def test_nbclient_is_sent_no_cancel_button(kernel):
    result = kernel.run("%%remote\ntime.sleep(2.5)")
    assert result.ok and not result.outputs and "comm_open" not in {each["msg_type"] for each in result.messages}


def test_a_widget_in_a_remote_cell_is_a_snapshot(kernel):
    assert "%%remote: 1 running" in kernel.check("%%remote\nnbray.widgets.Tasks()")


def test_logs_shows_the_end_of_each_and_the_whole_of_one(kernel):
    kernel.check("nbray.get(nbray.remote(lambda: print(*range(30), sep='\\n')).remote())")
    listing = wait_until(lambda: re.search(r"10 earlier lines: (%nbray logs \w+)\]\n10\n", kernel.check("%nbray logs")))
    assert kernel.check(listing[1]).split()[-30:] == list(map(str, range(30)))
    assert "There is no worker with the id or pid nope. The workers are:" in kernel.run("%nbray logs nope").text


def test_timeline_writes_a_file_when_given_one(kernel):
    kernel.check("nbray.get(nbray.remote(min).remote(1, 2))\n%nbray timeline 'my trace.json'")
    assert "min" in {event["name"] for event in json.loads((kernel.cwd / "my trace.json").read_text())}
    assert "Cannot write no/such.json" in kernel.run("%nbray timeline no/such.json").text


def test_reprs_say_what_the_client_knows_and_outlive_the_connection(private):
    @nbray.remote
    class Counter:
        def add(self): ...

    private()
    value, counter = nbray.put(bytes(2_000_000)), Counter.remote()
    failed, pending = nbray.remote(max).remote(), nbray.remote(max).options(num_gpus=1).remote()
    nbray.wait([failed])
    assert repr(value) == f"ObjectRef({value.hex()}, ready: bytes, 2 MB)"
    assert repr(failed).endswith(", failed: max)") and repr(pending).endswith(", pending)")
    assert str(pending) == f"ObjectRef({pending.hex()})"
    nbray.shutdown()
    assert repr(value).endswith(", disconnected)")
    assert re.fullmatch(r"Actor\(Counter, \w+, methods: add\)", repr(counter))
