"""The timeline's file, as Chromium's own trace viewer reads it."""

import time

import nbray

IMPORT = """text => {
    const model = new tr.Model();
    new tr.importer.Import(model, new tr.importer.ImportOptions()).importTraces([text]);
    const threads = model.getAllThreads();
    return {
        warnings: model.importWarnings.map(warning => warning.message),
        slices: threads.flatMap(t => t.sliceGroup.slices.map(s => [t.name, s.parentSlice?.title ?? null, s.title])),
        queued: threads.flatMap(t => t.asyncSliceGroup.slices.map(s => s.title)),
        arrows: model.flowEvents.map(flow => [flow.startSlice?.title, flow.endSlice?.title]),
    };
}"""


def test_chromium_reads_the_trace_with_its_phases_spans_and_arrows(lab, private, tmp_path):
    @nbray.remote
    def step(previous):
        with nbray.profile("decode"):
            time.sleep(0.01)
        return bytes(200_000)

    private()
    nbray.get(step.remote(step.remote(None)))
    nbray.timeline(tmp_path / "trace.json")
    with lab.browser.new_context() as context:
        viewer = context.new_page()
        viewer.goto("chrome://tracing")
        viewer.wait_for_function("() => window.tr?.importer?.Import !== undefined")
        read = viewer.evaluate(IMPORT, (tmp_path / "trace.json").read_text())
    assert read["warnings"] == [] and read["queued"] == ["step", "step"]
    nesting = {(parent, name) for thread, parent, name in read["slices"] if thread.startswith("worker")}
    phases = {("step", phase) for phase in ("fetch arguments", "run", "store results")}
    assert nesting == {(None, "step"), *phases, ("run", "decode")}
    assert [start for start, _ in read["arrows"]] == ["submit step"] * 2
    assert all(end in ("step", "fetch arguments") for _, end in read["arrows"])
