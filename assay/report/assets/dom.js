// Users' text enters the page only through `fill`, and so only as text.

const UNPRINTABLE = /[\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);

function spelled(text) {
  return text.replace(UNPRINTABLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Children are nodes, text, or lists of them. What is null or false is left out. */
function fill(node, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  node.replaceChildren(...present.map((child) => (child instanceof Node ? child : spelled(String(child)))));
  return node;
}

function dressed(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

function html(tag, attributes, ...children) {
  return dressed(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return dressed(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function section(id, title, ...children) {
  return html("section", { id }, html("h3", null, title), children);
}

const footnote = (...children) => html("p", { class: "readout" }, children);

/** Pairs of a name and its value. One with no value is left out. */
function factList(facts) {
  const items = facts.filter(([, value]) => value).map(([name, value]) => [html("dt", null, name), html("dd", null, value)]);
  return items.length > 0 && html("dl", { class: "facts" }, items);
}

/**
 * Each column is [title, cell(row), class], and the first names the row. One with no cell is left out.
 * On a phone each row becomes a list of labelled figures, so that none is cut off.
 */
function figureTable(columns, rows, attributesOf = () => null) {
  const cells = rows.map((row) => columns.map(([, cell]) => cell(row)));
  const used = [...columns.keys()].filter((at) => cells.some((own) => own[at] != null && own[at] !== NOTHING));
  const head = used.map((at) => html("th", { scope: "col", class: columns[at][2] }, columns[at][0]));
  const cellOf = (own, at) =>
    at ? html("td", { "data-label": columns[at][0], class: (own[at] ?? NOTHING) === NOTHING ? `blank ${columns[at][2] ?? ""}` : columns[at][2] }, own[at] ?? NOTHING) : html("th", { scope: "row" }, own[at]);
  const body = cells.map((own, index) => html("tr", attributesOf(rows[index]), used.map((at) => cellOf(own, at))));
  return html("table", { class: "figures" }, html("thead", null, html("tr", null, head)), html("tbody", null, body));
}
