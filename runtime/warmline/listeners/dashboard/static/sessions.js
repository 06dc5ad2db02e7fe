// A session's tokens by tier, and what the model last saw beside what is stored.

import { h } from "./dom.js";
import { ago, asText, clip, count, number } from "./format.js";
import { message } from "./messages.js";
import { badge, browser, card, empty, heading, pager, table } from "./parts.js";

const TIERS = ["prompt", "state", "memory", "tools"];
const [PAGE, MOST, MESSAGES, ROWS] = [50, 1000, 40, 100];
const ASSEMBLY_LIFE = 10_000;
let limit = PAGE;

export function sessions({ ask, query, link, redraw, reload }) {
  let listed,
    summary,
    seen,
    stored,
    state,
    absence,
    version,
    askedAt = 0,
    name = query.session;
  // Until they are paged, both sides follow the end of the conversation.
  const from = { seen: null, stored: null };
  const start = (side, total) => from[side] ?? Math.max(total - MESSAGES, 0);

  async function load() {
    listed = await ask("sessions.list", { limit });
    const session = (name ??= listed.sessions[0]?.session);
    if (session === undefined) return;
    summary = listed.sessions.find((each) => each.session === session);
    const wanted = `${summary?.updated} ${from.stored}`;
    // Assembling leaves no mark in the list, so an unchanged session is still read now and then.
    if (wanted === version && Date.now() - askedAt < ASSEMBLY_LIFE) return;
    const offset = start("stored", summary?.length ?? 0);
    const absent = (fallback) => (error) => {
      if (error.kind !== "not_found") throw error;
      absence = error.message;
      return fallback;
    };
    [seen, stored, state] = await Promise.all([
      ask("context.get", { session }).catch(absent(null)),
      ask("sessions.history", { session, offset, limit: MESSAGES }).then((page) => ({ ...page, offset })),
      ask("state.list", { session }).catch(absent({ entries: [] })),
    ]);
    [version, askedAt] = [wanted, Date.now()];
  }

  function seenCard() {
    if (!seen) return card("What the model saw", null, empty("Nothing to show", absence));
    const all = [...(seen.system ? [{ role: "system", content: seen.system }] : []), ...seen.messages];
    const at = start("seen", all.length);
    const pages = pager("", at, MESSAGES, all.length, (to) => ((from.seen = to), redraw()));
    return card("What the model saw", pages ?? ago(seen.at), all.slice(at, at + MESSAGES).map(message));
  }

  function storedCard() {
    const total = summary?.length ?? stored.offset + stored.messages.length + ("next" in stored);
    const pages = pager("", stored.offset, MESSAGES, total, (to) => ((from.stored = to), reload()));
    return card("What is stored", pages ?? count(total, "message"), stored.messages.map(message));
  }

  const entry = (each) => ({
    href: link("sessions", { session: each.session }),
    current: each.session === name,
    title: each.session,
    note: `${count(each.length, "message")} · ${ago(each.updated)}`,
    mark: each.pending > 0 && badge(`${each.pending} unanswered`),
  });

  function draw() {
    if (name === undefined)
      return [
        heading("Sessions"),
        empty(
          "No sessions in this namespace",
          "One begins with its first ",
          h("code", "sessions.append"),
          ".",
        ),
      ];
    const more = "next" in listed && limit < MOST && (() => ((limit += PAGE), reload()));
    return browser("Sessions", listed.sessions.map(entry), more, [
      heading(name, summary && h("span.muted", `${count(summary.tokens, "token")} stored`)),
      seen && tiers(seen),
      h("div.pair", seenCard(), storedCard()),
      seen && omissions(seen.manifest),
      state.entries.length > 0 && stateCard(state.entries),
    ]);
  }

  return { load, draw };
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
