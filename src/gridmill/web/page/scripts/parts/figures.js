// Headline figures.

import { h } from "../dom.js";
import { fraction, percent } from "../format.js";
import { amounts } from "./nodemap.js";
import { meter, note } from "./widgets.js";

export function figure(title, value, detail, { href, bar } = {}) {
  return h(
    href ? "a.card.figure" : "div.card.figure",
    { href },
    h("h2", title),
    h("strong", value),
    note(detail),
    bar,
  );
}

export function capacityFigures(capacity) {
  return amounts(capacity).map(([name, tone, used, total, text]) => {
    const part = fraction(used, total);
    return figure(name, percent(part), text, { bar: meter([part, tone]) });
  });
}
