// The pieces that pages are made of.

import { h } from "./dom.js";
import { clip, count, number } from "./format.js";

const TONES = {
  good: ["ready", "succeeded", "pure"],
  busy: ["running", "starting", "read"],
  warn: ["unknown", "needs_attention", "needs_login", "waiting", "write"],
  bad: ["failed", "down"],
};
const BRIEF = 600;
const LONGEST = 100_000;

export const tone = (word) => Object.keys(TONES).find((key) => TONES[key].includes(word)) ?? "quiet";
export const badge = (word) => h("span.badge", { class: tone(word) }, word.replaceAll("_", " "));
export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
export const problem = (message) => h("p.problem", clip(message, 2000));
export const heading = (title, ...aside) => h("div.heading", h("h1", title), aside);
export const tile = (label, value, note) => h("div.tile", h("span", label), h("b", value), h("small", note));

export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h("div.head", h("h2", title), h("div.aside", aside)), body);

export const meter = (part, whole) =>
  h("span.meter", h("i", { style: `width: ${whole ? (100 * part) / whole : 0}%` }));

/** A column whose title starts with ">" is set to the right. */
export function table(titles, rows) {
  const side = (at) => ({ class: titles[at].startsWith(">") && "right" });
  const head = h(
    "tr",
    titles.map((title, at) => h("th", side(at), title.replace(">", ""))),
  );
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, at) => h("td", side(at), cell)),
    ),
  );
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Text of any length. A long one opens on request. */
export function prose(text) {
  if (text.length <= BRIEF) return h("pre", text);
  const summary = h(
    "summary",
    h("pre", clip(text, BRIEF)),
    h(
      "span",
      text.length > LONGEST ? `the first ${number(LONGEST)} characters` : count(text.length, "character"),
    ),
  );
  return h("details", summary, h("pre", clip(text, LONGEST)));
}

/** Controls for a window of `size` things from `start`. Nothing, if all fit. */
export function pager(noun, start, size, total, go) {
  if (total <= size) return null;
  const end = Math.min(start + size, total);
  return h(
    "span.pager",
    `${noun} ${number(start + 1)}–${number(end)} of ${number(total)}`,
    h("button", { disabled: start === 0, onclick: () => go(Math.max(start - size, 0)) }, "Previous"),
    h("button", { disabled: end === total, onclick: () => go(end) }, "Next"),
  );
}

/** A list of links beside the chosen one's detail. Each entry is `{href, current, title, note, mark}`. */
export function browser(label, entries, more, detail) {
  const link = ({ href, current, title, note, mark }) =>
    h("a", { href, "aria-current": current && "true" }, h("b", title), h("small", note), mark);
  const list = h(
    "nav.card.list",
    { "aria-label": label },
    entries.map(link),
    more && h("button", { onclick: more }, "Show older"),
  );
  return h("div.browser", list, h("div.stack", detail));
}
