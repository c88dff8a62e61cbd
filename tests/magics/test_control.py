"""Connections, shells, and the magics that manage them."""

import socket

import psutil
import pytest

from tests.kernels import Kernel
from tests.servers import is_running, wait_until

PID = "import os\nos.getpid()"


def test_loading_starts_nothing_and_imports_little(fresh):
    assert "Not connected" in fresh.check("%nbray status") and psutil.Process(fresh.pid).children() == []
    with Kernel() as kernel:
        kernel.check("%load_ext nbray\nimport sys")
        assert (
            kernel.check("{'grpc', 'ipywidgets', 'nbray.api', 'nbray.cells.variables'} & set(sys.modules)") == "set()"
        )


def test_loading_and_connecting_again_start_no_second_server(fresh):
    fresh.check("%nbray connect local")
    shell, children = fresh.check(f"%%remote\n{PID}"), psutil.Process(fresh.pid).children()
    for cell in ["%load_ext nbray", "%reload_ext nbray", "%nbray connect", "%nbray connect local"]:
        fresh.check(cell)
    assert (fresh.check(f"%%remote\n{PID}"), psutil.Process(fresh.pid).children()) == (shell, children)


def test_a_dead_port_and_a_wrong_token_give_clear_errors_and_nothing_runs_locally_by_accident(server):
    with socket.socket() as unused, Kernel(env={"NBRAY_TOKEN": "not-the-right-one"}) as kernel:
        unused.bind(("127.0.0.1", 0))
        kernel.check("%load_ext nbray")
        for address, cause in [(f"nbray://127.0.0.1:{unused.getsockname()[1]}", "refused"), (server.url, "token")]:
            for cell in [f"%nbray connect {address}", "%%remote\n1"]:
                result = kernel.run(cell, timeout=5)
                assert result.error["ename"] == "ConnectionError" and cause in result.error["evalue"]
                assert "File " not in result.traceback and "not-the-right-one" not in result.traceback
        kernel.check(f"import os\nos.environ['NBRAY_TOKEN'] = {server.token!r}")
        assert server.url in kernel.check(f"%nbray connect {server.url}")
        assert kernel.check("%%remote\n1") == "1"


@pytest.mark.parametrize("command", ["restart", "disconnect", "connect nbray://127.0.0.1:{port}"])
def test_the_only_copy_of_a_value_is_not_destroyed_without_discard(server, command):
    with Kernel(env={"NBRAY_TOKEN": server.token}) as kernel:
        command = f"%nbray {command.format(port=server.port)}"
        kernel.check("%load_ext nbray")
        kernel.check("%%remote --keep a,b\na, b = [1], [2]")
        refusal = kernel.run(command)
        assert not refusal.ok and "%get a,b" in refusal.text and "--discard" in refusal.text
        kernel.check("%get a")
        assert "Discarded b." in kernel.check(f"{command} --discard")
        assert kernel.check("%%remote\na, 'b' in globals()") == "([1], False)"


def test_shutdown_by_the_api_names_what_was_lost(fresh):
    fresh.check("%%remote --keep there\nthere = [1]\nhere = 2")
    assert "were lost: there" in fresh.check("import nbray\nnbray.shutdown()")
    assert fresh.check("%%remote\nhere") == "2"


def test_a_server_that_dies_under_a_cell_frees_the_kernel(fresh, gate):
    fresh.check("x = 1")
    result = fresh.start(f"%%remote\nprint(x)\n{gate.wait}").wait_for("1")
    for server in psutil.Process(fresh.pid).children():
        server.kill()
    assert result.wait().error["ename"] == "ConnectionError"
    fresh.check("%nbray connect")
    assert fresh.check("%%remote\nx") == "1"


def test_named_shells_are_separate_processes_that_share_the_variables(kernel):
    main = kernel.check(f"%%remote --keep x\nx = [1]\n{PID}")
    assert kernel.check(f"%%remote --on other\nx.append(2)\n{PID}") != main
    assert kernel.check("%%remote\nx") == kernel.check("x") == "[1, 2]"
    assert "Shell other" in kernel.check("%nbray status")
    kernel.check("%nbray restart other")


