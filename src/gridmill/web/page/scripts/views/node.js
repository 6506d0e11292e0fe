// One node, and the jobs on it.

import { get } from "../api.js";
import { h } from "../dom.js";
import { capacityFigures } from "../parts/figures.js";
import { PAGE_JOBS, jobTable } from "../parts/jobtable.js";
import { stateBadge } from "../parts/nodemap.js";
import { reservationCard } from "../parts/reservations.js";
import { card, empty, facts, heading } from "../parts/widgets.js";

export const section = "nodes";

export async function load({ name, offset }) {
  const overview = await get("overview");
  const node = overview.nodes.find((each) => each.name === name);
  if (!node) throw new Error(`no node is called ${name}`);
  const reservations = overview.reservations.filter((each) =>
    node.reservations?.includes(each.name),
  );
  return { node, reservations, page: await get("jobs", { node: name, offset, limit: PAGE_JOBS }) };
}

export function render({ node, reservations, page }, { offset = 0 }) {
  const about = facts([
    ["State", node.state],
    ["Note", node.note],
    ["Queues", node.queues?.join(", ") ?? "none"],
    ["Properties", node.properties?.join(", ")],
  ]);
  return [
    heading(node.name, stateBadge(node)),
    h("div.figures", capacityFigures(node.capacity), h("div.card", about)),
    card(
      "Jobs",
      null,
      page.total
        ? jobTable(page, Number(offset))
        : empty("No jobs", "None that you may see runs here."),
    ),
    reservationCard(reservations),
  ];
}
