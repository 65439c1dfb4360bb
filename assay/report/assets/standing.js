// How a model stands, now and in earlier runs, as badges and marks.

const statusBadge = (status) => html("span", { class: "status", "data-status": status }, status);

/** The group that it is counted in comes first. Its own status follows, where that says more. */
function badges(model) {
  const isUncompared = model.group.startsWith("pass ");
  return html(
    "span",
    { class: "tags" },
    html("span", { class: "status", "data-status": model.group }, isUncompared ? "pass" : model.group),
    isUncompared ? html("span", { class: "tag" }, "no reference") : model.status !== model.group && html("span", { class: "tag" }, model.status),
    model.accepted && model.group !== "accepted" && html("span", { class: "tag" }, "accepted"),
  );
}

/** Its status in one run, and the group that this put it in. */
function standingIn(model, index, data) {
  const isRegressed = model.regressedOn?.includes(index);
  const status = data.statuses[model.ranks[index]] ?? (isRegressed ? "missing" : "absent");
  if (!isRegressed) return { status, group: status };
  if (!model.acceptedOn?.includes(index)) return { status, group: "regressed" };
  return { status, group: ["invalid", "error", "fail"].includes(status) ? status : "accepted" };
}

function standingText({ status, group }) {
  return status === group ? status : `${status}, ${group}`;
}

/** A mark for each of the last `most` runs. One that passed is also lower, for those who cannot tell by colour. */
function statusStrip(model, data, most) {
  const marks = [...data.nights.entries()].slice(-most).map(([index, night]) => {
    const standing = standingIn(model, index, data);
    return { "data-status": standing.group, title: `${night.moment}: ${standingText(standing)}` };
  });
  const clean = marks.filter((mark) => mark["data-status"] === "pass").length;
  const label = `Passed with no regression in ${clean} of ${counted(marks.length, "run")}`;
  return html("div", { class: "strip", role: "img", "aria-label": label }, marks.map((mark) => html("span", mark)));
}
