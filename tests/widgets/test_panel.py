"""What the docked panel shows, and what its buttons do."""

import re

import pytest
from playwright.sync_api import expect

from tests.servers import is_running, wait_until
from tests.widgets.lab import busiest_second

MARKUP = "<img src=x onerror=window.hacked=1>"


@pytest.fixture(scope="module")
def panel(page):
    page.run("%nbray panel")
    expect(page.side_bar).to_contain_text("Not connected")
    assert not page.value("nbray.is_initialized()")
    return page.side_bar


@pytest.fixture(autouse=True)
def fresh_server(page, panel):
    page.value("nbray.shutdown() or bool(nbray.init(num_cpus=2))")
    expect(panel).to_contain_text("No tasks yet")
    expect(panel).to_contain_text("No workers yet")
    yield
    if not page.page.evaluate("lastRun.ended"):
        page.kernel("interrupt")


def row(panel, kind, text):
    return panel.locator(f".nbray-{kind}", has_text=text).first


def test_cancel_stops_the_chosen_task_while_a_cell_blocks(page, panel):
    page.start("""
kept, chosen = sleep.options(name="kept").remote(), sleep.options(name="chosen").remote()
queued, later = sleep.options(name="queued", num_cpus=2).remote(), echo.options(name="later").remote(kept)
nbray.wait([chosen])
""")
    expect(row(panel, "task", "queued")).to_contain_text("waiting for 2 CPU")
    expect(row(panel, "task", "waiting for the result of kept()")).to_contain_text("later")
    expect(panel.locator(".nbray-task").get_by_role("img", name="running")).to_have_count(2)
    panel.get_by_role("button", name="Cancel chosen").press("Enter")
    assert page.finish()
    states = page.value("{task.name: task.state for task in nbray.state.tasks()}")
    assert states == {"chosen": "cancelled", "kept": "running", "queued": "waiting", "later": "waiting"}


def test_a_long_queue_has_an_estimate_and_hides_no_other_wait(page, panel):
    page.run("""
naps = [nap.remote() for nap in [nbray.remote(lambda: time.sleep(0.1)).options(name="nap")] * 2000]
last = echo.remote(naps[-1])
""")
    expect(row(panel, "function", "nap")).to_contain_text(re.compile(r"about \d+ (s|min) left"))
    expect(row(panel, "task", "echo")).to_contain_text("waiting for the result of nap()")


def test_markup_in_names_tracebacks_and_logs_stays_text(page, panel):
    page.run(f"""
@nbray.remote(name={MARKUP!r})
def fail():
    with nbray.profile({MARKUP!r}):
        print("<script>window.hacked=1</script> $x^2$ {MARKUP}")
    raise ValueError("<b>bold</b>")
found = {{{MARKUP!r}: nbray.put(bytes(5000))}}
nbray.wait([fail.remote()])
display(nbray.widgets.Dashboard())
""")
    task = row(panel, "task", MARKUP)
    task.get_by_role("button").first.click()
    expect(task.get_by_role("region")).to_contain_text(re.compile("in fail.*ValueError: <b>bold</b>", re.S))
    expect(row(panel, "object", "found")).to_contain_text(MARKUP)
    worker = panel.locator(".nbray-worker").first
    worker.get_by_role("button").first.click()
    worker.get_by_role("button", name="Log").click()
    expect(worker.get_by_role("region")).to_contain_text(f"<script>window.hacked=1</script> $x^2$ {MARKUP}")
    panel.locator("canvas").press("ArrowRight")
    expect(panel.locator(".nbray-caption")).to_contain_text(f"{MARKUP} · failed")
    expect(page.page.locator(".nbray-snapshot").last).to_contain_text(MARKUP)
    expect(page.page.locator(":is(.nbray, .nbray-snapshot) :is(img, script, b)")).to_have_count(0)
    assert page.page.evaluate("window.hacked") is None
    page.command("notebook:clear-all-cell-outputs")


def test_a_worker_shows_its_stack_restarts_and_says_why_it_died(page, panel):
    page.run("task = sleep.remote()")
    worker = row(panel, "worker", "sleep")
    expect(worker).to_contain_text(re.compile(r"CPU \d+%.*Memory [\d.]+ MB"))
    [pid] = page.value("[worker.pid for worker in nbray.state.workers(state='running')]")
    worker.get_by_role("button").first.click()
    worker.get_by_role("button", name="Stack").click()
    expect(worker.get_by_role("region")).to_contain_text("in sleep")
    worker.get_by_role("button", name="Restart…").click()
    worker.get_by_role("button", name="Restart", exact=True).click()
    wait_until(lambda: not is_running(pid))
    expect(row(panel, "worker", f"pid {pid}")).to_contain_text(re.compile("dead.*It was"))
    expect(row(panel, "task", "sleep")).to_contain_text("try 2")


