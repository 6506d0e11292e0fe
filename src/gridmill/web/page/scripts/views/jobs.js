// Searching the jobs. The server does it, and sends one page.

import { withChoices } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { capitalised } from "../format.js";
import { PAGE_JOBS, jobTable } from "../parts/jobtable.js";
import { empty, heading, searchField, tabs } from "../parts/widgets.js";

export const section = "jobs";

const STATES = ["", "running", "queued", "held", "deferred", "finished", "failed"].map((state) => [
  state,
  capitalised(state || "all"),
]);

export function open({ text }) {
  return [heading("Jobs", searchField("Search by id, name, owner or queue", text))];
}

export function load({ text, state, owner, queue, offset }) {
  const byState = state === "failed" ? { failed: true } : { state };
  return get("jobs", { text, owner, queue, offset, limit: PAGE_JOBS, ...byState });
}

export function render(page, choices) {
  const filter = (name) =>
    h(
      "a.button",
      { href: withChoices({ [name]: "", offset: "" }), title: "Remove this filter" },
      `${name}: ${choices[name]} ×`,
    );
  const filters = ["owner", "queue"].filter((name) => choices[name]).map(filter);
  const nothing = Object.keys(choices).length
    ? empty("No job matches", "A job that has left the listing is found by its whole id.")
    : empty(
        "No jobs yet",
        "Submit one with ",
        h("code", "qsub"),
        " or ",
        h("code", "gridmill run"),
        ".",
      );
  return h(
    "section.card",
    h("header", tabs("state", STATES, { offset: "" }), h("span.legend", filters)),
    page.total ? jobTable(page, Number(choices.offset ?? 0)) : nothing,
  );
}
