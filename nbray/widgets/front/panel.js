const SECTIONS = {
  tasks: tasksSection,
  datasets: datasetsSection,
  workers: workersSection,
  objects: objectsSection,
  timeline: timelineSection,
};
const SETTLE = 100;

function connectionHeader(always) {
  const [mark, state, server, facts] = [stateMark(), h("strong"), h("span.shrinks.note"), h(".note")];
  const node = h(".connection", h(".line", mark.node, state, server), facts);
  state.role = "status";
  function draw(link) {
    const amounts = link.resources ?? {};
    const capacity = [amounts.CPU && count(amounts.CPU, "CPU"), amounts.GPU && count(amounts.GPU, "GPU"), amounts.memory && size(amounts.memory)];
    const [shape, word, detail] = {
      none: ["idle", "Not connected", "Run a %%remote cell, or %nbray connect."],
      connected: ["finished", "Connected", dotted(...capacity, link.engine === "ray" && "Ray", link.name && `session ${link.name}`)],
      down: ["cancelled", "Reconnecting", `The link has been down for ${link.seconds} s. Work on the server goes on; what is below may be out of date.`],
      lost: ["failed", "Disconnected", link.cause],
    }[link.state];
    mark.update(shape);
    mark.node.ariaHidden = "true";
    put(state, word);
    put(server, link.server ?? "");
    server.title = link.server ?? "";
    put(facts, detail);
    show(node, always || link.state !== "connected");
  }
  return { node, draw };
}

function frame(name, act, read) {
  const section = SECTIONS[name](act);
  const [summary, hint, content] = [h("span.figure.shrinks"), h("p.note.hint"), h("", ...section.nodes)];
  const node = h(`details.section.of-${name}`, h("summary", h("span.title", name), summary), h(".body", content, hint));
  node.open = true;
  function draw() {
    const report = read(name);
    const drawn = report ? section.draw(report, read) : { summary: "", empty: true };
    put(summary, node.open ? drawn.summary : "");
    put(hint, drawn.empty ? section.hint : "");
    show(content, report);
    show(node, !(section.optional && drawn.empty));
  }
  return { ...section, name, node, draw };
}

function drawPanel(model, wire, panel, signal) {
  const names = model.get("_setup").sections;
  const read = (topic) => JSON.parse(model.get(`_${topic}`) || "null");
  const [header, problem, body] = [connectionHeader(names.length > 1), h("p.problem"), h("")];
  let [frames, session, told, timer] = [[], null, [], null];
  const onScreen = new Set();
  problem.role = "alert";
  panel.append(header.node, problem, body);

  async function act(action, id) {
    put(problem, "");
    const answer = await wire.ask({ action, id, session });
    put(problem, answer.error ?? "");
    return answer.text ?? null;
  }

  function tell(force) {
    const shown = onScreen.has(panel) && !document.hidden;
    const open = frames.filter((each) => each.optional || (each.node.open && onScreen.has(each.node)));
    // Where a running cell holds messages up, a section that scrolled into view would stay stale until its end.
    const watch = signal.aborted ? [] : !wire.prompt ? names : shown ? ["connection", ...open.map((each) => each.name)] : [];
    const urgent = watch.some((name) => !told.includes(name));
    if (force || urgent || watch.length !== told.length) wire.send({ watch }, urgent);
    told = watch;
  }
  function tellSoon() {
    timer ??= setTimeout(() => ((timer = null), signal.aborted || tell()), SETTLE);
  }
  const watcher = new IntersectionObserver((entries) => {
    for (const entry of entries) onScreen[entry.isIntersecting ? "add" : "delete"](entry.target);
    tellSoon();
  });

  function drawConnection() {
    const link = read("connection");
    show(header.node, link);
    if (link) header.draw(link);
    if (frames.length && session === (link?.session ?? "")) return;
    // Ids, histories and zooms belong to one session.
    session = link?.session ?? "";
    for (const old of frames) watcher.unobserve(old.node), onScreen.delete(old.node), old.close?.();
    frames = names.map((name, at) => {
      const made = frame(name, act, read);
      made.node.open = frames[at]?.node.open ?? true;
      made.node.addEventListener("toggle", () => (made.draw(), tellSoon()));
      return made;
    });
    body.replaceChildren(...frames.map((each) => each.node));
    for (const each of frames) each.draw(), watcher.observe(each.node);
  }

  drawConnection();
  watcher.observe(panel);
  model.on("change:_connection", drawConnection);
  frames.forEach(({ name, also = [] }, at) => {
    for (const topic of [name, ...also]) model.on(`change:_${topic}`, () => frames[at].draw());
  });
  model.on("change:_roll_call", () => told.length && tell(true));
  wire.onReconnect(() => ((told = []), tell()), signal);
  document.addEventListener("visibilitychange", () => tell(), { signal });
  window.addEventListener("pagehide", () => ((told = []), wire.send({ watch: [] })), { signal });
  window.addEventListener("pageshow", () => tell(), { signal });
  signal.addEventListener("abort", () => {
    watcher.disconnect();
    for (const each of frames) each.close?.();
    wire.alive().then((alive) => alive && tell(), () => {});
  });
}

function hasSideBar() {
  const page = JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
  const lab = Boolean(document.getElementById("jp-main-dock-panel"));
  return { lab, sidecar: lab && page.federated_extensions?.some(({ name }) => name.endsWith("/jupyterlab-sidecar")) };
}

async function render({ model, el }) {
  const wire = connect(model);
  const life = new AbortController();
  const panel = h("section");
  const snapshot = `.nbray-of-${CSS.escape(model.get("_setup").model)}`;
  const hideSnapshot = h("style", `${snapshot}, .jp-OutputArea-child:has(${snapshot}) { display: none !important; }`);

  async function checkAlive() {
    if (await wire.alive()) return true;
    life.abort();
    wire.undock();
    el.replaceChildren(h("p.ended", "This panel's kernel has ended. Run its cell again."));
    return false;
  }
  if (!(await checkAlive())) return;
  model.on("comm_live_update", checkAlive);

  panel.className = "nbray tex2jax_ignore mathjax_ignore";
  panel.dataset.lmSuppressShortcuts = "true"; // or the notebook takes Enter, the arrows and the digits
  label(panel, "nbray");
  el.append(hideSnapshot, panel);
  const [dock, { lab, sidecar }] = [model.get("_dock"), hasSideBar()];
  if (sidecar && (dock === "possible" || dock === "done")) {
    panel.classList.add("nbray-moved");
    panel.append("The nbray panel is in the side bar.");
    if (dock === "possible") wire.send({ action: "dock" });
  } else {
    drawPanel(model, wire, panel, life.signal);
    if (dock && lab) panel.append(h("p.note.advice", 'To dock this in the side bar: pip install "nbray[lab]", then restart JupyterLab.'));
  }
  return () => life.abort();
}

export default { render };
