// The namespace's facts: all of them, a search that covers messages too (`q`), or one's history (`fact`).

import { h } from "./dom.js";
import { ago, count } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { mark } from "./messages.js";
import { card, empty, following, heading, prose, searchForm } from "./parts.js";

const PAGE = 25;
const MOST_RESULTS = 200; // As many as one recall gives.
const SOURCES = ["explicit", "inferred", "unverified"];
const STANDINGS = {
  replaced: ["warn", "replaced"],
  outranked: ["warn", "outranked by a better source"],
  planned: ["busy", "does not hold yet"],
};

export const memory = { title: "Memory", load, draw };

async function load(page) {
  const { fact, q, owner } = page.query;
  try {
    if (fact) return await loadList(page, "memory.history", "items", { id: fact });
    if (q) return await search(page);
    return await loadList(page, "memory.list", "items", { owner, standing: true });
  } catch (error) {
    if (!["not_found", "denied", "invalid_request"].includes(error.kind)) throw error;
    return { refusal: error.message };
  }
}

/** It is made anew each time, so that what was corrected or erased leaves the page. */
async function search(page) {
  const { q, owner } = page.query;
  const pages = Math.max(page.number("pages"), 1);
  const wanted = pages * PAGE;
  const found = await page.ask("memory.recall", { query: q, owner, sources: SOURCES, limit: wanted + 1 });
  return { ...found, items: found.items.slice(0, wanted), more: found.items.length > wanted, name: "pages", pages };
}

function draw(page, found) {
  if (page.query.fact) {
    const back = h("a", { href: page.link("memory", {}) }, "All facts");
    return [heading("A fact's history", back), history(page, found)];
  }
  const owner = { name: "owner", placeholder: "Any owner", "aria-label": "Owner", ...following(page.query.owner) };
  return [
    heading("Memory"),
    searchForm(page, "Search memory", "Search facts and messages", h("input.owner", owner)),
    results(page, found),
  ];
}

function history(page, found) {
  if (found.refusal) return empty("Nothing to show", found.refusal);
  const values = found.items.map((each) => item(page, each));
  return card("Values", "The latest first", values, listEnd(page, found, "value"));
}

function results(page, found) {
  if (found.refusal) return empty("Nothing to show", found.refusal);
  const items = found.items.map((each) => item(page, each));
  if (!page.query.q) {
    if (!items.length && !found.more) {
      const title = page.query.owner ? "No facts of this owner" : "No facts in this namespace";
      return empty(title, "A search covers sessions' messages too.");
    }
    return card("Facts", "In the order stored", items, listEnd(page, found, "fact"));
  }
  if (!items.length) return empty("Nothing matches", "Try other words. A search passes replaced facts by.");
  const end =
    items.length < MOST_RESULTS
      ? listEnd(page, found, "result")
      : h("div.list-end", h("small", `The best ${count(items.length, "result")}. For others, narrow the search.`));
  return card("Results", `${found.mode} search, without replaced facts`, items, end);
}

function item(page, each) {
  const { id, kind = "fact", text, owner, entity, key, speaker, source, at, standing } = each;
  const subject = [entity, key].filter(Boolean).join(" · ");
  const about = [owner && `owner ${owner}`, speaker, kind === "fact" && source, at && when(at, standing)];
  const inHistory = Boolean(page.query.fact);
  return h(
    "article.message",
    { key: id, "data-standing": standing, "aria-current": id === page.query.fact && "true" },
    h(
      "div.byline",
      mark("quiet", kind),
      subject && h("b", subject),
      h("small", about.filter(Boolean).join(" · ")),
      origin(page, each),
      key && !inHistory && h("a", { href: page.link("memory", { fact: id }) }, "History"),
      standing in STANDINGS && mark(...STANDINGS[standing]),
      standing === "current" && inHistory && mark("good", "current"),
    ),
    prose(text),
  );
}

function when(at, standing) {
  return standing === "planned" ? `from ${new Date(at * 1000).toLocaleString()}` : ago(at);
}

function origin(page, { session, index }) {
  if (!session) return null;
  const label = index === undefined ? session : `${session} #${index}`;
  return h("a", { href: page.link("sessions", { session, message: index }) }, label);
}
