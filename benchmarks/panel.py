"""The docked panel in a real JupyterLab: how soon it updates, and what it costs.

python -m benchmarks.panel [PAIRS]
"""

import sys
import tempfile
import time
from statistics import median

import psutil
from playwright.sync_api import expect

from tests.widgets.lab import Lab, busiest_second

SETUP = """
%load_ext nbray
import os, time, nbray
nbray.init(num_cpus=2)

@nbray.remote
def nothing(): pass

@nbray.remote
def sleep(): time.sleep(600)

def rate(count, times=1):
    began = time.perf_counter()
    for _ in range(times):
        nbray.get([nothing.remote() for _ in range(count)])
    return count * times / (time.perf_counter() - began)

nbray.get([nothing.remote() for _ in range(100)])
%nbray panel
"""
MARKS = """
sent = []
for number in range(10):
    time.sleep(0.63)
    sent.append(time.time())
    nothing.options(name=f"mark{number}").remote()
time.sleep(1)
"""
NOTE_MARKS = """panel => {
    const drawn = window.drawn = {};
    const note = name => requestAnimationFrame(() => drawn[name] ??= Date.now() / 1000);
    new MutationObserver(() => panel.textContent.match(/mark\\d/g)?.forEach(note))
        .observe(panel, {subtree: true, childList: true});
}"""
NOTE_STALLS = """() => {
    let last = performance.now();
    window.stall = 0;
    window.stalls = setInterval(() => {
        stall = Math.max(stall, performance.now() - last - 20);
        last = performance.now();
    }, 20);
}"""


def updates(notebook):
    notebook.side_bar.evaluate(NOTE_MARKS)
    notebook.run(MARKS)
    drawn = notebook.page.evaluate("drawn")
    delays = [drawn[f"mark{number}"] - sent for number, sent in enumerate(notebook.value("sent"))]
    print(f"From a submit to the screen, while a cell blocks: median {median(delays):.2f} s, worst {max(delays):.2f} s")


def cancel(notebook):
    notebook.start("nbray.wait([sleep.remote()]); stopped = time.time()")
    expect(notebook.side_bar.locator(".nbray-task").get_by_role("button", name="running sleep")).to_be_visible()
    clicked = notebook.side_bar.get_by_role("button", name="Cancel sleep").evaluate("b => (b.click(), Date.now())")
    notebook.finish()
    print(
        f"From Cancel to the end of the task, while a cell blocks: {notebook.value('stopped') - clicked / 1000:.2f} s"
    )


def flood(notebook):
    notebook.run("objects = [nbray.put(bytes(100 + number)) for number in range(10_000)]")
    notebook.start("time.sleep(1); rate(100_000); time.sleep(1)")
    time.sleep(0.5)
    messages = notebook.record_messages()
    notebook.page.evaluate(NOTE_STALLS)
    notebook.finish(timeout=300_000)
    stall = notebook.page.evaluate("clearInterval(stalls), stall")
    busiest = busiest_second([moment for moment, _ in messages()])
    elements = notebook.side_bar.locator("*").count()
    print(
        f"100,000 tasks and 10,000 objects: the page's longest stall {stall:.0f} ms, {elements} elements in the panel"
    )
    print(f"The kernel's messages, of every type, in its busiest second: {busiest}")


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def throughput(notebook, pairs):
    """On a busy machine, the CPU time that the same work takes is steadier than its rate."""
    kernel = psutil.Process(notebook.value("os.getpid()"))
    ours = {kernel, *kernel.children(recursive=True)}
    front = set(psutil.Process().children(recursive=True)) - ours
    runs = {"collapse": [], "expand": []}
    for pair in range(pairs):
        for side_bar in sorted(runs, reverse=pair % 2):
            notebook.page.evaluate(f"jupyterapp.shell.{side_bar}Right()")
            time.sleep(0.7)
            front = {process for process in front if process.is_running()}
            before = cpu_seconds(ours), cpu_seconds(front)
            rate = notebook.value("rate(50_000, 3)")
            runs[side_bar].append((rate, cpu_seconds(ours) - before[0], cpu_seconds(front) - before[1]))
    titles = ["Empty tasks a second", "CPU seconds of the kernel, server and workers", "... of JupyterLab and Chromium"]
    for at, title in enumerate(titles):
        closed, open = ([run[at] for run in each] for each in runs.values())
        print(f"{title}: {median(closed):,.2f} with the panel closed, {median(open):,.2f} with it open")
    costs = sorted(1 - open[0] / closed[0] for closed, open in zip(*runs.values(), strict=True))
    print(f"Throughput lost in {pairs} pairs: median {median(costs):.1%}, from {costs[0]:.1%} to {costs[-1]:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab, lab.notebook(height=1600) as notebook:
        notebook.run(SETUP)
        expect(notebook.side_bar).to_contain_text("Connected")
        updates(notebook)
        cancel(notebook)
        flood(notebook)
        throughput(notebook, int(sys.argv[1]) if sys.argv[1:] else 6)
