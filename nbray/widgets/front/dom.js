// Names, reasons and logs come from users' code, so they only ever become text nodes.

function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag || "div");
  made.classList.add(...classes.map((name) => `nbray-${name}`));
  made.append(...children);
  return made;
}

function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function show(node, visible) {
  if (node.hidden === Boolean(visible)) node.hidden = !visible;
}

function label(node, text) {
  if (node.getAttribute("aria-label") !== text) node.setAttribute("aria-label", text);
}

function button(text, onClick, style = "") {
  const made = h(`button.button${style}`, text);
  made.type = "button";
  made.addEventListener("click", onClick);
  return made;
}

/** Keeps one element for each row, so that focus, a selection and an open detail survive updates. */
function keyed(list, make, keyOf = (row) => row.id) {
  let items = new Map();
  return (rows, ...context) => {
    const next = new Map(rows.map((row) => [keyOf(row), items.get(keyOf(row)) ?? make(row)]));
    for (const [key, item] of items) if (!next.has(key)) item.node.remove();
    items = next;
    // Rows keep their places while someone is aiming at one.
    const aiming = list.matches(":hover") || list.querySelector(":focus-visible");
    let place = list.firstChild;
    for (const row of rows) {
      const { node, update } = items.get(keyOf(row));
      update(row, ...context);
      if (aiming) node.parentNode || list.append(node);
      else if (node === place) place = place.nextSibling;
      else list.insertBefore(node, place);
    }
  };
}

/** A button that shows and hides `detail`. */
function disclosure(detail, ...children) {
  const made = h("button.disclosure", ...children);
  const set = (open) => {
    made.setAttribute("aria-expanded", open);
    detail.hidden = !open;
  };
  made.type = "button";
  made.addEventListener("click", () => set(detail.hidden));
  set(false);
  return made;
}

/** A button that asks first, in a line of its own. */
function confirmed(text, question, act) {
  const words = h("span");
  const close = () => {
    prompt.hidden = true;
    opener.focus();
  };
  const keep = button("Keep", close);
  const prompt = h(".confirm", words, h("span.buttons", keep, button(text, () => (close(), act()), ".danger")));
  const opener = button(`${text}…`, () => {
    put(words, question());
    prompt.hidden = false;
    keep.focus();
  });
  prompt.hidden = true;
  prompt.role = "alertdialog";
  label(prompt, text);
  prompt.addEventListener("keydown", (event) => event.key === "Escape" && close());
  return { opener, prompt };
}

/** A bar of parts, one for each name. It repeats what the text beside it says. */
function bar(...names) {
  const parts = names.map((name) => h(`span.${name}`));
  const node = h(".bar", ...parts);
  node.ariaHidden = "true";
  function update(...amounts) {
    const total = amounts.reduce((sum, amount) => sum + amount) || 1;
    parts.forEach((part, at) => {
      show(part, amounts[at] > 0);
      part.style.flexGrow = ((1000 * amounts[at]) / total).toFixed(0);
    });
  }
  return { node, update };
}

function textBox(name) {
  const made = h("pre.text");
  made.tabIndex = 0;
  made.role = "region";
  label(made, name);
  return made;
}

/** Text as a terminal would leave it: without escape codes, and with only the last frame of a progress bar. */
function plain(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n").trimEnd();
}

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const count = (number, noun) => `${numbers.format(number)} ${noun}${number === 1 ? "" : "s"}`;
const dotted = (...parts) => parts.filter(Boolean).join(" · ");

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function size(bytes) {
  for (const unit of ["B", "kB", "MB", "GB"]) {
    if (bytes < 999.5) return `${Number(bytes.toPrecision(3))} ${unit}`;
    bytes /= 1000;
  }
  return `${bytes.toFixed(1)} TB`;
}

const MARKS = { finished: "✓", failed: "✕", cancelled: "⊘", running: "▶\ufe0e", waiting: "○", idle: "○", dead: "✕" };

/** Each state has a shape and a name as well as a colour. */
function stateMark() {
  const node = h("span.mark");
  node.role = "img";
  function update(state) {
    if (node.title === state) return;
    node.className = `nbray-mark nbray-${state}`;
    node.textContent = MARKS[state];
    node.title = node.ariaLabel = state;
  }
  return { node, update };
}
