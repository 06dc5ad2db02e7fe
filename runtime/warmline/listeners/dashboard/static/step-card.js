// One step or item in full: what it was given, what became of it, and what to do next.

import { h } from "./dom.js";
import { asText, clip, duration, exactly, isOpen, number } from "./format.js";
import { card, prose, terms } from "./parts.js";
import { awaitsUndo, resumeButton, rollbackButton, stepButtons } from "./run-actions.js";
import { spans, took } from "./steps.js";

const STARTS_RUN = ["warmline__run_plan", "warmline__run_code"];

/** What had the focus before the card took it. */
let opener = null;

export const stepBadge = (step) => h("span.badge", { class: step.tone }, step.word);

/** What is wrong with a step, in a line. */
export function trouble(step) {
  if (step.word.endsWith("waiting")) return `${step.tool} waits for a person.`;
  const message = (step.undo?.error ?? step.error)?.message;
  return clip(message ?? `The rollback has not undone this ${step.tool}.`, 300);
}

export function stepCard(page, report, view) {
  const step = view.chosen;
  const json = (value) => value !== undefined && prose(exactly(value));
  const link = (other) => h("a.mono", { href: view.href(other) }, other.id);
  const undoInDoubt = step.undo?.status === "unknown" && step.sent;
  const facts = terms({
    Tool: h("span.mono", step.tool),
    Error: step.error && h("div.failed", prose(`${step.error.kind}: ${step.error.message}`)),
    Undo: step.undo && prose([step.undo.status, step.undo.error?.message].filter(Boolean).join(": ")),
    Next: nextAction(page, report, step),
    Arguments: json(step.args),
    "Undo sent": undoInDoubt && [h("span.mono", step.sent.tool), json(step.sent.args)],
    Key: step.sent && h("span.mono", step.sent.key),
    Run: step.sent && STARTS_RUN.includes(step.sent.tool) && innerRun(page, step.sent.key),
    Items: step.items && tally(step.items),
    Item: json(step.item),
    "Item of": step.parent && link(step.parent),
    Line: step.line,
    Skipped: step.reason,
    Warning: step.warning && prose(step.warning.message),
    Result: step.value !== undefined && prose(asText(step.value)),
    Took: spans(step).length > 0 && duration(took(step)) + (step.cached ? ", from the memo" : ""),
    Attempts: step.attempts,
    "Waits for": step.after?.length > 0 && prose(step.after.join(", ")),
  });

  function close() {
    view.close();
    if (opener?.isConnected) opener.focus();
  }

  const onkeydown = (event) => event.key === "Escape" && close();
  return h(
    "div.chosen",
    { key: step.id, tabindex: -1, ref: takeFocus, onkeydown },
    card(
      `Step ${step.id}`,
      [stepBadge(step), h("button", { onclick: close }, "Close")],
      h("div.body", facts),
    ),
  );
}

function takeFocus(element) {
  if (!element) return;
  if (document.activeElement !== document.body) opener = document.activeElement;
  element.focus({ preventScroll: true });
}

const innerRun = (page, run) => h("a.mono", { href: page.link("runs", { run }) }, run);

function tally(items) {
  const groups = [...Map.groupBy(items, (item) => item.word)];
  return groups.map(([word, group]) => `${number(group.length)} ${word}`).join(", ") || "None";
}

function nextAction(page, report, step) {
  const say = (words, ...buttons) => [h("p", words), h("div.actions", buttons)];
  const own = stepButtons(page, report, step);
  if (step.items?.length && step.tone !== "good") return "Its items are in the timeline, the worst first.";
  if (step.word.endsWith("waiting")) return say("A person must answer its question.", own);
  if (isOpen(report)) return step.error && "Wait for the run to end, or cancel it.";
  if (step.undo?.status === "unknown") return say("Check whether the undo took effect, and say so.", own);
  if (step.undo?.status === "missing") return say("Undo it yourself, and say so.", own);
  if (awaitsUndo(step))
    return say("Roll back again, or undo it yourself and say so.", rollbackButton(page, report), own);
  if (step.status === "unknown") return say("Check whether it took effect, and say so.", own);
  if (step.stands && report.status !== "rolled_back")
    return say("Deal with the steps after it, and roll back again.", rollbackButton(page, report));
  if (step.status !== "failed" || report.status === "succeeded") return null;
  if (!["bad_reference", "invalid_args"].includes(step.error.kind))
    return say("Once the cause is gone, resume the run.", resumeButton(page, report));
  if (report.code != null)
    return say("Undo any writes, and run the mended code.", rollbackButton(page, report));
  return h("p", "Put the mended step in a file, and run ", h("code", mendCommand(page, report.run)));
}

function mendCommand(page, run) {
  const quote = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  const namespace = page.query.namespace ? ` --namespace=${quote(page.query.namespace)}` : "";
  return `warmline runs resume --steps FILE${namespace} -- ${quote(run)}`;
}
