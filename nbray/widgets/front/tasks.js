const STATES = ["finished", "failed", "cancelled", "running", "waiting"];
const MOST_FUNCTIONS = 12;
const ENOUGH_ROWS = 6;
const MOST_ALIKE = 2;
const RATE_WINDOW = 10;

const unfinishedOf = (row) => row.running + row.waiting;

/** Cells have nothing in common but their name, unlike the copies of one. */
const isCell = (row) => row.name.startsWith("%%remote") && !row.name.includes("--each");

/** From the pace of the last seconds, or for slow tasks from their mean time. */
function timeLeft(row, history, now) {
  const done = row.finished + row.failed;
  if (!unfinishedOf(row)) history.length = 0;
  else history.push({ now, done });
  while (history.length > 2 && now - history[1].now > RATE_WINDOW) history.shift();
  if (!history.length) return null;
  const [seconds, lately] = [now - history[0].now, done - history[0].done];
  if (seconds >= 0.5 && lately >= 8) return (unfinishedOf(row) * seconds) / lately;
  return done && row.running ? (row.seconds / done) * (row.waiting / row.running + 0.5) : null;
}

function functionRow() {
  const [name, figure, counts] = [h("span.name"), h("span.figure"), h(".reason")];
  const progress = bar(...STATES);
  const history = [];
  function update(row, now) {
    const seconds = isCell(row) ? null : timeLeft(row, history, now);
    put(name, row.name);
    const parts = STATES.filter((state) => row[state]).map((state) => `${numbers.format(row[state])}\u00a0${state}`);
    const left = seconds === null ? "" : `about ${seconds < 90 ? `${Math.ceil(seconds)} s` : duration(seconds)} left`;
    put(figure, parts.length > 1 ? left : parts[0]);
    put(counts, parts.length > 1 ? dotted(...parts) : "");
    progress.update(...STATES.map((state) => row[state]));
  }
  return { node: h("li.function", h(".line", name, figure), progress.node, counts), update };
}

function taskRow(first, act) {
  const [mark, name, cell, time, reason] = [stateMark(), h("span.name"), h("span.note"), h("span.figure"), h(".reason")];
  const [facts, traceback] = [h(".note"), textBox("Traceback")];
  const detail = h(".detail", facts, traceback);
  const cancel = button("Cancel", () => act("cancel", first.id));
  function update(row, now) {
    const lines = plain(row.reason).split("\n");
    const failed = row.state === "failed";
    mark.update(row.state);
    put(name, row.name);
    put(cell, row.cell === null ? "" : `[${row.cell}]`);
    put(time, row.started === null ? "" : duration((row.ended ?? now) - row.started));
    const cause = lines.at(failed && lines.some((line) => line.startsWith("Traceback")) ? -1 : 0);
    put(reason, row.state === "cancelled" ? "cancelled" : cause);
    put(facts, dotted(row.state, row.worker && `worker ${row.worker}`, row.tries > 1 && `try ${row.tries}`, row.id));
    put(traceback, failed ? lines.join("\n") : "");
    show(cancel, row.state === "running" || row.state === "waiting");
    label(cancel, `Cancel ${row.name}`);
  }
  const head = h(".line", disclosure(detail, mark.node, name, cell, time), cancel);
  return { node: h("li.row.task", head, reason, detail), update };
}

/** A long queue of one function must not push the rest out of sight. */
function worthListing(tasks) {
  const groups = new Map();
  const listed = [];
  for (const task of tasks) {
    const key = JSON.stringify([task.name, task.state, task.reason]);
    groups.set(key, (groups.get(key) ?? 0) + 1);
    const over = task.state === "finished" || task.state === "cancelled";
    if (over ? listed.length < ENOUGH_ROWS : task.state === "running" || groups.get(key) <= MOST_ALIKE) listed.push(task);
  }
  return listed;
}

function tasksSection(act) {
  const [functions, others, tasks, more] = [h("ul.functions"), h("p.note"), h("ul.rows"), h("p.note")];
  const drawFunctions = keyed(functions, functionRow, (row) => row.name);
  const drawTasks = keyed(tasks, (row) => taskRow(row, act));
  function draw(report) {
    const all = report.functions;
    const chosen = new Set([...new Set([...all.filter(unfinishedOf), ...[...all].reverse()])].slice(0, MOST_FUNCTIONS));
    drawFunctions(all.filter((row) => chosen.has(row)), report.now);
    put(others, all.length > chosen.size ? `and ${count(all.length - chosen.size, "more function")}` : "");
    const listed = worthListing(report.tasks);
    drawTasks(listed, report.now);
    const total = (state) => all.reduce((sum, row) => sum + row[state], 0);
    const omitted = STATES.reduce((sum, state) => sum + total(state), 0) - listed.length;
    put(more, omitted > 0 ? `and ${numbers.format(omitted)} more: see nbray.state.tasks()` : "");
    const summary = ["running", "waiting", "failed"].map((state) => total(state) && `${numbers.format(total(state))} ${state}`);
    return { summary: dotted(...summary), empty: !all.length };
  }
  return { nodes: [functions, others, tasks, more], draw, hint: "No tasks yet. Run a %%remote cell, or call f.remote()." };
}
