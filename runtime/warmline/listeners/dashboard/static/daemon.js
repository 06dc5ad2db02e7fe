// Whether the daemon answers. It is asked apart from any view, so that a slow view is not taken for a dead daemon.

import { call } from "./rpc.js";

const INTERVAL = 1000;
const TIMEOUT = 3000;
const NAMESPACES_INTERVAL = 15_000;

export class Daemon {
  status = null;
  failure = null;
  /** The token's own namespace, and those that it may choose. */
  namespace = null;
  namespaces = [];
  #answeredAt = 0;
  #listedAt = -Infinity;
  #stopped = false;

  constructor(changed) {
    this.changed = changed;
  }

  /** The daemon's clock, in seconds. */
  time() {
    return this.status.time + (performance.now() - this.#answeredAt) / 1000;
  }

  async watch() {
    while (!this.#stopped) {
      if (!document.hidden || !this.status) await this.#check();
      await new Promise((resolve) => setTimeout(resolve, INTERVAL));
    }
  }

  stop() {
    this.#stopped = true;
  }

  async #check() {
    try {
      this.status = await call(null, "status", {}, AbortSignal.timeout(TIMEOUT));
      this.#answeredAt = performance.now();
      this.failure = null;
      if (performance.now() - this.#listedAt > NAMESPACES_INTERVAL) this.#listNamespaces();
    } catch (error) {
      this.failure = error;
    }
    if (!this.#stopped) this.changed();
  }

  async #listNamespaces() {
    this.#listedAt = performance.now();
    const signal = AbortSignal.timeout(NAMESPACES_INTERVAL);
    try {
      this.namespace ??= (await call(null, "hello", {}, signal)).namespace;
      this.namespaces = (await call(null, "namespaces.list", {}, signal)).namespaces;
    } catch {
      return; // The picker keeps what it has. The view reports a store that is down.
    }
    if (!this.#stopped) this.changed();
  }
}
