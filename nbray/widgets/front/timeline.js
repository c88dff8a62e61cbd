const LANE = 20;
const AXIS = 18;
const GUTTER = 50;
const MOST_OVERLAPS = 6;
const NARROWEST = 1e-4;

/** A lane for each worker, with more rows where its calls overlap, and one for its `profile` spans. */
function layOut({ tasks, spans, now }) {
  const ran = tasks.filter((task) => task.started !== null);
  const earliest = Math.min(...ran.map((task) => task.started));
  const recent = spans.filter((span) => !ran.length || span.ended >= earliest);
  const slices = [...ran, ...recent.map((span) => ({ ...span, state: "span" }))]
    .map((row) => ({ ...row, ended: row.ended ?? now, worker: row.worker ?? "client" }))
    .sort((a, b) => a.started - b.started);
  const lanes = [];
  for (const worker of [...new Set(slices.map((slice) => slice.worker))].sort()) {
    const labelled = lanes.length;
    for (const isSpan of [false, true]) {
      const ends = [];
      for (const slice of slices) {
        if (slice.worker !== worker || (slice.state === "span") !== isSpan) continue;
        const free = ends.findIndex((end) => end <= slice.started + 1e-3);
        const row = free >= 0 ? free : Math.min(ends.length, MOST_OVERLAPS - 1);
        ends[row] = Math.max(ends[row] ?? 0, slice.ended);
        slice.lane = lanes.length + row;
      }
      lanes.push(...ends.map(() => ""));
    }
    lanes[labelled] = worker;
  }
  return { slices, lanes, start: slices[0]?.started ?? 0, end: Math.max(...slices.map((slice) => slice.ended)) };
}

