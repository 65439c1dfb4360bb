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
