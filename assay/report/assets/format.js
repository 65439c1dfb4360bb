// Figures and names, as a person reads them.

const NONFINITE = { "+": Infinity, "-": -Infinity, nan: NaN };
const NOTHING = "–";

/** The data spells infinities and NaN as text. */
const figure = (value) => (typeof value === "string" ? NONFINITE[value] : (value ?? null));

/** A series has commas between its figures. An empty one repeats the last, and "?" is none. */
function seriesOf(text) {
  let last = null;
  return text.split(",").map((word) => (last = word === "" ? last : word === "?" ? null : (NONFINITE[word] ?? Number(word))));
}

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

function bytes(value) {
  if (value == null) return NOTHING;
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(value) / 3 + 1e-4)));
  return `${decimal(value / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// Making a formatter costs far more than using one.
const DAYS = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
const day = (at) => DAYS.format(new Date(at));
const clock = (at, length = 5) => new Date(at).toISOString().slice(11, 11 + length);

/** With its year, if that is not the last run's. */
function moment(at, data) {
  const [year, latest] = [at, data.nights.at(-1)?.at].map((one) => new Date(one).getUTCFullYear());
  return `${day(at)}, ${year === latest ? "" : `${year}, `}${clock(at)} UTC`;
}

/** When a run began. One that the trends leave out has that in its id, as in 20260102T020000000Z-1a2b3c. */
function momentOfRun(id, data) {
  const stated = id.replace(/^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d).*/, "$1-$2-$3T$4:$5Z");
  const at = data.nights.find((night) => night.id === id)?.at ?? stated;
  return Number.isNaN(Date.parse(at)) ? id : moment(at, data);
}

/** Outputs that are equal, or cannot be compared, are stored as 300 dB either way. */
const unclamped = (value) => (Math.abs(value) >= 300 ? value * Infinity : value);

const exampleName = (name) => name.replace(/^made-up(?= |$)/, "made-up inputs");

function comparisonName(comparison, data) {
  return { history: data.against ? "other run" : "accepted", invariance: "itself", device: "targets" }[comparison] ?? comparison;
}

/** A path breaks best after a slash. */
const breakable = (path) => path.split(/(?<=\/)/).map((part) => [part, html("wbr")]);

const modelLink = (id, text = id) => html("a", { href: `#model=${encodeURIComponent(id)}` }, breakable(text));
