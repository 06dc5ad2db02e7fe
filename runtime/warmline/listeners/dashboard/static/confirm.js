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
// With `meanwhile: (ask) => promise`, the dialog also ends as that does, for what can be completed elsewhere.
//
// It gives what `send` gave, or undefined if the person backed out, and the view is then loaded again.

import { h, render } from "./dom.js";
import { exactly } from "./format.js";
import { problem } from "./parts.js";
import { call } from "./rpc.js";

const UNKNOWN =
  "The daemon did not answer, so this may or may not have been done. Check before you try again.";

/** A call, with its arguments in full. */
export const willSend = (tool, args) => h("div.call", h("b.mono", tool), h("pre", exactly(args)));

export function confirm(page, { title, body, label, danger, send, meanwhile }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const { promise, resolve } = Promise.withResolvers();
  // Not `page.ask`, which gives up when the address changes.
  const ask = (method, params) => call(page.query.namespace, method, params);
  const closed = new AbortController();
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

  async function wait() {
    try {
      result = await meanwhile((method, params) => call(page.query.namespace, method, params, closed.signal));
      dialog.close();
    } catch (error) {
      failure = error.message;
      draw();
    }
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
    closed.abort();
    dialog.remove();
    resolve(result);
  };
  draw();
  open();
  if (meanwhile) wait();
  return promise;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
