// A model on each of its data sets: its metrics, the rows that flipped, and the worst classes and slices.

const capital = (name) => (["rmse", "mae", "kl"].includes(name) ? name.toUpperCase() : name[0].toUpperCase() + name.slice(1).replaceAll("_", " "));

const metricFormat = (evaluation, name) => (evaluation.shares?.includes(name) ? (value) => (value == null ? NOTHING : `${Number((100 * value).toFixed(2))}%`) : (value) => decimal(value, 4));

/** A metric's differences are small beside its size, so its axis need not start at zero. */
const metricScale = (values, format) => linearScale(values, format, Math.max(0, ...values.filter(Number.isFinite).map(Math.abs)) / 500, { fromZero: false });

function dataSection(model, data) {
  const parts = model.evaluations?.map((one, index) => [
    html("p", null, one.summary),
    html("div", { class: "pair" }, flipChart(one), metricChart(one, seriesOf(model.trend.data[index]), model, data)),
    html("div", { class: "pair" }, subsetChart("Worst classes", one.classes, one, percent), subsetChart("Worst slices", one.slices, one, sliceFormat(one))),
    rowTable(one),
    metricTable(one),
  ]);
  return parts && section("data-sets", "On data", parts);
}

/** A slice has the mean of a figure for each row: its accuracy, error, surprise in nats or cosine. */
const sliceFormat = (evaluation) => (evaluation.metric === "accuracy" ? percent : decimal);

function flipChart({ metrics = {}, rows }) {
  if (metrics.flips == null) return null;
  const kinds = [["Right to wrong", metrics.flips_to_wrong, "bad"], ["Wrong to right", metrics.flips_to_right, "good"]];
  const most = Math.max(...kinds.map(([, share]) => share));
  const lines = kinds.map(([label, share, tone]) => html("li", null, html("span", null, label), gauge(share / most, tone), html("span", { class: "number" }, counted(Math.round(share * rows), "row"))));
  return html("figure", { class: "flips" }, caption("Rows that flipped from the baseline"), html("ul", { class: "bars" }, lines), footnote(`${percent(metrics.flips)} of ${counted(rows, "row")} flipped.`));
}

function metricChart(evaluation, values, model, data) {
  if (values.filter((value) => value != null).length < 2) return null;
  const format = metricFormat(evaluation, evaluation.metric);
  const series = [{ name: "metric", values }];
  return runChart(data, { title: `${capital(evaluation.metric)} by run`, series, scale: metricScale(values, format), shaded: model.regressedOn, height: 120, say: (index) => format(values[index]) });
}

/** The bar is this model's figure, and the mark its baseline's. */
function subsetChart(title, subsets, evaluation, format) {
  if (!subsets) return null;
  const most = format === percent ? 1 : Math.max(...subsets.flatMap((one) => [one.candidate, one.baseline ?? 0]));
  const hasBaseline = subsets[0].baseline != null;
  const lines = subsets.map((one) =>
    html(
      "li",
      null,
      html("span", null, `${one.column} = ${one.value} `, html("span", { class: "muted" }, `(${whole(one.rows)})`)),
      gauge(one.candidate / most, "accent", hasBaseline ? one.baseline / most : null),
      html("span", { class: "number" }, hasBaseline && `${format(one.baseline)} → `, format(one.candidate)),
    ),
  );
  const note = `Rows are in brackets.${hasBaseline ? " The mark is the baseline's figure." : ""}`;
  return html("figure", { class: "subsets" }, caption(title), html("ul", { class: "bars" }, lines), footnote(note));
}

function rowTable({ worstRows, task, metrics = {} }) {
  if (!worstRows) return null;
  const isClass = task === "classification";
  const answer = (at) => (row) => (isClass && row[2] != null && row[at] != null ? html("span", { class: `status ${row[at] === row[2] ? "good" : "bad"}` }, row[at]) : row[at]);
  const columns = [["Row", (row) => `Row ${row[0]}`], ["Id", (row) => row[1]], ["Label", (row) => row[2]], ["Baseline", answer(3)], ["This model", answer(4)]];
  const areFlipped = metrics.flips > 0 && worstRows.every((row) => row[3] !== row[4]);
  // A store that keeps no samples has only their numbers.
  const body = worstRows.some((row) => row[4] != null) ? figureTable(columns, worstRows) : html("p", null, worstRows.map(([row]) => row).join(", "));
  return html("figure", { class: "rows" }, caption(areFlipped ? "The worst of the flipped rows" : "The worst rows"), body, footnote("Rows count from 0."));
}

function metricTable(evaluation) {
  const { metrics = {} } = evaluation;
  const names = Object.keys(metrics).filter((name) => !/^baseline_|_(low|high)$/.test(name));
  const format = (name) => metricFormat(evaluation, name.replace(/_(drop|rise)$/, ""));
  const columns = [
    ["Metric", (name) => html("code", null, name)],
    ["Value", (name) => format(name)(metrics[name]), "number"],
    ["Baseline", (name) => format(name)(metrics[`baseline_${name}`]), "number"],
    ["95% interval", (name) => (metrics[`${name}_low`] == null ? null : ["low", "high"].map((end) => format(name)(metrics[`${name}_${end}`])).join(" to ")), "number"],
  ];
  return names.length > 0 && html("details", null, html("summary", null, `All metrics on ${evaluation.data}`), figureTable(columns, names));
}
