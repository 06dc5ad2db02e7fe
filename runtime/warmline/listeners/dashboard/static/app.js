// The frame: which page is shown, signing in, and refreshing.
//
// A page is a function of its context that gives `{load, draw}`. `load` asks the daemon, again and again;
// `draw` gives elements for what was last loaded.

import { h, show } from "./dom.js";
import { memory } from "./memory.js";
import { empty } from "./parts.js";
import * as rpc from "./rpc.js";
import { runs } from "./runs.js";
import { servers } from "./servers.js";
import { sessions } from "./sessions.js";
import { tools } from "./tools.js";

const PAGES = { servers, tools, runs, sessions, memory };
const INTERVAL = 1000;
const NAMESPACES_LIFE = 15_000;
const [main, bar, alert] = ["main", "#bar", "#alert"].map((selector) => document.querySelector(selector));

let visit;
let known = { namespaces: [], at: 0 };

const capital = (word) => word[0].toUpperCase() + word.slice(1);

function address(page, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${page}${given.size ? "?" : ""}${given}`;
}

async function navigate() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const { code, ...query } = Object.fromEntries(new URLSearchParams(search));
  const name = Object.hasOwn(PAGES, path) ? path : "servers";
  const here = (visit = { name, query, turn: 0, loaded: false });
  document.title = `${capital(name)} · Warmline`;
  here.page = PAGES[name]({
    query,
    ask: (method, params) => rpc.call(query.namespace, method, params),
    link: (page, more) => address(page, { ...more, namespace: query.namespace }),
    redraw: () => show(main, here.page.draw()),
    reload: () => refresh(here),
  });
  try {
    if (code) {
      history.replaceState(null, "", address(name, query));
      await rpc.redeem(code);
    }
    if (await rpc.needsToken()) return signIn();
  } catch (error) {
    if (!rpc.hasToken()) return signIn(error.message);
  }
  await refresh(here);
}

async function refresh(here) {
  const [turn, began] = [++here.turn, performance.now()];
  const current = () => here === visit && turn === here.turn;
  const failure = document.hidden && here.loaded ? null : await load(here).catch((error) => error);
  if (!current()) return;
  if (failure?.kind === "signed_out") {
    rpc.dropToken();
    return signIn("That token is not valid, or this sign-in has ended.");
  }
  here.loaded ||= !failure;
  show(alert, failure?.message);
  show(bar, frame(here, failure));
  show(
    main,
    here.loaded
      ? here.page.draw()
      : empty("This page could not be loaded", "It will appear once the daemon answers."),
  );
  // A page that is slow to make is asked for less often, so that watching never weighs on the daemon.
  const pause = Math.min(Math.max(INTERVAL, 10 * (performance.now() - began)), 30 * INTERVAL);
  setTimeout(() => current() && refresh(here), failure ? 3 * INTERVAL : pause);
}

async function load(here) {
  if (Date.now() - known.at > NAMESPACES_LIFE) {
    const [hello, listed] = await Promise.all([rpc.call(null, "hello"), rpc.call(null, "namespaces.list")]);
    known = { own: hello.namespace, namespaces: listed.namespaces, at: Date.now() };
  }
  await here.page.load();
}

function frame({ name, query: { namespace } }, failure) {
  const chosen = namespace ?? known.own ?? "default";
  const tab = (page) =>
    h("a", { href: address(page, { namespace }), "aria-current": page === name && "page" }, capital(page));
  const option = (value) => h("option", { value, selected: value === chosen }, value);
  const onchange = (event) => location.assign(address(name, { namespace: event.target.value }));
  const picker = h(
    "select",
    { onchange, "aria-label": "Namespace" },
    [...new Set([...known.namespaces, chosen])].map(option),
  );
  const offline = failure?.kind === "unavailable";
  return [
    h("nav", { "aria-label": "Pages" }, Object.keys(PAGES).map(tab)),
    h("label", "Namespace", picker),
    h("span.badge", { class: offline ? "bad" : "good" }, offline ? "offline" : "live"),
  ];
}

function signIn(reason) {
  const onsubmit = (event) => {
    event.preventDefault();
    rpc.keepToken(event.target.elements.token.value.trim());
    navigate();
  };
  const token = {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "off",
    placeholder: "Token",
    "aria-label": "Token",
  };
  known = { namespaces: [], at: 0 };
  show(alert, reason);
  show(bar);
  show(
    main,
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in"),
      h("p", "Run ", h("code", "warmline ui"), " on the daemon's machine, or give one of its tokens."),
      h("div.search", h("input", token), h("button.primary", "Sign in")),
    ),
  );
}

addEventListener("hashchange", navigate);
navigate();
