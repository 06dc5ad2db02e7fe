// The frame: which view is shown, and whether it can be trusted. visit.js says how to write a view.

import { address, readAddress } from "./address.js";
import { calls } from "./calls.js";
import { now } from "./clock.js";
import { closeDialogs } from "./confirm.js";
import { Daemon } from "./daemon.js";
import { h, render } from "./dom.js";
import { timeOfDay } from "./format.js";
import { inbox } from "./inbox.js";
import { isSupported } from "./json.js";
import { memory } from "./memory.js";
import { empty } from "./parts.js";
import * as rpc from "./rpc.js";
import { runs } from "./runs.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";
import { askOtherTabs, listenToOtherTabs, signInForm, signOut, tellOtherTabs } from "./sign-in.js";
import { tools } from "./tools.js";
import { Visit } from "./visit.js";

const VIEWS = { inbox, servers, tools, calls, runs, sessions, memory };
const HOME = "servers";
const root = document.querySelector("#app");

/** Null while signed out. */
let daemon = null;
let visit = null;
/** `{reason}` while the sign-in form is shown. */
let signingIn = null;

function place() {
  const { view, query } = readAddress(location.hash);
  return { name: Object.hasOwn(VIEWS, view) ? view : HOME, query };
}

function navigate() {
  closeDialogs();
  const { name, query } = place();
  const { code, ...rest } = query;
  if (code) {
    history.replaceState(null, "", address(name, rest));
    enter(code);
  } else {
    update();
  }
}

async function enter(code) {
  leave();
  try {
    if (code) await rpc.redeem(code);
    if (await rpc.needsToken()) return askToSignIn();
  } catch (error) {
    if (!rpc.token()) return askToSignIn(error.message);
  }
  leave();
  if (code) tellOtherTabs();
  daemon = new Daemon(update);
  daemon.watch();
  draw();
}

function leave() {
  daemon?.stop();
  visit?.end();
  daemon = null;
  visit = null;
  signingIn = null;
}

function askToSignIn(reason) {
  leave();
  closeDialogs();
  signingIn = { reason };
  draw();
}

/** Bring the visit in line with the address and the daemon, and draw. */
function update() {
  if (daemon?.failure?.kind === "signed_out") {
    rpc.dropToken();
    return askToSignIn("That token is not valid, or this sign-in has ended.");
  }
  if (daemon?.status) {
    const { name, query } = place();
    if (visit?.name === name && visit.namespace === query.namespace) {
      visit.move(query);
    } else {
      visit?.end();
      visit = new Visit(name, VIEWS[name], query, daemon, draw);
      visit.reload();
    }
  }
  draw();
}

function draw() {
  const { name, query } = place();
  document.title = `${VIEWS[name].title} · Warmline`;
  const stale = Boolean(visit?.loaded && (daemon.failure || visit.failure));
  const main = { key: address(name, { namespace: query.namespace }), tabindex: -1, class: stale && "stale" };
  const page = [
    h("button.skip", { onclick: () => root.querySelector("main").focus() }, "Skip to the content"),
    h(
      "header",
      h("span.brand", h("img", { src: "dashboard/icon.svg", alt: "", width: 22, height: 22 }), "Warmline"),
      daemon && [tabs(name, query.namespace), picker(name, query.namespace), liveness()],
    ),
    h("div", { id: "alert", role: "alert" }, warning()),
    h("main", { ...main, "aria-busy": visit?.behind && "true" }, content()),
    daemon && rpc.token() && h("footer", h("button", { onclick: () => signOut(askToSignIn) }, "Sign out")),
  ];
  render(page, root);
}

function content() {
  if (signingIn) return signInForm(enter);
  if (visit?.loaded) {
    try {
      return visit.draw();
    } catch (error) {
      // Otherwise the last picture would stay, under a header that says "live".
      reportError(error);
      return empty("This page could not be drawn", error.message);
    }
  }
  if (daemon?.failure || visit?.failure) return empty("This page could not be loaded", "Trying again.");
  return h("p.loading", "Loading…");
}

function warning() {
  if (signingIn) return signingIn.reason;
  const failure = daemon?.failure ?? visit?.failure;
  if (!failure) return null;
  const parts = [failure.message];
  if (visit?.loaded) parts.push(`This is how things stood at ${timeOfDay(now())}.`);
  if (failure.kind === "no_answer") parts.push("If it was restarted, run `warmline ui`.");
  return parts.join(" ");
}

function liveness() {
  const mark = (tone, word) => h("span.badge.liveness", { class: tone }, word);
  if (daemon.failure) return mark("bad", "offline");
  if (visit?.failure) return mark("bad", "stale");
  if (!visit?.loaded || visit.behind || visit.slow) return mark("quiet", "loading");
  return mark("good", "live");
}

function tabs(current, namespace) {
  const waiting = daemon.status?.questions.open;
  const tab = ([name, view]) =>
    h(
      "a",
      { href: address(name, { namespace }), "aria-current": name === current && "page" },
      view.title,
      name === "inbox" && waiting > 0 && h("span.badge.warn", waiting),
    );
  return h("nav", { "aria-label": "Pages" }, Object.entries(VIEWS).map(tab));
}

function picker(name, namespace) {
  const chosen = namespace ?? daemon.namespace ?? "";
  const options = [...new Set([...daemon.namespaces, ...Object.keys(daemon.status?.inboxes ?? {}), chosen])];
  const onchange = (event) => location.assign(address(name, { namespace: event.target.value }));
  return h(
    "select",
    { value: chosen, onchange, "aria-label": "Namespace", title: "Namespace" },
    options.map((value) => h("option", { key: value, value }, value)),
  );
}

function start() {
  addEventListener("hashchange", navigate);
  document.addEventListener("visibilitychange", () => visit?.reload());
  listenToOtherTabs(enter, askToSignIn);
  if (place().query.code) return navigate();
  if (!rpc.token()) askOtherTabs();
  draw();
  enter();
}

if (isSupported) start();
else render(empty("This browser is too old", "It would show large numbers with wrong digits."), root);
