// Each tool, with what its calls have come to.

import { h } from "./dom.js";
import { clip, count, duration, number, percent } from "./format.js";
import { badge, card, empty, heading, meter, pager, table } from "./parts.js";

const PAGE = 100;
const LIST_LIFE = 10_000;

export function tools({ ask, redraw }) {
  let listed = [],
    listedAt = 0,
    usage = new Map(),
    admin,
    filter = "",
    start = 0;

  async function load() {
    admin ??= "config" in (await ask("status"));
    if (Date.now() - listedAt > LIST_LIFE) [listed, listedAt] = [await everyTool(ask), Date.now()];
    if (admin) usage = new Map((await ask("tools.usage")).tools.map((tool) => [tool.name, tool]));
  }

  function draw() {
    const found = listed
      .filter((tool) => `${tool.name} ${tool.effect} ${tool.description}`.toLowerCase().includes(filter))
      .map((tool) => ({ calls: 0, hits: 0, errors: 0, ...tool, ...usage.get(tool.name) }))
      .sort((a, b) => b.calls + b.hits - a.calls - a.hits);
    const go = (to) => ((start = to), redraw());
    const oninput = (event) => ((filter = event.target.value.toLowerCase()), go(0));
    const titles = ["Tool", "Effect", ">Sent", ">Errors", ">Mean latency", ">Hit rate"];
    return [
      heading(
        "Tools",
        h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter tools", oninput }),
      ),
      card(
        count(found.length, "tool"),
        pager("Tools", start, PAGE, found.length, go) ??
          (admin ? "Counts cover every namespace" : "Counts are shown to admins"),
        found.length
          ? table(titles, found.slice(start, start + PAGE).map(row))
          : empty("No tool matches", "Try fewer letters."),
      ),
    ];
  }

  return { load, draw };
}

async function everyTool(ask) {
  let [all, offset] = [[], 0];
  while (offset !== undefined) {
    const page = await ask("tools.list", { offset });
    [all, offset] = [all.concat(page.tools), page.next];
  }
  return all;
}

function row({ name, description, effect, calls, hits, errors, seconds, advice }) {
  const saving =
    advice && h("small.advice", `A ttl of ${advice.ttl} would have saved ${duration(advice.saved)}.`);
  return [
    [h("b.mono", name), h("small", clip(description, 100)), saving],
    badge(effect),
    calls ? number(calls) : "–",
    errors ? h("span.failed", number(errors)) : "–",
    calls ? duration(seconds / calls) : "–",
    hits ? [meter(hits, hits + calls), percent(hits, hits + calls)] : "–",
  ];
}
