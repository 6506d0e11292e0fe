// The cluster at a glance.

import { link } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { NOTHING, counted, duration, fraction, number, percent } from "../format.js";
import { lineChart, shareChart } from "../parts/charts.js";
import { capacityFigures, figure } from "../parts/figures.js";
import { amounts, legend, nodeMap } from "../parts/nodemap.js";
import { badge, card, empty, heading, key, meter, note, table, tabs } from "../parts/widgets.js";

export const section = "";

const PERIODS = [
  ["3600", "1 hour"],
  ["21600", "6 hours"],
  ["86400", "24 hours"],
];
const KINDS = [
  ["user", "Users"],
  ["group", "Groups"],
  ["account", "Accounts"],
  ["queue", "Queues"],
];
const MOST_SHARES = 6;
const WAIT_SCALES = [10, 30, 60, 120, 240, 600, 1200, 3600, 7200, 14_400, 43_200, 86_400];

const QUEUE_COLUMNS = [
  ["Queue", ({ name }) => h("a", { href: link("jobs", { queue: name }) }, name)],
  ["State", queueState],
  ["Slots in use", queueSlots, ".wide.optional"],
  ["Running", ({ jobs }) => number(jobs.running), ".number"],
  ["Queued", ({ jobs }) => number(jobs.queued), ".number"],
  ["Held", ({ jobs }) => number(jobs.held + jobs.deferred), ".number.optional"],
  [
    "Mean wait",
    (queue) => (queue.jobs.queued ? duration(queue.mean_wait_seconds) : NOTHING),
    ".number.optional",
  ],
];

export async function load({ period = PERIODS[0][0] }) {
  const [overview, samples] = await Promise.all([
    get("overview"),
    get("samples", { seconds: period }),
  ]);
  return { overview, samples: [...samples.filter((each) => each.at < overview.at), overview] };
}

export function render({ overview, samples }, { share = KINDS[0][0] }) {
  const { nodes, queues } = overview;
  const serving = nodes.filter((node) => node.in_service).length;
  return [
    heading(
      "Overview",
      note(`${number(serving)} of ${counted(nodes.length, "node")} in service`),
      tabs("period", PERIODS),
    ),
    h("div.figures", jobFigures(overview), capacityFigures(overview.total)),
    h("div.columns", loadCard(samples), waitCard(samples), shareCard(overview.shares, share)),
    card(
      "Nodes",
      legend(),
      nodes.length
        ? nodeMap(nodes, overview)
        : empty("No nodes yet", "Add one with ", h("code", "gridmill up --join"), "."),
    ),
    card(
      "Queues",
      null,
      queues.length
        ? table(QUEUE_COLUMNS, queues)
        : empty("No queues yet", "Create one with ", h("code", "qmgr"), "."),
    ),
  ];
}

function jobFigures({ jobs }) {
  const others = `${number(jobs.held + jobs.deferred)} more held or deferred`;
  return [
    figure("Running", number(jobs.running), `${number(jobs.finished)} recently finished`, {
      href: link("jobs", { state: "running" }),
    }),
    figure("Queued", number(jobs.queued), others, { href: link("jobs", { state: "queued" }) }),
  ];
}

function loadCard(samples) {
  const series = amounts(samples.at(-1).total).map(([name, tone]) => {
    const field = tone === "memory" ? "memory_bytes" : tone;
    return { name, tone, value: ({ total }) => fraction(total[`used_${field}`], total[field]) };
  });
  const keys = h(
    "span.legend",
    series.map(({ name, tone }) => key(tone, name)),
  );
  return card("Load", keys, lineChart(samples, series, 1, percent));
}

function waitCard(samples) {
  const value = (sample) => sample.mean_wait_seconds;
  const longest = Math.max(...samples.map(value));
  const day = WAIT_SCALES.at(-1);
  const top =
    WAIT_SCALES.find((seconds) => seconds >= longest) ?? 2 * day * Math.ceil(longest / (2 * day));
  const series = { name: "Mean of queued jobs", tone: "waiting", value };
  return card(
    "Waiting time",
    key(series.tone, series.name),
    lineChart(samples, [series], top, duration),
  );
}

function shareCard(shares, kind) {
  const chosen = shares.filter((each) => each.kind === kind).slice(0, MOST_SHARES);
  const chart = chosen.length
    ? shareChart(chosen)
    : empty("No usage yet", "Shares appear once jobs have run.");
  return card("Fair share", tabs("share", KINDS), chart);
}

function queueState({ enabled, started }) {
  if (!started) return badge(enabled ? "Stopped" : "Closed and stopped", "bad");
  return enabled ? badge("Open", "good") : badge("Closed", "waiting");
}

function queueSlots({ routes_to, engine, used_slots, slots, nodes, is_locked }) {
  if (routes_to) return note(`routes to ${routes_to.join(", ") || "no queue"}`);
  if (engine !== "native") return note(`${number(used_slots)}, on ${engine}`);
  const where = `${is_locked ? "locked to" : "on"} ${counted(nodes, "node")}`;
  return h(
    "span.gauge",
    meter([fraction(used_slots, slots), "slots"]),
    `${number(used_slots)} of ${number(slots)}`,
    note(where),
  );
}
