// How far a model's outputs are from what they were compared with, in this run.

const FULL_GAUGE_DB = 120;

function errorSection(model, data) {
  if (!model.outputs) return null;
  return html(
    "section",
    { id: "errors" },
    html("h3", null, "Errors"),
    model.plot && elementCharts(model.plot, data),
    html("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": "Outputs" }, outputTable(model.outputs, data)),
    model.unlisted && html("p", { class: "muted" }, `The run's Parquet file has ${whole(model.unlisted)} closer ones.`),
  );
}

function elementCharts(plot, data) {
  const [example, output, comparison] = plot.at;
  const differing = `${whole(plot.count - plot.exact)} of ${counted(plot.count, "element")} are not identical`;
  const nonfinite = plot.nonfinite ? `, ${whole(plot.nonfinite)} by NaN or infinity` : "";
  const against = { history: data.against ? "the other run's" : "the accepted one" }[comparison] ?? `its ${comparison}`;
  return [
    html("p", null, html("code", null, output), ` on ${example}, against ${against}: ${differing}${nonfinite}.`),
    html("div", { class: "pair" }, positionChart(plot, comparison), sizeChart(plot, comparison)),
  ];
}

function positionChart(plot, name) {
  const peaks = plot.peaks.map(figure);
  const start = (index) => Math.floor((index * plot.count) / peaks.length);
  const last = peaks.length - 1;
  const span = (index) =>
    start(index + 1) - start(index) > 1
      ? `Elements ${whole(start(index))} to ${whole(start(index + 1) - 1)}: up to`
      : `Element ${whole(start(index))}:`;
  return chart({
    title: "Absolute error by element",
    series: [
      { name, values: peaks.map((peak) => (Number.isFinite(peak) ? peak : 0)) },
      { name: "regressions", label: plot.nonfinite && "NaN or infinity", values: peaks.map((peak) => (Number.isFinite(peak) ? 0 : peak)) },
    ],
    scale: linearScale(peaks, decimal),
    marks: barMarks,
    labels: last ? [[0, "0"], [last, whole(plot.count - 1)]] : [[0, "0"]],
    describe: (index) => `${span(index)} ${Number.isFinite(peaks[index]) ? decimal(peaks[index]) : "NaN or infinity"}`,
    first: peaks.indexOf(Math.max(...peaks)),
  });
}

function sizeChart(plot, name) {
  const power = (index) => decimal(10 ** (plot.lowest_decade + index));
  const bins = [
    { label: "0", words: "are equal", count: plot.exact },
    ...plot.decades.map((count, index) => ({
      label: `<${power(index + 1)}`,
      words: index ? `differ by ${power(index)} to ${power(index + 1)}` : `differ by less than ${power(1)}`,
      count,
    })),
    ...(plot.nonfinite ? [{ label: "NaN", words: "have NaN or infinity", count: plot.nonfinite }] : []),
  ];
  const values = bins.map((bin) => bin.count);
  return chart({
    title: "Elements by size of error",
    series: [{ name, values }],
    scale: linearScale(values, whole, 1),
    marks: barMarks,
    labels: bins.map((bin, index) => [index, bin.label]),
    describe: (index) => `${whole(values[index])} of ${whole(plot.count)} ${bins[index].words}`,
    first: values.indexOf(Math.max(...values)),
  });
}

function outputTable(outputs, data) {
  const metrics = [
    ["Max error", "max_abs", decimal],
    ["Cosine", "cosine", (value) => decimal(value, 6)],
    ["Not close", "mismatch_fraction", percent],
    ["Top-1", "top1_agreement", percent],
  ];
  const heading = (text, kind) => html("th", { scope: "col", class: kind }, text);
  const head = [
    ["Output", "Against", "Limit"].map((text) => heading(text)),
    html("th", { scope: "col", colspan: 2 }, "SQNR"),
    metrics.map(([text]) => heading(text, "number")),
  ];
  const rows = outputs.map((one) => {
    const [example, output, comparison] = one.at;
    const tone = { true: "good", false: "bad" }[one.passed];
    return html(
      "tr",
      null,
      html("th", { scope: "row" }, output, html("div", { class: "muted" }, example)),
      html("td", null, comparisonName(comparison, data)),
      html("td", null, tone ? html("span", { class: `status ${tone}` }, one.passed ? "met" : "broken") : "none"),
      html("td", { class: tone }, gauge(figure(one.sqnr), figure(one.least))),
      html("td", { class: "number" }, decibels(figure(one.sqnr))),
      metrics.map(([, name, format]) => html("td", { class: "number" }, format(figure(one.metrics[name])))),
    );
  });
  return html("table", { class: "outputs" }, html("thead", null, html("tr", null, head)), html("tbody", null, rows));
}

function gauge(value, least) {
  const share = (level) => `${100 * Math.max(0, Math.min(1, level / FULL_GAUGE_DB))}%`;
  const limit = least != null && html("i", { style: { left: share(least) }, title: `Limit: ${decibels(least)}` });
  return html("span", { class: "gauge", "aria-hidden": true }, html("span", { style: { width: share(value) } }), limit);
}
