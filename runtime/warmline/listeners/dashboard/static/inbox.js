// The questions that wait for a person: calls to approve, and servers' requests for input.

import { now } from "./clock.js";
import { confirm, willSend } from "./confirm.js";
import { h } from "./dom.js";
import { formOf } from "./form.js";
import { ago, count, duration, exactly, moment } from "./format.js";
import { listEnd, loadList } from "./lists.js";
import { badge, card, choice, empty, field, heading, prose, terms, warning } from "./parts.js";

export const inbox = { title: "Inbox", load, draw };

const STATUSES = { "": "Open", accepted: "Accepted", declined: "Declined" };

async function load(page) {
  const { question, status } = page.query;
  if (!question) return { list: await loadList(page, "questions.list", "questions", { status }) };
  try {
    return { one: await page.ask("questions.get", { question }) };
  } catch (error) {
    if (!["not_found", "denied"].includes(error.kind)) throw error;
    return { absence: error.message };
  }
}

function draw(page, { list, one, absence }) {
  if (!list)
    return [
      heading("Question", h("a", { href: page.link("inbox") }, "All open questions")),
      one ? questionCard(page, one) : empty("No such question", absence),
    ];
  const none = page.query.status
    ? empty(`No question was ${page.query.status}`, "Answered questions are kept as long as calls are.")
    : empty("Nothing waits in this namespace", "Calls that need approval, and servers' forms, appear here.");
  return [
    heading("Inbox", choice(page, "status", "Status", STATUSES)),
    h("div.notes", elsewhere(page)),
    list.items.length
      ? h(
          "div.stack.questions",
          list.items.map((question) => questionCard(page, question)),
          listEnd(page, list, "question"),
        )
      : none,
  ];
}

function elsewhere(page) {
  // Only a caller that may choose a namespace is told of others, and its own is `default`.
  const here = page.query.namespace ?? "default";
  const others = Object.entries(page.status.inboxes ?? {}).filter(([namespace]) => namespace !== here);
  const links = others.map(([namespace, open], at) => [
    at > 0 && ", ",
    h("a", { href: page.link("inbox", { namespace }) }, `${count(open, "question")} in ${namespace}`),
  ]);
  return others.length > 0 && warning("Also waiting: ", links, ".");
}

function questionCard(page, question) {
  const { question: id, kind, status, tool, args, message, session, run, step, asked, answered } = question;
  const open = status === "open";
  const when = h(
    "a",
    { href: page.link("inbox", { question: id }), title: moment(asked) },
    `asked ${ago(asked)}`,
  );
  const facts = terms({
    Arguments: prose(exactly(args)),
    Caller: question.caller,
    Owner: question.owner,
    Project: question.workspace,
    Session: session && h("a", { href: page.link("sessions", { session }) }, session),
    Run: run && h("a", { href: page.link("runs", { run, step }) }, step ? `${run}, step ${step}` : run),
    Answered: answered && [moment(answered), question.by && ` by ${question.by}`],
    Answer: question.content && prose(exactly(question.content)),
    Note: question.note,
  });
  const accept = kind === "input" ? fillIn : approve;
  const actions = h(
    "div.actions",
    h("button.primary", { onclick: () => accept(page, question) }, kind === "input" ? "Answer" : "Approve"),
    h("button", { onclick: () => decline(page, question) }, "Decline"),
    h("small", `Declined in ${duration(question.expires - now())} if nobody answers.`),
  );
  return h(
    "div",
    { key: id },
    card(
      kind === "input" ? `${tool} asks for input` : `Call ${tool}`,
      [when, badge(open ? "waiting" : status)],
      h("div.body.stack", message && h("p.asked", message), facts, open && actions),
    ),
  );
}

const noteField = () =>
  field(
    "Note",
    h("input", { name: "note", maxLength: 4000, autocomplete: "off" }),
    "Optional. The caller is told.",
  );

function answer(ask, { question }, action, fields, content) {
  return ask("questions.answer", { question, action, content, note: fields.get("note") || undefined });
}

function approve(page, question) {
  confirm(page, {
    title: "Approve this call?",
    body: [h("p", "It may then be sent once, with these arguments."), willSend(question.tool, question.args)],
    label: "Approve",
    send: (ask, fields) => answer(ask, question, "accept", fields),
  });
}

function decline(page, question) {
  const effect =
    question.kind === "input"
      ? "The server is told that you declined, and decides what becomes of its call."
      : "It will not be sent.";
  confirm(page, {
    title: `Decline ${question.tool}?`,
    body: [h("p", effect), noteField()],
    label: "Decline",
    danger: true,
    send: (ask, fields) => answer(ask, question, "decline", fields),
  });
}

function fillIn(page, question) {
  const form = formOf(question.schema);
  confirm(page, {
    title: `Answer ${question.tool}`,
    body: [h("p.asked", question.message), form.fields],
    label: "Send the answer",
    send: (ask, fields) => answer(ask, question, "accept", fields, form.read(fields)),
  });
}
