/** One view's line to the kernel. kernel.py tells how its messages get past a running cell. */
function connect(model) {
  const setup = model.get("_setup");
  const kernel = model.widget_manager?.kernel;
  const view = Math.random().toString(36).slice(2);
  const control = setup.route === "control" && Boolean(kernel?.sendControlMessage);
  const waiting = new Map();
  let number = 0;

  function send(message, urgent = true) {
    const content = { view, number: ++number, ...message };
    if (control && urgent) {
      const header = {
        msg_id: `${view}-${number}`,
        msg_type: "nbray_widget_request",
        session: kernel.clientId,
        username: kernel.username,
        date: new Date().toISOString(),
        version: "5.3",
      };
      kernel.sendControlMessage({ channel: "control", header, parent_header: {}, metadata: {}, content: { model: setup.model, content } });
    } else {
      model.send(content);
    }
  }

  model.on("msg:custom", (answer) => {
    if (answer.view !== view) return;
    waiting.get(answer.number)?.(answer);
    waiting.delete(answer.number);
  });

  return {
    send,
    ask: (message) => new Promise((resolve) => (send(message), waiting.set(number, resolve))),
    /** Whether the kernel hears this view while a cell runs. */
    prompt: control || setup.route === "comm",
    /** False for a widget that was restored from a saved notebook, or whose kernel has ended. */
    alive: async () => (await model.widget_manager?.get_model?.(setup.model))?.comm_live !== false,
    /** Closes the side bar's tab that holds this panel, if one does. */
    undock: async () => model.get("_tab") && (await model.widget_manager.get_model(model.get("_tab"))).close(true),
    onReconnect(callback, signal) {
      const changed = (_, status) => status === "connected" && callback();
      kernel?.connectionStatusChanged?.connect(changed);
      signal.addEventListener("abort", () => kernel?.connectionStatusChanged?.disconnect(changed));
    },
  };
}
