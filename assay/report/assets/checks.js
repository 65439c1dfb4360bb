// What a model was held against. Each comparison has its own place, so a pass on few of them looks thin.

const CHECKS = [
  { name: "reference", word: "references", title: "Reference outputs", lack: "Add samples with their expected outputs." },
  { name: "labels", word: "labels", title: "Labelled rows", lack: "Put a data set with labels beside it." },
  { name: "baseline", word: "baseline", title: "Its baseline", lack: "It is not a variant, or its baseline is bad." },
  { name: "history", word: "history", title: "Its accepted outputs", lack: "They start with its first good night." },
  { name: "device", word: "targets", title: "Other targets", lack: "Name an engine or a device in the settings." },
  { name: "invariance", word: "itself", title: "Itself", lack: "No probe ran." },
];
const OUTCOME_TONES = { agrees: "good", differs: "bad", measured: "neutral", unchanged: "neutral" };

const checksMade = (model) => CHECKS.filter((check) => model.held?.[check.name]);

function heldCell(model) {
  const marks = CHECKS.map(({ name, title }) => {
    const outcome = model.held?.[name];
    return html("span", { class: OUTCOME_TONES[outcome], title: `${title}: ${outcome ?? "not compared"}` });
  });
  const words = checksMade(model).map((check) => check.word);
  const text = words.length === 1 && model.held.invariance ? "only itself" : words.join(", ") || "nothing";
  return [html("div", { class: "meter", "aria-hidden": true }, marks), html("div", { class: "held" }, text)];
}

function checkSection(model, data) {
  if (model.status === "missing") return null;
  const items = CHECKS.map(({ name, title, lack }) => {
    const outcome = model.held?.[name];
    const heading = html("strong", null, name === "history" && data.against ? "The other run's outputs" : title);
    const badge = html("span", { class: outcome ? `status ${OUTCOME_TONES[outcome]}` : "muted" }, outcome ?? "not compared");
    const isLent = name === "reference" && data.models[data.byId.get(model.baseline?.model)]?.held?.reference;
    const extent = outcome ? model.extents[name] : isLent ? "Its baseline is held to those." : model.held && lack;
    return html("li", { class: outcome ? "made" : null, "data-check": name }, html("div", null, heading, badge), html("p", null, extent));
  });
  const isThin = model.group.startsWith("pass ");
  const warning = html("p", { class: "callout unknown" }, html("strong", null, "This is a thin pass."), " Nothing outside the model vouches for its outputs, so a fault that it arrived with can go unseen.");
  return section("checks", "Held against", isThin && warning, html("ul", { class: "checks" }, items));
}

function targetSection(model) {
  const columns = [
    ["Target", (one) => [one.name, one.why && html("div", { class: "muted" }, one.why)]],
    ["Status", (one) => statusBadge(one.status)],
    ["Engine", (one) => [one.engine, one.device && html("div", { class: "muted" }, one.device)]],
    ["Precision", (one) => one.precision],
    ["Against the CPU", (one) => one.figure, "number"],
    ["Limit", (one) => one.limits],
  ];
  return model.targets && section("targets", "Targets", figureTable(columns, model.targets));
}
