// A model's status, agreement and cost, run by run.

// A bundle, and a run of an earlier release, has only the last two.
const COSTS = {
  warm_seconds: ["Latency", "latency", seconds],
  memory_bytes: ["Memory that it adds", "memory", bytes],
  load_seconds: ["Time to load", "load", seconds],
  file_bytes: ["Size", "size", bytes],
  latency_seconds: ["Latency of a first call", "latency", seconds],
  peak_memory_bytes: ["Peak memory of its process", "memory", bytes],
};

function trendSection(model, data) {
  if (data.nights.length < 2) return section("trends", "Trends", html("p", { class: "muted" }, "They start with the second run."));
  const shaded = model.regressedOn ?? [];
  const costs = Object.entries(model.trend.cost).map(([key, text]) => {
    const values = seriesOf(text);
    const [title, name, format] = COSTS[key];
    const options = { title, series: [{ name, values }], shaded, height: 130, say: (index) => format(values[index]) };
    return values.some((value) => value != null) && runChart(data, { ...options, scale: linearScale(values, format) });
  });
  const notes = [shaded.length > 0 && "Shaded runs had a regression.", data.seam > 0 && "Left of the dotted line, only some runs are shown."];
  return section(
    "trends",
    "Trends",
    statusChart(model, data),
    agreementChart(model, data),
    html("div", { class: "pair" }, costs),
    footnote(notes.filter(Boolean).join(" ")),
  );
}

function statusChart(model, data) {
  const standings = data.nights.map((_, index) => standingIn(model, index, data));
  const marks = (_, x, y, step) =>
    standings.map(({ group }, index) => {
      const top = y(group === "pass" ? 0.55 : 1);
      return svg("rect", { class: "bar-mark", "data-status": group, x: x(index) - step / 2 + 1, y: top, width: Math.max(1, step - 2), height: y(0) - top, rx: 2 });
    });
  const scale = { ticks: [], place: (value) => value };
  return runChart(data, { title: `Status in ${counted(standings.length, "run")}`, series: [{ values: standings }], scale, marks, height: 52, say: (index) => standingText(standings[index]) });
}

function agreementChart(model, data) {
  // Each night was compared with the accepted results, whatever this report compares its own run with.
  const series = Object.entries(model.trend.sqnr ?? {}).map(([name, text]) => ({ name, label: comparisonName(name, {}), values: seriesOf(text) }));
  if (!series.length) return null;
  return runChart(data, {
    title: "SQNR of the worst output (higher is closer)",
    series,
    scale: decibelScale(series.flatMap((one) => one.values)),
    shaded: model.regressedOn,
    height: 170,
    say: (index) => series.map((one) => `${one.label} ${decibels(one.values[index])}`).join(" · "),
  });
}
