// Steps against time. The chosen step opens to show the items that matter most.

import { h } from "./dom.js";
import { count, duration, elapsed } from "./format.js";
import { card, pager, tone } from "./parts.js";
import { urgency } from "./steps.js";

const [ROWS, ITEMS] = [50, 12];

export function timeline(report, steps, view, change) {
  const span = elapsed(report) || 1e-6;
  const share = (seconds) => `${Math.min(Math.max((100 * seconds) / span, 0), 100)}%`;
  const lane = (step) => [
    h("span.label", step.id),
    h(
      "span.track",
      step.started != null &&
        h("i", { style: `left: ${share(step.started - report.started)}; width: ${share(elapsed(step))}` }),
    ),
    h(
      "span.right",
      step.status !== "succeeded" ? step.status : step.cached ? "cached" : duration(elapsed(step)),
    ),
  ];
  const row = (step) => {
    const chosen = view.step === step.id;
    const onclick = () => change({ step: chosen ? null : step.id });
    const look = `${tone(step.status)}${step.critical ? " critical" : ""}`;
    const button = h(
      "button.lane",
      { class: look, title: step.tool, "aria-pressed": String(chosen), onclick },
      lane(step),
    );
    return h("div", button, chosen && items(step, lane));
  };
  const start = (step) => step.started ?? Number.MAX_VALUE;
  const shown = [...steps.values()]
    .filter((step) => !view.urgent || urgency(step) < 3)
    .sort((a, b) => start(a) - start(b));
  const toggle = {
    "aria-pressed": String(view.urgent),
    onclick: () => change({ urgent: !view.urgent, row: 0 }),
  };
  const ticks = [0, 1, 2, 3, 4].map((quarter) => h("span", quarter ? duration((span * quarter) / 4) : "0"));
  return card(
    "Timeline",
    [
      steps.size > ROWS && h("button", toggle, "Critical, failed or running"),
      pager("Steps", view.row, ROWS, shown.length, (row) => change({ row })),
    ],
    h(
      "div.lanes",
      h("div.lane.axis", h("span"), h("span.ticks", ticks)),
      shown.slice(view.row, view.row + ROWS).map(row),
    ),
  );
}

function items(step, lane) {
  const all = (step.items ?? []).map((item, at) => ({ ...item, id: `${step.id}[${at}]` }));
  const shown = all.toSorted((a, b) => urgency(a) - urgency(b) || elapsed(b) - elapsed(a)).slice(0, ITEMS);
  return [
    shown.map((item) => h("div.lane.item", { class: tone(item.status) }, lane(item))),
    all.length > ITEMS && h("small.rest", `Failed and slowest first, of ${count(all.length, "item")}.`),
  ];
}