def test_objects_go_by_their_variables_and_free_asks_first(page, panel):
    page.run("big = nbray.put(bytes(5_000_000))")
    expect(row(panel, "object", "big")).to_contain_text(re.compile("bytes.*5 MB.*in the store · kept by this notebook"))
    page.run("renamed = big; del big")
    found = row(panel, "object", "renamed")
    found.get_by_role("button", name="Free renamed").click()
    page.page.keyboard.press("Escape")
    expect(found.get_by_role("alertdialog")).to_be_hidden()
    assert page.value("len(nbray.state.objects())") == 1
    for key in ("Enter", "Tab", "Enter"):
        page.page.keyboard.press(key)
    expect(panel).to_contain_text("No objects")
    assert page.value("len(nbray.state.objects())") == 0


def test_the_timeline_has_hover_and_zoom(page, panel):
    page.run("nbray.get(nbray.remote(lambda: time.sleep(0.3)).options(name='nap').remote())")
    panel.locator("canvas").hover(position={"x": 120, "y": 10})
    expect(panel.locator(".nbray-caption")).to_contain_text("nap · finished")
    extent = panel.locator(".nbray-of-timeline .nbray-body .nbray-figure")
    whole = extent.inner_text()
    panel.get_by_role("button", name="Zoom in").click()
    expect(extent).not_to_have_text(whole)
    panel.get_by_role("button", name="Fit").click()
    expect(extent).to_have_text(whole)


def test_dataset_jobs_show_their_rate_and_bottleneck(page, panel):
    page.run("""
batches = iter(nbray.data.range(10**9).distribute("distributed_epoch", num_workers=1, job_name="train"))
next(batches)
""")
    expect(row(panel, "job", "train")).to_contain_text(re.compile("a second.*1 worker.*The reader is the bottleneck"))
    expect(panel).not_to_contain_text("Dispatcher.jobs")
    page.run("batches.close()")
    expect(panel.locator(".nbray-of-datasets")).to_be_hidden()


def test_nothing_overflows_a_narrow_side_bar(page, panel):
    page.run("""
a_variable_with_a_very_long_name_indeed = nbray.put(bytes(1_000_000))
tasks = [sleep.options(name="long" * 40).remote() for _ in range(3)]
""")
    expect(row(panel, "worker", "longlong")).to_be_visible()
    expect(row(panel, "object", "a_variable")).to_be_visible()
    assert panel.bounding_box()["width"] <= 300
    assert not panel.evaluate("""panel => [...panel.querySelectorAll("button, .nbray-figure, canvas")]
        .filter(node => node.getBoundingClientRect().right > panel.getBoundingClientRect().right).length""")


def test_many_widgets_together_send_at_most_ten_messages_a_second(page, panel):
    page.run("for kind in ['Tasks'] * 3 + ['Workers', 'Timeline']: display(getattr(nbray.widgets, kind)())")
    page.run("naps = [nap.remote() for nap in [nbray.remote(lambda: time.sleep(0.02))] * 5000]")
    messages = page.record_messages()

    def pushes():
        return [moment for moment, kind in messages() if kind in ("comm_msg", "update_display_data")]

    wait_until(lambda: len(pushes()) > 25)
    assert busiest_second(pushes()) <= 10
    page.command("notebook:clear-all-cell-outputs")


def test_a_long_remote_cell_has_a_cancel_button_that_leaves_nothing(page):
    cell = page.start("""%%remote
try:
    print("begun", flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    print("stopped")
""")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("begun")
    cell.get_by_role("button", name="Cancel").click()
    assert page.finish()
    expect(page.page.locator(".nbray-cancel")).to_have_count(0)
    saved = page.save()
    outputs = [output for output in saved.cells[-2].outputs if "nbray" not in output.get("metadata", {})]
    assert [output.text for output in outputs] == ["begun\nstopped\n"] and "widgets" not in saved.metadata


def test_a_job_s_markdown_is_drawn_under_its_cell_and_a_cleared_one_is_replaced(page):
    frames = "for word in ('first', 'second'): clear_output(); display(Markdown(f'**{word}**')); time.sleep(0.3)"
    cell = page.run(f"%%remote --bg\nfrom IPython.display import Markdown, clear_output\n{frames}")
    expect(cell.locator(".jp-RenderedMarkdown strong")).to_have_text(["second"])
    page.run("%nbray wait")