function paint(canvas, { slices, lanes, start }, [from, to], chosen) {
  const [width, height, ratio] = [canvas.clientWidth, lanes.length * LANE + AXIS, devicePixelRatio];
  if (!width) return;
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  const style = getComputedStyle(canvas);
  const names = ["text", "quiet", "line", "paper", "span", ...STATES];
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--nbray-${name}`)]));
  const x = (time) => GUTTER + ((time - from) / (to - from)) * (width - GUTTER - 1);
  const pen = canvas.getContext("2d");
  const fill = (colour, ...box) => ((pen.fillStyle = colours[colour]), pen.fillRect(...box));
  const write = (colour, ...text) => ((pen.fillStyle = colours[colour]), pen.fillText(...text));
  pen.scale(ratio, ratio);
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";

  const rough = ((to - from) * 60) / (width - GUTTER);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  for (let tick = Math.ceil((from - start) / step); start + tick * step <= to; tick++) {
    const at = Math.round(x(start + tick * step));
    const text = `${(tick * step).toFixed(Math.max(0, -Math.floor(Math.log10(step))))} s`;
    fill("line", at, 0, 1, height - AXIS + 3);
    const half = pen.measureText(text).width / 2;
    write("quiet", text, Math.min(at - half, width - 2 * half), height - 6);
  }
  lanes.forEach((name, lane) => write("quiet", name, 0, (lane + 0.5) * LANE));

  for (const slice of slices) {
    if (slice.ended < from || slice.started > to) continue;
    const left = Math.max(GUTTER, x(slice.started));
    const box = [left, slice.lane * LANE + 2, Math.max(1, Math.min(width, x(slice.ended)) - left - 1), LANE - 4];
    const troubled = slice.state === "failed" || slice.state === "cancelled";
    pen.globalAlpha = box[2] < 4 ? 0.8 : 0.25;
    fill(slice.state, ...box);
    pen.globalAlpha = 1;
    fill(slice.state, left, box[1] + box[3] - 2, box[2], 2);
    let text = troubled || slice.state === "running" ? `${MARKS[slice.state]} ${slice.name}` : slice.name;
    if (box[2] < 24 || pen.measureText(text).width > box[2] - 6) text = troubled ? MARKS[slice.state] : "";
    if (text) write("text", text, left + (text.length > 1 ? 3 : box[2] / 2 - 4), box[1] + box[3] / 2);
    pen.strokeStyle = colours.text;
    if (slice === chosen) pen.strokeRect(...box);
  }
}

function describeSlice(slice) {
  const queued = slice.submitted && `queued ${duration(slice.started - slice.submitted)}`;
  const cell = slice.cell && `cell [${slice.cell}]`;
  return dotted(slice.name, slice.state === "span" ? "profile" : slice.state, duration(slice.ended - slice.started), queued, cell);
}

/** A span has no id, and a task's start is only an estimate until it has ended. */
const isSame = (a, b) => a.id === b.id && (a.state !== "span" || (a.started === b.started && a.name === b.name));

function timelineSection() {
  const help = "Point at a task. Drag to pan; Ctrl+wheel zooms.";
  const [canvas, caption] = [h("canvas.timeline"), h(".note.caption", help)];
  let [chart, zoomed, chosen, dragged] = [null, null, null, null];
  const range = () => zoomed ?? [chart.start, Math.max(chart.end, chart.start + NARROWEST)];
  const perPixel = () => (range()[1] - range()[0]) / (canvas.clientWidth - GUTTER - 1);
  const timeAt = (event) => range()[0] + (event.offsetX - GUTTER) * perPixel();

  function redraw() {
    if (!chart?.slices.length) return;
    paint(canvas, chart, range(), chosen);
    put(caption, chosen ? describeSlice(chosen) : help);
    put(extent, duration(range()[1] - range()[0]));
    fit.ariaDisabled = !zoomed;
  }
  function look(from, span) {
    const start = Math.max(chart.start, Math.min(from, chart.end - span));
    zoomed = span < chart.end - chart.start ? [start, start + span] : null;
    redraw();
  }
  function zoom(factor, around = chosen?.started ?? (range()[0] + range()[1]) / 2) {
    const [from, to] = range();
    const span = Math.max(NARROWEST, (to - from) * factor);
    look(around - ((around - from) * span) / (to - from), span);
  }
  function step(by) {
    const at = chosen ? chart.slices.indexOf(chosen) + by : by > 0 ? 0 : chart.slices.length - 1;
    chosen = chart.slices[at] ?? chosen;
    const [from, to] = range();
    look(chosen.ended < from || chosen.started > to ? chosen.started - (to - from) / 2 : from, zoomed ? to - from : Infinity);
  }

  const keys = { "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => look(0, Infinity) };
  Object.assign(keys, { ArrowRight: () => step(1), ArrowLeft: () => step(-1) });
  const [closer, wider, fit, extent] = [button("+", keys["+"]), button("−", keys["-"]), button("Fit", keys[0]), h("span.figure")];
  label(closer, "Zoom in");
  label(wider, "Zoom out");
  canvas.tabIndex = 0;
  canvas.role = "application";
  caption.ariaLive = "polite";
  label(canvas, "Timeline. The arrow keys step through the tasks; plus and minus zoom.");
  canvas.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // a plain wheel scrolls the page
    event.preventDefault();
    zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), timeAt(event));
  });
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    dragged = timeAt(event);
  });
  canvas.addEventListener("lostpointercapture", () => (dragged = null));
  canvas.addEventListener("pointerleave", () => ((chosen = null), redraw()));
  canvas.addEventListener("pointermove", (event) => {
    const [time, lane, [from, to]] = [timeAt(event), Math.floor(event.offsetY / LANE), range()];
    if (dragged !== null && zoomed) return look(from + dragged - time, to - from);
    const near = (slack) => chart.slices.findLast((s) => s.lane === lane && s.started - slack <= time && time <= s.ended + slack);
    const found = near(0) ?? near(3 * perPixel()) ?? null;
    if (found !== chosen) (chosen = found), redraw();
  });

  const body = h("", h(".lanes", canvas), h(".line", h("span.buttons", closer, wider, fit), extent), caption);
  const [resized, restyled] = [new ResizeObserver(() => requestAnimationFrame(redraw)), new MutationObserver(redraw)];
  resized.observe(body);
  restyled.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-vscode-theme-name"] });

  function draw(report) {
    // Under a zoom, a flood of new tasks would take away the ones that are being looked at.
    const next = layOut(report);
    if (!zoomed || next.start <= zoomed[0] || !next.slices.length) chart = next;
    chosen = chosen && (chart.slices.find((slice) => isSame(slice, chosen)) ?? null);
    show(body, chart.slices.length);
    redraw();
    const shown = report.tasks.length;
    return { summary: shown ? `${report.omitted > 0 ? "latest " : ""}${count(shown, "task")}` : "", empty: !chart.slices.length };
  }
  const close = () => (resized.disconnect(), restyled.disconnect());
  return { nodes: [body], draw, close, hint: "No task has run yet. Each worker gets a lane here." };
}
