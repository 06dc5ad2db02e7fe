// A run's code. A line that made calls says how they went, and narrows the timeline to them.

import { h } from "./dom.js";
import { count } from "./format.js";
import { card, pager, reveal } from "./parts.js";

const LINES = 300;

export function source(code, steps, view) {
  const lines = code.trimEnd().split(/\r\n?|\n/);
  const callsByLine = Map.groupBy(steps.values(), (step) => step.line);
  const marked = view.chosen?.line ?? view.line;
  const start = view.start("text", LINES, marked - 1);

  function line(text, at) {
    const number = start + at + 1;
    const calls = callsByLine.get(number);
    return h(
      "div.line",
      { key: number, "aria-current": number === marked && "true", ...reveal(number === marked) },
      h("span.muted", number),
      h("pre", text),
      calls && mark(number, calls, view),
    );
  }

  return card(
    "Code",
    pager("Lines", start, LINES, lines.length, (text) => view.change({ text })),
    h("div.scroll.source", { tabindex: 0 }, lines.slice(start, start + LINES).map(line)),
  );
}

function mark(line, calls, view) {
  const worst = calls.reduce((a, b) => (b.rank < a.rank ? b : a));
  const attributes = {
    class: worst.tone,
    "aria-label": `Line ${line}: ${count(calls.length, "call")}, ${worst.word}`,
    onclick: () => view.change({ line, step: worst.id, row: null, urgent: null }),
  };
  return h("button.badge", attributes, count(calls.length, "call"));
}
