// Settle, resume, roll back and cancel. Each dialog shows the daemon's own preview, and sends only what that showed.

import { confirm, willSend } from "./confirm.js";
import { h, render } from "./dom.js";
import { count, isOpen, number, sum } from "./format.js";
import { parse } from "./json.js";
import { field, pager, problem, warning } from "./parts.js";

const PAGE = 20;
const TYPING = 250;
const METHODS = { resume: "runs.resume", rollback: "runs.rollback" };
const VERBS = {
  call: "Sends",
  undo: "Undoes with",
  wait: "Waits for",
  stop: "Stops",
  keep: "Leaves",
  fail: "Fails",
};

/** Whether a verdict on this step is about its undo. */
export const awaitsUndo = (step) => ["unknown", "failed", "missing"].includes(step.undo?.status);

export function runButtons(page, report, everything) {
  if (isOpen(report)) return cancelButton(page, report);
  const isAllUndone =
    report.status === "rolled_back" && ![...everything.values()].some((step) => step.stands);
  return [
    report.status !== "succeeded" && resumeButton(page, report),
    !isAllUndone && rollbackButton(page, report),
  ];
}

export function stepButtons(page, report, step) {
  if (step.word.endsWith("waiting") && step.question)
    return h("a", { href: page.link("inbox", { question: step.question }) }, "Answer");
  if (isOpen(report) || step.items || !(step.status === "unknown" || awaitsUndo(step))) return null;
  return h("button", { onclick: () => settle(page, report, step) }, "Settle…");
}

export function resumeButton(page, { run }) {
  const dialog = { title: `Resume ${run}?`, label: "Resume", request: () => ({ action: "resume" }) };
  return h("button", { key: "resume", onclick: () => act(page, run, dialog) }, "Resume…");
}

export function rollbackButton(page, { run, status, rollback }) {
  // An unfinished rollback keeps to the steps that it was asked for.
  const to = status === "rolled_back" ? undefined : rollback?.to;
  const request = () => ({ action: "rollback", to });
  const dialog = { title: `Roll back ${run}?`, label: "Roll back", danger: true, request };
  return h("button", { key: "rollback", onclick: () => act(page, run, dialog) }, "Roll back…");
}

function cancelButton(page, { run }) {
  const request = () => ({ action: "cancel" });
  const dialog = { title: `Cancel ${run}?`, label: "Cancel the run", danger: true, request };
  return h("button", { key: "cancel", onclick: () => act(page, run, dialog) }, "Cancel…");
}

function settle(page, { run, rollback }, step) {
  const radio = (name, value, label, defaultChecked = false) =>
    h("label", h("input", { type: "radio", name, value, defaultChecked }), ` ${label}`);
  const group = (legend, ...options) => h("fieldset", h("legend", legend), options);
  const aboutUndo = awaitsUndo(step);
  const inputs = [
    step.sent && [willSend(step.sent.tool, step.sent.args), h("small", `Key: ${step.sent.key}`)],
  ];
  if (aboutUndo) {
    inputs.push(
      group(
        "Is the step undone?",
        radio("status", "succeeded", "It is undone"),
        radio("status", "failed", "It still stands"),
      ),
    );
  } else {
    const value = h("textarea.mono", { name: "value", rows: 2 });
    inputs.push(
      group(
        "Did this call take effect?",
        radio("status", "succeeded", "It did"),
        radio("status", "failed", "It did not"),
      ),
      h(
        "div.if-succeeded",
        field("Its result, as JSON", value, "Needed if a later step or its undo reads it."),
      ),
      group(
        "Then",
        radio("action", "resume", "Go on with the run", !rollback),
        radio("action", "rollback", "Roll the run back", Boolean(rollback)),
      ),
    );
  }

  function request(fields) {
    const status = fields.get("status");
    if (!status) return null;
    const verdict = { status };
    if (status === "succeeded" && fields.get("value")?.trim()) verdict.value = readValue(fields.get("value"));
    // Given a verdict on an undo, a resume carries the rollback on.
    const action = fields.get("action") ?? "resume";
    return { action, settle: { [step.id]: verdict }, to: action === "rollback" ? rollback?.to : undefined };
  }

  act(page, run, { title: `Settle step ${step.id}`, label: "Settle", inputs, request });
}

function readValue(text) {
  try {
    return parse(text);
  } catch {
    throw new Error('The result is not JSON. Write text in quotes, as "text".');
  }
}

