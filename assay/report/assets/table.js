// The table of models. It filters and sorts them all, and draws a hundred at a time.

const ROWS_AT_ONCE = 100;
const MOST_ROWS_REDRAWN = 500;
const RUNS_IN_A_ROW = 12;

function columnsOf(data) {
  const names = new Intl.Collator("en", { numeric: true });
  const number = (name, title, key, format, descending) => ({ name, title, key, descending, kind: "number", cell: (model) => format(key(model)) });
  return [
    { name: "status", title: "Status", key: (model) => data.groups.indexOf(model.group), cell: badges },
    {
      name: "model",
      title: "Model",
      key: (model) => model.id,
      compare: names.compare,
      cell: (model) => [modelLink(model.id), html("div", { class: "why" }, model.group === "accepted" ? model.accepted : model.reason)],
    },
    { name: "held", title: "Held against", key: (model) => checksMade(model).length, cell: heldCell },
    { name: "runs", title: "Recent runs", cell: (model) => statusStrip(model, data, RUNS_IN_A_ROW) },
    number("sqnr", "Worst SQNR", (model) => figure(model.sqnr), decibels, false),
    number("latency", "Latency", (model) => model.latency, seconds, true),
    number("memory", "Memory", (model) => model.memory, bytes, true),
  ];
}

/** `show` lists groups, events such as "event-0", or "ran" for the models that a gate ran. */
function filterOf(show) {
  const sets = new Set(show?.split(","));
  return (model) => !show || sets.has(model.group) || sets.has(`event-${model.event}`) || (model.ran && sets.has("ran"));
}

function filterName(show, data) {
  if (show.startsWith("event-")) return "one event";
  return show.split(",").filter((set) => data.groups.includes(set)).join(" or ") || show;
}

const searchText = (model) => [model.id, model.group, model.status, model.kind, model.kind && "regression", model.accepted, model.reason].join(" ").toLowerCase();

/** Models that lack the figure go last, whichever way the others go. */
function sortedBy(models, { key, compare = (a, b) => (a > b) - (a < b) }, descending) {
  const keyed = models.map((model) => [key(model), model]);
  const isKnown = ([value]) => value != null && !Number.isNaN(value);
  const known = keyed.filter(isKnown).sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
  return [...known, ...keyed.filter((pair) => !isKnown(pair))].map(([, model]) => model);
}

/** Returns `show(view)`, which draws the table again if the search, the filter or the order has changed. */
function modelTable(data, address) {
  const columns = columnsOf(data);
  const [table, search] = [byId("table"), byId("search")];
  const { tHead: head, tBodies: [body] } = table;
  const chips = new Map([null, ...data.groups].map((show) => [show, chip(show)]));
  let [drawn, sorted, matching] = [null, [], []];

  function row(model) {
    const cells = columns.map(({ name, title, kind, cell }) =>
      html(name === "model" ? "th" : "td", { "data-column": name, "data-label": kind && title, class: kind, scope: name === "model" ? "row" : null }, cell(model)),
    );
    // Neither a click that ends a selection of text, nor a second one after closing the panel, is meant to open it.
    const isMeant = (event) => event.detail < 2 && !event.target.closest("a") && !getSelection().toString();
    function onclick(event) {
      if (!isMeant(event)) return;
      event.currentTarget.querySelector("a").focus({ preventScroll: true });
      address.open(model.id);
    }
    return html("tr", { onclick }, cells);
  }

  function drawRows(count) {
    body.append(...matching.slice(body.rows.length, count).map(row));
    const left = matching.length - body.rows.length;
    fill(byId("more"), `Show ${whole(Math.min(left, ROWS_AT_ONCE))} more of ${whole(left)}`).hidden = !left;
    address.noteRows(count);
  }

  function showMore() {
    const [first, top] = [body.rows.length, scrollY];
    drawRows(first + ROWS_AT_ONCE);
    body.rows[first].querySelector("a").focus({ preventScroll: true });
    scrollTo(scrollX, top);
  }

  function chip(show) {
    const onclick = () => address.change({ show: show === drawn.show ? null : show });
    return html("button", { type: "button", "data-status": show, onclick });
  }

  /** Each counts the models that the search leaves, and so the rows that it would show. */
  function drawChips(found, show) {
    for (const [own, button] of chips) {
      if (own === show || own == null || data.groups.includes(own)) continue;
      button.remove();
      chips.delete(own);
    }
    if (!chips.has(show)) byId("filters").append(chips.set(show, chip(show)).get(show));
    for (const [own, button] of chips) {
      const count = found.filter(filterOf(own)).length;
      fill(button, own ? filterName(own, data) : "All", " ", html("span", null, whole(count))).setAttribute("aria-pressed", own === show);
      button.classList.toggle("none", !count);
    }
  }

  function sort(order) {
    const column = columns.find(({ name, key }) => key && name === order?.replace(/^-/, "")) ?? columns[0];
    const descending = order === `-${column.name}`;
    sorted = sortedBy(data.models, column, descending);
    for (const cell of head.rows[0].cells) cell.removeAttribute("aria-sort");
    head.rows[0].cells[columns.indexOf(column)].setAttribute("aria-sort", descending ? "descending" : "ascending");
  }

  function heading(column) {
    function onclick(event) {
      const now = event.currentTarget.parentElement.getAttribute("aria-sort");
      address.change({ sort: `${(now ? now === "ascending" : column.descending) ? "-" : ""}${column.name}` });
    }
    const content = column.key ? html("button", { type: "button", onclick }, column.title) : column.title;
    return html("th", { scope: "col", "data-column": column.name, class: column.kind, "aria-describedby": column.name === "sqnr" ? "sqnr-note" : null }, content);
  }

  fill(head, html("tr", null, columns.map(heading)));
  fill(byId("filters"), [...chips.values()]);
  search.addEventListener("input", () => address.change({ q: search.value || null }));
  byId("more").addEventListener("click", showMore);
  byId("browser").hidden = false;

  return function show(view) {
    if (drawn && ["q", "show", "sort"].every((key) => view[key] === drawn[key])) return;
    if (!drawn || view.sort !== drawn.sort) sort(view.sort);
    const words = view.q?.toLowerCase().split(/\s+/) ?? [];
    const found = sorted.filter((model) => words.every((word) => (model.text ??= searchText(model)).includes(word)));
    matching = found.filter(filterOf(view.show));
    if (search.value !== (view.q ?? "")) search.value = view.q ?? "";
    drawChips(found, view.show);
    const all = counted(data.models.length, "model");
    fill(byId("count"), matching.length === data.models.length ? all : `${whole(matching.length)} of ${all}`);
    byId("empty").hidden = matching.length > 0;
    if (drawn) keepPlace(table);
    fill(body);
    drawRows(drawn ? ROWS_AT_ONCE : Math.min(MOST_ROWS_REDRAWN, address.rowsDrawn || ROWS_AT_ONCE));
    drawn = view;
  };
}

/** The headings and the search box stay where they are on the screen, with the first of the new rows below them. */
function keepPlace(table) {
  const section = byId("fleet-models");
  scrollBy(0, Math.min(0, table.getBoundingClientRect().top));
  // A shorter list would shorten the page, and the browser would scroll to make up for it.
  const { top, bottom } = section.getBoundingClientRect();
  section.style.minHeight = `${Math.max(0, Math.min(bottom, innerHeight) - top)}px`;
}
