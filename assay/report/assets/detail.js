// The panel with all that the report knows of one model. Each section is a function of the model, and may be null.

const SECTIONS = [findingSection, commandSection, checkSection, variantSection, layerSection, dataSection, targetSection, locatedSection, errorSection, trendSection, factSection];
const MOST_SUGGESTIONS = 5;

/** Returns `show(id)`, which opens the panel at that model, or closes it for null. */
function modelPanel(data, onClose) {
  const dialog = byId("detail");
  const isOutside = (event) => event.target === dialog && event.clientX < dialog.getBoundingClientRect().left;
  let [shown, wasPressedOutside, hasBeenClicked] = [null, false, false];

  dialog.addEventListener("pointerdown", (event) => (wasPressedOutside = isOutside(event)));
  dialog.addEventListener("click", onClick, { capture: true });
  // Escape closes a dialog by itself. The event comes later, when another model may be open.
  dialog.addEventListener("close", () => !dialog.open && shown != null && onClose());

  function onClick(event) {
    // The second half of the double click that opened it is not meant for the panel.
    if (event.detail > 1 && !hasBeenClicked) {
      event.preventDefault();
      return event.stopPropagation();
    }
    hasBeenClicked = true;
    // Selecting text may end outside, and does not begin there.
    if (wasPressedOutside && isOutside(event)) dialog.close();
  }

  return function show(id) {
    if (id === shown && dialog.open === (id != null)) return;
    [shown, hasBeenClicked] = [id, false];
    if (id == null) return dialog.close();
    const model = data.byId.has(id) && data.whole(id);
    const title = html("h2", { id: "detail-title" }, breakable(id));
    const close = html("button", { type: "button", onclick: () => dialog.close() }, "Close");
    const body = html("div", { class: "detail-body" }, model ? SECTIONS.map((one) => one(model, data)) : unknownSection(id, data));
    fill(dialog, html("div", { class: "detail-head" }, html("div", null, title, model && badges(model)), close, model && contents(body)), body);
    if (dialog.open) close.focus();
    else dialog.showModal();
    dialog.scrollTop = 0;
  };
}

/** Buttons, since a link to a section would take the model out of the address. */
function contents(body) {
  function jumpTo(heading) {
    const dialog = byId("detail");
    dialog.scrollTop += heading.getBoundingClientRect().top - dialog.firstChild.getBoundingClientRect().bottom - 12;
    heading.tabIndex = -1;
    heading.focus({ preventScroll: true });
  }
  const buttons = [...body.querySelectorAll("h3")].map((heading) => html("button", { type: "button", onclick: () => jumpTo(heading) }, heading.textContent));
  return buttons.length > 3 && html("nav", { "aria-label": "Sections" }, buttons);
}

function unknownSection(id, data) {
  const wordsOf = (text) => new Set(text.toLowerCase().split(/[^\p{L}\p{N}]+/u));
  const wanted = wordsOf(id);
  for (const common of ["", "model", "onnx"]) wanted.delete(common);
  const alike = data.models.map((model) => [[...wordsOf(model.id)].filter((word) => wanted.has(word)).length, model.id]).filter(([shared]) => shared);
  const links = alike.sort(([a], [b]) => b - a).slice(0, MOST_SUGGESTIONS).map(([, one]) => html("li", null, modelLink(one)));
  return html(
    "section",
    { id: "unknown" },
    html("p", { class: "callout unknown", role: "alert" }, html("strong", null, "This report has no such model."), " The link may be to another run or fleet, or the model may have been renamed."),
    links.length > 0 && [html("h3", null, "Models with similar names"), html("ul", { class: "members" }, links)],
  );
}

function factSection(model) {
  const facts = factList([
    ["Latency", model.latency != null && [seconds(model.latency), model.load != null && model.firstCall != null && `, and ${seconds(model.firstCall)} for a first call`]],
    ["Time to load", model.load != null && seconds(model.load)],
    ["Size", model.size != null && bytes(model.size)],
    ["Peak memory", model.memory != null && `${bytes(model.memory)}, for its whole process`],
    ["Compared with", model.regression && html("code", null, model.regression.accepted_run)],
    ["Version", model.version],
    ["Digest", model.digest && html("code", null, model.digest)],
    ["Runtime", model.runtime],
    ["Device", model.device],
    ["Placement", model.placement],
    ["Settings", model.settings],
  ]);
  return facts && section("facts", "Details", facts);
}
