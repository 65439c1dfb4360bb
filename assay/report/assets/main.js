// Starts the page, from the data that `page_data/` wrote into it.

const THEME_KEY = "assay-theme";

/** The first line has the table, and each other line the rest of one model. Only a model that is opened is parsed. */
function readData() {
  const lines = byId("data").textContent.split("\n");
  const data = JSON.parse(lines[0]);
  for (const night of data.nights) night.moment = moment(night.at, data);
  data.byId = new Map(data.models.map((model, index) => [model.id, index]));
  data.whole = (id) => ({ ...data.models[data.byId.get(id)], ...JSON.parse(lines[data.byId.get(id) + 1]) });
  return data;
}

function showSummary(data) {
  const groups = [...document.querySelectorAll(".tally [data-status]")];
  fill(byId("shares"), groups.map(({ dataset }) => html("span", { "data-status": dataset.status, style: { flexGrow: dataset.count } })));
  for (const tag of document.querySelectorAll(".tag[data-run]:not(.new)")) fill(tag, `since ${momentOfRun(tag.dataset.run, data)}`).title = tag.dataset.run;
  document.querySelectorAll(".command").forEach(addCopyButton);
  if (data.nights.length < 2 || data.isGate) return;
  const series = [
    { name: "regressions", label: "regressed", values: data.nights.map((night) => night.regressed) },
    { name: "bad", label: "other bad", values: data.nights.map((night) => night.bad) },
    { name: "accepted", label: "accepted", values: data.nights.map((night) => night.accepted) },
  ];
  const scale = linearScale(data.nights.map((night) => night.regressed + night.bad + night.accepted), whole, 1);
  const say = (index) => series.map((one) => `${whole(one.values[index])} ${one.label}`).join(", ");
  fill(byId("fleet"), runChart(data, { title: "Each run", series, scale, marks: barMarks, height: 104, say }));
}

/** A link to a model keeps the search and the filter. A number clears the search, so that it shows that many rows. */
function followLinks(address) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    const { model, show } = viewIn(link.hash);
    if (model) return event.detail < 2 && address.open(model);
    address.change({ q: null, show });
    showTheTable();
  });
}

function showTheTable() {
  byId("fleet-models").scrollIntoView();
  byId("models").focus({ preventScroll: true });
}

/** A sandboxed frame has no storage, and there the choice lasts until the next reload. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function offerThemes() {
  const [button, root, system] = [byId("theme"), document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const ofSystem = () => (system.matches ? "dark" : "light");
  const other = () => ((root.dataset.theme || ofSystem()) === "dark" ? "light" : "dark");
  const label = () => fill(button, other() === "dark" ? "Dark theme" : "Light theme");
  root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
  button.addEventListener("click", () => {
    // Choosing the system's own theme goes back to following the system.
    root.dataset.theme = other() === ofSystem() ? "" : other();
    withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
    label();
  });
  system.addEventListener("change", label);
  label().hidden = false;
}

function start() {
  offerThemes();
  const data = readData();
  const address = followAddress((view) => {
    showRows(view);
    showModel(view.model);
  });
  const [showRows, showModel] = [modelTable(data, address), modelPanel(data, address.close)];
  const { q, show, model } = viewIn(location.hash);
  const isSharedFilter = !history.state && !model && (q || show);
  showSummary(data);
  followLinks(address);
  byId("no-script").remove();
  address.start();
  if (isSharedFilter) showTheTable();
}

start();
