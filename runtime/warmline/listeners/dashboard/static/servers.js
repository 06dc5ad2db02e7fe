// The daemon's health, and each server's pool.

import { h } from "./dom.js";
import { count, duration, number, percent, size, sum } from "./format.js";
import { badge, card, empty, heading, problem, table, tile } from "./parts.js";

export const servers = {
  title: "Servers",
  load: (page) => page.ask("status"),
  draw: (page, status) => [
    heading(
      "Servers",
      h("span.muted", `Warmline ${status.version} · pid ${status.pid} · ${status.durability.store}`),
    ),
    status.config && tiles(status),
    card("Pools", status.config, pools(status)),
  ],
};

function tiles({ servers, memo, uptime }) {
  const all = Object.values(servers);
  const ready = all.filter((server) => server.state === "ready").length;
  return h(
    "div.tiles",
    tile(
      "Servers ready",
      `${ready} of ${all.length}`,
      count(
        sum(all, (s) => s.connections),
        "connection",
      ),
    ),
    tile(
      "Calls in flight",
      number(sum(all, (s) => s.in_flight)),
      `across ${count(
        sum(all, (s) => s.tools),
        "tool",
      )}`,
    ),
    tile(
      "Memo hit rate",
      percent(memo.hits, memo.hits + memo.misses),
      `${count(memo.hits, "hit")} · ${size(memo.size)} held`,
    ),
    tile("Uptime", duration(uptime), "since the last start"),
  );
}

function pools({ servers, config }) {
  if (!config) return empty("Servers are shown to admins", "This token is not an admin's.");
  const rows = Object.entries(servers).map(([name, server]) => [
    [h("b.mono", name), server.error && problem(server.error)],
    badge(server.state),
    [
      h(
        "span.slots",
        Array.from({ length: Math.min(server.connections, 16) }, () => h("i")),
      ),
      server.connections,
    ],
    number(server.in_flight),
    number(server.tools),
  ]);
  if (!rows.length)
    return empty("No servers yet", "Add one to the config, then run ", h("code", "warmline reload"), ".");
  return table(["Server", "State", ">Connections", ">In flight", ">Tools"], rows);
}
