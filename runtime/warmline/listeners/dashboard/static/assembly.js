// One assembly: its tokens, and what it held beside the stored messages.

import { h } from "./dom.js";
import { ago, asText, count, number } from "./format.js";
import { mark, sentence } from "./messages.js";
import { card, pager, problem, prose } from "./parts.js";

const TIERS = ["prompt", "state", "memory", "tools"];
const LINES = 50;
const MOST_LEFT_OUT = 200; // As many as an assembly's record keeps.

/** `request` is the answer of `context.get`, if the person asked for it. */
export function assemblyCard(page, { session, assembly, request }, links) {
  if (!assembly) {
    const hint = "No assembly is on record, so what a model saw is not known. ";
    return card("Last request", null, h("p.body.muted", hint, h("code", "context.assemble"), " makes one."));
  }
  const { tokens, format, at, tools, summaries, warning } = assembly;
  const bar = TIERS.filter((tier) => tokens[tier]).map((tier) =>
    h("i", { class: tier, style: `flex-grow: ${tokens[tier]}` }),
  );
  const keys = TIERS.map((tier) => h("span.key", { class: tier }, `${tier} `, h("b", number(tokens[tier]))));
  const summaryLink = ({ start, end }) => h("a", { href: links.to(start) }, `Summary of ${start} to ${end - 1}`);
  const toggle = () => page.go({ session, request: request ? null : 1 }, { replace: true });
  return card(
    page.query.assembly ? "Chosen request" : "Last request",
    `${count(tokens.total, "token")} · ${format} · ${count(tools, "tool")} · ${ago(at)}`,
    h(
      "div.body.stack",
      h("div", h("div.tiers", bar), h("div.keys", keys)),
      warning && problem(warning.message),
      h(
        "div.actions",
        h("button", { onclick: toggle, "aria-pressed": String(Boolean(request)) }, "Show it as sent"),
        summaries.map(summaryLink),
      ),
      request && h("pre.request", { tabindex: 0 }, asSent(request)),
    ),
  );
}

const asSent = ({ system, messages, tools }) => asText({ system, messages, tools });

export function summary({ start, end, by, text }) {
  const title = h("b", `The model saw this summary of messages ${start} to ${end - 1}`);
  return h("article.message.summary", { key: `summary ${start}` }, h("div.byline", title, h("small", by)), prose(text));
}

export function addedCard(page, { session, assembly }) {
  const lines = assembly?.lines ?? [];
  if (!lines.length) return null;
  const from = page.number("lines");
  const pages = pager("", from, LINES, lines.length, (to) => page.go({ session, lines: to }));
  const capped = lines.filter((each) => !each.included).length >= MOST_LEFT_OUT;
  return card(
    "Added to the request",
    pages ?? "State, recalled memory and transient text",
    lines.slice(from, from + LINES).map(line),
    capped && h("div.list-end", h("small", `Only the first ${MOST_LEFT_OUT} that were left out are on record.`)),
  );
}

function line({ element, lifetime, included, reason, text, chars }) {
  const scope = { call: "this call only", session: "session", namespace: "namespace" }[lifetime];
  return h(
    "article.message",
    { "aria-label": element, "data-seen": included ? "whole" : "none" },
    h(
      "div.byline",
      h("b.mono", element),
      h("small", scope),
      included ? mark("good", "seen") : mark("quiet", "not seen"),
    ),
    reason && h("p.why", sentence(reason)),
    text && prose(text),
    chars && h("small", `Cut here, of ${number(chars)} characters. The request as sent has them all.`),
  );
}
