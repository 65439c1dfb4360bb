// The node at which a regressed model parts from the other side, and the error along its graph.

const FAR_APART = 1000;
const OTHER_SIDES = { accepted: "the accepted model", baseline: "its baseline", unoptimized: "itself, unoptimized", cpu: "itself on the CPU" };
const NODE_TITLES = { fault: "First node at fault", cost: "Costliest node", amplifier: "Amplifies rounding", changed: "First changed node" };

const relativeError = (value) => (value >= FAR_APART ? "another shape, NaN or no value" : decimal(value, 2));

function locatedSection(model) {
  const located = model.regression?.located;
  if (!located) return null;
  const names = (list) => list.length > 0 && list.map((name) => html("div", null, html("code", null, breakable(name))));
  const measured = located.added != null;
  const facts = [
    [NODE_TITLES[located.kind], [html("code", null, breakable(located.node)), ` (${located.op_type}), at depth ${whole(located.depth)}`]],
    ["Against", OTHER_SIDES[located.against] + (measured ? `, ${percent(located.aligned)} aligned` : ", by its digests")],
    ["Relative error", measured && `adds ${relativeError(located.added)}, inherits ${relativeError(located.inherited)}`],
    ["Changed weights", names(located.changed_weights)],
    ["Changed nodes", located.changed_nodes.some((name) => name !== located.node) && names(located.changed_nodes)],
    ["Costliest", located.costliest.length > 1 && located.costliest.map(costLine)],
  ];
  return section("located", "Where", located.points.length > 0 && depthChart(located), factList(facts));
}

function costLine(one) {
  return html("div", null, `${decimal(one.cost, 2)} `, html("code", null, breakable(one.node)));
}

/** Powers of ten, above a lane for no error at all. */
function errorScale(values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const top = powers.length ? Math.ceil(Math.max(...powers)) : 0;
  const stride = Math.max(1, Math.ceil((top - Math.max(Math.min(top - 1, ...powers), top - 9)) / 3));
  const steps = Math.min(3, Math.max(1, Math.ceil((top - Math.min(top, ...powers)) / stride)));
  const ticks = Array.from({ length: steps + 1 }, (_, index) => 10 ** (top - index * stride));
  const place = (value) => (value ? 0.2 + 0.8 * Math.max(0, 1 - (top - Math.log10(value)) / (steps * stride)) : 0);
  return { ticks: [...ticks.map((value) => [value, decimal(value)]), [0, "0"]], place };
}

function depthChart({ points, depth }) {
  const added = { name: "regressions", label: "added there", values: points.map((point) => point.added) };
  const total = { name: "history", label: "in all", values: points.map((point) => point.error) };
  const at = Math.max(0, points.findLastIndex((point) => point.depth <= depth));
  const last = points.length - 1;
  return chart({
    title: "Relative error by depth in the graph",
    series: [added, total],
    scale: errorScale([...added.values, ...total.values]),
    marks: (_, x, y, step) => [barMarks([added], x, y, step), lineMarks([total], x, y)],
    labels: [...new Set([0, at, last])].map((index) => [index, whole(points[index].depth)]),
    describe: (index) => `Depth ${whole(points[index].depth)}: ${relativeError(total.values[index])} in all, ${relativeError(added.values[index])} added`,
    shaded: [at],
    first: at,
    height: 190,
  });
}
