// Charts with one column for each run, span or bin. They are drawn at their real width, so that text keeps its size.

const MARGIN = { top: 14, right: 2, bottom: 20 };

/** A scale has `ticks` as [value, label] pairs, and `place`, which takes a value to between 0 and 1. */
function linearScale(values, format, leastStep = 0) {
  const finite = values.filter(Number.isFinite);
  const [least, most] = [Math.min(0, ...finite), Math.max(0, ...finite)];
  const rough = Math.max((most - least) / 3, leastStep) || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.floor(least / step);
  const steps = Math.max(Math.ceil(most / step) - first, 1);
  const ticks = Array.from({ length: steps + 1 }, (_, index) => (first + index) * step);
  return {
    ticks: ticks.map((value) => [value, value ? format(value) : "0"]),
    place: (value) => Math.max(0, Math.min(1, (value / step - first) / steps)),
  };
}

/** Equal outputs have an infinite SQNR, and outputs with NaN or another shape the opposite. Each gets a lane. */
function decibelScale(values) {
  const inner = linearScale(values, (value) => `${value} dB`);
  const ticks = values.some(Number.isFinite) ? inner.ticks : [];
  const [low, high] = [values.includes(-Infinity), values.includes(Infinity)];
  const [from, to] = [low ? 0.2 : 0, high ? 0.8 : 1];
  const lanes = [low && -Infinity, high && Infinity].filter(Boolean).map((value) => [value, decibels(value)]);
  const place = (value) => (Number.isFinite(value) ? from + (to - from) * inner.place(value) : Number(value > 0));
  return { ticks: [...ticks, ...lanes], place };
}

function lineMarks(series, x, y) {
  return series.map(({ name, values }) => {
    const has = (index) => values[index] != null && !Number.isNaN(values[index]);
    const moves = values.map((value, index) => (has(index) ? `${has(index - 1) ? "L" : "M"}${x(index)} ${y(value)}` : ""));
    const dots = values.map((value, index) => has(index) && svg("circle", { cx: x(index), cy: y(value), r: 2.5 }));
    return svg("g", { "data-series": name }, svg("path", { d: moves.join("") }), dots);
  });
}

/** Stacked, in the order of the series. */
function barMarks(series, x, y, step) {
  const width = Math.max(1, Math.min(step * 0.78, 36));
  const stacked = series[0].values.map(() => 0);
  return series.map(({ name, values }) => {
    const bars = values.map((value, index) => {
      if (!value) return null;
      const bottom = y(stacked[index]);
      const height = Math.max(1.5, bottom - y((stacked[index] += value)));
      return svg("rect", { class: "bar-mark", x: x(index) - width / 2, y: bottom - height, width, height, rx: 1 });
    });
    return svg("g", { "data-series": name }, bars);
  });
}

/**
 * `describe(index)` words one column. Pointing at it, or the arrow keys, put that below the chart.
 * `labels` are [index, text] pairs; `seam` is the index at which a dotted line divides the columns.
 */
function chart(options) {
  const { title, series, describe, first = series[0].values.length - 1 } = options;
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const holder = html("div", { tabindex: 0, role: "img", "aria-label": `${title}. Arrow keys read its values.` });
  let current = first;
  let drawnAt = 0;

  function point(index, marked = true) {
    current = Math.max(0, Math.min(series[0].values.length - 1, index));
    fill(readout, describe(current));
    holder.querySelectorAll(".column").forEach((column, at) => column.classList.toggle("current", marked && at === current));
  }

  function draw() {
    if (holder.clientWidth && holder.clientWidth !== drawnAt) fill(holder, drawing(options, (drawnAt = holder.clientWidth), point));
  }

  holder.style.height = `${options.height ?? 150}px`;
  holder.addEventListener("pointerleave", () => point(first, false));
  holder.addEventListener("blur", () => point(first, false));
  holder.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) point(current + move);
  });
  new ResizeObserver(draw).observe(holder);
  point(first, false);
  const named = series.filter((one) => one.label);
  const legend = named.map((one) => html("li", { "data-series": one.name }, one.label));
  const caption = html("figcaption", null, title, named.length > 0 && html("ul", { class: "legend" }, legend));
  return html("figure", null, caption, holder, readout);
}

function drawing({ series, scale, marks, labels, height = 150, shaded = [], seam }, width, point) {
  const count = series[0].values.length;
  const left = 10 + 6.4 * Math.max(...scale.ticks.map(([, label]) => label.length));
  const [right, top, bottom] = [width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const step = (right - left) / count;
  const x = (index) => left + step * (index + 0.5);
  const y = (value) => bottom - (bottom - top) * scale.place(value);
  const grid = scale.ticks.map(([value, label]) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
  ]);
  let free = -Infinity;
  const axis = labels.map(([index, text]) => {
    const half = 3.2 * text.length;
    const middle = Math.max(left + half - 8, Math.min(right - half, x(index)));
    if (middle - half < free) return null;
    free = middle + half + 6;
    return svg("text", { x: middle, y: height - 4, "text-anchor": "middle" }, text);
  });
  const columns = series[0].values.map((_, index) =>
    svg("rect", {
      class: shaded.includes(index) ? "column regressed" : "column",
      ...{ x: left + step * index, y: top - 6, width: step, height: bottom - top + 10 },
      onpointerenter: () => point(index),
    }),
  );
  const divider = seam > 0 && svg("line", { class: "seam", x1: x(seam - 0.5), x2: x(seam - 0.5), y1: top, y2: bottom });
  return svg("svg", { class: "chart", width, height, "aria-hidden": true }, grid, axis, divider, marks(series, x, y, step), columns);
}

/** A chart with a column for each run. `say(index)` words its values. */
function runChart(data, { say, ...options }) {
  const { nights, seam } = data;
  const last = nights.length - 1;
  const span = new Date(nights[last].at) - new Date(nights[0].at);
  const label = (at) => (span < 36e5 ? clock(at, 8) : span < 864e5 ? clock(at) : day(at));
  const labelled = new Set([0, seam || Math.floor(last / 2), last]);
  return chart({
    marks: lineMarks,
    labels: [...labelled].map((index) => [index, label(nights[index].at)]),
    describe: (index) => `${moment(nights[index].at)}: ${say(index)}`,
    seam,
    ...options,
  });
}
