// The address's fragment holds all that the reader has chosen, so Back, reloads and new tabs work.

export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, choices: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export function link(path, choices = {}) {
  return `#/${path}${queryOf(choices)}`;
}

/** Return a link to the present view, with some choices changed. */
export function withChoices(changes) {
  const { path, choices } = current();
  return link(path, { ...choices, ...changes });
}

/** Change some choices without adding to the browser's history, as for each key that is typed. */
export function choose(changes) {
  location.replace(withChoices(changes));
}
