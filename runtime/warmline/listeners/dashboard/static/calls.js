// The call log: searching it, one call in full, and taking a write back.

import { confirm, willSend } from "./confirm.js";
import { h } from "./dom.js";
import { ago, clip, duration, exactly, moment, timeOfDay } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { badge, card, choice, empty, following, heading, prose, searchForm, table, terms } from "./parts.js";

export const calls = { title: "Calls", load, draw };

const STATUSES = {
  "": "All",
  failed: "Failed",
  outcome_unknown: "Outcome unknown",
  input_required: "Waiting",
};
const TONES = { succeeded: "good", outcome_unknown: "warn", input_required: "warn" };
/** A search that reads the whole log is repeated only after this many times its own length. */
const REST = 20;
const QUICK = 500;

async function load(page, previous) {
  if (page.query.call) return loadCall(page, page.query.call);
  const address = page.here();
  const began = performance.now();
  if (previous?.address === address && began < previous.goodUntil) return previous;
  const { q: query, tool, session, status } = page.query;
  const list = await loadList(page, "calls.list", "calls", { query, tool, session, status });
  const took = performance.now() - began;
  if (took < QUICK || !(query || tool || status)) return { list };
  return { list, address, goodUntil: began + REST * took, at: page.status.time };
}

async function loadCall(page, id) {
  const absent = (error) => {
    if (!["not_found", "denied"].includes(error.kind)) throw error;
    return { absence: error.message };
  };
  const call = await page.ask("calls.get", { call: id }).catch(absent);
  const undoRun = call.undo_run && (await page.ask("runs.get", { run: call.undo_run }).catch(absent));
  return { call, undoRun };
}

function draw(page, { list, at, call, undoRun }) {
  if (!list) return drawCall(page, call, undoRun);
  const { q, tool, session, status } = page.query;
  const toolInput = h("input", {
    name: "tool",
    placeholder: "Tool, such as git__*",
    "aria-label": "Tool",
    ...following(tool),
  });
  const none =
    q || tool || session || status
      ? empty("No call matches", "Try fewer letters, or another namespace.")
      : empty("No calls in this namespace", "A call is logged when it ends.");
  const rows = list.items.map((each) => row(page, each));
  const log = h(
    "div.log",
    table(["Call", "Status", "By", ">Took", ">When"], rows),
    listEnd(page, list, "call"),
  );
  return [
    heading("Calls", choice(page, "status", "Status", STATUSES)),
    h("div.log-search", searchForm(page, "Search calls", "Search arguments, errors and names", toolInput)),
    card("Newest first", at && `As searched at ${timeOfDay(at)}`, rows.length ? log : none),
  ];
}

const statusBadge = ({ status }) =>
  h(
    "span.badge",
    { class: Object.hasOwn(TONES, status) ? TONES[status] : "bad" },
    status.replaceAll("_", " "),
  );

const took = (call) => (call.cached ? "cached" : duration(call.seconds));

function row(page, call) {
  const cells = [
    [
      h("a", { href: page.here({ call: call.call }) }, h("b.mono", call.tool)),
      h("small.mono", clip(exactly(call.args, 0), 160)),
      call.error && call.status !== "input_required" && h("small.failed", clip(call.error, 160)),
    ],
    [statusBadge(call), call.undoable && badge("undoable"), call.undo_run && badge("undo asked")],
    [call.caller, h("small", [`via ${call.via}`, call.session].filter(Boolean).join(" · "))],
    took(call),
    h("span", { title: moment(call.at) }, ago(call.at)),
  ];
  return { key: call.call, cells };
}

function drawCall(page, call, undoRun) {
  const back = h("a", { href: page.here({ call: null }) }, "Back to the log");
  if (call.absence) return [heading("Call", back), empty("No such call", call.absence)];
  const { session, run, step, question } = call;
  const link = (view, query, text) => h("a", { href: page.link(view, query) }, text);
  const facts = terms({
    Arguments: [
      prose(exactly(call.args)),
      call.shortened && h("small", "The log keeps only this much of them."),
    ],
    Error: call.error && h("div.failed", prose(call.error)),
    Began: moment(call.at),
    Took: took(call),
    Caller: `${call.caller}, via ${call.via}`,
    Owner: call.owner,
    Session: session && link("sessions", { session }, session),
    Run: run && link("runs", { run, step }, `${run}, step ${step}`),
    Question: question && link("inbox", { question }, question),
  });
  const writes = ["write", "idempotent"].includes(call.effect);
  return [
    heading(call.tool, statusBadge(call), back),
    card(call.call, call.effect && badge(call.effect), h("div.body", facts)),
    writes &&
      card("Undo", undoRun?.status && badge(undoRun.status), h("div.body.stack", undo(page, call, undoRun))),
  ];
}

function undo(page, call, undoRun) {
  if (call.no_undo) return h("p.muted", call.no_undo);
  if (call.undo)
    return h("div.actions", h("button", { onclick: () => askToUndo(page, call) }, "Undo this call"));
  if (undoRun.absence)
    return h("p.muted", `An undo was asked for, and how it ended cannot be told. ${undoRun.absence}`);
  const { question, error } = undoRun.steps.undo;
  return [
    h(
      "p",
      undoOutcome(undoRun.status),
      " ",
      h("a", { href: page.link("runs", { run: undoRun.run }) }, "Open its run"),
    ),
    undoRun.status === "waiting" && h("a", { href: page.link("inbox", { question }) }, "Answer its question"),
    error && h("div.failed", prose(error.message)),
  ];
}

function undoOutcome(status) {
  if (status === "succeeded") return "This write was undone.";
  if (status === "running") return "The undo is under way.";
  if (status === "waiting") return "The undo waits for a person, and the write still stands.";
  if (status === "needs_attention") return "The undo may or may not have taken effect.";
  return "The undo did not succeed. Take the write to still stand.";
}

function askToUndo(page, { call, tool, undo }) {
  confirm(page, {
    title: `Undo this call of ${tool}?`,
    body: [h("p", "This is sent once, as a run of one step."), willSend(undo.tool, undo.args)],
    label: "Undo",
    danger: true,
    send: (ask) => ask("calls.undo", { call, wait: false }),
  });
}
