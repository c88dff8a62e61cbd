const HISTORY = 60;
const MOST_DEAD = 5;

/** A figure, beside its last minute. */
function gauge(name, format, leastTop) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [chart, area, figure] = [svg("svg"), svg("path"), h("span")];
  const node = h("span.gauge", h("span.note", `${name} `, figure), chart);
  const samples = [];
  chart.setAttribute("viewBox", `0 0 ${HISTORY} 20`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.ariaHidden = "true";
  chart.append(area);
  function update(value, now) {
    show(node, value !== null);
    if (value === null) return;
    if (samples.at(-1)?.now !== now) samples.push({ now, value });
    while (samples.length > 1 && now - samples[1].now > HISTORY) samples.shift();
    const top = Math.max(leastTop, ...samples.map((sample) => sample.value));
    const x = (sample) => Math.max(0, HISTORY - 1 - (now - sample.now)).toFixed(1);
    const steps = samples.map((sample) => `H${x(sample)}V${(20 - (19 * sample.value) / top).toFixed(1)}`);
    area.setAttribute("d", `M${x(samples[0])} 20${steps.join("")}H${HISTORY}V20Z`);
    put(figure, format(value));
  }
  return { node, update };
}

function workerRow(first, act) {
  let current = first;
  const [mark, name, id, cause, facts] = [stateMark(), h("span.name"), h("span.figure"), h(".reason"), h(".note")];
  const [cpu, memory, gpu] = [gauge("CPU", (n) => `${n.toFixed(0)}%`, 100), gauge("Memory", size, 5e7), gauge("GPU", size, 1e9)];
  const gauges = h(".gauges", cpu.node, memory.node, gpu.node);
  const text = textBox("Log or stack");
  async function ask(question, nothing) {
    const answer = await act(question, first.id);
    if (answer === null) return;
    put(text, plain(answer) || nothing);
    text.scrollTop = question === "log" ? text.scrollHeight : 0; // where the latest is
  }
  const stack = button("Stack", () => ask("stack", "It is running no Python code."));
  const loss = () => (current.actor ? `${current.actor} loses its state.` : current.task ? `${current.task_name} is stopped, and retried if it may be.` : "It is idle.");
  const restart = confirmed("Restart", () => `Restart worker ${first.id}? ${loss()}`, () => act("restart", first.id));
  const buttons = h(".buttons", button("Log", () => ask("log", "It has printed nothing.")), stack, restart.opener);
  const detail = h(".detail", facts, buttons, restart.prompt, text);
  function update(row, now, hosts) {
    current = row;
    const alive = row.state !== "dead";
    mark.update(row.state);
    put(name, (alive && row.task_name) || dotted(row.state, row.actor || row.task_name));
    put(id, row.id);
    put(cause, alive ? "" : `It ${row.exit_cause.replace(/^\(pid \d+\) /, "")}`);
    put(facts, dotted(`pid ${row.pid}`, hosts.get(row.node), `${alive ? "up" : "lived"} ${duration((row.ended ?? now) - row.started)}`));
    for (const node of [gauges, stack, restart.opener]) show(node, alive);
    if (!alive) return;
    cpu.update(row.cpu_percent, now);
    memory.update(row.memory, now);
    gpu.update(row.gpu_memory, now);
  }
  return { node: h("li.row.worker", h(".line", disclosure(detail, mark.node, name, id)), gauges, cause, detail), update };
}

function workersSection(act) {
  const [list, more] = [h("ul.rows"), h("p.note")];
  const drawRows = keyed(list, (row) => workerRow(row, act));
  function draw({ workers, nodes, now }) {
    const living = workers.filter((row) => row.state !== "dead");
    const listed = workers.slice(0, living.length + MOST_DEAD);
    drawRows(listed, now, new Map(nodes.map((node) => [node.id, node.host])));
    put(more, workers.length > listed.length ? "More have died: see nbray.state.workers()" : "");
    const busy = living.filter((row) => row.state === "running").length;
    const memory = living.reduce((sum, row) => sum + row.memory, 0);
    return { summary: living.length ? `${busy} of ${living.length} busy · ${size(memory)}` : "", empty: !workers.length };
  }
  return { nodes: [list, more], draw, hint: "No workers yet. They start with the first task or remote cell." };
}
