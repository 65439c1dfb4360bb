// The table of models. It filters and sorts them all, and draws a hundred at a time.

const ROWS_AT_ONCE = 100;
const RUNS_IN_A_ROW = 12;

const linkTo = (model) => `#model=${encodeURIComponent(model.id)}`;

function columnsOf(data) {
  const names = new Intl.Collator("en", { numeric: true });
  // The report lists regressions first, and then the worst statuses.
  const urgency = (model) => (isOpen(model) ? 0 : 100) + data.statuses.indexOf(model.status);
  const number = (name, title, key, format, descending) => ({ name, title, key, descending, kind: "number", cell: (model) => format(key(model)) });
  return [
    { name: "status", title: "Status", key: urgency, cell: badges },
    {
      name: "model",
      title: "Model",
      key: (model) => model.id,
      compare: names.compare,
      cell: (model) => [html("a", { href: linkTo(model) }, breakable(model.id)), html("div", { class: "why" }, reasonOf(model))],
    },
    { name: "runs", title: "Recent runs", cell: (model) => statusStrip(model, data, RUNS_IN_A_ROW) },
    number("sqnr", "Worst SQNR", (model) => figure(model.sqnr), decibels, false),
    number("latency", "Latency", (model) => model.latency, seconds, true),
    number("memory", "Memory", (model) => model.memory && model.memory / 2 ** 20, mebibytes, true),
  ];
}

const reasonOf = (model) => model.accepted ?? model.regression?.message ?? model.why;

function filtersOf(data) {
  const isUncompared = (model) => model.status === "pass" && !model.compared;
  const filters = [
    ["All", () => true],
    ["regressed", isOpen],
    ["accepted", (model) => model.accepted],
    ["not judged", (model) => model.unjudged],
    // The filter "regressed" above also has the models whose regression gave them a worse status.
    ...data.statuses.filter((status) => status !== "regressed").map((status) => [status, (model) => model.status === status && !isUncompared(model)]),
    ["nothing to compare", isUncompared],
  ];
  return filters.map(([label, test]) => ({ label, test, count: data.models.filter(test).length })).filter((one) => one.count);
}

/** Models that lack the figure go last, whichever way the others go. */
function sortedBy(models, { key, compare = (a, b) => (a > b) - (a < b) }, descending) {
  const keyed = models.map((model) => [key(model), model]);
  const isKnown = ([value]) => value != null && !Number.isNaN(value);
  const known = keyed.filter(isKnown).sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
  return [...known, ...keyed.filter((pair) => !isKnown(pair))].map(([, model]) => model);
}

function showTable(data) {
  const [columns, filters] = [columnsOf(data), filtersOf(data)];
  const { tHead: head, tBodies: [body] } = byId("table");
  const texts = new Map(data.models.map((model) => [model, `${model.id} ${model.why} ${model.regression?.message ?? ""}`.toLowerCase()]));
  const view = { filter: filters[0], column: columns[0], descending: false, sorted: [], matching: [] };

  function row(model) {
    const cells = columns.map(({ name, kind, cell }) =>
      html(name === "model" ? "th" : "td", { "data-column": name, class: kind, scope: name === "model" ? "row" : null }, cell(model)),
    );
    // A click that ends a selection of text is not meant to open anything.
    const onclick = (event) => !event.target.closest("a") && !getSelection().toString() && event.currentTarget.querySelector("a").click();
    return html("tr", { onclick }, cells);
  }

  function showMore() {
    body.append(...view.matching.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(row));
    const left = view.matching.length - body.rows.length;
    fill(byId("more"), `Show ${whole(Math.min(left, ROWS_AT_ONCE))} more of ${whole(left)}`).hidden = !left;
  }

  function refilter() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    view.matching = view.sorted.filter((model) => view.filter.test(model) && words.every((word) => texts.get(model).includes(word)));
    filters.forEach((filter, index) => byId("filters").children[index].setAttribute("aria-pressed", filter === view.filter));
    const all = counted(data.models.length, "model");
    fill(byId("count"), view.matching.length === data.models.length ? all : `${whole(view.matching.length)} of ${all}`);
    byId("empty").hidden = view.matching.length > 0;
    fill(body);
    showMore();
  }

  function sort(column, descending) {
    Object.assign(view, { column, descending, sorted: sortedBy(data.models, column, descending) });
    for (const cell of head.rows[0].cells) cell.removeAttribute("aria-sort");
    head.rows[0].cells[columns.indexOf(column)].setAttribute("aria-sort", descending ? "descending" : "ascending");
    refilter();
  }

  function heading(column) {
    const onclick = () => sort(column, column === view.column ? !view.descending : Boolean(column.descending));
    const content = column.key ? html("button", { type: "button", onclick }, column.title) : column.title;
    return html("th", { scope: "col", "data-column": column.name, class: column.kind }, content);
  }

  function filterButton(filter) {
    const onclick = () => {
      view.filter = filter === view.filter ? filters[0] : filter;
      refilter();
    };
    return html("button", { type: "button", onclick }, filter.label, " ", html("span", null, whole(filter.count)));
  }

  fill(head, html("tr", null, columns.map(heading)));
  fill(byId("filters"), filters.map(filterButton));
  byId("search").addEventListener("input", refilter);
  byId("more").addEventListener("click", showMore);
  sort(columns[0], false);
  byId("browser").hidden = false;
}
