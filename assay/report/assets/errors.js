// How far a model's outputs are from what they were compared with, in this run.

const FULL_GAUGE_DB = 120;
const OUTPUTS_AT_FIRST = 4;

function errorSection(model, data) {
  if (!model.outputs) return null;
  const [first, rest] = [model.outputs.slice(0, OUTPUTS_AT_FIRST), model.outputs.slice(OUTPUTS_AT_FIRST)];
  const broken = rest.filter((one) => one.passed === false).length;
  const summary = `${counted(rest.length, "more comparison")}${broken ? `, ${whole(broken)} beyond a limit` : ""}`;
  return section(
    "errors",
    "Outputs",
    model.plot && elementCharts(model.plot, data),
    outputTable(first, data),
    rest.length > 0 && html("details", null, html("summary", null, summary), outputTable(rest, data)),
    footnote(byId("sqnr-note").textContent, model.unlisted && ` The run's Parquet file has ${counted(model.unlisted, "more comparison")}.`),
  );
}

function elementCharts(plot, data) {
  const [example, output, comparison] = plot.at;
  const differing = `${whole(plot.count - plot.exact)} of ${counted(plot.count, "element")} are not identical`;
  const nonfinite = plot.nonfinite ? `, ${whole(plot.nonfinite)} by NaN or infinity` : "";
  const against = { history: data.against ? "the other run's" : "the accepted one" }[comparison] ?? `its ${comparison}`;
  return [
    html("p", null, html("code", null, output), ` on ${exampleName(example)}, against ${against}: ${differing}${nonfinite}.`),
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
  const metric = (title, name, format) => [title, (one) => format(figure(one.metrics[name])), "number"];
  const least = (one) => figure(one.limits.find(([name]) => name === "sqnr_db")?.[1]);
  const tone = (one) => ({ true: "good", false: "bad" })[one.passed];
  const bound = ([name, limit]) =>
    ({ sqnr_db: decibels(figure(limit)), mismatch_fraction: limit ? `${percent(limit)} not close` : "all close" })[name] ?? `${name} ${decimal(figure(limit), 6)}`;
  const limit = (one) =>
    tone(one)
      ? [html("span", { class: `status ${tone(one)}` }, one.passed ? "met" : "broken"), html("div", { class: "muted" }, one.limits.map(bound).join(", "))]
      : "none";
  const columns = [
    ["Output", ({ at: [example, output] }) => [output, html("div", { class: "muted" }, exampleName(example))]],
    ["Against", (one) => comparisonName(one.at[2], data)],
    ["Limit", limit],
    ["SQNR", (one) => [decibels(figure(one.sqnr)), gauge(figure(one.sqnr) / FULL_GAUGE_DB, tone(one), least(one) && least(one) / FULL_GAUGE_DB)], "number"],
    metric("Max error", "max_abs", decimal),
    metric("Cosine", "cosine", (value) => decimal(value, 6)),
    metric("Not close", "mismatch_fraction", percent),
    metric("Top-1", "top1_agreement", percent),
  ];
  return figureTable(columns, outputs);
}
