// Shows the view that the address names, and keeps it up to date.
//
// A view module exports `section` (its place in the menu), `load(choices)`, which fetches its data,
// and `render(data, choices)`. It may export `open(choices, refresh)`, to make once whatever stands
// above that and has a state of its own, such as a search field.

import { current, link } from "./address.js";
import { Outage, get } from "./api.js";
import { h, patch } from "./dom.js";
import { sentence } from "./format.js";
import * as pace from "./pace.js";
import { empty } from "./parts/widgets.js";
import * as grid from "./views/grid.js";
import * as job from "./views/job.js";
import * as jobs from "./views/jobs.js";
import * as node from "./views/node.js";
import * as nodes from "./views/nodes.js";
import * as overview from "./views/overview.js";
import * as timeline from "./views/timeline.js";

const VIEWS = new Map(Object.entries({ grid, job, jobs, node, nodes, timeline }));

const IDENTITY_RETRY_MS = 5000;

const main = document.querySelector("main");
const outage = document.querySelector("#outage");
let view, content, timer, lastPlace;
let latestRefresh = 0;

function navigate() {
  const { path, choices } = current();
  const wanted = VIEWS.get(path) ?? overview;
  if (wanted !== view) {
    const isFirst = !view;
    view = wanted;
    content = h("div.stack", { "aria-busy": "true" });
    main.replaceChildren(...(view.open?.(choices, refresh) ?? []), content);
    for (const item of document.querySelectorAll("nav a")) {
      item.ariaCurrent = item.hash === link(view.section) ? "page" : null;
    }
    if (!isFirst) main.focus({ preventScroll: true });
  }
  const field = searchField();
  if (field && field !== document.activeElement) field.value = choices.text ?? "";
  const place = JSON.stringify([path, choices.offset ?? ""]);
  if (place !== lastPlace) scrollTo(0, 0);
  lastPlace = place;
  pace.restart();
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++latestRefresh;
  const { choices } = current();
  const shown = view;
  const outcome = await shown
    .load(choices)
    .then((data) => shown.render(data, choices))
    .catch((error) =>
      error instanceof Outage ? error : empty("Nothing to show", sentence(error.message)),
    );
  if (turn !== latestRefresh) return;
  const isOutage = outcome instanceof Outage;
  patch(outage, isOutage && sentence(outcome.message));
  if (!isOutage) patch(content, outcome);
  content.removeAttribute("aria-busy");
  document.title = `${main.querySelector("h1")?.textContent ?? "Cluster"} · gridmill`;
  timer = setTimeout(() => document.hidden || refresh(), pace.restMs());
}

async function showIdentity() {
  try {
    const { caller, server } = await get("overview", { nodes: false });
    patch(document.querySelector("#identity"), caller, h("span.quiet", ` on ${server}`));
  } catch {
    setTimeout(showIdentity, IDENTITY_RETRY_MS);
  }
}

function onKey(event) {
  if (event.key !== "/" || event.target.closest("input, textarea, dialog")) return;
  event.preventDefault();
  if (!searchField()) {
    location.hash = link("jobs");
    navigate();
  }
  searchField().focus();
  searchField().select();
}

function searchField() {
  return main.querySelector("[type=search]");
}

addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();
showIdentity();
