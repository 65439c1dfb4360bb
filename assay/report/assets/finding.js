// What was found about a model, since when, and how far it is from its baseline.

function findingSection(model, data) {
  const { regression } = model;
  const callout = (tone, lead, text) => html("p", { class: `callout ${tone}` }, html("strong", null, lead), " ", text);
  const tone = ["regressed", "worse"].includes(model.group) ? "bad" : "";
  const isBad = !regression && ["invalid", "error", "fail"].includes(model.status);
  return html(
    "section",
    { id: "finding" },
    regression && callout(tone, `Regression: ${model.kind} (cause: ${regression.cause}).`, regression.message),
    model.accepted && html("p", { class: "callout good" }, model.accepted),
    model.why && html("p", { class: isBad ? "callout bad" : null }, model.why),
    model.unjudged?.map((line) => callout("unknown", "Not judged.", line)),
    model.warnings?.map((line) => callout("unknown", "Warning.", line)),
    factList([
      ["Since", since(model, data)],
      ["Held to", regression && `${data.against ? "The" : "The accepted"} run of ${momentOfRun(regression.accepted_run, data)}`],
      ["Why it ran", model.change?.[0]],
      ["Against accepted outputs", model.change?.[1]],
      ["Time", model.change?.[2] && `${model.change[2]} the accepted model's`],
      ["Agreement", model.baseline && againstBaseline(model.baseline, data)],
    ]),
  );
}

function since(model, data) {
  if (model.group === "worse") return "This change";
  if (model.regression) {
    if (data.against) return null;
    const when = momentOfRun(model.regression.since, data);
    return model.regression.since === data.run ? `This run, ${when}` : [when, runsSince(data.nights.findIndex((night) => night.id === model.regression.since), data)];
  }
  const last = data.nights.length - 1;
  if (model.status === "pass" || data.nights[last]?.id !== data.run) return null;
  const start = [...model.ranks].findLastIndex((rank) => rank !== model.ranks[last]) + 1;
  // Left of the seam, runs that the trends leave out may have had another status.
  if (data.seam && start <= data.seam) return `${data.nights[data.seam].moment}, or earlier`;
  const isFirst = !model.ranks.slice(0, start).trim();
  return [start === last && "This run, ", data.nights[start].moment, isFirst && ", its first night", runsSince(start, data)];
}

function runsSince(index, data) {
  const count = data.nights.length - index - Number(data.isGate);
  return index >= data.seam && count > 1 && ` (${counted(count, "run")})`;
}

/** Such as "39.5 to 12.1 dB against its baseline model.onnx, limit 36.5 dB". */
function againstBaseline(baseline, data) {
  const other = [baseline.isEarlierVersion ? "its earlier version " : "its baseline ", data.byId.has(baseline.model) ? modelLink(baseline.model) : baseline.model];
  if (baseline.value == null) return ["Not compared with ", other];
  const words = baseline.metric === "sqnr_db" ? (value) => decibels(unclamped(value)) : (value) => `${percent(value)} unequal`;
  const [now, before] = [baseline.value, baseline.accepted].map((value) => (value == null ? null : words(value)));
  const from = before && before !== now && `${now.endsWith(" dB") ? before.replace(" dB", "") : before} to `;
  const limit = baseline.limit == null ? baseline.limits : words(baseline.limit);
  const where = html("div", { class: "muted" }, "The output ", html("code", null, baseline.output), ` on ${exampleName(baseline.example)}`, before === now && ", as when it was accepted");
  return [html("strong", null, from, now), " against ", other, limit && `, limit ${limit}`, where];
}
