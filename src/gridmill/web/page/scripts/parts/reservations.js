// Reservations as rows.

import { link } from "../address.js";
import { h } from "../dom.js";
import { counted, moment } from "../format.js";
import { card, table } from "./widgets.js";

const COLUMNS = [
  ["Name", ({ name }) => h("a", { href: link("nodes", { text: name }) }, name)],
  ["From", ({ start }) => moment(start)],
  ["Until", ({ end }) => (end ? moment(end) : "it is released")],
  ["Nodes", extent, ".optional"],
  ["For", beneficiaries, ".wide"],
];

export function reservationCard(reservations) {
  return reservations.length > 0 && card("Reservations", null, table(COLUMNS, reservations));
}

export function extent({ nodes }) {
  return nodes ? counted(nodes.length, "node") : "all nodes";
}

function beneficiaries(reservation) {
  const kinds = ["users", "groups", "accounts", "queues"].filter((kind) => reservation[kind]);
  return kinds.map((kind) => `${kind} ${reservation[kind].join(", ")}`).join("; ") || "maintenance";
}
