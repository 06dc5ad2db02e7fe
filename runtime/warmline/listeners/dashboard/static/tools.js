// Each tool, with what its calls have come to.

import { h } from "./dom.js";
import { clip, count, duration, number, percent } from "./format.js";
import { loadAll } from "./lists.js";
import { badge, card, empty, following, heading, meter, pager, table, warning } from "./parts.js";

const PAGE = 100;
const BRIEF = 100;
const LIST_LIFE = 10_000;

export const tools = { title: "Tools", local: ["q", "from"], load, draw };

async function load(page, previous) {
  let listing = previous?.listing;
  const counts = Object.entries(page.status.servers)
    .map(([name, server]) => `${name} ${server.tools}`)
    .join();
  if (listing?.counts !== counts || performance.now() - listing.at > LIST_LIFE) {
    const tools = await loadAll(page, "tools.list", "tools", { wait: false });
    listing = { tools, counts, at: performance.now() };
  }
  const usage = page.admin ? (await page.ask("tools.usage")).tools : [];
  return { listing, usage: new Map(usage.map((tool) => [tool.name, tool])) };
}

function draw(page, { listing, usage }) {
  const filter = page.query.q ?? "";
  const start = page.number("from");
  const listed = new Set(listing.tools.map(({ name }) => name));
  const unlisted = [...usage.keys()]
    .filter((name) => !listed.has(name))
    .map((name) => ({ name, effect: "unlisted", description: "Called, but in no list of tools now" }));
  const found = [...listing.tools, ...unlisted]
    .filter((tool) =>
      `${tool.name} ${tool.effect} ${tool.description}`.toLowerCase().includes(filter.toLowerCase()),
    )
    .map((tool) => ({ calls: 0, retries: 0, hits: 0, errors: 0, error_kinds: {}, ...tool, ...usage.get(tool.name) }))
    .sort((a, b) => b.calls + b.hits + b.errors - a.calls - a.hits - a.errors);
  const oninput = (event) => page.go({ q: event.target.value, from: null }, { replace: true });
  const titles = ["Tool", "Effect", ">Sent", ">Errors", ">Mean latency", ">Hit rate"];
  return [
    heading(
      "Tools",
      h("input", {
        type: "search",
        placeholder: "Filter",
        "aria-label": "Filter tools",
        ...following(filter),
        oninput,
      }),
    ),
    h("div.notes", absentServers(page)),
    card(
      count(found.length, "tool"),
      pager("Tools", start, PAGE, found.length, (from) => page.go({ from })) ??
        (page.admin ? "Counts cover every namespace" : "Counts are shown to admins"),
      found.length
        ? table(
            titles,
            found.slice(start, start + PAGE).map((tool) => ({ key: tool.name, cells: row(page, tool) })),
          )
        : empty("No tool matches", "Try fewer letters."),
    ),
  ];
}

function absentServers(page) {
  const absent = Object.entries(page.status.servers).filter(
    ([, { state }]) => !["ready", "idle"].includes(state),
  );
  return absent.map(([name, { state }]) =>
    warning(
      h("a", { href: page.link("servers") }, name),
      ` is not ready (${state.replace("_", " ")}), so its tools may be missing or out of date.`,
    ),
  );
}

function row(page, tool) {
  const { name, description, effect, calls, retries, hits, errors, error_kinds, seconds, advice } = tool;
  const asked = hits + calls - retries;
  const kinds = Object.entries(error_kinds).map(([kind, times]) => h("small", `${number(times)} ${kind}`));
  const logged = { tool: name.replace("(unlisted)", "*") };
  const saving =
    advice && h("small.advice", `A ttl of ${advice.ttl} would have saved ${duration(advice.saved)}.`);
  return [
    [h("a", { href: page.link("calls", logged) }, h("b.mono", name)), described(description), saving],
    badge(effect),
    calls ? [number(calls), retries > 0 && h("small", `${number(retries)} retried`)] : "–",
    errors ? [h("span.failed", number(errors)), kinds] : "–",
    calls ? duration(seconds / calls) : "–",
    hits ? [meter(hits, asked), percent(hits, asked)] : "–",
  ];
}

function described(text) {
  if (text.length <= BRIEF) return h("small", text);
  return h("details", h("summary", h("small", clip(text, BRIEF), " ", h("span", "all"))), h("pre", text));
}
