// The questions of `web/answers.py`.

import { queryOf } from "./address.js";
import { spend } from "./pace.js";

const BASE = new URL("../api/", import.meta.url);
const UNAVAILABLE = 503;

/** No answer was had, as opposed to a refusal. */
export class Outage extends Error {}

export function get(question, parameters = {}) {
  return ask(question + queryOf(parameters));
}

export function post(question, body) {
  return ask(question, { method: "POST", body: JSON.stringify(body) });
}

async function ask(path, options) {
  const response = await fetch(new URL(path, BASE), options).catch(() => {
    throw new Outage("gridmill web does not answer. If it was restarted, open its new link.");
  });
  if (response.headers.get("Content-Type") !== "application/json") {
    throw new Outage(await response.text());
  }
  spend(Number(response.headers.get("Server-Timing")?.split("=")[1] ?? 0));
  const answer = await response.json();
  if (response.ok) return answer;
  throw response.status === UNAVAILABLE ? new Outage(answer.error) : new Error(answer.error);
}
