// Names and reasons come from users' code, so they only ever become text nodes.

const STATES = ["finished", "failed", "cancelled", "running", "waiting"];
const MARKS = { finished: "✓", failed: "✕", cancelled: "⊘", running: "▶", waiting: "…" };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 90) return `${seconds.toFixed(1)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function progress(row) {
  const present = STATES.filter((state) => row[state]);
  const segments = present.map((state) => {
    const segment = element("span", `nbray-${state}`);
    segment.style.flexGrow = row[state];
    return segment;
  });
  const counts = present.map((state) => `${row[state].toLocaleString()} ${state}`).join(" · ");
  const heading = element("div", "nbray-line", element("span", "nbray-name", row.name), element("span", "nbray-note", counts));
  return element("div", "nbray-function", heading, element("div", "nbray-bar", ...segments));
}

function task(row, now) {
  const time = row.started === null ? "" : duration((row.ended ?? now) - row.started);
  const reason = element("span", "nbray-note nbray-reason", row.reason.split("\n").at(row.state === "failed" ? -1 : 0));
  reason.title = row.reason;
  return element(
    "li",
    "nbray-task",
    element("span", `nbray-state nbray-${row.state}`, `${MARKS[row.state]} ${row.state}`),
    element("span", "nbray-name", row.name),
    reason,
    element("span", "nbray-note", time),
  );
}

function render({ model, el }) {
  const panel = element("section", "nbray-panel");
  panel.setAttribute("aria-label", "nbray tasks");
  const [problem, functions, list, more] = [
    element("p", "nbray-problem"),
    element("div", ""),
    element("ul", "nbray-tasks"),
    element("p", "nbray-note"),
  ];
  list.tabIndex = 0;
  panel.append(element("h3", "", "Tasks"), problem, functions, list, more);
  el.append(panel);

  function draw() {
    const report = model.get("report");
    problem.textContent = model.get("problem");
    functions.replaceChildren(...report.functions.map(progress));
    list.replaceChildren(...report.tasks.map((row) => task(row, report.now)));
    if (!report.functions.length) more.textContent = "No tasks yet. Run a %%remote cell, or call f.remote().";
    else more.textContent = report.omitted ? `and ${report.omitted.toLocaleString()} more` : "";
  }

  model.on("change:report", draw);
  model.on("change:problem", draw);
  draw();
}

export default { render };
