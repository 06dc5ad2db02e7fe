// The namespace's runs, and one of them in full.

import { h } from "./dom.js";
import { ago, asText, count, duration, elapsed, isOpen } from "./format.js";
import { graph } from "./graph.js";
import { listEnd, loadList } from "./lists.js";
import { badge, browser, card, empty, heading, problem, prose } from "./parts.js";
import { stepsOf } from "./steps.js";
import { timeline } from "./timeline.js";

export const runs = { title: "Runs", local: ["step", "column", "row", "urgent"], load, draw };

async function load(page, previous) {
  const list = await loadList(page, "runs.list", "runs");
  const id = page.query.run ?? previous?.id ?? list.items[0]?.run;
  if (id === undefined) return { list };
  const summary = list.items.find((run) => run.run === id);
  const known = previous?.id === id && previous.report;
  // A report can be megabytes, and one that has ended changes only if its summary does.
  if (known && !isOpen(known) && summary?.ended === known.ended) return { ...previous, list };
  try {
    const report = await page.ask("runs.get", { run: id, graph: true });
    return { list, id, report, steps: stepsOf(report) };
  } catch (failure) {
    if (!["not_found", "denied"].includes(failure.kind)) throw failure;
    return { list, id, failure };
  }
}

function draw(page, { list, id, report, steps, failure }) {
  if (id === undefined)
    return [
      heading("Runs"),
      empty("No runs in this namespace", "Start one with ", h("code", "warmline run PLAN"), "."),
    ];
  const entry = (run) => ({
    href: page.link("runs", { run: run.run, pages: page.query.pages }),
    current: run.run === id,
    title: run.run,
    note: `${ago(run.started)} · ${duration(elapsed(run))}`,
    mark: badge(run.status),
  });
  const shown = report ? detail(page, report, steps) : empty("No such run", failure.message);
  return browser("Runs", list.items.map(entry), listEnd(page, list, "run"), shown);
}

function detail(page, report, steps) {
  const view = {
    step: page.query.step,
    column: page.number("column"),
    row: page.number("row"),
    urgent: "urgent" in page.query,
  };
  const change = (changes) => page.go({ run: report.run, ...changes });
  return [
    heading(
      report.run,
      badge(report.status),
      h("span.muted", `${count(steps.size, "step")} · ${duration(elapsed(report))}`),
    ),
    h("div.notes", report.error && problem(report.error.message)),
    graph(steps, view, change),
    timeline(report, steps, view, change),
    report.output != null && card("Output", null, h("div.body", prose(asText(report.output)))),
    steps.has(view.step) &&
      h(
        "div.chosen",
        stepCard(steps.get(view.step), () => change({ step: null })),
      ),
  ];
}

function stepCard(step, close) {
  const facts = {
    Tool: step.tool,
    Took: step.started != null && duration(elapsed(step)),
    Attempts: String(step.attempts),
    "Waits for": step.after.join(", "),
    Skipped: step.reason,
    Error: step.error && `${step.error.kind}: ${step.error.message}`,
    Undo: step.undo && [step.undo.status, step.undo.error?.message].filter(Boolean).join(": "),
    Sent: step.sent && asText(step.sent),
  };
  const given = Object.entries(facts).filter(([, text]) => text);
  return card(
    `Step ${step.id}`,
    [badge(step.status), h("button", { onclick: close }, "Close")],
    h(
      "dl.body",
      given.map(([term, text]) => [h("dt", term), h("dd", prose(text))]),
    ),
  );
}
