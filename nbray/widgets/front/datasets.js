const BOTTLENECKS = {
  producers: "The workers are the bottleneck: add some.",
  consumer: "The reader is the bottleneck: the workers keep up.",
};

function jobRow() {
  const [name, rate, facts, bottleneck] = [h("span.name"), h("span.figure"), h(".reason"), h(".reason")];
  function update(job) {
    put(name, job.name ?? job.dataset);
    name.title = job.dataset;
    put(rate, `${numbers.format(Number(job.rate.toPrecision(3)))} a second`);
    const restarts = job.restarts && count(job.restarts, "restart");
    put(facts, dotted(`${numbers.format(job.elements)} read`, count(job.workers, "worker"), `${size(job.buffered)} ready`, restarts));
    put(bottleneck, BOTTLENECKS[job.bottleneck]);
  }
  return { node: h("li.row.job", h(".line", name, rate), facts, bottleneck), update };
}

function datasetsSection() {
  const list = h("ul.rows");
  const drawRows = keyed(list, jobRow);
  function draw(jobs) {
    drawRows(jobs);
    return { summary: count(jobs.length, "job"), empty: !jobs.length };
  }
  return { nodes: [list], draw, hint: "", optional: true };
}
