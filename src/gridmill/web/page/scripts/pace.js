// How often the page asks. It rests for 200 times as long as its answers take, and so gets 0.5% of
// the server's time. An answer may also have waited its turn, so the quickest recent one counts.

const REST_PER_WORK = 200;
const LEAST_REST_MS = 2000;
const MOST_REST_MS = 30_000;
const REMEMBERED = 3;

let spentMs = 0;
let costsMs = [];

export function spend(milliseconds) {
  spentMs += milliseconds;
}

/** The reader has chosen something new, whose cost is not yet known. */
export function restart() {
  costsMs = [0];
}

/** Count one refresh as done, and return the time until the next. */
export function restMs() {
  costsMs = [...costsMs, spentMs].slice(-REMEMBERED);
  spentMs = 0;
  return Math.min(Math.max(REST_PER_WORK * Math.min(...costsMs), LEAST_REST_MS), MOST_REST_MS);
}
