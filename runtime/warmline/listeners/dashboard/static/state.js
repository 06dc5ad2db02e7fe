// The state of a session, and of its namespace.

import { h } from "./dom.js";
import { asText, duration } from "./format.js";
import { now } from "./clock.js";
import { listEnd, loadList } from "./lists.js";
import { badge, card, prose, table } from "./parts.js";

/** With no `session`, the namespace's. Gives a list, or `{refusal}`. */
export async function loadState(page, session) {
  const name = session === undefined ? "namespace_state" : "session_state";
  try {
    return await loadList(page, "state.list", "entries", { session }, { name });
  } catch (error) {
    if (!["denied", "not_found"].includes(error.kind)) throw error;
    return { refusal: error.message };
  }
}

export function stateCard(page, title, list) {
  if (list.refusal) return card(title, null, h("p.body.muted", list.refusal));
  if (!list.items.length) return card(title, null, h("p.body.muted", "No keys."));
  const rows = table(["Key", "Value", ">Marks"], list.items.map(row));
  return card(title, "As it is now", rows, listEnd(page, list, "key"));
}

function row({ key, value, version, pin, hidden, source, expires }) {
  const about = [`version ${version}`, expires && `expires in ${duration(expires - now())}`];
  const cells = [
    [h("b.mono", key), h("small", about.filter(Boolean).join(" · "))],
    prose(asText(value)),
    [pin && badge("pinned"), hidden && badge("hidden"), badge(source)],
  ];
  return { key, cells };
}
