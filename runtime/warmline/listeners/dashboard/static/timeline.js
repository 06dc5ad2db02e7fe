// Steps against time. A chosen `for_each` step opens to show its items.

import { h } from "./dom.js";
import { duration, elapsed, isOpen } from "./format.js";
import { card, pager } from "./parts.js";
import { isUrgent, outcome, progress, spans } from "./steps.js";

const ROWS = 50;
const ITEMS = 12;
const MOST_BARS = 20;

export function timeline(report, steps, view) {
  const times = new Map([...steps.values()].map((step) => [step, spans(step)]));
  // A rollback moves the run's end, perhaps by days, and has no bars.
  const lastEnd = [...times.values()].reduce((end, each) => Math.max(end, each.at(-1)?.[1] ?? 0), 0);
  const isGoing = isOpen(report) && !report.rollback;
  const span = Math.max(isGoing ? elapsed(report) : lastEnd - report.started, 1e-6);
  const share = (seconds) => `${Math.min(Math.max((100 * seconds) / span, 0), 100)}%`;
  const bar = ([from, to]) =>
    h("i", { style: `left: ${share(from - report.started)}; width: ${share(to - from)}` });

  function lane(step) {
    const isChosen = step === view.chosen;
    let bars = times.get(step) ?? spans(step);
    if (bars.length > MOST_BARS) bars = [[bars[0][0], bars.at(-1)[1]]];
    const attributes = {
      key: step.id,
      class: [step.tone, step.critical && "critical", step.parent && "item"].filter(Boolean).join(" "),
      title: `${step.id}: ${step.tool}`,
      "aria-pressed": String(isChosen),
      onclick: () => (isChosen ? view.close() : view.choose(step)),
    };
    return h(
      "button.lane",
      attributes,
      h("span.label", step.id, step.line && h("small", ` ${step.tool}`)),
      h("span.track", bars.map(bar)),
      h("span.right", step.items && `${progress(step)} · `, outcome(step)),
    );
  }

  const opened = view.chosen?.parent ?? view.chosen;
  const began = (step) => times.get(step)[0]?.[0] ?? Number.MAX_VALUE;
  const shown = [...steps.values()]
    .filter((step) => (!view.urgent || isUrgent(step)) && (!view.line || step.line === view.line))
    .sort((a, b) => began(a) - began(b));
  const start = view.start("row", ROWS, shown.indexOf(opened));
  const row = (step) => h("div", { key: step.id }, lane(step), step === opened && items(step, view, lane));
  const toggle = {
    "aria-pressed": String(view.urgent),
    onclick: () => view.change({ urgent: !view.urgent, row: null }),
  };
  const ticks = [0, 1, 2].map((half) => h("span", half ? duration((span * half) / 2) : "0"));
  return card(
    "Timeline",
    [
      h("span.key.critical", "critical path"),
      view.line > 0 &&
        h("button", { onclick: () => view.change({ line: null, row: null }) }, `Not only line ${view.line}`),
      (steps.size > ROWS || view.urgent) && h("button", toggle, "Critical, failed or running"),
      pager("Steps", start, ROWS, shown.length, (row) => view.change({ row })),
    ],
    h(
      "div.lanes",
      shown.length ? h("div.lane.axis", h("span"), h("span.ticks", ticks)) : h("p.body.muted", "No steps."),
      shown.slice(start, start + ROWS).map(row),
    ),
  );
}

function items(step, view, lane) {
  if (!step.items) return null;
  const all = step.items.toSorted((a, b) => a.rank - b.rank);
  const start = view.start("item", ITEMS, all.indexOf(view.chosen));
  return [
    all.slice(start, start + ITEMS).map(lane),
    h(
      "div.rest",
      pager("Items", start, ITEMS, all.length, (item) => view.change({ item })),
    ),
  ];
}
