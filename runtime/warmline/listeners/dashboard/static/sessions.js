// A session, message by message, with what the model saw of each.
//
// The address has `session`, and perhaps `message` (the chosen one), `from` (the first one shown), `uncut` (one whose
// long texts are loaded), `assembly` (in place of the last) and `request` (show it as sent).

import { addedCard, assemblyCard, summary } from "./assembly.js";
import { h } from "./dom.js";
import { ago, count, number } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { mark, message } from "./messages.js";
import { browser, card, empty, heading, problem } from "./parts.js";
import { loadState, stateCard } from "./state.js";

const PAGE = 40;
const MOST_FOLLOWED = 200;
const BEFORE_CHOSEN = 5;
const UNCUT = Number.MAX_SAFE_INTEGER;

export const sessions = { title: "Sessions", local: ["lines"], load, draw };

async function load(page, previous) {
  const [list, shared] = await Promise.all([loadList(page, "sessions.list", "sessions"), loadState(page)]);
  // With none in the address, the one that was newest stays, though another is appended to.
  const opened = page.query.session === undefined ? (previous?.opened ?? list.items[0]?.session) : undefined;
  const session = page.query.session ?? opened;
  if (session === undefined) return { list, shared };
  try {
    const earlier = previous?.session === session ? previous : undefined;
    return { list, shared, opened, session, ...(await loadSession(page, session, earlier)) };
  } catch (error) {
    if (!["not_found", "denied"].includes(error.kind)) throw error;
    return { list, shared, session, refusal: error.message };
  }
}

async function loadSession(page, session, earlier) {
  const named = { session, assembly: page.query.assembly };
  const [head, state] = await Promise.all([
    page.ask("context.transcript", { ...named, limit: 0 }),
    loadState(page, session),
  ]);
  const { assembly } = head;
  const range = chooseRange(page, head.length, earlier?.range);
  const version = [head.updated, head.length, assembly?.assembly, range.from, range.to, page.query.uncut].join();
  const same = { session, assembly: assembly?.assembly };
  const [stored, request] = await Promise.all([
    earlier?.version === version ? earlier.stored : loadMessages(page, same, range),
    assembly && page.query.request && page.ask("context.get", same),
  ]);
  return { head, assembly, state, range, version, stored, request };
}

function chooseRange(page, length, earlier) {
  const last = Math.max(length - PAGE, 0);
  if ("from" in page.query || "message" in page.query) {
    let from = "from" in page.query ? page.number("from") : Math.max(page.number("message") - BEFORE_CHOSEN, 0);
    if (from >= length) from = last;
    return { from, to: Math.min(from + PAGE, length) };
  }
  // Following the end adds messages, and takes none from under the reader until there are many.
  const stays = earlier?.follows && earlier.from <= last && length - earlier.from <= MOST_FOLLOWED;
  return { from: stays ? earlier.from : last, to: length, follows: true };
}

/** A reply ends at its size limit, so this asks until it has the whole range. */
async function loadMessages(page, named, { from, to }) {
  const read = (more) => page.ask("context.transcript", { ...named, ...more });
  const messages = [];
  let reply;
  do {
    const offset = from + messages.length;
    reply = await read({ offset, limit: Math.max(to - offset, 1) });
    messages.push(...reply.messages);
  } while (reply.next < to);
  let { system } = reply;
  const at = messages.findIndex(({ index }) => String(index) === page.query.uncut);
  if (at >= 0) [messages[at]] = (await read({ offset: from + at, limit: 1, max_chars: UNCUT })).messages;
  if (page.query.uncut === "system") ({ system } = await read({ limit: 1, max_chars: UNCUT }));
  return { system, messages: messages.filter(Boolean) };
}

function draw(page, data) {
  const { list, session } = data;
  const shared = stateCard(page, "Namespace state", data.shared);
  if (session === undefined) {
    const hint = ["One begins with its first ", h("code", "sessions.append"), "."];
    return [heading("Sessions"), empty("No sessions in this namespace", hint), shared];
  }
  const entry = (each) => ({
    href: page.link("sessions", { session: each.session, pages: page.query.pages }),
    current: each.session === session,
    title: each.session,
    note: `${count(each.length, "message")} · ${ago(each.updated)}`,
    mark: each.pending > 0 && mark("warn", `${each.pending} unanswered`),
  });
  const detail = data.refusal ? [heading(session), empty("Nothing to show", data.refusal)] : parts(page, data);
  return browser("Sessions", list.items.map(entry), listEnd(page, list, "session"), [
    h("div.stack", { key: session }, detail),
    shared,
  ]);
}

function parts(page, data) {
  const { session, head, range } = data;
  // The messages stay where they are, if the one that is linked to is on their first page.
  const start = (index) => (index < range.from || index >= range.from + PAGE ? null : range.from);
  const links = {
    to: (index) => page.here({ session, message: index, from: start(index) }),
    uncut: (index) => page.here({ session, uncut: index, from: start(index) ?? index }),
  };
  const about = [head.owner && `owner ${head.owner}`, count(head.length, "message"), count(head.tokens, "token")];
  return [
    heading(session, h("span.muted", about.filter(Boolean).join(" · "))),
    assemblyCard(page, data, links),
    messagesCard(page, data, links),
    addedCard(page, data),
    stateCard(page, "Session state", data.state),
  ];
}

function messagesCard(page, data, links) {
  const { head, range, stored, assembly } = data;
  const chosen = "message" in page.query ? page.number("message") : null;
  const entries = [];
  if (stored.system) entries.push(message(stored.system, links));
  for (const each of stored.messages) {
    const standsHere = ({ start, end }) => Math.max(start, range.from) === each.index && each.index < end;
    entries.push(...(assembly?.summaries ?? []).filter(standsHere).map(summary));
    entries.push(message(each, links, each.index === chosen));
  }
  const isPaged = range.to - range.from < head.length;
  const extent = isPaged
    ? `#${range.from} to #${range.to - 1}, of ${count(head.length, "message")}`
    : `${count(head.length, "message")} in all`;
  return card(
    "Messages",
    [assembly && "Marks are for the request above", isPaged && h("span.pager", extent, paging(page, data))],
    chosen !== null &&
      chosen >= head.length &&
      h("div.body", problem(`There is no message ${number(chosen)}. The session may have been truncated.`)),
    entries,
    h("div.list-end", h("small", extent), isPaged && h("span.pager", paging(page, data))),
  );
}

function paging(page, { session, head, range }) {
  function button(label, possible, from) {
    function onclick(event) {
      if (!possible) return;
      page.go({ session, from, message: null, uncut: null });
      event.target.closest("section").scrollIntoView();
    }
    return h("button", { onclick, "aria-disabled": !possible && "true" }, label);
  }
  return [
    button("First", range.from > 0, 0),
    button("Earlier", range.from > 0, Math.max(range.from - PAGE, 0)),
    button("Later", range.to < head.length, range.to),
    button("Latest", !range.follows, null),
  ];
}
