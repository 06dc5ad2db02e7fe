// The namespace's runs, and one of them in full.

import { h } from "./dom.js";
import { ago, asText, count, duration, elapsed, isOpen, number } from "./format.js";
import { graph } from "./graph.js";
import { listEnd, loadList } from "./lists.js";
import { badge, browser, card, choice, empty, heading, pager, problem, prose, warning } from "./parts.js";
import { runButtons, stepButtons } from "./run-actions.js";
import { source } from "./source.js";
import { stepCard, stepBadge, trouble } from "./step-card.js";
import { stepsOf } from "./steps.js";
import { timeline } from "./timeline.js";

const WINDOWS = ["column", "row", "item", "text"];
const PROBLEMS = 5;
const STATUSES = {
  "": "All",
  needs_attention: "Needs attention",
  waiting: "Waiting",
  running: "Running",
  failed: "Failed",
  succeeded: "Succeeded",
  cancelled: "Cancelled",
  rolled_back: "Rolled back",
};

export const runs = { title: "Runs", local: [...WINDOWS, "urgent", "line", "problem"], load, draw };

async function load(page, previous) {
  const { run, step, status } = page.query;
  const list = await loadRuns(page);
  // With no run in the address, a newer one does not replace the one that is being read.
  const kept = previous && !previous.run && previous.status === status ? previous.id : undefined;
  const id = run ?? kept ?? list.items[0]?.run;
  const place = { list, id, run, step, status };
  if (id === undefined) return place;
  const summary = list.items.find((each) => each.run === id);
  if (previous?.id === id && previous.step === step && isUnchanged(previous.report, summary))
    return { ...previous, ...place };
  try {
    const report = await page.ask("runs.get", { run: id, graph: true, values: step ? [step] : false });
    return { ...place, report, ...stepsOf(report) };
  } catch (failure) {
    if (!["not_found", "denied"].includes(failure.kind)) throw failure;
    return { ...place, failure };
  }
}

/** With no filter, those that need a person come first, however old they are. */
async function loadRuns(page) {
  const statuses = page.query.status ? [page.query.status] : ["needs_attention", "waiting", undefined];
  const lists = await Promise.all(statuses.map((status) => loadList(page, "runs.list", "runs", { status })));
  const found = new Map();
  for (const list of lists) {
    for (const run of list.items) found.set(run.run, run);
    if (list.more) return { ...list, items: [...found.values()] };
  }
  return { ...lists[0], items: [...found.values()] };
}

/** A report can be megabytes. Only a late reply changes one without giving the run a new end. */
function isUnchanged(report, summary) {
  if (!report || isOpen(report) || report.status === "needs_attention") return false;
  return summary?.ended === report.ended;
}

function draw(page, data) {
  const { list, id, report, failure, status } = data;
  const top = heading("Runs", choice(page, "status", "Status", STATUSES));
  if (id === undefined && status) return [top, empty("No runs with this status")];
  if (id === undefined)
    return [top, empty("No runs in this namespace", "Start one with ", h("code", "warmline run PLAN"), ".")];
  const entry = (run) => ({
    href: page.link("runs", { run: run.run, status, pages: page.query.pages }),
    current: run.run === id,
    title: run.run,
    note: `${ago(run.started)} · ${duration(elapsed(run))}`,
    mark: badge(run.status),
  });
  const shown = report ? detail(page, data) : empty("No such run", failure.message);
  return [top, browser("Runs", list.items.map(entry), listEnd(page, list, "run"), shown)];
}

/** What the parts of the page share: the chosen step, and how to move about. */
function viewOf(page, { id, everything }) {
  const change = (changes) => page.go({ run: id, ...changes });
  const starts = {};
  const following = Object.fromEntries(WINDOWS.map((name) => [name, null]));
  return {
    chosen: everything.get(page.query.step),
    urgent: "urgent" in page.query,
    line: page.number("line"),
    change,
    choose: (step) => change({ step: step.id, ...following }),
    href: (step) => page.here({ run: id, step: step.id, ...following, urgent: null, line: null }),
    /** The windows stay where they are. */
    close: () => change({ step: null, ...starts }),
    /** Where a window of `size` things starts: where the address says, or else so that it has `index`. */
    start(name, size, index) {
      const start = name in page.query ? page.number(name) : Math.max(index - (index % size), 0);
      starts[name] = start || null;
      return start;
    },
  };
}

function detail(page, data) {
  const { report, steps, everything } = data;
  const view = viewOf(page, data);
  const problems = [...everything.values()].filter((step) => needsLook(step, report));
  const lanes = timeline(report, steps, view);
  const text = (title, value) => card(title, null, h("div.body", prose(asText(value))));
  return [
    h(
      "div.heading.run-heading",
      h("h2", report.run),
      badge(report.status),
      h("span.muted", summary(report, steps)),
      h("div.actions", runButtons(page, report, everything)),
    ),
    h("div.notes", notes(report, problems, everything, view)),
    problemList(page, report, problems, view),
    report.code == null
      ? [graph(steps, view), lanes]
      : h("div.beside", source(report.code, steps, view), lanes),
    report.printed && text("Printed", report.printed),
    report.output != null && text("Output", report.output),
    view.chosen && stepCard(page, report, view),
  ];
}

function summary(report, steps) {
  const ended = [...steps.values()].filter((step) => step.isOver).length;
  const parts = [count(steps.size, "step"), duration(elapsed(report))];
  if (isOpen(report) && report.rollback) parts[0] = "rolling back";
  else if (isOpen(report)) parts[0] = `${number(ended)} of ${parts[0]} ended`;
  return parts.join(" · ");
}

function needsLook(step, report) {
  if (step.items?.length) return false;
  if (step.stands && !step.undo) return !isOpen(report) && report.status !== "rolled_back";
  // Code that succeeded has dealt with its calls' failures.
  return ["warn", "bad"].includes(step.tone) && report.status !== "succeeded";
}

function notes(report, problems, everything, view) {
  const standing = [...everything.values()].filter((step) => step.stands).length;
  const message = report.error?.message;
  const blamed = message && problems.find((step) => message.includes(`Step '${step.id}': `));
  return [
    message && (blamed ? h("a", { href: view.href(blamed) }, problem(message)) : problem(message)),
    standing > 0 && warning(`${count(standing, "write")} still ${standing === 1 ? "stands" : "stand"}.`),
    report.warning && warning(report.warning.message),
  ];
}

function problemList(page, report, problems, view) {
  if (!problems.length) return null;
  const start = Math.min(page.number("problem"), problems.length - 1);
  const row = (step) =>
    h(
      "li",
      { key: step.id },
      h("div", h("a.mono", { href: view.href(step) }, step.id), " ", stepBadge(step), h("p", trouble(step))),
      h("div.actions", stepButtons(page, report, step)),
    );
  const shown = problems.toSorted((a, b) => a.rank - b.rank).slice(start, start + PROBLEMS);
  return card(
    "Steps to look at",
    pager("Steps", start, PROBLEMS, problems.length, (problem) => view.change({ problem })),
    h("ul.problems", shown.map(row)),
  );
}
