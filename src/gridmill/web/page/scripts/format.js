// Numbers and times, for people.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TIME = new Intl.DateTimeFormat("en", CLOCK);
const EXACT_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, second: "2-digit" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SPANS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const NOTHING = "–";

export function number(value) {
  return NUMBER.format(value);
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return a part of a whole, from 0 to 1. */
export function fraction(part, whole) {
  return whole ? Math.min(Math.max(part / whole, 0), 1) : 0;
}

export function percent(part) {
  return `${Math.round(100 * part)}%`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), SIZES.length - 1);
  return `${number(bytes / 1024 ** power)} ${SIZES[power]}`;
}

/** Return the two largest units, such as "3 h 20 min"; but no seconds beside many minutes. */
export function duration(seconds) {
  const whole = seconds < 600 ? Math.round(seconds) : 60 * Math.round(seconds / 60);
  const first = SPANS.findIndex(([, length]) => whole >= length);
  if (first < 0) return "0 s";
  const [[unit, length], [nextUnit, nextLength] = []] = SPANS.slice(first);
  const rest = Math.floor((whole % length) / nextLength);
  return `${Math.floor(whole / length)} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

/** Return a time in the reader's zone, with its day unless that is today. */
export function moment(seconds, { exact = false } = {}) {
  const date = new Date(1000 * seconds);
  if (Number.isNaN(date.getTime())) return "the far future";
  const time = (exact ? EXACT_TIME : TIME).format(date);
  return date.toDateString() === new Date().toDateString() ? time : `${DAY.format(date)}, ${time}`;
}

/** Return an id without its server. */
export function shortId(id) {
  return id.split(".")[0];
}

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** gridmill's messages are written to follow a colon. Its own name stays in lower case. */
export function sentence(text) {
  return text.startsWith("gridmill") ? text : capitalised(text);
}
