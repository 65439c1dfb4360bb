// A baseline and its variants side by side: what each gives up, against what it saves.

const MOST_VARIANTS = 26;

function variantSection(model, data) {
  const own = model.baseline && !model.baseline.isEarlierVersion && data.byId.has(model.baseline.model);
  if (!model.variants && !own) return null;
  const baseline = model.variants ? model : data.whole(model.baseline.model);
  const others = baseline.variants.filter((id) => id !== model.id).slice(0, MOST_VARIANTS - (model === baseline ? 1 : 2));
  const variants = [...(model === baseline ? [] : [model]), ...others.map(data.whole)].sort((a, b) => (b.size ?? 0) - (a.size ?? 0) || (a.id > b.id ? 1 : -1));
  const onData = baseline.evaluations?.find((one) => one.metric in (one.metrics ?? {}));
  const members = [baseline, ...variants].map((one, index) => ({
    ...one,
    letter: String.fromCharCode(65 + index),
    isCurrent: one.id === model.id,
    fidelity: index ? (one.baseline.metric === "sqnr_db" ? unclamped(one.baseline.value) : null) : Infinity,
    score: onData && one.evaluations?.find(({ digest }) => digest === onData.digest)?.metrics?.[onData.metric],
  }));
  const fidelity = { title: "SQNR", of: (one) => one.fidelity, scale: decibelScale, format: decibels };
  const score = onData && metricMeasure(onData);
  const measure = members.slice(1).some((one) => one.score != null) ? score : fidelity;
  const costs = [
    { title: "size", of: (one) => one.size, format: bytes },
    { title: "latency", of: (one) => one.latency, format: seconds },
  ];
  const unlisted = baseline.variants.length - variants.length;
  return section(
    "variants",
    "Variants",
    html("div", { class: "pair" }, costs.map((cost) => scatter(members, measure, cost))),
    variantTable(members, score),
    unlisted > 0 && footnote(`It has ${counted(unlisted, "more variant")}.`),
  );
}

function metricMeasure(evaluation) {
  const format = metricFormat(evaluation, evaluation.metric);
  return { title: capital(evaluation.metric), of: (one) => one.score, scale: (values) => metricScale(values, format), format };
}

function variantTable(members, score) {
  const folder = members[0].id.replace(/[^/]*$/, "");
  const name = (one) => (one.id.startsWith(folder) ? one.id.slice(folder.length) : one.id);
  const letter = (one) => html("span", { class: "letter", "data-status": one.group }, one.letter);
  const cost = (title, key, format) => {
    const most = Math.max(...members.map((one) => one[key] ?? 0));
    return [title, (one) => (one[key] == null ? null : [format(one[key]), gauge(one[key] / most)]), "number"];
  };
  const agreement = ({ baseline, fidelity }) => (baseline.metric === "mismatch_fraction" ? `${percent(baseline.value)} unequal` : decibels(fidelity));
  const columns = [
    ["Model", (one) => [letter(one), one.isCurrent ? breakable(name(one)) : modelLink(one.id, name(one))]],
    ["Status", badges],
    ["SQNR", (one) => (one === members[0] ? "baseline" : agreement(one)), "number"],
    [score?.title, (one) => score?.format(one.score), "number"],
    cost("Size", "size", bytes),
    cost("Latency", "latency", seconds),
  ];
  return figureTable(columns, members, (one) => ({ "aria-current": one.isCurrent ? "true" : null }));
}

/** The table below has every figure, so this needs no readout. */
function scatter(members, measure, cost) {
  const shown = members.filter((one) => measure.of(one) != null && cost.of(one) != null);
  if (shown.length < 2) return null;
  const [height, title] = [180, `${measure.title} against ${cost.title}`];
  const [across, up] = [linearScale(shown.map(cost.of), cost.format), measure.scale(shown.map(measure.of))];
  function draw(width) {
    const [left, right, top, bottom] = [marginFor(up), width - 12, MARGIN.top, height - MARGIN.bottom - 8];
    const x = (value) => left + 10 + (right - left - 10) * across.place(value);
    const y = (value) => bottom - (bottom - top) * up.place(value);
    const axis = axisLabels(across.ticks.map(([value, label]) => [x(value), label]), left, width, height - 4);
    const points = shown.toSorted((a, b) => a.isCurrent - b.isCurrent).map((one) => {
      const at = { transform: `translate(${x(cost.of(one))} ${y(measure.of(one))})` };
      const words = svg("title", null, `${one.id}: ${measure.format(measure.of(one))}, ${cost.format(cost.of(one))}`);
      return svg("g", { ...at, class: "point", "data-status": one.group }, words, svg("circle", { r: 9 }), svg("text", { y: 4, "text-anchor": "middle" }, one.letter));
    });
    return svg("svg", { class: "chart", width, height, "aria-hidden": true }, gridLines(up, left, right, y), axis, points);
  }
  return html("figure", null, caption(title), resizing({ role: "img", "aria-label": `${title}, as in the table below` }, height, draw));
}