def test_resource_flags_pick_a_shell_that_holds_them(separate):
    free = "import nbray\n[nbray.available_resources().get(name, 0) for name in ('CPU', 'licence')]"
    shell = separate.check(f"%%remote --on licensed --cpus 2 --resource licence=1\n{PID}")
    assert separate.check(free) == "[0, 0]"
    assert separate.check(f"%%remote --on licensed\n{PID}") == shell
    assert separate.check(f"%%remote --resource licence=1 --cpus 2\n{PID}") == shell
    assert "%nbray restart licensed" in separate.run("%%remote --on licensed --cpus 1\n1").text
    separate.check("%nbray restart licensed")


def test_an_idle_shell_makes_way_unless_it_has_the_only_copy_of_something(separate):
    separate.check("%%remote --cpus 2 --keep x\nx = [1]")
    assert "only copy of x" in separate.run("%%remote --cpus 1\n1").text
    separate.check("%get x")
    assert separate.check("%%remote --cpus 1\nx") == "[1]"
    separate.check("%nbray restart cpu1")


def test_resources_that_the_server_lacks_are_refused_at_once(separate):
    assert "asks for 64 CPU, and the server has 2 CPU" in separate.run("%%remote --cpus 64\n1").text


def test_auto_makes_every_cell_remote_until_it_is_off(local):
    local.check("%nbray auto on")
    try:
        assert local.check(PID) == local.check(f"%%remote\n{PID}") != str(local.pid)
        assert local.check("import asyncio\n%time x = 2\nawait asyncio.sleep(0, x)").endswith("2")
        assert local.run("1 / 0").kinds == ["error"]
    finally:
        local.check("%nbray auto off")
    assert local.check(PID) == str(local.pid)


def where(kernel, name):
    line = next(line for line in kernel.check("%nbray vars").splitlines() if line.startswith(f"{name} "))
    return line.rpartition("  ")[2].split(", ")


def test_put_get_keep_and_out_decide_where_a_value_is(kernel):
    kernel.check("small = [1]")
    assert "sent small" in kernel.run("%put small").status
    assert where(kernel, "small") == ["kernel", "main"]
    kernel.check(
        "%%remote --keep kept --out fetched\nimport os\nkept = [2]\nbig, fetched = map(os.urandom, [9 << 20] * 2)"
    )
    assert [where(kernel, name) for name in ("kept", "big", "fetched")] == [["main"], ["main"], ["kernel", "main"]]
    assert "received big" in kernel.run("%get big").status
    assert where(kernel, "big") == ["kernel", "main"]
    assert "Did you mean small?" in kernel.run("%put smal").error["evalue"]


def test_comments_may_stand_above_the_magic(local):
    assert local.check(f"# where?\n\n%%remote\n{PID}") == local.check(f"%%remote\n{PID}")


def test_a_task_that_a_cell_creates_begins_when_the_cell_ends(local):
    local.check("%%remote\nimport asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 5))")
    assert local.check("%%remote\ntask.result()") == "5"


def test_get_is_not_offered_for_a_value_that_cannot_travel(local):
    local.check("%%remote\nsteps = (step for step in [1])")
    assert "only copy of steps. That cannot leave its process." in local.run("%nbray restart").text


def test_a_mistyped_name_in_a_flag_is_pointed_out(local):
    assert "Did you mean model?" in local.run("%%remote --out modle\nmodel = 1").status
    assert local.run("%%remote --on mian\n1").status.startswith("new shell mian")
    local.check("%nbray restart mian")


def test_a_remote_expression_returns_its_value_and_fetches_nothing_else(kernel):
    kernel.check("%%remote --keep numbers\nnumbers = list(range(10))")
    assert kernel.check("total = %remote sum(numbers)\ntotal, type(total)") == "(45, int)"
    assert kernel.check("%remote --on main numbers[:2]") == "[0, 1]"
    assert where(kernel, "numbers") == ["main"]


def test_a_remote_expression_refuses_a_function_s_own_variable(local):
    result = local.run("x = 'global'\ndef f(x):\n    value = %remote x\n    return value\nf('argument')")
    assert not result.ok and "not a function's own" in result.text


