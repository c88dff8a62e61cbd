/** The page does not mark a cell with its id, so it is found by its place, its prompt and its notebook's tab. */
function runningCell(context, id) {
  const place = [...context.model.cells].findIndex((cell) => cell.id === id);
  const running = [...document.querySelectorAll(`.jp-NotebookPanel .jp-CodeCell[data-windowed-list-index="${place}"]`)];
  return running.find((cell) => {
    const tab = document.querySelector(`.lm-TabBar-tab[data-id="${cell.closest(".jp-NotebookPanel").id}"]`);
    const ours = !tab || tab.title.split("\n").some((line) => line.endsWith(` ${context.path}`));
    return ours && cell.querySelector(".jp-InputPrompt")?.textContent.includes("*");
  });
}

function initialize({ model }) {
  const { context, kernel } = model.widget_manager ?? {};
  if (!context?.model?.cells || !kernel) return;
  const [line, words, button] = ["div", "span", "button"].map((tag) => document.createElement(tag));
  const began = performance.now() - 1000 * model.get("seconds");
  let verb = "Running";
  line.className = "nbray-cancel";
  line.dataset.lmSuppressShortcuts = "true";
  line.append(words, button);
  button.textContent = "Cancel";
  button.addEventListener("click", () => {
    kernel.interrupt();
    [verb, button.textContent] = ["Stopping", "Stop waiting"];
    draw();
  });

  function draw() {
    const cell = runningCell(context, model.get("cell"));
    const seconds = Math.floor((performance.now() - began) / 1000);
    words.textContent = `${verb} on ${model.get("shell")} · ${seconds < 60 ? "" : `${Math.floor(seconds / 60)} min `}${seconds % 60} s`;
    if (!cell) line.remove();
    else if (line.parentNode !== cell) cell.querySelector(".jp-Cell-inputWrapper").after(line);
  }
  const timer = setInterval(draw, 500);
  const end = () => (clearInterval(timer), line.remove());
  model.on("comm_live_update", end);
  draw();
  return end;
}

export default { initialize };
