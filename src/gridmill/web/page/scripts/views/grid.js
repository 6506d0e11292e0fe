// Matching a pasted JDL against the computing elements (CEs) that this site knows of.

import { post } from "../api.js";
import { h, patch } from "../dom.js";
import { counted, number, sentence } from "../format.js";
import { card, empty, heading, meter, note, table } from "../parts/widgets.js";

export const section = "grid";

const EXAMPLE = `Executable = "/bin/hostname";
Requirements = other.GlueHostMainMemoryRAMSize >= 4000
    && other.GlueCEStateFreeCPUs > 0;
Rank = other.GlueCEStateFreeCPUs;
`;
const MATCH_COLUMNS = [
  ["CE", ([ce]) => h("code", ce), ".wide"],
  ["Rank", ([, rank]) => rank, ".number"],
];

// These outlive the view, so what was pasted is still there after a look at another.
const jdl = h("textarea", { rows: 16, spellcheck: "false", "aria-label": "JDL" }, EXAMPLE);
const vo = h("input", { placeholder: "VO, if not the JDL's", "aria-label": "VO" });
const button = h("button.primary", { title: "Ctrl+Enter" }, "Match");
const form = h(
  "form.card",
  h("header", h("h2", "Job description"), note("Nothing is submitted")),
  jdl,
  h("footer", vo, button),
);
const result = h(
  "div.stack",
  { "aria-live": "polite" },
  h(
    "div.card",
    empty("Paste a JDL", "You will see the CEs that suit it, and what each clause rules out."),
  ),
);

jdl.addEventListener(
  "keydown",
  (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && button.click(),
);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (result.ariaBusy) return;
  result.ariaBusy = "true";
  const refusal = (error) => h("div.card", empty("It cannot be matched", sentence(error.message)));
  patch(result, await post("match", { jdl: jdl.value, vo: vo.value }).then(verdict, refusal));
  result.ariaBusy = null;
});

export function open() {
  return [
    heading("Grid", note("Which queues suit a job, here and at other sites")),
    h("div.halves", form, result),
  ];
}

export async function load() {}

export function render() {}

function verdict({ ces, matched, best, clauses, warnings }) {
  const clause = ({ text, ruled_out, hint }) =>
    h(
      "li",
      h("code", text),
      h(
        "span.gauge",
        meter([ruled_out / ces, "bad"]),
        `rules out ${number(ruled_out)} of ${number(ces)}`,
      ),
      hint ? note(hint) : null,
    );
  return [
    card(
      `${number(matched)} of ${counted(ces, "CE")} ${matched === 1 ? "matches" : "match"}`,
      matched > best.length && note(`The best ${best.length}`),
      matched
        ? table(MATCH_COLUMNS, best)
        : empty(
            "No CE suits this job",
            ces ? "See what rules them out." : "This site knows of none.",
          ),
    ),
    card(
      "What each clause rules out",
      null,
      clauses.length
        ? h("ul.clauses", clauses.map(clause))
        : h("p.quiet", "No clause rules out any CE."),
    ),
    warnings.length > 0 &&
      card(
        "Warnings",
        null,
        h(
          "ul.points",
          warnings.map((text) => h("li", text)),
        ),
      ),
  ];
}
