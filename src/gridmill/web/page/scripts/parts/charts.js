// Charts. Their marks stretch with the page, so their labels are HTML, which does not.

import { link } from "../address.js";
import { h } from "../dom.js";
import { moment, number, percent } from "../format.js";
import { meter, note } from "./widgets.js";

const SHORT_SECONDS = 300;

/** Draw each `{name, tone, value}` of `series` over the samples, from 0 to `top`. */
export function lineChart(samples, series, top, label) {
  const [first, last] = [samples[0].at, samples.at(-1).at];
  const x = (sample) => (100 * (sample.at - first)) / (last - first || 1);
  const time = (at) => moment(at, { exact: last - first < SHORT_SECONDS });
  const reading = (sample) =>
    series.map(({ name, value }) => `${name} ${label(value(sample))}`).join(", ");

  const line = ({ tone, value }, index) => {
    const points = samples.map(
      (each) => `${x(each).toFixed(2)},${(100 - (100 * value(each)) / top).toFixed(2)}`,
    );
    return [
      index === 0 && h("path.area", { d: `M0,100L${points.join("L")}V100Z`, "data-tone": tone }),
      h("path.line", { d: `M${points.join("L")}`, "data-tone": tone }),
    ];
  };
  const tip = (sample, index) => {
    const from = x(samples[index]);
    return h(
      "rect",
      { x: from, width: x(sample) - from, height: 100 },
      h("title", `${time(sample.at)}: ${reading(sample)}`),
    );
  };
  const frame = {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `Now: ${reading(samples.at(-1))}`,
  };
  return h(
    "div.chart",
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", label(value))),
    ),
    h("svg", frame, series.map(line), samples.slice(1).map(tip)),
    h("div.times", h("span", time(first)), h("span", time(last))),
  );
}

/** A bar for each share of recent usage, with a mark at its target. */
export function shareChart(shares) {
  const top = Math.max(
    ...shares.flatMap((each) => [each.percent, parseFloat(each.target) || 0]),
    1,
  );
  const row = ({ kind, name, percent: used, target }) => {
    const filter = { user: { owner: name }, queue: { queue: name } }[kind];
    const mark = { style: { left: `${(100 * parseFloat(target)) / top}%` } };
    return h(
      "li",
      h("a.plain", { href: filter && link("jobs", filter), title: name }, name),
      h("span.track", meter([used / top, "slots"]), target ? h("b", mark) : null),
      h("span.number", percent(used / 100)),
      note(target && `target ${targetText(target)}`),
    );
  };
  return h("ul.shares", shares.map(row));
}

function targetText(target) {
  return `${{ "+": "≥", "-": "≤" }[target.at(-1)] ?? ""}${number(parseFloat(target))}%`;
}
