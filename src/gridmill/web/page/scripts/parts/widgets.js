// The pieces that all views are made of.

import { choose, current, withChoices } from "../address.js";
import { h } from "../dom.js";

const TYPING_PAUSE_MS = 150;

export function heading(title, ...beside) {
  return h("header.heading", h("h1", title), beside);
}

export function card(title, beside, ...body) {
  return h("section.card", h("header", h("h2", title), beside), body);
}

export function note(...text) {
  return h("span.quiet", text);
}

export function empty(title, ...advice) {
  return h("div.empty", h("strong", title), h("p", advice));
}

/** `tone` is one of those in theme.css, here and below. */
export function badge(text, tone) {
  return h("span.badge", { "data-tone": tone }, text);
}

/** A bar of `[fraction, tone]` parts. It only repeats what the text beside it says. */
export function meter(...parts) {
  const part = ([size, tone]) => h("i", { "data-tone": tone, style: { width: `${100 * size}%` } });
  return h("span.meter", { "aria-hidden": "true" }, parts.map(part));
}

export function key(tone, ...text) {
  return h("span.key", { "data-tone": tone }, text);
}

/** Links that set one of the address's choices to each `[value, label]`. The first is the default. */
export function tabs(choice, options, alsoSet = {}) {
  const chosen = current().choices[choice] ?? options[0][0];
  const tab = ([value, label]) =>
    h(
      "a",
      {
        href: withChoices({ ...alsoSet, [choice]: value }),
        "aria-current": value === chosen && "true",
      },
      label,
    );
  return h("div.tabs", { role: "group", "aria-label": choice }, options.map(tab));
}

/** A field that sets the choice `text` as it is typed in. */
export function searchField(label, text = "") {
  const field = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: text,
    maxlength: 256,
  });
  let timer;
  field.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(
      () => field.isConnected && choose({ text: field.value, offset: "" }),
      TYPING_PAUSE_MS,
    );
  });
  return h("label.search", field, h("kbd", { "aria-hidden": "true" }, "/"));
}

/** Columns are `[title, cell, classes]`, where `cell` makes the content for a row. */
export function table(columns, rows) {
  const head = columns.map(([title, , classes = ""]) => h(`th${classes}`, { scope: "col" }, title));
  const line = (row) =>
    h(
      "tr",
      columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row))),
    );
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** Those of some `[term, value]` pairs that have a value. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}
