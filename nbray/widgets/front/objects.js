const PLACES = { inline: "in the server", memory: "in the store", disk: "spilled to disk" };

function objectRow(first, act) {
  let title = "";
  const [name, type, bytes, facts] = [h("span.name"), h("span.note.shrinks"), h("span.figure"), h(".reason")];
  const question = () => `Free ${title} (${size(first.size)})? Its refs can no longer be read.`;
  const free = confirmed("Free", question, () => act("free", first.id));
  function update(row) {
    title = row.variable || (row.maker === "put" ? "put(…)" : `${row.maker}(…)`);
    put(name, title);
    name.title = `ObjectRef(${row.id}), from ${row.maker}()${row.node ? `, on node ${row.node}` : ""}`;
    put(type, row.type);
    put(bytes, size(row.size));
    const holders = row.held_by.map((holder) => (holder === "the client" ? "this notebook" : holder));
    put(facts, dotted(PLACES[row.where], holders.length && `kept by ${holders.join(", ")}`));
    label(free.opener, `Free ${title}`);
  }
  return { node: h("li.row.object", h(".line", name, type, bytes, free.opener), facts, free.prompt), update };
}

function meter(style) {
  const [name, figure, progress] = [h("span.shrinks"), h("span.figure"), bar("running", "waiting")];
  function update({ name: text, moved, size: whole }) {
    put(name, text);
    put(figure, `${size(moved)} of ${size(whole)}`);
    progress.update(moved, Math.max(0, whole - moved));
  }
  return { node: h(style, h(".line", name, figure), progress.node), update };
}

function objectsSection(act) {
  const [store, transfers, list, more] = [meter(".function"), h("ul.functions"), h("ul.rows"), h("p.note")];
  const drawTransfers = keyed(transfers, () => meter("li.function.transfer"), (row) => row.at);
  const drawRows = keyed(list, (row) => objectRow(row, act));
  function draw(report, read) {
    const { used, capacity, spilled } = report.store;
    store.update({ name: dotted("Store", spilled && `${size(spilled)} spilled`), moved: used, size: capacity });
    drawTransfers((read("transfers") ?? []).map((row, at) => ({ ...row, at })));
    drawRows(report.objects);
    const omitted = report.count - report.objects.length;
    put(more, omitted ? `and ${numbers.format(omitted)} smaller: see nbray.state.objects()` : "");
    return { summary: report.count ? `${numbers.format(report.count)} · ${size(report.size)}` : "", empty: !report.count };
  }
  const hint = "No objects. Values from nbray.put() and results of tasks stay here while a ref to them lives.";
  return { nodes: [store.node, transfers, list, more], draw, hint, also: ["transfers"] };
}
