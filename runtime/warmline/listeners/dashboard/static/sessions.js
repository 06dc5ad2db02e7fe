// A session's tokens by tier, and what the model last saw beside what is stored.

import { h } from "./dom.js";
import { ago, asText, clip, count, number } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { message } from "./messages.js";
import { badge, browser, card, empty, heading, pager, table } from "./parts.js";

const TIERS = ["prompt", "state", "memory", "tools"];
const MESSAGES = 40;
const ROWS = 100;
const ASSEMBLY_LIFE = 10_000;

export const sessions = { title: "Sessions", local: ["seen"], load, draw };

// Until they are paged, both sides follow the end of the conversation.
const start = (page, side, total) => (side in page.query ? page.number(side) : Math.max(total - MESSAGES, 0));

async function load(page, previous) {
  const list = await loadList(page, "sessions.list", "sessions");
  const session = page.query.session ?? previous?.session ?? list.items[0]?.session;
  if (session === undefined) return { list };
  const summary = list.items.find((each) => each.session === session);
  const offset = start(page, "stored", summary?.length ?? 0);
  const version = `${session} ${summary?.updated} ${offset}`;
  // Assembling leaves no mark in the list, so an unchanged session is still read now and then.
  if (previous?.version === version && performance.now() - previous.at < ASSEMBLY_LIFE)
    return { ...previous, list };
  let absence;
  const absent = (fallback) => (error) => {
    if (error.kind !== "not_found") throw error;
    absence = error.message;
    return fallback;
  };
  const [seen, stored, state] = await Promise.all([
    page.ask("context.get", { session }).catch(absent(null)),
    page.ask("sessions.history", { session, offset, limit: MESSAGES }),
    page.ask("state.list", { session }).catch(absent({ entries: [] })),
  ]);
  return { list, session, summary, offset, seen, stored, state, absence, version, at: performance.now() };
}

function draw(page, data) {
  const { list, session, summary, seen, state } = data;
  if (session === undefined)
    return [
      heading("Sessions"),
      empty("No sessions in this namespace", "One begins with its first ", h("code", "sessions.append"), "."),
    ];
  const entry = (each) => ({
    href: page.link("sessions", { session: each.session, pages: page.query.pages }),
    current: each.session === session,
    title: each.session,
    note: `${count(each.length, "message")} · ${ago(each.updated)}`,
    mark: each.pending > 0 && badge(`${each.pending} unanswered`),
  });
  return browser("Sessions", list.items.map(entry), listEnd(page, list, "session"), [
    heading(session, summary && h("span.muted", `${count(summary.tokens, "token")} stored`)),
    seen && tiers(seen),
    h("div.pair", seenCard(page, data), storedCard(page, data)),
    seen && omissions(seen.manifest),
    state.entries.length > 0 && stateCard(state.entries),
  ]);
}

function seenCard(page, { session, seen, absence }) {
  if (!seen) return card("What the model saw", null, empty("Nothing to show", absence));
  const all = [...(seen.system ? [{ role: "system", content: seen.system }] : []), ...seen.messages];
  const at = start(page, "seen", all.length);
  const pages = pager("", at, MESSAGES, all.length, (to) => page.go({ session, seen: to }));
  return card("What the model saw", pages ?? ago(seen.at), all.slice(at, at + MESSAGES).map(message));
}

function storedCard(page, { session, summary, offset, stored }) {
  const total = summary?.length ?? offset + stored.messages.length + ("next" in stored);
  const pages = pager("", offset, MESSAGES, total, (to) => page.go({ session, stored: to }));
  return card("What is stored", pages ?? count(total, "message"), stored.messages.map(message));
}

function tiers({ tokens }) {
  const bar = TIERS.filter((tier) => tokens[tier]).map((tier) =>
    h("i", { class: tier, style: `flex-grow: ${tokens[tier]}` }),
  );
  const keys = TIERS.map((tier) => h("span.key", { class: tier }, `${tier} `, h("b", number(tokens[tier]))));
  return card(
    "Tokens by tier",
    `${number(tokens.total)} in the last request`,
    h("div.body", h("div.tiers", bar), h("div.keys", keys)),
  );
}

const firstOf = (all) => all.length > ROWS && `The first ${ROWS} of ${number(all.length)}`;

function omissions(manifest) {
  const cut = manifest.filter((entry) => entry.reason);
  const rows = cut.slice(0, ROWS).map((entry) => [h("span.mono", entry.element), entry.tier, entry.reason]);
  return cut.length > 0 && card("Left out or cut", firstOf(cut), table(["Element", "Tier", "Why"], rows));
}

function stateCard(entries) {
  const row = (entry) => [
    h("b.mono", entry.key),
    h("span.mono", clip(asText(entry.value), 300)),
    [entry.pin && badge("pinned"), entry.hidden && badge("hidden"), badge(entry.source)],
  ];
  return card(
    "State now",
    firstOf(entries),
    table(["Key", "Value", ">Marks"], entries.slice(0, ROWS).map(row)),
  );
}
