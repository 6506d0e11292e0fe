// What runs, and what is expected to start, against the clock.

import { link } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, fraction, moment, number } from "../format.js";
import { jobLink, request } from "../parts/jobtable.js";
import { extent } from "../parts/reservations.js";
import { empty, heading, note, tabs } from "../parts/widgets.js";

export const section = "timeline";

const MOST_JOBS = 40;
const HOUR = 3600;
const SPANS = [
  ["", "Fit"],
  ["1", "1 hour"],
  ["6", "6 hours"],
  ["24", "1 day"],
  ["168", "1 week"],
];
const TICK_SECONDS = [
  60,
  300,
  900,
  1800,
  HOUR,
  3 * HOUR,
  6 * HOUR,
  12 * HOUR,
  24 * HOUR,
  48 * HOUR,
];
const MOST_TICKS = 8;
const LEAST_SECONDS = 300;
const MOST_SECONDS = 168 * HOUR;
/** How much of the past is shown, as a part of the future that is. */
const PAST = 0.15;

export async function load() {
  const [timeline, overview] = await Promise.all([
    get("timeline", { limit: MOST_JOBS }),
    get("overview", { nodes: false }),
  ]);
  return { ...timeline, counts: overview.jobs, reservations: overview.reservations };
}

export function render({ at, running, upcoming, counts, reservations }, { hours }) {
  const started = running.map((job) => runningRow(job, at));
  const expected = upcoming.map((each) => upcomingRow(each, at));
  const groups = [
    ["Running", started, counts.running, "those that must end first"],
    ["Expected to start", expected, counts.queued, "the first in line"],
    ["Reservations", reservations.map(reservationRow)],
  ].filter(([, rows]) => rows.length);
  const top = heading(
    "Timeline",
    note("If every job takes all of its walltime"),
    tabs("hours", SPANS),
  );
  if (!groups.length) {
    return [
      top,
      h("div.card", empty("Nothing runs or waits its turn", "Queued jobs appear here.")),
    ];
  }

  const wanted = hours * HOUR || fittingSeconds([...started, ...expected], at);
  const future = Math.min(Math.max(wanted, LEAST_SECONDS), MOST_SECONDS);
  const [from, to] = [at - PAST * future, at + future];
  const place = (time) => fraction(time - from, to - from);
  const group = ([title, rows, total, which]) => [
    h(
      "h2",
      title,
      rows.length === MOST_JOBS &&
        total > MOST_JOBS &&
        note(`${MOST_JOBS} of ${number(total)}: ${which}`),
    ),
    rows.map((each) => lane(each, place)),
  ];
  return [
    top,
    h(
      "section.card.timeline",
      { style: { "--now": place(at) } },
      axis(from, to, place),
      groups.map(group),
    ),
  ];
}

function runningRow(job, now) {
  const left = (job.walltime_seconds ?? Infinity) - (job.wall_seconds ?? 0);
  const row = { ...jobLabels(job), start: job.started_at, end: now + left };
  if (job.is_suspended) return { ...row, tone: "held", text: "suspended" };
  const text = left < Infinity ? `${duration(left)} left` : "no walltime";
  return { ...row, tone: "slots", text };
}

function upcomingRow({ job, expected_start: start }, now) {
  const text = start ? `in ${duration(start - now)}` : "cannot be foreseen";
  const end = start && start + (job.walltime_seconds ?? Infinity);
  return { ...jobLabels(job), tone: "waiting", start, end, text };
}

function jobLabels(job) {
  return { label: jobLink(job), about: `${job.owner} · ${request(job)}` };
}

function reservationRow(reservation) {
  const { name, start, end } = reservation;
  const label = h("a.job", { href: link("nodes", { text: name }) }, h("bdi", name));
  return {
    label,
    about: extent(reservation),
    tone: "held",
    start,
    end: end ?? Infinity,
    text: `from ${moment(start)}`,
  };
}

/** A few very long jobs must not squeeze all the others. */
function fittingSeconds(rows, now) {
  const ends = rows
    .map(({ end }) => end)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  return ends.length ? 1.05 * (ends[Math.floor(0.9 * ends.length)] - now) : HOUR;
}

function axis(from, to, place) {
  const step = TICK_SECONDS.find((seconds) => (to - from) / seconds <= MOST_TICKS);
  const zoneSeconds = 60 * new Date().getTimezoneOffset();
  const first = Math.ceil((from - zoneSeconds) / step) * step + zoneSeconds;
  const times = Array.from(
    { length: Math.ceil((to - first) / step) },
    (_, index) => first + index * step,
  );
  const tick = (time) =>
    h(
      "span",
      { style: { "--at": place(time) } },
      moment(time)
        .split(", ")
        .at(step < 24 * HOUR ? -1 : 0),
    );
  return h("div.lane.axis", h("div.track", times.map(tick)));
}

function lane({ label, about, tone, start, end, text }, place) {
  const isShown = start !== null && place(start) < 1;
  const span = `${moment(start)} to ${end < Infinity ? moment(end) : "no set end"}`;
  const bar = {
    "data-tone": tone,
    "data-open": place(end) === 1 && "",
    title: span,
    style: { "--from": place(start), "--to": place(end) },
  };
  return h(
    "div.lane",
    label,
    note(about),
    h("div.track", isShown && h("i", bar)),
    h("span.when", text),
  );
}
