// All that the report knows of one model. Each section is a function of the model, and may be null.

const SECTIONS = [findingSection, locatedSection, errorSection, trendSection, factSection];

function showDetail(dialog, model, data) {
  const title = html("h2", { id: "detail-title" }, breakable(model.id));
  const close = html("button", { type: "button", onclick: () => dialog.close() }, "Close");
  fill(
    dialog,
    html("div", { class: "detail-head" }, html("div", null, title, badges(model)), close),
    html("div", { class: "detail-body" }, SECTIONS.map((section) => section(model, data))),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function findingSection(model) {
  const { regression } = model;
  const callout = (tone, lead, text) => html("p", { class: `callout ${tone}` }, html("strong", null, lead), " ", text);
  const isRepeated = regression && (model.status === "pass" || regression.message.includes(model.why));
  return html(
    "section",
    { id: "finding" },
    regression && callout(isOpen(model) ? "bad" : "", `Regression: ${regression.kind}, cause: ${regression.cause}.`, regression.message),
    model.accepted && html("p", { class: "callout good" }, model.accepted),
    !isRepeated && html("p", null, model.why),
    model.unjudged?.map((line) => callout("unknown", "Not judged.", line)),
    model.warnings?.map((line) => callout("unknown", "Warning.", line)),
  );
}

function trendSection(model, data) {
  const heading = html("h3", null, "Trends");
  if (data.nights.length < 2) return html("section", null, heading, html("p", { class: "muted" }, "They start with the second run."));
  const { trend } = model;
  const shaded = trend.regressed;
  const cost = (title, name, values, format) =>
    values.some((value) => value != null) &&
    runChart(data, { title, series: [{ name, values }], scale: linearScale(values, format), shaded, say: (index) => format(values[index]) });
  const notes = [
    shaded.length > 0 && "Shaded runs had a regression.",
    data.seam > 0 && "Left of the dotted line, only some runs are shown.",
  ].filter(Boolean);
  return html(
    "section",
    { id: "trends" },
    heading,
    html("figure", null, html("figcaption", null, `Status in ${counted(data.nights.length, "run")}`), statusStrip(model, data)),
    agreementChart(trend, data),
    html("div", { class: "pair" }, cost("Latency", "latency", trend.latency, seconds), cost("Peak memory", "memory", trend.mebibytes, mebibytes)),
    notes.length > 0 && html("p", { class: "readout" }, notes.join(" ")),
  );
}

function agreementChart(trend, data) {
  // Each night was compared with the accepted results, whatever this report compares its own run with.
  const series = Object.entries(trend.sqnr).map(([name, values]) => ({ name, label: comparisonName(name, {}), values: values.map(figure) }));
  if (!series.length) return null;
  return runChart(data, {
    title: "SQNR of the worst output (higher is closer)",
    series,
    scale: decibelScale(series.flatMap((one) => one.values)),
    shaded: trend.regressed,
    height: 170,
    say: (index) => series.map((one) => `${one.label} ${decibels(one.values[index])}`).join(" · "),
  });
}

function factSection(model) {
  const facts = [
    ["Latency", model.latency != null && seconds(model.latency)],
    ["Peak memory", model.memory != null && mebibytes(model.memory / 2 ** 20)],
    ["Baseline", model.baseline],
    ["Compared with", model.regression && html("code", null, model.regression.accepted_run)],
    ["Version", model.version],
    ["Digest", model.digest && html("code", null, model.digest)],
    ["Runtime", model.runtime],
    ["Device", model.device],
    ["Placement", model.placement],
    ...(model.targets ?? []).map((line) => ["Target", line]),
    ["Settings", model.settings],
  ].filter(([, value]) => value);
  const items = facts.map(([name, value]) => [html("dt", null, name), html("dd", null, value)]);
  return facts.length > 0 && html("section", null, html("h3", null, "Details"), html("dl", { class: "facts" }, items));
}
