// The dialog that comes before every action. It says what will be sent, sends it once, and shows a refusal.
//
//   const report = await confirm(page, {
//     title: "Cancel this run?",
//     body: [h("p", "…"), willSend("shop__refund", args)],   // Drawn once. It may hold named inputs.
//     label: "Cancel the run",
//     danger: true,
//     send: (ask, fields) => ask("runs.cancel", { run }),    // `fields` is a FormData. Throw to show a message.
//   });
//
// It gives what `send` gave, or undefined if the person backed out, and the view is then loaded again.

import { h, render } from "./dom.js";
import { stringify } from "./json.js";
import { problem } from "./parts.js";
import { call } from "./rpc.js";

const UNKNOWN =
  "The daemon did not answer, so this may or may not have been done. Check before you try again.";

/** A call, with its arguments in full. */
export const willSend = (tool, args) => h("div.call", h("b.mono", tool), h("pre", stringify(args, 2)));

export function confirm(page, { title, body, label, danger, send }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const { promise, resolve } = Promise.withResolvers();
  // Not `page.ask`, which gives up when the address changes.
  const ask = (method, params) => call(page.query.namespace, method, params);
  let sending = false;
  let result, failure;

  async function onsubmit(event) {
    event.preventDefault();
    if (sending) return;
    const fields = new FormData(event.target);
    sending = true;
    failure = null;
    draw();
    try {
      result = await send(ask, fields);
      dialog.close();
    } catch (error) {
      failure = error.kind === "no_answer" ? UNKNOWN : error.message;
      // Closing does not take back what was sent, so its failure must still be seen.
      if (!dialog.open) open();
    }
    sending = false;
    draw();
    page.reload();
  }

  function draw() {
    const look = { class: danger ? "danger" : "primary", "aria-disabled": sending && "true" };
    const form = h(
      "form",
      { onsubmit },
      h("h2", title),
      h("div.stack", { tabindex: -1, autofocus: true }, body),
      h("div", { role: "alert" }, failure && problem(failure)),
      h(
        "div.actions",
        h("button", { type: "button", onclick: () => dialog.close() }, sending ? "Close" : "Back"),
        h("button", look, sending ? "Sending…" : label),
      ),
    );
    render(form, dialog);
  }

  function open() {
    document.body.append(dialog);
    dialog.showModal();
  }

  dialog.ariaLabel = title;
  dialog.onclose = () => {
    dialog.remove();
    resolve(result);
  };
  draw();
  open();
  return promise;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
