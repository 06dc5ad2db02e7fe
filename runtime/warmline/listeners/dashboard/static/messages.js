// One message of `context.transcript`: who said what, and what the model saw of it.

import { h } from "./dom.js";
import { ago, count, number, size } from "./format.js";
import { prose } from "./parts.js";

const SEEN = {
  whole: ["good", "seen whole"],
  part: ["warn", "seen in part"],
  summary: ["busy", "only summarised"],
  none: ["quiet", "not seen"],
};

export const mark = (tone, words) => h("span.badge", { class: tone }, words);

/** `links.to(index)` is the address of a message, and `links.uncut(index)` that of it with no text cut. */
export function message(entry, links, isChosen = false) {
  const { index = "system", role, at, tokens, parts, seen, why = [], instead = [] } = entry;
  const attributes = {
    key: index,
    "aria-label": index === "system" ? "System prompt" : `Message ${index}`,
    "aria-current": isChosen && "true",
    "data-role": role,
    "data-seen": seen,
    tabindex: -1,
    ref: (element) => reveal(element, isChosen),
  };
  const context = { ...links, index, unanswered: entry.unanswered ?? [] };
  return h(
    "article.message",
    attributes,
    h(
      "div.byline",
      index !== "system" && h("a.index", { href: links.to(index) }, `#${index}`),
      h("b.role", role),
      h("small", [count(tokens, "token"), at && ago(at)].filter(Boolean).join(" · ")),
      seen && mark(...SEEN[seen]),
    ),
    why.map((reason) => h("p.why", sentence(reason))),
    parts.map((each) => part(each, context)),
    instead.map((each) => block("instead", h("b", "The model saw this instead"), text(each, context))),
  );
}

export const sentence = (words) => (/^\w+\.\w/.test(words) ? words : words[0].toUpperCase() + words.slice(1));

/** Bring a message into view, unfolded, when it becomes the chosen one, and not at each redraw. */
function reveal(element, isChosen) {
  if (!element || element.hasAttribute("data-revealed") === isChosen) return;
  element.toggleAttribute("data-revealed", isChosen);
  if (!isChosen) return;
  for (const fold of element.querySelectorAll("details")) fold.open = true;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: element.offsetHeight < innerHeight ? "center" : "start" });
}

const block = (kind, title, ...body) => h("div.block", { class: kind }, h("div.byline", title), body);

function part(each, context) {
  if (each.kind === "text") return text(each, context);
  if (each.kind === "call") return call(each, context);
  if (each.kind === "result") return result(each, context);
  const about = [each.mime, each.bytes !== undefined && size(each.bytes)].filter(Boolean).join(" · ");
  const title = [h("b", each.type ?? each.kind), h("small", about)];
  return block("plain", title, "text" in each && text(each, context));
}

function call(each, context) {
  const title = [
    h("span", "Calls ", h("b.mono", each.name)),
    h("small", each.id),
    context.unanswered.includes(each.id) && mark("warn", "unanswered"),
  ];
  return block("plain", title, text(each, context));
}

function result({ id, name, answers, error, parts }, context) {
  const title = [
    answers === undefined
      ? h("span", "Result that answers no call")
      : h("span", "Result of ", h("a", { href: context.to(answers) }, h("b.mono", name))),
    h("small", id),
    error && mark("bad", "error"),
  ];
  return block(
    error ? "error" : "plain",
    title,
    parts.map((each) => part(each, context)),
  );
}

function text({ text, chars }, { index, uncut }) {
  const rest = chars && h("a.uncut", { href: uncut(index) }, `Cut here. Load all ${number(chars)} characters`);
  return h("div", prose(text), rest);
}
