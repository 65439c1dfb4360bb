// Figures and statuses, as a person reads them.

const NONFINITE = { "+": Infinity, "-": -Infinity, nan: NaN };
const NOTHING = "–";

/** The data spells infinities and NaN as text. */
const figure = (value) => (typeof value === "string" ? NONFINITE[value] : (value ?? null));
const whole = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function decimal(value, digits = 3) {
  if (value == null) return NOTHING;
  if (!Number.isFinite(value)) return String(value).replace("Infinity", "∞");
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e5) ? rounded.toExponential().replace("+", "") : String(rounded);
}

const percent = (value) => (value == null ? NOTHING : `${decimal(100 * value)}%`);

function decibels(value) {
  if (value == null || Number.isNaN(value)) return NOTHING;
  return Number.isFinite(value) ? `${value.toFixed(1)} dB` : value > 0 ? "identical" : "unlike";
}

function seconds(value) {
  if (value == null) return NOTHING;
  if (!value || value >= 1) return `${decimal(value)} s`;
  return value >= 1e-3 ? `${decimal(value * 1e3)} ms` : `${decimal(value * 1e6)} µs`;
}

function mebibytes(value) {
  if (value == null) return NOTHING;
  return value >= 1024 ? `${decimal(value / 1024)} GiB` : `${decimal(value, value < 1000 ? 3 : 4)} MiB`;
}

// Making a formatter costs far more than using one.
const DAYS = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
const day = (at) => DAYS.format(new Date(at));
const clock = (at, length = 5) => new Date(at).toISOString().slice(11, 11 + length);
const moment = (at) => `${day(at)}, ${clock(at)} UTC`;

function comparisonName(comparison, data) {
  return comparison === "history" ? (data.against ? "other run" : "accepted") : comparison;
}

const isOpen = (model) => Boolean(model.regression && !model.accepted);

/** A path breaks best after a slash. */
const breakable = (path) => path.split(/(?<=\/)/).map((part) => [part, html("wbr")]);

function badges(model) {
  return html(
    "span",
    { class: "tags" },
    isOpen(model) && model.status !== "regressed" && html("span", { class: "tag bad" }, "regressed"),
    html("span", { class: "status", "data-status": model.status }, model.status),
    model.accepted && html("span", { class: "tag" }, "accepted"),
    model.unjudged && html("span", { class: "tag unknown" }, "not judged"),
  );
}

/** A mark for each of the last `most` runs. One that passed is also lower, for those who cannot tell by colour. */
function statusStrip(model, data, most = Infinity) {
  const marks = [...data.nights.entries()].slice(-most).map(([index, night]) => {
    const status = data.statuses[model.trend.status[index]] ?? "absent";
    const regressed = model.trend.regressed.includes(index);
    const title = `${moment(night.at)}: ${status}${regressed && status !== "regressed" ? ", regressed" : ""}`;
    return { "data-status": regressed ? "regressed" : status, title };
  });
  const clean = marks.filter((mark) => mark["data-status"] === "pass").length;
  const label = `Passed with no regression in ${clean} of ${counted(marks.length, "run")}`;
  return html("div", { class: "strip", role: "img", "aria-label": label }, marks.map((mark) => html("span", mark)));
}
