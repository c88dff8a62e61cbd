import socket
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import nbray
from nbray.api.connection import connected
from nbray.state import live
from tests.kernels import Kernel
from tests.servers import serve, wait_until


def test_the_ledger_is_bounded_says_so_and_keeps_exact_totals(private):
    private()
    task = nbray.remote(lambda index: 1 / index).options(name="divide")
    first = task.remote(0)
    nbray.get([task.remote(index) for index in range(1, 12_001)])
    with pytest.raises(ZeroDivisionError):
        nbray.get(first)
    table = nbray.state.tasks()
    assert (len(table), table.dropped) == (10_001, 2_000) and "dropped 2,000" in repr(table)
    assert [(row.finished, row.failed) for row in nbray.state.functions()] == [(12_000, 1)]
    assert nbray.state.tasks(state="failed")[0].id == first.hex()


def test_a_stack_can_be_read_while_c_code_holds_the_gil(private):
    private()

    @nbray.remote
    def stuck_in_c():
        return sum(range(10**13))

    ref = stuck_in_c.remote()
    worker = wait_until(lambda: nbray.state.workers(task=ref))[0]
    wait_until(lambda: "in stuck_in_c" in nbray.state.stack(worker))
    nbray.cancel(ref, force=True)
    assert "to cancel stuck_in_c()" in wait_until(lambda: nbray.state.workers(state="dead"))[0].exit_cause


def test_reports_are_pushed_until_the_subscription_is_closed(connect):
    connect()
    pushes = []
    subscription = live.Subscription(connected(), "tasks", 10, lambda: pushes.append(1))
    nbray.get(nbray.remote(abs).remote(1))
    wait_until(lambda: (report := subscription.latest()) and [row.finished for row in report.functions] == [1])
    subscription.close()
    nbray.get(nbray.remote(abs).remote(1))
    count = len(pushes)
    assert live.report(connected(), "tasks", 10).functions[0].finished == 2 and len(pushes) == count
    ref = nbray.put(bytes(100_000))
    assert [row.id for row in live.report(connected(), "objects", 1).objects] == [ref.hex()]
    assert len(live.report(connected(), "timeline", 10).tasks) == 2 and live.report(connected(), "workers", 10).workers


def test_rows_use_the_notebooks_names_for_variables_and_cells():
    with Kernel() as kernel:
        kernel.check("import nbray")
        kernel.check("weights = nbray.put([1])")
        kernel.check("scores = [nbray.remote(abs).remote(index) for index in range(2)]; nbray.get(scores)")
        assert kernel.check("sorted(row.variable for row in nbray.state.objects())") == str(
            ["scores[0]", "scores[1]", "weights"]
        )
        assert kernel.check("[row.cell for row in nbray.state.tasks(cell=3)]") == "[3, 3]"
        kernel.check("def fail():\n    return 1 / 0\nnbray.wait([failed := nbray.remote(fail).remote()])")
        assert "Cell In[6], line 2, in fail\n    return 1 / 0" in kernel.check("print(nbray.state.errors()[0].message)")


def test_metrics_parse_count_what_happened_and_hold_no_users_names(scratch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with serve("--metrics-port", port, "--resources", '{"secret_resource": 1}') as server:
        for _ in range(2):
            with nbray.init(server.url, token=server.token):
                nbray.get([nbray.remote(abs).options(name="secret_task").remote(1) for _ in range(3)])
        text = fetch(f"http://127.0.0.1:{port}/metrics").read().decode()
        assert fetch(f"http://127.0.0.1:{port}/health").read() == b"ok\n"
    samples = {
        (s.name, *s.labels.values()): s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    assert samples["nbray_tasks_ended_total", "finished"] == 6 and samples["nbray_resources", "CPU"] == 2
    assert "secret" not in text


def test_a_waiting_actor_can_be_cancelled_by_its_row_and_its_class_is_not_listed_as_an_object(private):
    private()
    actor = nbray.remote(type("Late", (), {"__init__": lambda *_: None})).remote(
        nbray.remote(num_cpus=9)(abs).remote(1)
    )
    assert nbray.state.objects() == []
    live.cancel_task(nbray.api.connection.connected(), nbray.state.tasks(name="Late")[0].id)
    with pytest.raises(nbray.exceptions.ActorDiedError, match="cancelled"):
        nbray.get(actor.__ray_ready__.remote())
