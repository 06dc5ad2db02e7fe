// Lists that the daemon gives a page at a time.
//
//   load:  const runs = await loadList(page, "runs.list", "runs", { status });
//   draw:  runs.items.map(row), listEnd(page, runs, "run")
//
// The number of pages is in the address, as `pages`. A view with two lists names the other's: `{ name: "facts" }`.
// For a list that is already whole in the browser, use `pager` of parts.js.

import { h } from "./dom.js";
import { count } from "./format.js";

/** Gives `{items, more}`. */
export async function loadList(page, method, field, params = {}, { name = "pages", limit = 50 } = {}) {
  const pages = Math.max(page.number(name), 1);
  const items = [];
  let offset;
  for (let loaded = 0; loaded < pages; loaded++) {
    const reply = await page.ask(method, { ...params, limit, offset });
    items.push(...reply[field]);
    offset = reply.next;
    if (offset === undefined) break;
  }
  return { items, more: offset !== undefined, name, pages };
}

/** Every item, for a method whose lists are short. */
export async function loadAll(page, method, field, params = {}) {
  let items = [];
  let offset;
  do {
    const reply = await page.ask(method, { ...params, offset });
    items = items.concat(reply[field]);
    offset = reply.next;
  } while (offset !== undefined);
  return items;
}

/** Says whether the list is whole, and offers the rest. The button stays, so that it keeps the focus. */
export function listEnd(page, { items, more, name, pages }, noun) {
  const onclick = () => more && page.go({ [name]: pages + 1 }, { replace: true });
  return h(
    "div.list-end",
    { key: "end" },
    h("small", `${count(items.length, noun)} ${more ? "so far" : "in all"}`),
    (more || pages > 1) && h("button", { onclick, "aria-disabled": !more && "true" }, "Show more"),
  );
}