/** `request` turns the dialog's fields into the parameters of a preview, or null while it lacks one. */
function act(page, run, { inputs, request, ...dialog }) {
  let box, timer;
  /** `{params, version}` of the preview that is on show. */
  let shown = null;
  let latest = 0;

  function invalidate() {
    shown = null;
    box.ariaBusy = "true";
    clearTimeout(timer);
    return ++latest;
  }

  async function refresh(offset = 0) {
    const turn = invalidate();
    let content = h("p.muted", "Choose, to see what would be sent.");
    try {
      const params = request(new FormData(box.closest("form")));
      const preview = params && (await page.ask("runs.preview", { run, ...params, offset, limit: PAGE }));
      if (turn !== latest) return;
      if (preview) {
        shown = { params, version: preview.version };
        content = forecast(preview, offset, refresh);
      }
    } catch (error) {
      if (turn !== latest) return;
      content = problem(error.message);
    }
    box.ariaBusy = null;
    render(content, box);
  }

  function oninput() {
    invalidate();
    timer = setTimeout(refresh, TYPING);
  }

  function ref(element) {
    if (box || !element) return;
    box = element;
    render(h("p.muted", "Asking what would be sent…"), box);
    queueMicrotask(refresh);
  }

  async function send(ask) {
    if (!shown) throw new Error("Nothing was sent, since there is no preview yet.");
    const { action, ...params } = shown.params;
    if (action === "cancel") return ask("runs.cancel", { run });
    try {
      return await ask(METHODS[action], { run, ...params, if_version: shown.version, wait: false });
    } catch (error) {
      refresh();
      throw error;
    }
  }

  const body = [
    inputs && h("div.stack.verdict", { oninput }, inputs),
    h("section.stack.preview", { ref, "aria-label": "What will be sent", "aria-live": "polite" }),
  ];
  confirm(page, { ...dialog, body, send });
}

function forecast({ status, on_error, totals, steps }, offset, go) {
  const sent = totals.filter(({ action }) => action === "call" || action === "undo");
  const countOf = (some) => sum(some, (total) => total.count);
  const writes = countOf(sent.filter((total) => total.writes));
  const reads = countOf(sent) - writes;
  const amounts = [writes && count(writes, "write"), reads && count(reads, "read")].filter(Boolean);
  let lead = amounts.length ? `This sends ${amounts.join(" and ")}.` : "This sends nothing.";
  if (!status)
    lead = amounts.length ? `This first sends ${amounts.join(" and ")}.` : "This starts the code again.";
  const ending = `${amounts.length ? "If all goes well, the" : "The"} run ends as “${status?.replaceAll("_", " ")}”.`;
  const total = ({ action, tool, count }) => h("li", `${VERBS[action]} ${tool} × ${number(count)}`);
  const isLong = countOf(totals) > steps.length;
  return [
    h("p", h("b", lead), " ", status && ending),
    !status && warning("The code then goes on, and may make more calls, writes too."),
    on_error === "rollback" &&
      sent.some(({ action }) => action === "call") &&
      warning("If the run fails again, its writes are undone."),
    isLong && h("ul", totals.map(total)),
    steps.map(stepForecast),
    isLong && pages(offset, steps.length, countOf(totals), go),
  ];
}

/** A page of large arguments is shorter than `PAGE`. */
const pages = (offset, length, total, go) =>
  pager("Steps", offset, offset + length < total ? length : PAGE, total, go);

function stepForecast({ step, run, action, tool, writes, args, needs, maybe, reason }) {
  const name = run ? `“${step}” of run ${run}` : `“${step}”`;
  const says = {
    call: `${maybe ? "May send" : "Sends"} a ${writes ? "write" : "read"} for ${name}`,
    undo: `Undoes ${name}`,
    wait: `Waits for ${name}, which is already sent`,
    stop: `Stops ${name} (${tool})`,
    keep: `Leaves ${name} as it is`,
    fail: `${name} fails unsent`,
  };
  const results = needs ? `the new result of ${needs.join(", ")}` : "earlier results";
  return h(
    "div.forecast",
    { class: reason && "warn" },
    h("b", says[action]),
    reason && h("p", reason),
    args && willSend(tool, args),
    maybe && h("small", `Whether, and how often, depends on ${results}.`),
    needs && !maybe && h("small", `Each $from is filled in from ${results}.`),
  );
}
