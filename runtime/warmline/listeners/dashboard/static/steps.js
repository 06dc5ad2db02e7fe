// A run's report as steps with edges. No recursion: a plan may be a chain of 100,000.

import { now } from "./clock.js";
import { duration, isOpen, number, sum } from "./format.js";
import { tone } from "./parts.js";

const UNDOS = {
  running: { word: "undoing", tone: "busy" },
  waiting: { word: "undo waiting", tone: "warn" },
  failed: { word: "undo failed", tone: "bad" },
  missing: { word: "no undo", tone: "bad" },
  unknown: { word: "undo unknown", tone: "warn" },
};
/** What most needs a person comes first. */
const RANKS = [
  ...["unknown", "undo unknown", "undo failed", "no undo", "waiting", "undo waiting", "failed"],
  ...["still stands", "undoing", "running"],
];

/**
 * Gives `steps` by id, and `everything`, which has their items too. Each has `id`, and a `word`, `tone` and
 * `rank` for how it stands. A step has `after`, `depth`, and `critical` if it is on the critical path.
 */
export function stepsOf(report) {
  const edges = new Map(Object.entries(report.graph));
  const steps = new Map();
  const everything = new Map();
  for (const [id, reported] of Object.entries(report.steps)) {
    const step = describe(reported, { id, after: edges.get(id) ?? [], depth: 0, next: [] });
    steps.set(id, step);
    everything.set(id, step);
    if (step.items) addItems(step);
    for (const item of step.items ?? []) everything.set(item.id, item);
  }
  setDepths(steps);
  markCriticalPath(steps);
  return { steps, everything };
}

function describe(reported, more) {
  let look = UNDOS[reported.undo?.status];
  if (!look && reported.stands) look = { word: "still stands", tone: "warn" };
  look ??= { word: reported.status, tone: tone(reported.status) };
  const rank = RANKS.includes(look.word) ? RANKS.indexOf(look.word) : RANKS.length;
  const isOver = !isOpen(reported) && reported.status !== "pending";
  return { ...reported, ...more, ...look, rank, isOver };
}

/** A `for_each` step looks as its worst item does, since its status cannot say that some writes stand. */
function addItems(step) {
  step.items = step.items.map((item, at) =>
    describe(item, { id: `${step.id}[${at}]`, tool: step.tool, parent: step }),
  );
  const worst = step.items.reduce((a, b) => (b.rank < a.rank ? b : a), step);
  step.tone = worst.tone;
  step.rank = worst.rank;
  if (step.isOver) step.word = worst.word;
}

/** When it was at work, as `[from, to]`. A `for_each` that was resumed has several. */
export function spans(step) {
  const calls = step.items?.length ? step.items : [step];
  const end = (call) => call.ended ?? (isOpen(call) ? Math.max(now(), call.started) : call.started);
  const all = calls.filter((call) => call.started != null).map((call) => [call.started, end(call)]);
  const merged = [];
  for (const [from, to] of all.sort((a, b) => a[0] - b[0])) {
    const last = merged.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else merged.push([from, to]);
  }
  return merged;
}

export const took = (step) => sum(spans(step), ([from, to]) => to - from);

/** In a word or two. */
export function outcome(step) {
  if (step.word !== "succeeded") return step.word;
  return step.cached ? "cached" : duration(took(step));
}

/** Such as `57/100`. Beside the word "undone", it counts the items that are. */
export function progress({ items, word }) {
  const goal = word === "undone" ? "undone" : "succeeded";
  const done = items.filter((item) => item.word === goal || item.word === "skipped").length;
  return `${number(done)}/${number(items.length)}`;
}

function setDepths(steps) {
  const waiting = new Map();
  for (const step of steps.values()) {
    waiting.set(step, step.after.length);
    for (const id of step.after) steps.get(id).next.push(step);
  }
  const ready = [...steps.values()].filter((step) => !step.after.length);
  for (const step of ready) {
    for (const next of step.next) {
      next.depth = Math.max(next.depth, step.depth + 1);
      waiting.set(next, waiting.get(next) - 1);
      if (!waiting.get(next)) ready.push(next);
    }
  }
}

/** From the step that ended last, back through what each waited longest for. */
function markCriticalPath(steps) {
  const ends = new Map();
  for (const step of steps.values()) {
    // What is still at work ends last, whatever the clock said at the last load.
    const end = isOpen(step) ? Infinity : spans(step).at(-1)?.[1];
    ends.set(step, end ?? 0);
  }
  const last = (some) => some.reduce((a, b) => (a && ends.get(a) >= ends.get(b) ? a : b), null);
  let step = last([...steps.values()].filter((each) => ends.get(each)));
  while (step) {
    step.critical = true;
    step = step.heldBy = last(step.after.map((id) => steps.get(id)));
  }
}

/** Lower for what should stay in view when not everything fits. */
export const urgency = (step) => Math.min(step.rank, RANKS.length - (step.critical ? 0.5 : 0));
export const isUrgent = (step) => urgency(step) < RANKS.length;
