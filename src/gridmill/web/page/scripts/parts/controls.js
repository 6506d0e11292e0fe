// Hold, release and delete.

import { post } from "../api.js";
import { h, patch } from "../dom.js";
import { capitalised, sentence } from "../format.js";

let act;

/** Return the dialog through which the buttons confirm a deletion, or report a refusal. */
export function controlDialog(refresh) {
  const dialog = h("dialog", { "aria-labelledby": "question" });

  function ask(title, text, ...buttons) {
    patch(
      dialog,
      h("h2", { id: "question" }, title),
      h("p", text),
      h("form", { method: "dialog" }, buttons),
    );
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) =>
      dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }),
    );
  }

  function confirmDeletion(id) {
    const buttons = [h("button", "Keep it"), h("button.danger", { value: "yes" }, "Delete")];
    return ask(
      `Delete job ${id}?`,
      "If it is running, it will be ended. This cannot be undone.",
      buttons,
    );
  }

  act = async ({ id, action }) => {
    if (action === "delete" && !(await confirmDeletion(id))) return;
    await post("control", { id, action }).catch((error) =>
      ask(`Could not ${action} it`, sentence(error.message), h("button", "Close")),
    );
    refresh();
  };
  return dialog;
}

export function controlButtons({ job, holds, may_control }) {
  if (!may_control || job.state === "finished") return null;
  const button = (selector, action) =>
    h(selector, { "data-action": action, "data-id": job.id }, capitalised(action));
  const canWait = job.state !== "running" || Boolean(job.tasks);
  const toggle = holds.includes("u")
    ? button("button", "release")
    : canWait && button("button", "hold");
  return h("span.actions", toggle, button("button.danger", "delete"));
}

// The buttons are patched as the job changes, so they carry data and have no listeners of their own.
addEventListener("click", ({ target }) => target.dataset?.action && act({ ...target.dataset }));
