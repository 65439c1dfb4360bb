// Charts with one column for each run, span or bin. They are drawn at their real width, so that text keeps its size.

const MARGIN = { top: 14, right: 2, bottom: 20 };

/** A scale has `ticks` as [value, label] pairs, and `place`, which takes a value to between 0 and 1. */
function linearScale(values, format, leastStep = 0, { fromZero = true } = {}) {
  const finite = values.filter(Number.isFinite);
  if (fromZero || !finite.length) finite.push(0);
  const [least, most] = [Math.min(...finite), Math.max(...finite)];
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

/** A box that `draw(width)` fills again whenever its width changes. */
function resizing(attributes, height, draw) {
  const holder = html("div", { ...attributes, class: "holder", style: { height: `${height}px` } });
  let drawnAt = 0;
  new ResizeObserver(() => holder.clientWidth && holder.clientWidth !== drawnAt && fill(holder, draw((drawnAt = holder.clientWidth)))).observe(holder);
  return holder;
}

function caption(title, series = []) {
  const legend = series.filter((one) => one.label).map((one) => html("li", { "data-series": one.name }, one.label));
  return html("figcaption", null, title, legend.length > 0 && html("ul", { class: "legend" }, legend));
}

/**
 * `describe(index)` words one column. Pointing at it, a tap or the arrow keys put that below the chart.
 * `labels` are [index, text] pairs; `seam` is the index at which a dotted line divides the columns.
 */
function chart(options) {
  const { title, series, describe, height = 150, first = series[0].values.length - 1 } = options;
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const attributes = { tabindex: 0, role: "img", "aria-label": `${title}. Arrow keys read its values.` };
  const holder = resizing(attributes, height, (width) => drawing(options, width));
  let current = first;

  function point(index, marked = true) {
    current = Math.max(0, Math.min(series[0].values.length - 1, index));
    fill(readout, describe(current));
    holder.querySelectorAll(".column").forEach((column, at) => column.classList.toggle("current", marked && at === current));
  }

  // By position, since a finger's events all go to the column that it first touched.
  function follow({ clientX }) {
    const columns = [...holder.querySelectorAll(".column")];
    point(columns.findLastIndex((column) => column.getBoundingClientRect().left <= clientX));
  }

  holder.addEventListener("pointerdown", follow);
  holder.addEventListener("pointermove", follow);
  // A finger leaves as soon as it is lifted, which is when its owner wants to read the value.
  holder.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && point(first, false));
  holder.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) point(current + move);
  });
  point(first, false);
  return html("figure", null, caption(title, series), holder, readout);
}

const marginFor = (scale) => 12 + 6.6 * Math.max(1, ...scale.ticks.map(([, label]) => label.length));

function gridLines(scale, left, right, y) {
  return scale.ticks.map(([value, label]) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
  ]);
}

/** `labels` are [x, text] pairs, from left to right. One that would touch the last is left out. */
function axisLabels(labels, left, right, y) {
  let free = -Infinity;
  return labels.map(([x, text]) => {
    const half = 3.4 * text.length;
    const middle = Math.max(left + half - 8, Math.min(right - half, x));
    if (middle - half < free) return null;
    free = middle + half + 6;
    return svg("text", { x: middle, y, "text-anchor": "middle" }, text);
  });
}

function drawing({ series, scale, marks, labels, height = 150, shaded = [], seam }, width) {
  const count = series[0].values.length;
  const left = marginFor(scale);
  const [right, top, bottom] = [width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const step = (right - left) / count;
  const x = (index) => left + step * (index + 0.5);
  const y = (value) => bottom - (bottom - top) * scale.place(value);
  const grid = gridLines(scale, left, right, y);
  const axis = axisLabels(labels.map(([index, text]) => [x(index), text]), left, right, height - 4);
  const columns = series[0].values.map((_, index) =>
    svg("rect", {
      class: shaded.includes(index) ? "column regressed" : "column",
      ...{ x: left + step * index, y: top - 6, width: step, height: bottom - top + 10 },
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
    describe: (index) => `${nights[index].moment}: ${say(index)}`,
    seam,
    ...options,
  });
}

/** A bar in a table's cell. `share` and `mark` are between 0 and 1. */
function gauge(share, tone, mark) {
  const length = (value) => `${100 * Math.max(0, Math.min(1, value || 0))}%`;
  const bar = html("span", { class: tone, style: { width: length(share) } });
  return html("span", { class: "gauge", "aria-hidden": true }, bar, mark != null && html("i", { style: { left: length(mark) } }));
}
