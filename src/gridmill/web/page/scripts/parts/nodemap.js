// The nodes, grouped by the queues that may use them: a card for each, or in a large cluster a tile.

import { link } from "../address.js";
import { h } from "../dom.js";
import { counted, fraction, number, size } from "../format.js";
import { badge, key, meter, note } from "./widgets.js";

const MOST_CARDS = 48;
const MOST_CELLS = 32;
const GIB = 2 ** 30;

export function nodeMap(nodes, { queues, reservations, at }) {
  const draw = nodes.length > MOST_CARDS ? tile : nodeCard;
  const locked = new Set(queues.filter((queue) => queue.is_locked).map((queue) => queue.name));
  const begun = new Set(reservations.filter((each) => each.start <= at).map((each) => each.name));
  const groups = [...Map.groupBy(nodes, (node) => (node.queues ?? []).join(" ")).values()];
  const group = (members) => {
    const names = members[0].queues ?? [];
    const queue = (name) =>
      h(
        "span.tag",
        { title: locked.has(name) && "Locked to these nodes" },
        locked.has(name) && padlock(),
        name,
      );
    return h(
      "section.group",
      { style: { "--nodes": members.length } },
      h(
        "h3",
        names.length ? names.map(queue) : "In no queue",
        note(counted(members.length, "node")),
      ),
      h(
        draw === tile ? "div.tiles" : "div.nodes",
        members.map((node) => draw(node, begun)),
      ),
    );
  };
  return h("div.map", groups.map(group));
}

export function legend() {
  return h(
    "span.legend",
    key("slots", "Slots"),
    key("memory", "Memory"),
    key("gpus", "GPUs"),
    h("span.key.outline", { "data-tone": "held" }, "Reserved"),
    h("span.key.outline", { "data-tone": "bad" }, "Out of service"),
  );
}

export function stateBadge(node) {
  if (!node.in_service) return badge(node.state.includes("down") ? "Down" : "Offline", "bad");
  return node.jobs ? badge(counted(node.jobs, "job"), "slots") : badge("Idle", "neutral");
}

/** Return `[name, tone, used, total, text]` for each thing that some nodes have. */
export function amounts({ slots, used_slots, memory_bytes, used_memory_bytes, gpus, used_gpus }) {
  return [
    ["Slots", "slots", used_slots, slots, `${number(used_slots)} of ${number(slots)}`],
    [
      "Memory",
      "memory",
      used_memory_bytes,
      memory_bytes,
      `${size(used_memory_bytes)} of ${size(memory_bytes)}`,
    ],
    ["GPUs", "gpus", used_gpus, gpus, `${number(used_gpus)} of ${number(gpus)}`],
  ].filter(([, tone, , total]) => total || tone === "slots");
}

function summary(node) {
  const lines = amounts(node.capacity).map(([name, , , , text]) => `${name}: ${text}`);
  const reserved = node.reservations && `Reserved: ${node.reservations.join(", ")}`;
  return [`${node.name} (${node.state})`, ...lines, reserved, node.note].filter(Boolean).join("\n");
}

function attributes(node, begun) {
  const reserved =
    node.reservations && (node.reservations.some((name) => begun.has(name)) ? "now" : "later");
  return {
    href: link("node", { name: node.name }),
    title: summary(node),
    "data-out": !node.in_service && "",
    "data-reserved": reserved,
  };
}

function nodeCard(node, begun) {
  const row = ([, tone, used, total]) => {
    const cell = (_, index) => h("i", { "data-tone": index < used && tone });
    const isCountable = tone !== "memory" && total > 0 && total <= MOST_CELLS;
    return [
      isCountable
        ? h("span.cells", Array.from({ length: total }, cell))
        : meter([fraction(used, total), tone]),
      note(
        tone === "memory"
          ? `${Math.round(used / GIB)}/${Math.round(total / GIB)} GiB`
          : `${used}/${total}`,
      ),
    ];
  };
  return h(
    "a.node",
    attributes(node, begun),
    h(
      "header",
      h("strong", node.name),
      !node.in_service
        ? stateBadge(node)
        : node.reservations && badge(node.reservations[0], "held"),
    ),
    h("div.amounts", amounts(node.capacity).map(row)),
  );
}

// Tiles are too many to tab through. The keyboard's way is the filter, which turns them into cards.
function tile(node, begun) {
  const fills = amounts(node.capacity).map(([, tone, used, total]) => [
    `--${tone}-used`,
    fraction(used, total).toFixed(2),
  ]);
  return h("a.tile", {
    ...attributes(node, begun),
    tabindex: -1,
    style: Object.fromEntries(fills),
  });
}

function padlock() {
  const shape = "M3.5 5V3.5a2.5 2.5 0 0 1 5 0V5H10v6H2V5zM5 5h2V3.5a1 1 0 0 0-2 0z";
  return h(
    "svg",
    { viewBox: "0 0 12 12", role: "img", "aria-label": "locked" },
    h("path", { d: shape, "fill-rule": "evenodd" }),
  );
}
