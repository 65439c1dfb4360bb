// The error of each layer of a variant, beside the error that its precision predicts.

const MOST_LISTED_LAYERS = 6;
const FULL_EXCESS_DB = 60;

const SIGNED = new Intl.NumberFormat("en-US", { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 });
const signed = (value) => (Math.abs(value) >= 200 ? (value > 0 ? "far above" : "no error") : `${SIGNED.format(value)} dB`);

/** As a share of the layer's signal. */
const amplitude = (level) => (level == null ? null : level <= -200 ? 0 : Math.min(FAR_APART, 10 ** (level / 20)));

function layerSection(model) {
  if (!model.layers) return null;
  const { limit, listed } = model.layers;
  const measured = listed.filter((layer) => layer.error != null);
  const worst = listed.toSorted((a, b) => Boolean(b.fault) - Boolean(a.fault) || b.excess - a.excess).slice(0, MOST_LISTED_LAYERS);
  const share = (level) => (level == null ? null : amplitude(level) >= FAR_APART ? "unlike" : percent(amplitude(level)));
  const excess = (layer) => [signed(layer.excess), gauge(layer.excess / FULL_EXCESS_DB, layer.fault ? "bad" : "good", limit / FULL_EXCESS_DB)];
  const columns = [
    ["Node", (layer) => [html("code", null, breakable(layer.node)), layer.part === "weight" && html("div", { class: "muted" }, "by its weight alone")]],
    ["Verdict", (layer) => html("span", { class: layer.fault ? "status bad" : layer.excess > limit ? "tag" : "status good" }, layer.fault ? "at fault" : layer.excess > limit ? "not blamed" : "as predicted")],
    ["Error", (layer) => share(layer.error), "number"],
    ["Predicted", (layer) => share(layer.predicted), "number"],
    ["Above prediction", excess, "number"],
  ];
  const total = Math.max(model.baseline?.layers ?? 0, measured.length);
  return section(
    "layers",
    "Layers",
    measured.length > 1 && layerChart(measured, share),
    figureTable(columns, worst),
    footnote(
      `Rounding to a known step makes a known error, and a layer more than ${limit} dB above that is a suspect.`,
      total > worst.length && ` The table has the worst of ${counted(total, "layer")}.`,
    ),
  );
}

function layerChart(layers, share) {
  const errors = (isFault) => layers.map((layer) => (Boolean(layer.fault) === isFault ? amplitude(layer.error) : null));
  const bars = [
    { name: "baseline", label: "measured", values: errors(false) },
    { name: "regressions", label: layers.some((layer) => layer.fault) && "at fault", values: errors(true) },
  ];
  const predicted = { name: "predicted", label: "predicted", values: layers.map((layer) => amplitude(layer.predicted)) };
  const scale = errorScale([...bars, predicted].flatMap((one) => one.values));
  const ticks = (x, y, step) => {
    const half = Math.min(step / 2, 26);
    return svg("g", { "data-series": "predicted" }, svg("path", { d: predicted.values.map((value, at) => `M${x(at) - half} ${y(value)}h${2 * half}`).join("") }));
  };
  const most = Math.max(...layers.map((layer) => layer.excess));
  const first = layers.findIndex((layer) => (layers.some((one) => one.fault) ? layer.fault : layer.excess === most));
  return chart({
    title: "Error of each layer, in the order that they run",
    series: [...bars, predicted],
    scale: { ...scale, ticks: scale.ticks.map(([value]) => [value, value ? percent(value) : "0"]) },
    marks: (_, x, y, step) => [barMarks(bars, x, y, step), ticks(x, y, step)],
    labels: [...new Set([0, first, layers.length - 1])].map((index) => [index, whole(index + 1)]),
    describe: (at) => `${layers[at].node}: an error of ${share(layers[at].error)}, where ${share(layers[at].predicted)} is predicted`,
    first,
    height: 180,
  });
}
