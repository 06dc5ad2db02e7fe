// Searching the namespace's facts and messages.

import { h } from "./dom.js";
import { ago, count } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { badge, card, empty, heading, prose, searchForm } from "./parts.js";

const LIMIT = 25;

export const memory = { title: "Memory", load, draw };

async function load(page, previous) {
  const sought = page.query.q;
  if (!sought) return loadList(page, "memory.list", "items");
  // A search is made once: it may run the embedding model.
  if (previous?.sought === sought) return previous;
  return { ...(await page.ask("memory.recall", { query: sought, limit: LIMIT })), sought };
}

function draw(page, found) {
  return [
    heading("Memory"),
    searchForm(page, "Search memory", "Search facts and messages"),
    results(page, found),
  ];
}

function results(page, found) {
  const items = found.items.map((each) => item(page, each));
  if (found.sought) {
    if (!items.length) return empty("Nothing matches", "Try other words, or another namespace.");
    return card(count(items.length, "result"), `${found.mode} search`, items);
  }
  if (!items.length) return empty("No facts in this namespace", "A search covers sessions' messages too.");
  return card(
    "Every fact, in the order stored, replaced ones too",
    null,
    items,
    listEnd(page, found, "fact"),
  );
}

function item(page, { id, kind = "fact", text, owner, entity, key, session, speaker, source, at }) {
  const about = [
    owner && `owner ${owner}`,
    entity,
    key,
    speaker,
    source !== "explicit" && source,
    at && ago(at),
  ]
    .filter(Boolean)
    .join(" · ");
  const origin = kind !== "fact" && session && h("a", { href: page.link("sessions", { session }) }, session);
  return h("article.message", { key: id }, h("div", badge(kind), origin, h("small", about)), prose(text));
}
