// How a view is run. A view is an object, listed in app.js:
//
//   export const runs = {
//     title: "Runs",
//     local: ["step"],                      // Parameters of the address that `draw` reads and `load` does not.
//     async load(page, previous) { … },     // Asks the daemon, and returns the data. Called about every second.
//     draw(page, data) { … },               // Returns elements (dom.js, parts.js). It asks nothing.
//   };
//
// `previous` is what `load` last returned in this namespace, perhaps for another address. Keep no data elsewhere:
// the frame drops a load that was overtaken, and always draws data with the address that it was loaded for.
// An error that `load` throws is shown above the last data. It has the daemon's `kind`.
//
//   page.query                    the address's parameters, as strings. Whatever a person chooses belongs there
//   page.number(name)             one of them as a whole number, or 0
//   page.here(changes)            this address with changes, for an href. null removes a parameter
//   page.link(view, query)        another address in this namespace
//   page.go(changes, {replace})   go to `here(changes)`. With `replace`, Back skips it
//   page.ask(method, params)      read from the daemon. List the method in ../tokens.py. To act, see confirm.js
//   page.status, page.admin       the daemon's latest `status`, and whether the token is an admin's
//   page.redraw(), page.reload()
//
// See also lists.js, json.js and clock.js. A view's styles go in a file of its own, linked in index.html.

import { address } from "./address.js";
import { setNow } from "./clock.js";
import { call } from "./rpc.js";

const INTERVAL = 1000;
const LONGEST_PAUSE = 10_000;
const SLOW = 3000;
const TIMEOUT = 60_000;

/** One view in one namespace, from its first load until the person leaves. */
export class Visit {
  /** `{query, data}` of the last load. */
  loaded = null;
  failure = null;
  /** Whether the load in progress is overdue. */
  slow = false;
  #query;
  #loading = new AbortController();
  #timer;
  #ended = false;

  constructor(name, view, query, daemon, changed) {
    this.name = name;
    this.view = view;
    this.namespace = query.namespace;
    this.daemon = daemon;
    this.changed = changed;
    this.#query = query;
  }

  /** Whether what is drawn belongs to an earlier address. */
  get behind() {
    return this.loaded !== null && !this.#sameData(this.loaded.query, this.#query);
  }

  move(query) {
    const same = this.#sameData(query, this.#query);
    this.#query = query;
    if (!same) this.reload();
  }

  draw() {
    const query = this.behind ? this.loaded.query : this.#query;
    return this.view.draw(this.#page(query), this.loaded.data);
  }

  end() {
    this.#ended = true;
    this.#stop();
  }

  async reload() {
    this.#stop();
    if (this.#ended || (document.hidden && this.loaded)) return;
    this.#loading = new AbortController();
    const { signal } = this.#loading;
    const query = this.#query;
    const began = performance.now();
    this.#timer = setTimeout(() => this.#overdue(), SLOW);
    try {
      const page = this.#page(query, AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]));
      const data = await this.view.load(page, this.loaded?.data);
      if (signal.aborted) return;
      this.loaded = { query, data };
      this.failure = null;
      setNow(this.daemon.time());
    } catch (error) {
      if (signal.aborted) return;
      this.failure = error;
    }
    this.slow = false;
    clearTimeout(this.#timer);
    // A view that is slow to load is asked for less often, so that watching never weighs on the daemon.
    const pause = Math.min(Math.max(INTERVAL, 5 * (performance.now() - began)), LONGEST_PAUSE);
    this.#timer = setTimeout(() => this.reload(), pause);
    this.changed();
  }

  #stop() {
    this.#loading.abort();
    clearTimeout(this.#timer);
  }

  #overdue() {
    this.slow = true;
    this.changed();
  }

  #sameData(one, other) {
    const names = Object.keys({ ...one, ...other });
    return names.every((name) => one[name] === other[name] || this.view.local?.includes(name));
  }

  #page(query, signal) {
    const here = (changes) => address(this.name, { ...query, ...changes });
    return {
      query,
      here,
      status: this.daemon.status,
      admin: "config" in this.daemon.status,
      number: (name) => Math.max(Number.parseInt(query[name], 10) || 0, 0),
      link: (view, more) => address(view, { namespace: this.namespace, ...more }),
      go: (changes, { replace } = {}) => location[replace ? "replace" : "assign"](here(changes)),
      ask: (method, params) => call(this.namespace, method, params, signal),
      redraw: this.changed,
      reload: () => this.reload(),
    };
  }
}
