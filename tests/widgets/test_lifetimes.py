"""When a widget is live, and what is left when it is not."""

import pytest
from playwright.sync_api import expect

from tests.network.proxy import Proxy
from tests.servers import serve, wait_until

PANELS = (
    "sum(isinstance(w, nbray.widgets.panel.Panel) for w in __import__('ipywidgets').widgets.widget._instances.values())"
)
PUMPS = "sum(thread.name == 'nbray-widgets' for thread in threading.enumerate())"


@pytest.fixture(autouse=True)
def connected(page):
    page.value("nbray.shutdown() or bool(nbray.init(num_cpus=2))")
    page.command("notebook:clear-all-cell-outputs")


def wait_for_value(page, expression, value):
    wait_until(lambda: page.value(expression) == value)


def test_a_widget_is_subscribed_only_while_it_is_on_screen(page):
    page.run("unseen = nbray.widgets.Dashboard()")
    assert page.value(f"subscriptions() + {PUMPS}") == 0
    cell = page.run("nbray.widgets.Tasks()")
    wait_for_value(page, "subscriptions()", 1)
    cell.locator("summary").click()
    wait_for_value(page, "subscriptions()", 0)
    cell.locator("summary").click()
    wait_for_value(page, "subscriptions()", 1)
    page.command("launcher:create")
    page.page.wait_for_selector(".jp-Launcher")
    wait_for_value(page, "subscriptions()", 0)
    page.command("application:close")
    wait_for_value(page, "subscriptions()", 1)
    page.command("notebook:clear-all-cell-outputs")
    wait_for_value(page, f"subscriptions() + {PUMPS}", 0)


def test_running_a_cell_again_leaves_nothing_behind(page):
    cell = page.run("nbray.widgets.Workers()")
    before = page.value(PANELS)
    for _ in range(3):
        page.rerun(len(page.outputs()) - 1)
    expect(cell.locator(".nbray")).to_contain_text("No workers yet")
    assert page.value(PANELS) == before and page.value("subscriptions()") == 1


def test_a_closed_widget_stops_and_can_be_shown_again(page):
    page.run("kept = nbray.widgets.Objects(); kept")
    wait_for_value(page, "subscriptions()", 1)
    page.run("kept.close()")
    wait_for_value(page, "subscriptions()", 0)
    expect(page.run("kept").locator(".nbray")).to_contain_text("No objects")


def test_the_panel_outlives_a_reload_an_outage_and_a_change_of_server(page):
    def expect_live(name):
        page.value(f"bool(nbray.get(echo.options(name={name!r}).remote()))")
        expect(page.side_bar.locator(".nbray-function", has_text=name)).to_contain_text("1 finished")

    page.run("%nbray panel")
    expect_live("first")
    page.rerun(len(page.outputs()) - 1)
    expect(page.page.get_by_role("tab", name="nbray")).to_have_count(1)
    page.reload()
    expect_live("reloaded")
    page.kernel("reconnect")
    expect_live("socket")
    with serve() as server, Proxy(server.port) as proxy:
        page.value(f"nbray.shutdown() or bool(nbray.init({proxy.url!r}, token={server.token!r}))")
        expect_live("elsewhere")
        expect(page.side_bar).to_contain_text(proxy.url)
        expect(page.side_bar).not_to_contain_text("reloaded")

        proxy.cut_after([3_000_000], then=proxy.refuse)
        page.start("big = nbray.put(os.urandom(20_000_000))")
        expect(page.side_bar.get_by_role("status")).to_have_text("Reconnecting")
        expect(page.side_bar.locator(".nbray-transfer")).to_contain_text("of 20 MB")
        proxy.restore()
        assert page.finish()
        expect(page.side_bar.get_by_role("status")).to_have_text("Connected")
        expect(page.side_bar.locator(".nbray-transfer")).to_have_count(0)
        expect_live("restored")
        page.value("nbray.shutdown()")
    expect(page.side_bar.get_by_role("status")).to_have_text("Not connected")


def test_a_saved_notebook_shows_a_snapshot_in_place_of_the_dead_widget(page):
    page.run("%nbray panel")
    expect(page.side_bar).to_be_visible()
    cell = page.run("nbray.widgets.Tasks()")
    page.run("nbray.get([echo.remote() for _ in range(3)]);")
    snapshot = cell.locator(".nbray-snapshot")
    expect(snapshot).to_contain_text("echo: 3 finished")
    expect(snapshot).to_be_hidden()
    assert page.save().cells[-3].outputs[-1].data["text/plain"] == "echo: 3 finished"
    page.kernel("restart")
    expect(snapshot).to_be_visible()
    expect(page.page.get_by_role("tab", name="nbray")).to_have_count(0)
    page.reload()
    expect(cell.get_by_text("Error displaying widget")).to_be_attached()
    expect(cell.get_by_text("Error displaying widget")).to_be_hidden()
    expect(snapshot).to_be_visible()
    expect(cell.locator(".nbray")).to_have_count(0)
