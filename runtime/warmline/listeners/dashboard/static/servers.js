// The daemon's health, each server's pool, and logging in to a server.

import { confirm } from "./confirm.js";
import { h } from "./dom.js";
import { ago, count, duration, moment, number, percent, size, sum } from "./format.js";
import { badge, card, empty, field, heading, problem, prose, table, tile, warning } from "./parts.js";

export const servers = { title: "Servers", load: (page) => page.ask("status"), draw };

function draw(page, status) {
  const { store, error, warnings = [] } = status.durability;
  const about = h("span.muted", `Warmline ${status.version} · pid ${status.pid} · ${store}`);
  if (!page.admin)
    return [heading("Servers", about), empty("Servers are shown to admins", "This token is not an admin's.")];
  return [
    heading("Servers", about),
    h(
      "div.notes",
      error && problem(error),
      warnings.map((each) => warning(each)),
    ),
    tiles(status),
    card(
      store === "redis" ? "Pools of this daemon, one of a fleet" : "Pools",
      status.config,
      pools(page, status),
    ),
  ];
}

function tiles({ servers, memo, uptime }) {
  const all = Object.values(servers);
  const inState = (state) => all.filter((server) => server.state === state).length;
  const total = (name) => sum(all, (server) => server[name]);
  const idle = inState("idle") ? ` · ${inState("idle")} idle` : "";
  return h(
    "div.tiles",
    tile(
      "Servers ready",
      `${inState("ready")} of ${all.length}`,
      count(total("connections"), "connection") + idle,
    ),
    tile("Calls in flight", number(total("in_flight")), `across ${count(total("tools"), "tool")}`),
    tile(
      "Memo hit rate",
      percent(memo.hits, memo.hits + memo.misses),
      `${count(memo.hits, "hit")} · ${size(memo.size)} held`,
    ),
    tile("Uptime", duration(uptime), "since the last start"),
  );
}

function pools(page, { servers }) {
  const rows = Object.entries(servers).map(([name, server]) => ({
    key: name,
    cells: [
      [h("b.mono", name), troubles(server)],
      h(
        "div.actions",
        badge(server.state),
        server.state === "needs_login" && h("button", { onclick: () => logIn(page, name) }, "Log in"),
      ),
      number(server.connections),
      number(server.in_flight),
      number(server.tools),
      h("span", { class: server.restarts > 0 && "failed" }, number(server.restarts)),
    ],
  }));
  if (!rows.length)
    return empty("No servers yet", "Add one to the config, then run ", h("code", "warmline reload"), ".");
  return table(["Server", "State", ">Connections", ">In flight", ">Tools", ">Restarts"], rows);
}

function troubles({ error, last_error: last, warnings = [] }) {
  const past = last && last.message !== error;
  return [
    error && h("div.failed", prose(error)),
    past &&
      h(
        "div.muted",
        h("small", { title: moment(last.at) }, `Last error, ${ago(last.at)}`),
        prose(last.message),
      ),
    warnings.map((each) => warning(each)),
  ];
}

async function logIn(page, name) {
  const begun = await confirm(page, {
    title: `Log in to ${name}?`,
    body: h("p", "Every caller of this server will then act with that account."),
    label: "Begin",
    send: (ask) => ask("servers.login", { name }),
  });
  if (!begun?.url) return;
  const link = { href: begun.url, target: "_blank", rel: "noopener noreferrer" };
  await confirm(page, {
    title: `Log in to ${name}`,
    body: [
      h(
        "p",
        h("a", link, `Continue at ${new URL(begun.url).host}`),
        ". This closes when you have logged in.",
      ),
      field(
        "The address at which you end up",
        h("input", { name: "redirect", required: true, autocomplete: "off" }),
        "Only if that page does not load, as when the daemon is on another machine.",
      ),
    ],
    label: "Finish",
    send: (ask, fields) => ask("servers.finish_login", { name, redirect: fields.get("redirect") }),
    meanwhile: (ask) => ask("servers.finish_login", { name }),
  });
}
