// One job: why it waits or how it ended, what it used, its history and its output.

import { link } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import {
  capitalised,
  counted,
  duration,
  fraction,
  moment,
  number,
  sentence,
  size,
} from "../format.js";
import { controlDialog, controlButtons } from "../parts/controls.js";
import { PAGE_JOBS, jobTable, request, stateBadge, taskMeter } from "../parts/jobtable.js";
import { card, empty, facts, heading, key, meter, note, table, tabs } from "../parts/widgets.js";

export const section = "jobs";

const STREAMS = [
  ["stdout", "Output"],
  ["stderr", "Errors"],
];
const TASKS = [
  ["", "All"],
  ["true", "Failed"],
];
const MOST_HOSTS = 12;
const NEARLY_ALL = 0.9;

export function open(_, refresh) {
  return [controlDialog(refresh)];
}

export async function load({ id, stream, failed, offset }) {
  const found = await get("job", { id, stream });
  const tasks = found.info.tasks && (await get("tasks", { id, failed, offset, limit: PAGE_JOBS }));
  return { ...found, tasks };
}

export function render({ info, story, why, output, tasks }, { offset = 0 }) {
  const { job } = story;
  return [
    heading(h("bdi", job.name), stateBadge(job), note(job.id), controlButtons(story)),
    explanation(job, why),
    h(
      "div.columns",
      job.tasks ? tasksCard(job) : usageCard(info, job),
      detailsCard(info, story),
      historyCard(story.history),
    ),
    tasks ? taskListCard(tasks, Number(offset)) : outputCard(output),
  ];
}

function explanation({ state }, { summary, details, remedy, expected_start }) {
  const title = { running: "How it stands", finished: "How it ended" }[state] ?? "Why it waits";
  return card(
    title,
    expected_start && note(`Expected to start at ${moment(expected_start)}`),
    h("p.lead", `${capitalised(summary)}.`),
    details.length > 0 &&
      h(
        "ul.points",
        details.map((text) => h("li", text)),
      ),
    remedy ? h("p.remedy", h("strong", "What helps: "), remedy) : null,
  );
}

function usageCard({ cpu_seconds = 0, peak_memory_bytes = 0 }, job) {
  const { wall_seconds = 0 } = job;
  const rows = [
    {
      name: "Time",
      tone: "slots",
      used: wall_seconds,
      asked: job.walltime_seconds,
      text: duration,
    },
    {
      name: "Memory",
      tone: "memory",
      used: peak_memory_bytes,
      asked: job.memory_bytes,
      text: size,
    },
    {
      name: "CPUs",
      tone: "good",
      used: wall_seconds && cpu_seconds / wall_seconds,
      asked: job.slots,
      text: number,
    },
  ];
  const bar = ({ name, tone, used, asked }) => {
    const part = fraction(used, asked);
    return asked && meter([part, part > NEARLY_ALL && name !== "CPUs" ? "bad" : tone]);
  };
  const columns = [
    ["Resource", ({ name }) => name],
    ["Asked for", ({ asked, text }) => (asked ? text(asked) : note("no limit")), ".number"],
    ["Used", ({ used, text }) => (job.started_at ? text(used) : note("none")), ".number"],
    ["Of that", bar, ".wide"],
  ];
  return card("Asked for and used", null, table(columns, rows));
}

function tasksCard({ tasks }) {
  const waiting = tasks.total - tasks.running - tasks.succeeded - tasks.failed;
  const counts = [
    ["good", tasks.succeeded, "succeeded"],
    ["bad", tasks.failed, "failed"],
    ["slots", tasks.running, "running"],
    ["neutral", waiting, "waiting"],
  ];
  return card(
    counted(tasks.total, "task"),
    null,
    taskMeter(tasks),
    h(
      "span.legend",
      counts.map(([tone, count, text]) => key(tone, `${number(count)} ${text}`)),
    ),
  );
}

function taskListCard(page, offset) {
  const list = page.total
    ? jobTable(page, offset)
    : empty("No task has failed", "Those that fail or are deleted appear here.");
  return card("Tasks", tabs("failed", TASKS, { offset: "" }), list);
}

function detailsCard({ hosts = [], resources, run_count }, { job, foreign_nodes }) {
  const host = (name) =>
    foreign_nodes.includes(name) ? h("span", name) : h("a", { href: link("node", { name }) }, name);
  const more = hosts.length > MOST_HOSTS && note(`and ${number(hosts.length - MOST_HOSTS)} more`);
  const pairs = [
    ["Owner", h("a", { href: link("jobs", { owner: job.owner }) }, job.owner)],
    ["Queue", h("a", { href: link("jobs", { queue: job.queue }) }, job.queue)],
    ["Asks for", request(job)],
    [
      "Resources",
      Object.entries(resources)
        .map((pair) => pair.join("="))
        .join(", "),
    ],
    ["Nodes", hosts.length && h("span.legend", hosts.slice(0, MOST_HOSTS).map(host), more)],
    ["Runs", run_count > 1 && number(run_count)],
  ];
  return card("Details", null, facts(pairs));
}

function historyCard(history) {
  const entry = ([at, text]) =>
    h("li", h("span", capitalised(text)), note(moment(at, { exact: true })));
  return card("History", null, h("ol.history", history.map(entry)));
}

function outputCard({ path, text, is_cut, trouble }) {
  const tail = h(
    "div.output",
    { tabindex: 0, role: "region", "aria-label": "The end of the file" },
    h("pre", is_cut && "…", text),
  );
  const body = text
    ? tail
    : empty("Nothing to read", trouble ? `${sentence(trouble)}.` : "The file is empty.");
  return card("Output", [h("code.quiet", path), tabs("stream", STREAMS)], body);
}
