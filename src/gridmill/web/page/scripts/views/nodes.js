// The map of the nodes, with a filter.

import { get } from "../api.js";
import { counted } from "../format.js";
import { legend, nodeMap } from "../parts/nodemap.js";
import { reservationCard } from "../parts/reservations.js";
import { card, empty, heading, searchField } from "../parts/widgets.js";

export const section = "nodes";

export function open({ text }) {
  return [heading("Nodes", searchField("Filter by name, property, queue or state", text))];
}

export function load() {
  return get("overview");
}

export function render(overview, { text = "" }) {
  const words = text.toLowerCase().split(/\s+/);
  const nodes = overview.nodes.filter((node) =>
    words.every((word) => description(node).includes(word)),
  );
  const map = nodes.length
    ? nodeMap(nodes, overview)
    : empty("No node matches", "Try fewer words.");
  return [
    card(counted(nodes.length, "node"), legend(), map),
    reservationCard(overview.reservations),
  ];
}

function description({ name, state, properties, queues, reservations, note }) {
  return [name, state, properties, queues, reservations, note].flat().join(" ").toLowerCase();
}
