// Jobs as rows.

import { link, withChoices } from "../address.js";
import { h } from "../dom.js";
import {
  NOTHING,
  capitalised,
  counted,
  duration,
  moment,
  number,
  shortId,
  size,
} from "../format.js";
import { badge, meter, note, table } from "./widgets.js";

export const PAGE_JOBS = 50;

const TONES = { queued: "waiting", held: "held", deferred: "held", running: "slots" };

const COLUMNS = [
  ["Job", jobLink, ".wide"],
  ["State", stateBadge],
  [
    "Owner",
    (job) => h("a.plain", { href: link("jobs", { owner: job.owner }) }, job.owner),
    ".optional",
  ],
  [
    "Queue",
    (job) => h("a.plain", { href: link("jobs", { queue: job.queue }) }, job.queue),
    ".optional",
  ],
  ["Asks for", (job) => note(request(job)), ".optional"],
  ["Progress", progress, ".optional"],
  ["Submitted", (job) => note(moment(job.submitted_at)), ".number.optional"],
];

export function jobTable({ jobs, total }, offset) {
  const step = (label, to) =>
    to > -PAGE_JOBS && to < total
      ? h("a.button", { href: withChoices({ offset: Math.max(to, 0) || "" }) }, label)
      : h("a.button", { "aria-disabled": "true" }, label);
  const range = jobs.length ? `${number(offset + 1)}–${number(offset + jobs.length)}` : "None";
  return [
    table(COLUMNS, jobs),
    h(
      "footer",
      note(`${range} of ${number(total)}`),
      step("Previous", offset - PAGE_JOBS),
      step("Next", offset + PAGE_JOBS),
    ),
  ];
}

export function jobLink(job) {
  return h(
    "a.job",
    { href: link("job", { id: job.id }), title: job.name },
    note(shortId(job.id)),
    h("bdi", job.name),
  );
}

export function stateBadge(job) {
  if (job.is_suspended) return badge("Suspended", "held");
  if (job.state !== "finished") return badge(capitalised(job.state), TONES[job.state]);
  if (job.cause === "cancelled") return badge("Deleted", "neutral");
  return job.exit_status === 0 ? badge("Succeeded", "good") : badge("Failed", "bad");
}

export function request(job) {
  const parts = [
    counted(job.slots, "slot"),
    job.memory_bytes && size(job.memory_bytes),
    job.gpus && counted(job.gpus, "GPU"),
  ];
  return parts.filter(Boolean).join(" · ");
}

export function taskMeter({ total, succeeded, failed, running }) {
  return meter([succeeded / total, "good"], [failed / total, "bad"], [running / total, "slots"]);
}

function progress({ tasks, started_at, ended_at, wall_seconds: seconds = 0, walltime_seconds }) {
  if (tasks) {
    return h(
      "span.gauge",
      taskMeter(tasks),
      `${number(tasks.succeeded + tasks.failed)} of ${counted(tasks.total, "task")}`,
    );
  }
  if (!started_at) return note(NOTHING);
  if (ended_at || !walltime_seconds) return duration(seconds);
  return h(
    "span.gauge",
    meter([seconds / walltime_seconds, "slots"]),
    `${duration(seconds)} of ${duration(walltime_seconds)}`,
  );
}
