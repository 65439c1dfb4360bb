// Starts the page, from the data that `page_data.py` wrote into it.

function showSummary(data) {
  const kinds = [...document.querySelectorAll(".tally [data-status]")];
  fill(byId("shares"), kinds.map(({ dataset }) => html("span", { "data-status": dataset.status, style: { flexGrow: dataset.count } })));
  const started = new Map(data.nights.map((night) => [night.id, night.at]));
  for (const tag of document.querySelectorAll(".tag[data-run]:not(.new)")) {
    if (started.has(tag.dataset.run)) fill(tag, `since ${moment(started.get(tag.dataset.run))}`).title = tag.dataset.run;
  }
  if (data.nights.length < 2) return;
  const series = [
    { name: "regressions", label: "regressed", values: data.nights.map((night) => night.regressions) },
    { name: "bad", label: "otherwise bad", values: data.nights.map((night) => night.bad) },
  ];
  const scale = linearScale(data.nights.map((night) => night.regressions + night.bad), whole, 1);
  const say = (index) => series.map((one) => `${whole(one.values[index])} ${one.label}`).join(", ");
  fill(byId("fleet"), runChart(data, { title: "Found by each run", series, scale, marks: barMarks, height: 104, say }));
}

/** The address names the open model, so that a link can be shared and Back closes it. */
function followAddress(data) {
  const dialog = byId("detail");
  const models = new Map(data.models.map((model) => [model.id, model]));
  function follow() {
    const model = models.get(new URLSearchParams(location.hash.slice(1)).get("model"));
    if (model) showDetail(dialog, model, data);
    else dialog.close();
  }
  dialog.addEventListener("click", (event) => event.target === dialog && event.offsetX < 0 && dialog.close());
  dialog.addEventListener("close", () => !dialog.open && location.hash && history.replaceState(null, "", location.href.split("#")[0]));
  addEventListener("hashchange", follow);
  follow();
}

function offerThemes() {
  const [button, root, system] = [byId("theme"), document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const other = () => ((root.dataset.theme ?? (system.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const label = () => fill(button, other() === "dark" ? "Dark theme" : "Light theme");
  button.addEventListener("click", () => {
    root.dataset.theme = other();
    label();
  });
  system.addEventListener("change", label);
  label().hidden = false;
}

const report = JSON.parse(byId("data").textContent);
offerThemes();
showSummary(report);
showTable(report);
followAddress(report);
byId("no-script").remove();
