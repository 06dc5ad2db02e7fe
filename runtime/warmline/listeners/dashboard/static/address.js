// Addresses: `#/VIEW?name=value`. Views use `page.link`, `page.here` and `page.go`, not this module.

/** A parameter that is null, undefined, false or empty is left out. */
export function address(view, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== false && value !== "");
  return given.length ? `#/${view}?${new URLSearchParams(given)}` : `#/${view}`;
}

export function readAddress(hash) {
  const [, view, search] = hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, query: Object.fromEntries(new URLSearchParams(search)) };
}
