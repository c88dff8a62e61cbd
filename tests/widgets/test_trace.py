"""The timeline's file, as the Performance panel of Chromium's DevTools reads it."""

import json
import time

import nbray

PARSE = """async events => {
    const {TraceModel, Handlers} = await import("./models/trace/trace.js");
    const model = TraceModel.Model.createWithAllHandlers();
    await model.parse(events);
    const data = model.parsedTrace(0).data ?? model.parsedTrace(0);
    const tree = node => [node.entry.name, ...node.children.map(tree)];
    return {
        threads: Handlers.Threads.threadsInTrace(data).map(thread => [thread.name, [...thread.tree.roots].map(tree)]),
        arrows: data.Flows.flows.map(flow => flow.map(event => event.name)),
    };
}"""


def test_devtools_reads_the_trace_with_its_phases_spans_and_arrows(lab, tmp_path):
    @nbray.remote
    def step(previous):
        with nbray.profile("decode"):
            time.sleep(0.01)
        return bytes(200_000)

    nbray.shutdown()
    with nbray.init("local", num_cpus=1):
        nbray.get(step.remote(step.remote(None)))
        nbray.timeline(tmp_path / "trace.json")
    with lab.browser.new_context() as context:
        devtools = context.new_page()
        devtools.goto("devtools://devtools/bundled/devtools_app.html")
        read = devtools.evaluate(PARSE, json.loads((tmp_path / "trace.json").read_text()))
    threads = {name.split()[0]: slices for name, slices in read["threads"]}
    assert threads["client"] == [["submit step"]] * 2
    assert threads["worker"] == [["step", ["fetch arguments"], ["run", ["decode"]], ["store results"]]] * 2
    assert read["arrows"] == [["submit step", "fetch arguments"]] * 2
