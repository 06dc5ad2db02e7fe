// The pieces that views are made of. Each is a function that returns elements; style.css has their looks.

import { h } from "./dom.js";
import { clip, count, number } from "./format.js";

const TONES = {
  good: ["ready", "succeeded", "pure", "accepted"],
  busy: ["running", "starting", "read"],
  warn: ["unknown", "needs_attention", "needs_login", "waiting", "write"],
  bad: ["failed", "down"],
};
const BRIEF = 600;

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

export const warning = (...message) => h("p.warning", message);

/** Terms and their values. One whose value is missing is left out. */
export function terms(values) {
  const given = Object.entries(values).filter(([, value]) => value);
  return h(
    "dl",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/** Links that choose one value of a parameter. `choices` maps each value to its label; "" is none. */
export function choice(page, name, label, choices) {
  const link = ([value, text]) =>
    h(
      "a",
      {
        href: page.here({ [name]: value, pages: null }),
        "aria-current": (page.query[name] ?? "") === value && "true",
      },
      text,
    );
  return h("nav.choice", { "aria-label": label }, Object.entries(choices).map(link));
}

/** A labelled input, for a form. */
export const field = (label, input, hint) => h("label.field", h("b", label), input, hint && h("small", hint));

/** A search box for the address's `q`. `filters` are more inputs, each named as its parameter. */
export function searchForm(page, label, placeholder, ...filters) {
  function onsubmit(event) {
    event.preventDefault();
    const given = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    page.go({ ...Object.fromEntries(given), pages: null });
    page.reload();
  }
  const box = { name: "q", type: "search", placeholder, "aria-label": label, ...following(page.query.q) };
  return h(
    "form.search",
    { role: "search", onsubmit },
    h("input", box),
    filters,
    h("button.primary", "Search"),
  );
}

/** Attributes for an input that shows a parameter of the address. It follows Back, and a redraw leaves typing alone. */
export function following(value = "") {
  function ref(input) {
    if (!input || input.dataset.shown === value) return;
    input.dataset.shown = value;
    input.value = value;
  }
  return { ref };
}

/** Attributes that scroll an element's own `.scroll` box to it, once, when it becomes the chosen one. */
export function reveal(isChosen) {
  function ref(element) {
    if (!element || element.revealed === isChosen) return;
    element.revealed = isChosen;
    const box = element.closest(".scroll");
    if (!isChosen || !box) return;
    const inner = element.getBoundingClientRect();
    const outer = box.getBoundingClientRect();
    if (inner.left < outer.left || inner.right > outer.right) box.scrollLeft += inner.left - outer.left - 48;
    if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - 48;
  }
  return { ref };
}

/** A column whose title starts with ">" is set to the right. A row is its cells, or `{key, cells}`. */
export function table(titles, rows) {
  const names = titles.map((title) => title.replace(">", ""));
  const column = (at) => ({ class: titles[at].startsWith(">") && "right", "data-title": names[at] });
  const head = names.map((name, at) => h("th", column(at), name));
  const line = (row) => {
    const cells = (row.cells ?? row).map((cell, at) => h("td", column(at), cell));
    return h("tr", { key: row.key }, cells);
  };
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/** Text of any length. A long one opens on request. */
export function prose(text) {
  if (text.length <= BRIEF) return h("pre", text);
  const summary = h("summary", h("pre", clip(text, BRIEF)), h("span", count(text.length, "character")));
  return h("details", summary, h("pre", text));
}

/** Controls for a window of `size` things from `start`. Nothing, if all fit. */
export function pager(noun, start, size, total, go) {
  if (total <= size && start === 0) return null;
  const end = Math.min(start + size, total);
  // A button that is `disabled` would lose the focus.
  const button = (label, possible, to) =>
    h("button", { "aria-disabled": !possible && "true", onclick: () => possible && go(to) }, label);
  return h(
    "span.pager",
    `${noun} ${number(Math.min(start + 1, end))}–${number(end)} of ${number(total)}`,
    button("Previous", start > 0, Math.max(Math.min(start, total) - size, 0)),
    button("Next", end < total, end),
  );
}

/**
 * A list of links beside the chosen one's detail. Each entry is `{href, current, title, note, mark}`,
 * with a `key` if titles can repeat. `end` is the list's `listEnd`.
 */
export function browser(label, entries, end, detail) {
  const link = ({ href, current, title, note, mark, key = title }) =>
    h("a", { key, href, "aria-current": current && "true" }, h("b", title), h("small", note), mark);
  const list = h("nav.card.list", { "aria-label": label }, entries.map(link), end);
  return h("div.browser", list, h("div.stack", detail));
}