def test_in_sends_a_name_that_is_read_out_of_sight(local):
    local.check("hidden = 5\nimport operator, sys\npeek = operator.attrgetter('hid' + 'den')")
    assert local.check("%%remote --in hidden\npeek(sys.modules['__ma' + 'in__'])") == "5"


def test_a_secret_goes_to_a_separate_server_only_when_named(separate):
    look = "import os\n[value for name, value in os.environ.items() if name.startswith('MY_API')]"
    separate.check("import os\nos.environ['MY_API_KEY'] = 'shh'")
    assert separate.check(f"%%remote\n{look}") == "[]"
    assert separate.check(f"%%remote --env MY_API_KEY\n{look}") == "['shh']"
    separate.check("del os.environ['MY_API_KEY']")


def test_completion_and_help_work_on_a_remote_value_without_fetching_it(kernel):
    kernel.check("%%remote --keep table\ntable = {'alpha': 1, 'beta': 2}")
    assert [match.rpartition(".")[2] for match in kernel.complete("n = len(table.ke")] == ["keys"]
    assert kernel.complete("table['al") == ["alpha"]
    assert "table" in kernel.complete("tabl")
    assert "'alpha': 1" in kernel.run("table?").pages[0]["text/plain"]
    assert "default" in kernel.inspect("table.get")
    assert where(kernel, "table") == ["main"]


def test_the_help_page_covers_every_flag(local):
    page = local.run("%%remote?").pages[0]["text/plain"]
    for flag in "on cpus gpus memory resource timeout in out keep env bg each into".split():  # noqa: SIM905
        assert f"\n  --{flag} " in page


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("%%remote --gpu 1\n1", "Did you mean --gpus?"),
        ("%put --files a.csv", "Did you mean --file?"),
        ("%nbray stats", "Did you mean status?"),
        ("%nbray restart --discrad", "Did you mean --discard?"),
        ("%nbray connect local --token abc", "NBRAY_TOKEN"),
        ("%nbray wait nothing", "no job named nothing"),
        ("%%remote\n%get x", "only in a local one"),
    ],
)
def test_a_mistake_gets_advice(local, cell, advice):
    result = local.run(cell)
    assert not result.ok and advice in result.text


def test_shells_and_copies_hash_strings_with_the_seed_that_the_kernel_started_with(separate):
    expected = separate.check("import os\nos.environ['PYTHONHASHSEED'] = '8'\nhash('word')")
    assert separate.check("%%remote --on seeded\nhash('word')") == expected
    separate.check("%%remote --each word=['word'] --into hashes\nhash(word)")
    assert separate.check("%nbray restart seeded\nos.environ['PYTHONHASHSEED'] = '7'\nhashes[0]").endswith(expected)


def test_a_task_that_an_idle_shell_keeps_from_starting_names_the_shell(separate):
    assert "holds 2 CPU until `%nbray restart wide`" in separate.run("%%remote --on wide --cpus 2\n1").status
    waiting = separate.run("import nbray\nref = nbray.remote(lambda: 5).remote()")
    waiting.wait_for("shell wide holds 2 CPU")
    assert separate.check("%nbray restart wide\nnbray.get(ref)").endswith("5")


def test_grpc_starts_no_threads_in_a_forked_child_where_they_would_abort_a_shell_command(separate):
    separate.check("%%remote\nimport os, psutil")
    child = "if not (pid := os.fork()):\n    os._exit(psutil.Process().num_threads())"
    separate.check(f"threads = set()\nfor _ in range(5):\n  {child}\n  threads.add(os.waitpid(pid, 0)[1] >> 8)")
    assert separate.check("threads") == "{1}"


def test_an_actor_outlives_the_shell_that_made_it_and_ends_with_its_last_handle(local):
    local.check("import nbray, os\nclass Pid:\n    def get(self): return os.getpid()")
    local.check("%%remote --on maker\nactor = nbray.remote(Pid).remote(); pid = nbray.get(actor.get.remote())")
    local.check("%nbray restart maker")
    assert local.check("nbray.get(actor.get.remote()) == pid") == "True"
    pid = int(local.check("del actor; pid"))
    wait_until(lambda: local.check("pass") == "" and not is_running(pid))
